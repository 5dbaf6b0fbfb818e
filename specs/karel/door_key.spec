# Pick up the key, go through the door that it opens, and put a marker on the goal.
# From HPRL (Liu et al., 2023), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
param divide = floor((width + 1) / 2)
require height >= 5 and width >= 6

grid wall[r, c] = on_border(r, c) or c == divide

start {
  choose key_row in 1..height - 2, key_col in 1..divide - 1
  markers[key_row, key_col] = 1
  choose row in 1..height - 2, col in 1..divide - 1 where markers[row, col] == 0
  choose goal_row in 1..height - 2, goal_col in divide + 1..width - 2
  markers[goal_row, goal_col] = 1
}

before pickMarker {
  if markersPresent {
    fail when col > divide
    wall[2, divide] = false
    wall[3, divide] = false
    reward 0.5
  }
}
before putMarker {
  fail when noMarkersPresent or col < divide
  reward 0.5
}
solved when markers[row, col] == 2
