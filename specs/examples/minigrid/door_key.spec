# Sweeps the first room for the key, follows the wall to the door, and walks to the goal.
use minigrid.door_key
param size in 5..
policy {
  DEF run m( REPEAT R=2 r( WHILE c( front_is_clear c) w( forward w) pickup WHILE c( front_is_clear
    c) w( forward w) left r) WHILE c( not c( is_carrying_object c) c) w( WHILE c( front_is_clear c)
    w( forward w) pickup left left WHILE c( front_is_clear c) w( forward w) right pickup forward
    right w) WHILE c( front_is_clear c) w( forward w) WHILE c( not c( front_object_type h( door h)
    c) c) w( left IF c( front_is_clear c) i( forward right i) w) toggle WHILE c( front_is_clear c)
    w( forward w) right WHILE c( front_is_clear c) w( forward w) m)
}
property solves: eventually solved  # expect proved
