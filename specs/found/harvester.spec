# Synthesized for karel.harvester, where it returns 1.
# It was given this spec, and --seed 0 --timeout 180
use karel.harvester
param height in 5..
param width in 5..
property solves: eventually solved  # expect proved
policy "harvester.karel"
