# Synthesized for parking, where it returns 2.489.
# It was given this spec, and --seed 0 --timeout 60 --option target=2.51
use parking
policy "parking.machine"
