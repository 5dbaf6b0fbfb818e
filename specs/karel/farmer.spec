# Fill the field with markers and empty it again, round after round.
# From POMP (Lin et al., 2023).
use karel
param rounds = 10
param capacity = 1
param budget = floor(100000*rounds / 10)
param fare = 0.0001*10 / rounds
require rounds >= 1
require height == 8 and width == 8

grid markers[r, c] = if r == 1 and c == 6 then 1 else 0
state sowing = true
state emptied = 0

start { row = 6 }
action putMarker {
  fail when crashes and markersPresent
  if sowing and noMarkersPresent {
    markers[row, col] = 1
    reward 1 / (72*rounds)
  }
}
action pickMarker {
  fail when crashes and noMarkersPresent
  if count(r, c: markers[r, c] > 0) >= 30 { sowing = false }
  if markersPresent and not sowing {
    markers[row, col] = 0
    reward 1 / (72*rounds)
    if count(r, c: markers[r, c] > 0) == 0 {
      emptied = emptied + 1
      markers[1, 6] = 1
      sowing = true
    }
  }
}
after action { cost fare }
solved when emptied >= rounds
