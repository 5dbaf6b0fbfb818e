# A Karel program that harvests a field of any size.
use karel.harvester
param height in 5..
param width in 5..
policy {
  DEF run m( turnLeft turnLeft WHILE c( frontIsClear c) w( move w) turnRight turnRight WHILE c(
    leftIsClear c) w( pickMarker WHILE c( frontIsClear c) w( move pickMarker w) turnLeft turnLeft
    WHILE c( frontIsClear c) w( move w) turnRight move turnRight w) pickMarker WHILE c( frontIsClear
    c) w( move pickMarker w) m)
}
property solves: eventually solved  # expect proved
