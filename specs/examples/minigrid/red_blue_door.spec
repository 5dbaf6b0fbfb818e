# Follows the wall to each door in turn.
use minigrid.red_blue_door
param size in 4..
policy {
  DEF run m( WHILE c( front_is_clear c) w( forward w) WHILE c( not c( front_object_color h( red h)
    c) c) w( IFELSE c( front_is_clear c) i( forward left i) ELSE e( right e) w) toggle right WHILE
    c( not c( front_object_color h( blue h) c) c) w( IFELSE c( front_is_clear c) i( forward left i)
    ELSE e( right e) w) toggle m)
}
property solves: eventually solved  # expect proved
