# Synthesized for karel.inf_harvester, where it returns 0.8168.
# It was given this spec, and --seed 0 --timeout 100 --option target=0.805
use karel.inf_harvester
policy "inf_harvester.machine"
