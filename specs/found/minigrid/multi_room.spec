# Synthesized for minigrid.multi_room, where it returns 1.
# It was given that spec, and --seed 0
use minigrid.multi_room
policy "multi_room.karel"
