# Synthesized for mountain_car_continuous, where it returns 94.45.
# It was given this spec, and --seed 0 --timeout 120 --option target=93.3
use mountain_car_continuous
property arrives: eventually arrived  # expect proved
policy "mountain_car_continuous.ctl"
