# Synthesized for karel.up_n_down, where it returns 0.801.
# It was given this spec, and --seed 0 --timeout 100 --option target=0.815
use karel.up_n_down
param rounds in 1..
property finishes: eventually solved  # expect proved
policy "up_n_down.machine"
