# Rock a weak car out of a valley, by pushing left, pushing right or coasting.
# Gymnasium's MountainCar-v0, after Moore (1990).
param force = 0.001
param gravity = 0.0025
param max_speed = 0.07
param x_min = -1.2
param x_max = 0.6
param goal = 0.5
state x in [-0.6, -0.4]
state v = 0
sensor position = float32(x)
sensor velocity = float32(v)
action push: {left, coast, right}
step {
  let drive = if push == left then -force else if push == right then force else 0
  let speed = clip(v + (drive - gravity*cos(3*x)), -max_speed, max_speed)
  x' = clip(x + speed, x_min, x_max)
  v' = if x + speed <= x_min and speed < 0 then 0 else speed
}
reward -1
done when x >= goal and v >= 0
horizon 200
