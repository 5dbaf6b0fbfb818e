# A tree that keeps the pole up while the cart drifts away.
# From Schilling, Lukina, Demirović and Larsen, NeurIPS 2023.
use "plants/cartpole.spec"
policy { force = if theta > -0.014 and omega > -0.201 then 10 else -10 }
property upright: always abs(theta) <= 0.15  # expect proved
property on_track: always abs(x) <= 2.4  # expect refuted
