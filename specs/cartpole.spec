# Balance a pole on a cart by pushing the cart left or right.
# Gymnasium's CartPole-v1, after Barto, Sutton and Anderson (1983).
param gravity = 9.8
param cart_mass = 1
param pole_mass = 0.1
param half_length = 0.5
param force = 10
param dt = 0.02
param x_limit = 2.4
param theta_limit = 12*2*pi / 360
state x in [-0.05, 0.05]
state v in [-0.05, 0.05]
state theta in [-0.05, 0.05]  # from upright, positive to the right
state omega in [-0.05, 0.05]
sensor position = float32(x)
sensor velocity = float32(v)
sensor angle = float32(theta)
sensor spin = float32(omega)
action push: {left, right}
# Regrouping these terms would change the last bits of a run, which are Gymnasium's.
step {
  let mass = pole_mass + cart_mass
  let moment = pole_mass*half_length
  let drive = ((if push == right then force else -force) + moment*omega^2*sin(theta)) / mass
  let arm = half_length*(4 / 3 - pole_mass*cos(theta)^2 / mass)
  let alpha = (gravity*sin(theta) - cos(theta)*drive) / arm
  x' = x + dt*v
  v' = v + dt*(drive - moment*alpha*cos(theta) / mass)
  theta' = theta + dt*omega
  omega' = omega + dt*alpha
}
reward 1
done when abs(x) > x_limit or abs(theta) > theta_limit
horizon 500
