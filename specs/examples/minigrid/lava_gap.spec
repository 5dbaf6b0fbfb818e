# Steps sideways along the lava to its gap.
use minigrid.lava_gap
param size in 5..
policy {
  DEF run m( WHILE c( front_is_clear c) w( IFELSE c( front_object_type h( lava h) c) i( right
    forward left i) ELSE e( forward e) w) right WHILE c( front_is_clear c) w( forward w) m)
}
property solves: eventually solved  # expect proved
