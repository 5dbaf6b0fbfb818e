# Go back and forth between two rooms, picking the marker that appears in each.
# From POMP (Lin et al., 2023).
use karel
param rounds = 64
param capacity = 1
param budget = floor(100000*rounds / 64)
param fare = 0.0001*64 / rounds
param height = 16
param width = 16
require rounds >= 1
require height == 16 and width == 16

def in_a_room(r, c) = 6 <= r <= 9 and (1 <= c <= 4 or 11 <= c <= 14)
grid wall[r, c] = not (in_a_room(r, c) or 7 <= r <= 8 and 5 <= c <= 10)
grid markers[r, c] = if r == 6 and c == 3 then 1 else 0
state picked = 0

start { row = 8 }
action putMarker { }
before pickMarker {
  if markersPresent {
    picked = picked + 1
    reward 1 / rounds
    let side = if col < 8 then 11 else 1
    choose r in 6..9, c in side..side + 3
    markers[r, c] = 1
  }
}
after action { cost fare }
solved when picked >= rounds
