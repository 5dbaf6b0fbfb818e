state x in [-1, 1]
state v in [-1, 1]
flow 0.2 { der(x) = v; der(v) = x - x^3 - 0.01*v }
property bounded: always abs(x) <= 2  # expect proved
