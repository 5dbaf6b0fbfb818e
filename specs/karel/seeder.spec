# Put one marker on every cell.
# From HPRL (Liu et al., 2023), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
require height >= 3 and width >= 5

start { choose row in 1..height - 2, col in 2..width - 3 }
before putMarker {
  fail when markersPresent
  reward 1 / ((height - 2)*(width - 2))
}
before pickMarker { fail when markersPresent }
solved when all(r, c: wall[r, c] or markers[r, c] == 1)
