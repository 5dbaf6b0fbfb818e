# Eat twenty meals, growing with each, and never run into your own body.
# From HPRL (Liu et al., 2023), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
param meals = 20
require height >= 3 and width >= 5 and meals >= 1

# Each cell of the body but the head holds the way to the next.
grid body[r, c] = false
grid onward[r, c] = north
state tail_row = 0
state tail_col = 0
state length = 1
state food_row = 0
state food_col = 0
state eaten = 0

start {
  choose row in 1..height - 2, col in 2..width - 3
  tail_row = row
  tail_col = col
  choose food_row, food_col where not wall[food_row, food_col] and not is_at(food_row, food_col)
  markers[food_row, food_col] = 1
}

before move {
  if frontIsClear {
    body[row, col] = true
    onward[row, col] = facing
  }
}
after move {
  if not bumped {
    fail when body[row, col]
    if is_at(food_row, food_col) {
      eaten = eaten + 1
      reward 1 / meals
      markers[row, col] = 0
      choose food_row, food_col where not wall[food_row, food_col] and not is_at(food_row, food_col)
      markers[food_row, food_col] = 1
    }
    if length < 2 + eaten { length = length + 1 }
    else {
      let way = onward[tail_row, tail_col]
      body[tail_row, tail_col] = false
      onward[tail_row, tail_col] = north
      tail_row = tail_row + row_step(way)
      tail_col = tail_col + col_step(way)
    }
  }
}
solved when eaten >= meals
