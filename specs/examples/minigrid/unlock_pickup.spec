# Sweeps the first room for the key, and then the second for the box, with the door shut behind it.
use minigrid.unlock_pickup
param size in 5..
policy {
  DEF run m( REPEAT R=2 r( WHILE c( front_is_clear c) w( forward w) pickup WHILE c( front_is_clear
    c) w( forward w) left r) WHILE c( not c( is_carrying_object c) c) w( WHILE c( front_is_clear c)
    w( forward w) pickup left left WHILE c( front_is_clear c) w( forward w) right pickup forward
    right w) WHILE c( front_is_clear c) w( forward w) WHILE c( not c( front_object_type h( door h)
    c) c) w( left IF c( front_is_clear c) i( forward right i) w) toggle left left drop left left
    forward pickup forward left left toggle REPEAT R=2 r( WHILE c( front_is_clear c) w( forward w)
    pickup WHILE c( front_is_clear c) w( forward w) left r) WHILE c( not c( is_carrying_object c) c)
    w( WHILE c( front_is_clear c) w( forward w) pickup left left WHILE c( front_is_clear c) w(
    forward w) right pickup forward right w) m)
}
property solves: eventually solved  # expect proved
