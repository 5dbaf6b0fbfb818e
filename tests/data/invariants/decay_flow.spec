state x in [0, 1]
flow 0.1 { der(x) = -x }
property nonnegative: always x >= 0 for 10 steps  # expect proved
property below: always x < 1.5  # expect proved
property decays: eventually x < 0.001  # expect proved
property crosses: eventually x < 0  # expect refuted
