# Walk through every cell, each of which turns to wall behind you.
# From HPRL (Liu et al., 2023), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
require height >= 3 and width >= 4

start { choose row in 1..height - 2, col in 1..width - 2 }
before move {
  if frontIsClear {
    wall[row, col] = true
    reward 1 / ((height - 2)*(width - 2))
  }
}
solved when count(r, c: not wall[r, c]) == 1
