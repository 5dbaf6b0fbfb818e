# Synthesized for cartpole, where it returns 500.
# It was given this spec, and --seed 0 --timeout 120 --option target=500
use cartpole
property safe: always abs(x) <= 2.4 and abs(theta) <= 0.2094  # expect proved
policy "cartpole.ctl"
