param n in 0..
state x: int = 1000 - n
step { x' = x - sign(x) }
property arrives: eventually x == 0  # expect proved
