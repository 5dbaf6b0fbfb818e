# Reach the far corner through the one gap in a row or a column of lava.
# MiniGrid-LavaCrossingS9N1-v0; with `param barrier = wall`, MiniGrid-SimpleCrossingS9N1-v0.
use minigrid
param size = 9
param barrier = lava
param budget = 10*max_steps
require size >= 5 and (barrier == lava or barrier == wall)
assume mod(size, 2) == 1

perception left_is_clear = is_left_clear()
perception right_is_clear = is_right_clear()
perception front_object_type(kind: {lava, goal}) = front_kind() == kind

start {
  goal_row = height - 2
  goal_col = width - 2
  choose is_vertical in 0..1, half_offset in 1..floor((size - 3) / 2), gap_offset in 1..size - 2
  if is_vertical == 1 {
    barrier_col = 2*half_offset
    gap_row = gap_offset
    gap_col = barrier_col
  }
  else {
    barrier_row = 2*half_offset
    gap_row = barrier_row
    gap_col = gap_offset
  }
}
property in_time: eventually solved within max_steps steps
