# Synthesized for minigrid.lava_gap, where it returns 1.
# It was given that spec, and --seed 0
use minigrid.lava_gap
policy "lava_gap.karel"
