param damping in [0, 0.5]
state theta in [-2, 2]
state omega in [-1, 1]
flow 0.1 { der(theta) = omega; der(omega) = -9.81*sin(theta) - damping*omega }
property swing: always abs(theta) <= 2.5  # expect proved
