# A machine that goes round the four rooms of inf_door_key, at every horizon.
use karel.inf_door_key
param rounds in 1..
policy {
  # It keeps its left hand on the wall, and tries each cell that it passes and the one to its right.
  mode try {
    DEF run m( pickMarker putMarker IF c( rightIsClear c) i( turnRight move pickMarker putMarker
      turnLeft turnLeft move turnRight i) m)
  }
  mode follow {
    DEF run m( IF c( leftIsClear c) i( turnLeft i) IFELSE c( frontIsClear c) i( move i) ELSE e(
      turnRight e) m)
  }
  mode to_wall { DEF run m( turnLeft WHILE c( frontIsClear c) w( move w) turnRight m) }
  start -> to_wall
  to_wall -> try
  try -> follow
  follow -> try
}
property finishes: eventually solved  # expect proved
