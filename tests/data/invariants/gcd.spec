param a in 1..
param b in 1..
state x: int = a
state y: int = b
step { x' = if x > y then x - y else x; y' = if x > y then y else y - x }
done when x == y
property ends: terminates  # expect proved
