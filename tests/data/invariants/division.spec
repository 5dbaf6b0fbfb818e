param a in 0..
param b in 1..
state q: int = 0
state r: int = a
step { q' = q + 1; r' = r - b }
done when r < b
property exact: always a == q*b + r and r >= 0  # expect proved
property ends: terminates  # expect proved
property quotient: always q <= a  # expect proved
