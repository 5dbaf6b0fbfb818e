# Climb the stair to the marker, without straying from it.
# From LEAPS (Trivedi et al., 2021), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
param size = 12
param height = size
param width = size
require size >= 4
require height == size and width == size

grid wall[r, c] = on_border(r, c) or size <= r + c <= size + 1
state goal_row = 0
state goal_col = 0

start {
  choose col in 1..size - 3
  row = size - 1 - col
  choose goal_col in col + 1..size - 2
  goal_row = size - 1 - goal_col
  markers[goal_row, goal_col] = 1
}
after move {
  fail when row + col < size - 2
  if is_at(goal_row, goal_col) { reward 1 }
}
solved when is_at(goal_row, goal_col)
