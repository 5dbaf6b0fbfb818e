# Harvest a field in which crops keep growing back.
# From POMP (Lin et al., 2023).
use karel
param rounds = 392
param capacity = 1
param budget = floor(100000*rounds / 392)
param fare = 0.0001*392 / rounds
param height = 16
param width = 16
require rounds >= 196
require height == 16 and width == 16

grid markers[r, c] = if on_border(r, c) then 0 else 1
grid crop[r, c] = not on_border(r, c)
state picked = 0

start { row = 14 }
after pickMarker {
  if crop[row, col] {
    crop[row, col] = false
    picked = picked + 1
    reward 1 / rounds
    choose luck in 1..rounds
    if luck > 196 {
      choose r in 1..14, c in 1..14 where markers[r, c] == 0
      markers[r, c] = 1
      crop[r, c] = true
    }
  }
}
after action { cost fare }
solved when picked >= rounds or not any(r, c: crop[r, c])
