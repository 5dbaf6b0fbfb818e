# Synthesized for minigrid.red_blue_door, where it returns 1.
# It was given that spec, and --seed 0
use minigrid.red_blue_door
policy "red_blue_door.karel"
