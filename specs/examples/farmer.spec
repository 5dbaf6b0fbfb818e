# A machine that sows and reaps the farmer's field, at every horizon.
use karel.farmer
param rounds in 1..
policy {
  mode sow {
    DEF run m( putMarker WHILE c( frontIsClear c) w( move putMarker w) turnLeft turnLeft WHILE c(
      frontIsClear c) w( move w) turnRight m)
  }
  mode reap {
    DEF run m( pickMarker WHILE c( frontIsClear c) w( move pickMarker w) turnLeft turnLeft WHILE c(
      frontIsClear c) w( move w) turnRight m)
  }
  mode sow_next { DEF run m( move turnRight m) }
  mode reap_next { DEF run m( move turnRight m) }
  mode to_reap { DEF run m( turnLeft turnLeft WHILE c( frontIsClear c) w( move w) turnLeft m) }
  mode to_sow { DEF run m( turnLeft turnLeft WHILE c( frontIsClear c) w( move w) turnLeft m) }
  start -> sow
  sow -> sow_next when frontIsClear
  sow -> to_reap
  sow_next -> sow
  to_reap -> reap
  reap -> reap_next when frontIsClear
  reap -> to_sow
  reap_next -> reap
  to_sow -> sow
}
property finishes: eventually solved  # expect proved
