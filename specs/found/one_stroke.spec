# Synthesized for karel.one_stroke, where it returns 0.9563.
# It was given this spec, and --seed 0 --timeout 100 --option target=0.953
use karel.one_stroke
policy "one_stroke.karel"
