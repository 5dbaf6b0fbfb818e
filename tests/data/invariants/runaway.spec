state x in [-1, 1]
action u in [-0.5, 0.5]
step { x' = 2*x + u }
policy { u = -2*x }
property centers: eventually abs(x) < 0.1  # expect refuted
