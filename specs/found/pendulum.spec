# Synthesized for pendulum, where it returns -149.6.
# It was given this spec, and --seed 0 --timeout 120 --option target=-152
use pendulum
policy "pendulum.ctl"
