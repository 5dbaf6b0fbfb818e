# Synthesized for cruise, where it returns -0.02802.
# It was given this spec, and --seed 0 --timeout 30
use cruise
property keeps_distance: always gap >= 10 + 1.4*v for 50 steps  # expect proved
policy "cruise.ctl"
