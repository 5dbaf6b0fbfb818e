# Go up and down the stair, to a goal that moves each time it is reached.
# From POMP (Lin et al., 2023).
use karel
param rounds = 100
param capacity = 1
param budget = floor(100000*rounds / 100)
param fare = 0.0001*100 / rounds
require rounds >= 1
require height == 8 and width == 8

def on_stair(r, c) = not on_border(r, c) and 6 <= r + c <= 7
grid wall[r, c] = on_border(r, c) or 8 <= r + c <= 9
state goal_row = 1
state goal_col = 6
state rising = true
state reached = 0

start {
  row = 5
  col = 2
  markers[goal_row, goal_col] = 1
}
after action {
  cost if on_stair(row, col) then fare else 6*fare
  if is_at(goal_row, goal_col) {
    reached = reached + 1
    reward 1 / rounds
    markers[row, col] = 0
    rising = not rising
    let highest = if rising then 1 else row + 1
    let lowest = if rising then row - 1 else 6
    choose goal_row in highest..lowest, diagonal in 6..7 where diagonal > goal_row
    goal_col = diagonal - goal_row
    markers[goal_row, goal_col] = 1
  }
}
solved when reached >= rounds
