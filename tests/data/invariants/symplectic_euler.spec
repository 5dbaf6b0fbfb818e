state x in [-1, 1]
state v in [-1, 1]
step { v' = v - 0.1*x; x' = x + 0.1*v' }
property bounded: always abs(x) <= 1.5  # expect proved
property too_tight: always abs(x) <= 1.4  # expect refuted
