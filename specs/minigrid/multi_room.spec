# Open the door between two rooms, and reach the goal in the second.
# MiniGrid-MultiRoom-N2-S4-v0, with a reward for the door. `size` is the maximum size of a room.
# The package puts the rooms anywhere in a larger grid. No perception depends on that offset, so
# here they touch the top and left edges.
use minigrid
param size = 4
param height = 2*size - 1
param width = 2*size - 1
param max_steps = 40
param budget = 1000
param goal_reward = 0.5
require size >= 4

perception left_is_clear = is_left_clear()
perception right_is_clear = is_right_clear()
perception front_object_type(kind: {door, goal}) = front_kind() == kind

def on_outline(r, c, top, left, rows, cols) = top <= r < top + rows
  and left <= c < left + cols
  and (r == top or c == left or r == top + rows - 1 or c == left + cols - 1)

start {
  choose rows1 in 4..size, cols1 in 4..size, rows2 in 4..size, cols2 in 4..size
  let top1 = 0
  let left1 = 0
  let top2 = 0
  let left2 = 0

  # The second room is east, south or north of the first. Each offset is from a room's corner to
  # the door.
  choose side in 0..2
  if side == 0 {
    choose offset1 in 1..rows1 - 2, offset2 in 1..rows2 - 2
    door_row = max(offset1, offset2)
    door_col = cols1 - 1
    top1 = door_row - offset1
    top2 = door_row - offset2
    left2 = door_col
  }
  else {
    choose offset1 in 1..cols1 - 2, offset2 in 1..cols2 - 2
    door_col = max(offset1, offset2)
    left1 = door_col - offset1
    left2 = door_col - offset2
    if side == 1 {
      door_row = rows1 - 1
      top2 = door_row
    }
    else {
      door_row = rows2 - 1
      top1 = door_row
    }
  }

  let r = 0
  while r < height {
    let c = 0
    while c < width {
      walls[r, c] = on_outline(r, c, top1, left1, rows1, cols1)
        or on_outline(r, c, top2, left2, rows2, cols2)
      c = c + 1
    }
    r = r + 1
  }

  choose row in top1 + 1..top1 + rows1 - 2, col in left1 + 1..left1 + cols1 - 2
  choose goal_row in top2 + 1..top2 + rows2 - 2, goal_col in left2 + 1..left2 + cols2 - 2
  choose direction in 0..3, door_index in 0..5
  facing = to_direction(direction)
  door_color = to_color(door_index)
}

state has_opened_door = false
after toggle {
  if door_state == open and not has_opened_door {
    has_opened_door = true
    reward 0.5
  }
}
property in_time: eventually solved within max_steps steps
