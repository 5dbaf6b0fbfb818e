# Synthesized for karel.door_key, where it returns 1.
# It was given this spec, and --seed 0 --timeout 120
use karel.door_key
property solves: eventually solved  # expect proved
policy "door_key.karel"
