state a in [0.9, 1]
state b in [-0.1, 0.1]
state c in [-0.1, 0.1]
flow 0.1 { der(a) = -b*c; der(b) = a*c; der(c) = -a*b/3 }
property spin_axis: always a > 0.5  # expect proved
