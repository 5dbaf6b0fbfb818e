state h in [400, 500]
state v in [-10, 0]
input wind in [-0.2, 0.2]
sensor h; sensor v
action thrust in [0, 5]
step { h' = h + 0.1*v
       v' = min(v + 0.1*(thrust - 1.6 + wind), 0) }
policy { thrust = if v*v > 6*h - 60 + 2*v then 5 else 0 }
property hovers: always h > 0  # expect proved
