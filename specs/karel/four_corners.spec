# Put a marker in each corner of the room.
# From LEAPS (Trivedi et al., 2021), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
param height = 12
param width = 12
require height >= 4 and width >= 5

start {
  row = height - 2
  choose col in 2..width - 3
}

before putMarker {
  fail when markersPresent
    or not ((row == 1 or row == height - 2) and (col == 1 or col == width - 2))
  reward 0.25
}
before pickMarker { if markersPresent { reward -0.25 } }

def has_both_ends(r) = markers[r, 1] == 1 and markers[r, width - 2] == 1
solved when has_both_ends(1) and has_both_ends(height - 2)
