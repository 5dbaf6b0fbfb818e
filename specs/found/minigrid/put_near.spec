# Synthesized for minigrid.put_near, where it returns 1.
# It was given that spec, and --seed 2
use minigrid.put_near
policy "put_near.karel"
