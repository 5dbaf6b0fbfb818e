# Go round four rooms, picking or putting on each one's target to open the next door.
# From POMP (Lin et al., 2023).
use karel
param rounds = 100
param capacity = 1
param budget = floor(100000*rounds / 100)
param fare = 0.0001*100 / rounds
require rounds >= 1
require height == 8 and width == 8

grid wall[r, c] = on_border(r, c) or r == 4 or c == 4
# The targets, clockwise from the top left room.
state row0 in 1..3
state col0 in 1..3
state row1 in 1..3
state col1 in 5..6
state row2 in 5..6
state col2 in 5..6
state row3 in 5..6
state col3 in 1..3
state stage = 0
state passed = 0
state is_met = false

def by_stage(a, b, c, d) =
  if stage == 0 then a
  else if stage == 1 then b
  else if stage == 2 then c
  else d
def target_row() = by_stage(row0, row1, row2, row3)
def target_col() = by_stage(col0, col1, col2, col3)

start {
  choose row in 1..2, col in 1..2
  markers[row0, col0] = 1
  markers[row1, col1] = 1
  markers[row2, col2] = 1
  markers[row3, col3] = 1
}
after pickMarker { is_met = mod(stage, 2) == 0 and is_at(target_row(), target_col()) }
action putMarker { is_met = mod(stage, 2) == 1 and is_at(target_row(), target_col()) }
after action {
  cost fare
  if is_met {
    is_met = false
    passed = passed + 1
    reward 1 / rounds
    markers[row, col] = 0
    wall[2, 4] = stage != 0
    wall[4, 6] = stage != 1
    wall[6, 4] = stage != 2
    wall[4, 2] = stage != 3
    stage = mod(stage + 1, 4)
    markers[target_row(), target_col()] = 1
  }
}
solved when passed >= rounds
