param speed in 0..
state h = 1
state v = speed
state a = speed
input drag in [0.5, 1]
step { h' = h + v; v' = v + a; a' = a - drag }
property lands: eventually h < 0  # expect proved
