# Pick the marker from every cell.
# From LEAPS (Trivedi et al., 2021), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
require height >= 3 and width >= 5

grid markers[r, c] = if on_border(r, c) then 0 else 1

start {
  row = height - 2
  choose col in 2..width - 3
}
before pickMarker { if markersPresent { reward 1 / ((height - 2)*(width - 2)) } }
before putMarker { fail when true }
solved when all(r, c: markers[r, c] == 0)
