param a in 1..
param b in 0..
state x: int = a
state y: int = b
step { x' = y; y' = mod(x, y) }
done when y == 0
property ends: terminates  # expect proved
