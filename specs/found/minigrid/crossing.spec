# Synthesized for minigrid.crossing, where it returns 1.
# It was given that spec, and --seed 0
use minigrid.crossing
policy "crossing.karel"
