# Goes east and then south, and steps sideways along any lava to its gap.
use minigrid.crossing
param size in 5..
policy {
  DEF run m( REPEAT R=2 r( WHILE c( front_is_clear c) w( IFELSE c( front_object_type h( lava h) c)
    i( right forward left i) ELSE e( forward e) w) right r) right right WHILE c( front_is_clear c)
    w( forward w) m)
}
property solves: eventually solved  # expect proved
