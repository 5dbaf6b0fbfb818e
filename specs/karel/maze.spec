# Find the marker in a random maze.
# From LEAPS (Trivedi et al., 2021), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
require height >= 3 and width >= 3 and max(height, width) >= 5

grid wall[r, c] = true
# The stack of cells to dig from. Each holds the one under it, and row 0 is the bottom.
grid under_row[r, c] = 0
grid under_col[r, c] = 0
state goal_row = 0
state goal_col = 0

def is_undug(r, c) = 0 < r < height - 1 and 0 < c < width - 1 and wall[r, c]

start {
  row = height - 2
  wall[row, col] = false
  let top_row = row
  let top_col = col
  while top_row > 0 {
    let r = top_row
    let c = top_col
    top_row = under_row[r, c]
    top_col = under_col[r, c]
    while is_undug(r - 2, c) or is_undug(r + 2, c) or is_undug(r, c - 2) or is_undug(r, c + 2) {
      choose i in -1..1, j in -1..1 where abs(i) + abs(j) == 1 and is_undug(r + 2*i, c + 2*j)
      wall[r + i, c + j] = false
      wall[r + 2*i, c + 2*j] = false
      under_row[r + 2*i, c + 2*j] = top_row
      under_col[r + 2*i, c + 2*j] = top_col
      top_row = r + 2*i
      top_col = c + 2*j
    }
  }
  choose goal_row, goal_col where not wall[goal_row, goal_col] and not is_at(goal_row, goal_col)
  markers[goal_row, goal_col] = 1
}
after move { if is_at(goal_row, goal_col) { reward 1 } }
solved when is_at(goal_row, goal_col)
