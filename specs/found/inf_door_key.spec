# Synthesized for karel.inf_door_key, where it returns 0.8003.
# It was given this spec, and --seed 0 --timeout 100 --option target=0.8
use karel.inf_door_key
param rounds in 1..
property finishes: eventually solved  # expect proved
policy "inf_door_key.machine"
