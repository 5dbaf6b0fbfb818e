# A machine that sweeps both rooms of the seesaw, at every horizon.
use karel.seesaw
param rounds in 1..
policy {
  # From a room's corner, it picks along each row and comes back.
  mode sweep {
    DEF run m( REPEAT R=3 r( pickMarker move r) pickMarker turnRight move turnRight REPEAT R=3 r(
      pickMarker move r) pickMarker turnLeft move turnLeft REPEAT R=3 r( pickMarker move r)
      pickMarker turnRight move turnRight REPEAT R=3 r( pickMarker move r) pickMarker m)
  }
  mode cross { DEF run m( turnRight move turnRight WHILE c( frontIsClear c) w( move w) m) }
  mode corner { DEF run m( turnRight WHILE c( frontIsClear c) w( move w) turnRight m) }
  mode begin { DEF run m( turnLeft turnLeft m) }
  start -> begin
  begin -> corner
  corner -> sweep
  sweep -> cross
  cross -> corner
}
property finishes: eventually solved  # expect proved
