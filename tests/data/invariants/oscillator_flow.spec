state x = 0
state v = 1
flow 0.1 { der(x) = v; der(v) = -x }
property bounded: always abs(x) <= 2  # expect proved
property on_circle: always x^2 + v^2 <= 1  # expect proved
property too_tight: always abs(x) <= 0.99  # expect refuted
