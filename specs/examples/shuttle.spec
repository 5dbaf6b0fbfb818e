# A machine that goes up and down the stair, at every horizon.
use karel.up_n_down
param rounds in 1..
policy "shuttle.machine"
property total: always not stuck  # expect proved
property on_stair: always row + col >= 6  # expect proved
property finishes: eventually solved  # expect proved
