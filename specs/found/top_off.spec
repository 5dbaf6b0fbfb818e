# Synthesized for karel.top_off, where it returns 1.
# It was given this spec, and --seed 0 --timeout 180
use karel.top_off
param height in 5..
param width in 5..
property solves: eventually solved  # expect proved
policy "top_off.karel"
