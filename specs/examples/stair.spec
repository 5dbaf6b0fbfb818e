# A Karel program that climbs a stair of any size.
use karel.stair_climber
param size in 5..
policy { DEF run m( WHILE c( noMarkersPresent c) w( turnLeft move turnRight move w) m) }
property stays_on_stair: always not failed  # expect proved
property arrives: eventually solved  # expect proved
