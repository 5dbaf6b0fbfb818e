# Unlock the door with the key, drop the key, and pick up the box in the second room.
# MiniGrid-UnlockPickup-v0, with rewards for the key and the door. `size` is that of one room.
use minigrid
param width = 2*size - 1
param max_steps = 8*size^2
param budget = 10*max_steps
require size >= 5

grid walls[r, c] = on_border(r, c) or c == size - 1

perception left_is_clear = is_left_clear()
perception right_is_clear = is_right_clear()
perception front_object_type(kind: {door, key, box}) = front_kind() == kind

def is_key_or_door_at(r, c) = is_object_at(key_row, key_col, r, c)
  or is_object_at(door_row, door_col, r, c)
def is_valid_start(r, c, way) = not is_key_or_door_at(r, c)
  and not is_key_or_door_at(r + row_step(way), c + col_step(way))

start {
  # The package keeps the box away from the agent's provisional position, mid-way in this room.
  let middle = floor(size / 2)
  choose box_row in 1..height - 2, box_col in size..width - 2 where abs(box_row - middle)
      + abs(box_col - (size - 1 + middle)) >= 2
  choose door_row in 1..height - 2, key_row in 1..height - 2, key_col in 1..size - 2
  door_col = size - 1
  door_state = locked
  choose row in 1..height - 2, col in 1..size - 2, direction in 0..3 where is_valid_start(row, col, to_direction(direction))
  facing = to_direction(direction)
  choose door_index in 0..5, box_index in 0..5
  door_color = to_color(door_index)
  box_color = to_color(box_index)
}

state has_found_key = false
state has_unlocked = false
after pickup {
  if carried == key and not has_found_key {
    has_found_key = true
    reward 0.25
  }
  if carried == box { reward 0.5 }
}
after toggle {
  if door_state == open and not has_unlocked {
    has_unlocked = true
    reward 0.25
  }
}
solved when carried == box
property in_time: eventually solved within max_steps steps
