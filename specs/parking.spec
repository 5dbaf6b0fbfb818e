# Drive a car out of a parallel parking space, without touching the cars before and behind it.
# From Inala, Bastani, Tavares and Solar-Lezama (ICLR 2020). The reward is not theirs.
param d in [12, 13.5]  # from the middle of the car behind to that of the car in front; [11, 12] is the test
param dt = 0.02

state x in [0.96, 1.04]
state y = 5.21
state theta in [pi / 2 - 0.04, pi / 2 + 0.04]

# Every car is 5 long and 1.8 wide. These are half of what this one and a parked one span together,
# across the road and along it, and also across this one and along it.
def across(angle) = 0.9 + 0.9*abs(sin(angle)) + 2.5*abs(cos(angle))
def along(angle) = 2.5 + 2.5*abs(sin(angle)) + 0.9*abs(cos(angle))

# The widest clear strip between the two, in the direction of any of their sides. They overlap just
# where it is negative.
def clearance(dx, dy, angle) = max(abs(dx) - across(angle), abs(dy) - along(angle), abs(dx*sin(angle) - dy*cos(angle)) - across(angle), abs(dx*cos(angle) + dy*sin(angle)) - along(angle))
def is_safe(cx, cy, angle) = clearance(cx - 1, cy, angle) >= 0
  and clearance(cx - 1, cy - d, angle) >= 0
  and -5 + (across(angle) - 0.9) <= cx <= 2.5 - (across(angle) - 0.9)
def to_go(cx, angle) = max(cx + 0.8, 0) + max(abs(angle - pi / 2) - 0.05, 0)

state contact = false  # with a car, or with an edge of the road
state out = false
state backing = false

sensor x
sensor y
sensor theta
sensor gap_front = clearance(x - 1, y - d, theta)
sensor gap_back = clearance(x - 1, y, theta)

action v in [-5, 5]
action phi in [-0.5, 0.5]

step {
  let beta = atan(0.5*tan(phi))
  x' = x + v*cos(theta + beta)*dt
  y' = y + v*sin(theta + beta)*dt
  theta' = theta + v / 2.5 * sin(beta) * dt
  backing' = v < 0
  contact' = not is_safe(x', y', theta')
  out' = not contact' and x' <= -0.8 and abs(theta' - pi / 2) <= 0.05
}

reward to_go(x, theta) - to_go(x', theta') + (if contact' then -1 else if out' then 1 else -0.003)
  - (if backing' != backing then 0.01 else 0)
done when contact or out
horizon 500
