# Pick up the key, unlock the door, and reach the far corner.
# MiniGrid-DoorKey-8x8-v0, with rewards for the key and the door.
use minigrid
param size = 8
param max_steps = 10*size^2
param budget = 10*max_steps
param goal_reward = 0.5
require size >= 5

perception left_is_clear = is_left_clear()
perception right_is_clear = is_right_clear()
perception front_object_type(kind: {door, key, goal}) = front_kind() == kind

start {
  goal_row = height - 2
  goal_col = width - 2
  choose barrier_col in 2..width - 3, door_row in 1..height - 3
  door_col = barrier_col
  door_state = locked
  choose row in 1..height - 2, col in 1..barrier_col - 1, direction in 0..3
  facing = to_direction(direction)
  choose key_row in 1..height - 2, key_col in 1..barrier_col - 1 where key_row != row
    or key_col != col
}

state has_found_key = false
state has_unlocked = false
after pickup {
  if carried == key and not has_found_key {
    has_found_key = true
    reward 0.25
  }
}
after toggle {
  if door_state == open and not has_unlocked {
    has_unlocked = true
    reward 0.25
  }
}
property in_time: eventually solved within max_steps steps
