# Synthesized for karel.clean_house, where it returns 1.
# It was given this spec, and --seed 0 --timeout 10
use karel.clean_house
property solves: eventually solved  # expect proved
policy "clean_house.karel"
