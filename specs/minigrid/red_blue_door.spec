# Open the red door in the west wall, and then the blue door in the east wall.
# MiniGrid-RedBlueDoors-6x6-v0, with the rewards of LLM-GS.
use minigrid
param width = 2*size
param max_steps = 20*size^2
require size >= 4

start {
  barrier_col = floor(size / 2)
  second_barrier_col = barrier_col + size - 1
  choose row in 1..height - 2, col in barrier_col + 1..second_barrier_col - 1
  choose direction in 0..3
  facing = to_direction(direction)
  choose door_row in 1..height - 2, blue_door_row in 1..height - 2
  door_col = barrier_col
  door_color = red
  blue_door_col = second_barrier_col
}

state has_opened_red = false
after toggle {
  if door_state == open and not has_opened_red {
    has_opened_red = true
    reward 0.5
  }
  if blue_door_state == open {
    fail when door_state != open
    reward 0.5
  }
}
solved when blue_door_state == open
property in_time: eventually solved within max_steps steps
