param a in 0..
param b in 1..
state x: int = a
state y: int = b
state count: int = 0
step { x' = if x > y then x - y else x; y' = if x > y then y else y - x; count' = count + 1 }
done when x == y
property ends: terminates  # expect refuted
