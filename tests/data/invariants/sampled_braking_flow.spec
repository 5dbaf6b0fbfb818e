# A car in continuous time, whose controller runs every 0.1 s.
state x in [0, 10]
state v in [0, 10]
action a in [-6, 2]
flow 0.1 { der(x) = v; der(v) = a }
policy { a = if x + v*v/12 + v > 200 then -6 else min(2, 30 - v) }
property stops: always x < 205  # expect proved
property stops_early: always x < 199  # expect refuted
