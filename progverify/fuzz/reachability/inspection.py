"""Reach sets with access to the memory that proofs leave to the kernel."""

import numpy as np

from progverify.check.plant.reachability import transitions
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.forms import ARENA_START, GENERATOR_LIMIT
from progverify.check.plant.reachability.opcodes import FIRST_VARIABLE
from progverify.check.plant.reachability.zonotopes import HEADER, WIDTH
from progverify.domains.intervals import Array


class InspectedSets(ReachSets):
    def load_zonotope(self, rows: Array, protected_count: int, max_generators: int) -> None:
        """Load one set. Each of `rows` is two bounds, a center, an error and the coefficients."""
        self.load_boxes(rows[:, :2].T[:, None], is_first_step=False)
        zonotope, width = self._stepper.sets[0, 0], rows.shape[1] - WIDTH
        zonotope[:, WIDTH], zonotope[:, HEADER:] = width, 0.0
        zonotope[FIRST_VARIABLE:, :WIDTH] = rows[:, :WIDTH]
        zonotope[FIRST_VARIABLE:, HEADER : HEADER + width] = rows[:, WIDTH:]
        self._stepper.counters[transitions.PROTECTED_COUNT] = protected_count
        self._stepper.counters[transitions.MAX_GENERATORS] = max_generators

    def limit_memory(self, coefficient_count: int, generator_count: int) -> None:
        """Lower the limits at which operations fall back to less precise results."""
        machine = self._stepper.machine
        arena = machine.arena[: ARENA_START + coefficient_count]
        arena[GENERATOR_LIMIT] = np.minimum(arena[GENERATOR_LIMIT], generator_count)
        self._stepper = self._stepper._replace(machine=machine._replace(arena=arena))
