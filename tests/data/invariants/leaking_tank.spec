state level in [0, 1]
input inflow in [0.1, 0.3]
step { level' = 0.999*level + inflow }
property half_full: eventually level >= 95  # expect proved
property full: eventually level >= 105  # expect refuted
