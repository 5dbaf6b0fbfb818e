# Rock a weak car out of a valley, with a throttle that costs fuel.
# Gymnasium's MountainCarContinuous-v0, after Moore (1990).
param force = 0.0015
param gravity = 0.0025
param max_speed = 0.07
param x_min = -1.2
param x_max = 0.6
param goal = 0.45
state x in [-0.6, -0.4]
state v = 0
state arrived: bool = false  # judged before x is rounded, so x may end just short of the goal
sensor position = float32(x)
sensor velocity = float32(v)
action push in [-1, 1]
# Gymnasium's state is float32 after the first step. NumPy 2 then works in float32 wherever the
# state meets only constants: in 3*x, and in the whole move once the speed is at its limit.
step {
  let phase = if t == 0 then 3*x else float32(3*x)
  let free = v + (force*push - gravity*cos(phase))
  let speed = clip(free, -max_speed, max_speed)
  let limited = t > 0 and abs(free) > max_speed
  let moved = if limited then float32(x + float32(speed)) else x + speed
  x' = float32(clip(moved, x_min, x_max))
  v' = if moved <= x_min and speed < 0 then 0 else float32(speed)
  arrived' = moved >= (if limited then float32(goal) else goal) and speed >= 0
}
reward (if arrived' then 100 else 0) - 0.1*push^2
done when arrived
horizon 999
