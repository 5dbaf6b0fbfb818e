# Synthesized for minigrid.unlock_pickup, where it returns 1.
# It was given that spec, and --seed 0 --timeout 120
use minigrid.unlock_pickup
policy "unlock_pickup.karel"
