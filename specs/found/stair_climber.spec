# Synthesized for karel.stair_climber, where it returns 1.
# It was given this spec, and --seed 0 --timeout 180
use karel.stair_climber
param size in 5..
property solves: eventually solved  # expect proved
policy "stair_climber.karel"
