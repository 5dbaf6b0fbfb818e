# Synthesized for karel.seeder, where it returns 1.
# It was given this spec, and --seed 0 --timeout 180
use karel.seeder
param height in 5..
param width in 5..
property solves: eventually solved  # expect proved
policy "seeder.karel"
