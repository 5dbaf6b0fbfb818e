# Synthesized for minigrid.door_key, where it returns 1.
# It was given that spec, and --seed 2
use minigrid.door_key
policy "door_key.karel"
