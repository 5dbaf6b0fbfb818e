# A train must stop before x = 1000, with a noisy position and uncertain brakes.
state x in [0, 100]
state v in [0, 20]
input noise in [-1, 1]
input grip in [0.8, 1]
sensor position = x + noise; sensor v
action brake: bool
step { x' = x + 0.5*v
       v' = clip(v + (if brake then -grip else 0.5), 0, 40) }
policy { brake = position + v*v/3.2 + 2*v + 20 > 1000 or position > 970 }
property stops: always x < 1000  # expect proved
property stops_early: always x < 960  # expect refuted
