state theta in [-0.5, 0.5]
state omega in [-0.5, 0.5]
flow 0.1 { der(theta) = omega; der(omega) = -9.81*sin(theta) }
property swing: always abs(theta) <= 0.6  # expect proved
property speed: always abs(omega) <= 2  # expect proved
property too_tight: always abs(theta) <= 0.51  # expect refuted
