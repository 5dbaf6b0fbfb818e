# Synthesized for acrobot, where it returns -75.71.
# It was given this spec, and --seed 0 --timeout 20
use acrobot
policy "acrobot.ctl"
