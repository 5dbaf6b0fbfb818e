state level in [0, 1]
input inflow in [1, 2]
flow 0.01 { der(level) = inflow - 0.2*sqrt(level) }
property fills: eventually level >= 20  # expect proved
property overflows: eventually level >= 30  # expect refuted
