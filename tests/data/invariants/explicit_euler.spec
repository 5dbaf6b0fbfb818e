# The energy grows by one part in 10^12 at each step.
state x = 1
state v = 0
step { x' = x + 0.000001*v; v' = v - 0.000001*x }
property bounded: always abs(x) <= 2  # expect unknown
