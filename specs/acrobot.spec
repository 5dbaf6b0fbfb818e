# Swing the tip of two hanging links above a line, with a motor at the elbow alone.
# Gymnasium's Acrobot-v1, after Sutton (1996), with the dynamics of Sutton and Barto's book.
param gravity = 9.8
param mass1 = 1
param mass2 = 1
param length1 = 1
param centre1 = 0.5  # from a link's joint to its centre of mass
param centre2 = 0.5
param inertia = 1  # of each link, about that centre
param torque = 1
param max_spin1 = 4*pi
param max_spin2 = 9*pi
param dt = 0.2
param goal = 1
param spread = float32(0.1)  # Gymnasium rounds its start to float32, which can pass 0.1
state theta1 in [-spread, spread]  # the upper link, from hanging down
state theta2 in [-spread, spread]  # the lower link, from the upper one
state omega1 in [-spread, spread]
state omega2 in [-spread, spread]
sensor cos1 = float32(cos(theta1))
sensor sin1 = float32(sin(theta1))
sensor cos2 = float32(cos(theta2))
sensor sin2 = float32(sin(theta2))
sensor spin1 = float32(omega1)
sensor spin2 = float32(omega2)
action push: {negative, coast, positive}

# For angles p and q and their rates r and s, the accelerations a and b solve
#   m11*a + m12*b + load1 = 0
#   m12*a + m22*b + whirl + weight2 = the motor's torque.
# The plant is chaotic, so the terms are grouped to round as Gymnasium's do, with cos(p - pi/2)
# for sin(p).
def reach_squared(q) = length1^2 + centre2^2 + 2*length1*centre2*cos(q)
def m11(q) = mass1*centre1^2 + mass2*reach_squared(q) + inertia + inertia
def m12(q) = mass2*(centre2^2 + length1*centre2*cos(q)) + inertia
def m22() = mass2*centre2^2 + inertia
def weight1(p) = (mass1*centre1 + mass2*length1)*gravity*cos(p - pi / 2)
def weight2(p, q) = mass2*centre2*gravity*cos(p + q - pi / 2)
def whirl(q, r, s) = mass2*length1*centre2*(r*s)*sin(q)
def load1(p, q, r, s) = -whirl(q, s, s) - 2*whirl(q, r, s) + weight1(p) + weight2(p, q)
def net2(p, q, r, s, u) = u + load1(p, q, r, s)*(m12(q) / m11(q)) - whirl(q, r, r) - weight2(p, q)
def accel2(p, q, r, s, u) = net2(p, q, r, s, u) / (m22() - m12(q)^2 / m11(q))
def accel1(p, q, r, s, b) = -(m12(q)*b + load1(p, q, r, s)) / m11(q)
def blend(k1, k2, k3, k4) = (k1 + 2*k2 + 2*k3 + k4)*(dt / 6)
def wrap(a) = a - 2*pi*round(a / (2*pi))

# One step of the classical Runge-Kutta method. Digits number its stages.
step {
  let u = if push == negative then -torque else if push == positive then torque else 0
  let b1 = accel2(theta1, theta2, omega1, omega2, u)
  let a1 = accel1(theta1, theta2, omega1, omega2, b1)

  let p2 = theta1 + 0.5*dt*omega1
  let q2 = theta2 + 0.5*dt*omega2
  let r2 = omega1 + 0.5*dt*a1
  let s2 = omega2 + 0.5*dt*b1
  let b2 = accel2(p2, q2, r2, s2, u)
  let a2 = accel1(p2, q2, r2, s2, b2)

  let p3 = theta1 + 0.5*dt*r2
  let q3 = theta2 + 0.5*dt*s2
  let r3 = omega1 + 0.5*dt*a2
  let s3 = omega2 + 0.5*dt*b2
  let b3 = accel2(p3, q3, r3, s3, u)
  let a3 = accel1(p3, q3, r3, s3, b3)

  let p4 = theta1 + dt*r3
  let q4 = theta2 + dt*s3
  let r4 = omega1 + dt*a3
  let s4 = omega2 + dt*b3
  let b4 = accel2(p4, q4, r4, s4, u)
  let a4 = accel1(p4, q4, r4, s4, b4)

  theta1' = wrap(theta1 + blend(omega1, r2, r3, r4))
  theta2' = wrap(theta2 + blend(omega2, s2, s3, s4))
  omega1' = clip(omega1 + blend(a1, a2, a3, a4), -max_spin1, max_spin1)
  omega2' = clip(omega2 + blend(b1, b2, b3, b4), -max_spin2, max_spin2)
}
def height(p, q) = -cos(p) - cos(p + q)  # of the tip above the shoulder, in links
reward if height(theta1', theta2') > goal then 0 else -1
done when height(theta1, theta2) > goal
horizon 500
