# Synthesized for mountain_car, where it returns -100.
# It was given this spec, and --seed 0 --timeout 20
use mountain_car
policy "mountain_car.ctl"
