# Synthesized for karel.seesaw, where it returns 0.7638.
# It was given this spec, and --seed 0 --timeout 100 --option target=0.78
use karel.seesaw
param rounds in 1..
property finishes: eventually solved  # expect proved
policy "seesaw.machine"
