# A Karel program that marks the corners of a room of any size.
use karel.four_corners
param height in 5..
param width in 5..
policy { DEF run m( REPEAT R=4 r( WHILE c( frontIsClear c) w( move w) putMarker turnLeft r) m) }
property solves: eventually solved  # expect proved
property careful: always not bumped  # expect proved
