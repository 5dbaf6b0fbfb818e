# Synthesized for karel.farmer, where it returns 0.7422.
# It was given this spec, and --seed 0 --timeout 100 --option target=0.74
use karel.farmer
param rounds in 1..
property finishes: eventually solved  # expect proved
policy "farmer.machine"
