"""The budget of one worker task. In a simulator a task is slow, and must meet the deadline."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from progverify.simulators.registry import get_total_steps
from progverify.syntax.typed import Simulator

# Returns the fraction of a `TaskBudget` that has been used.
BudgetMeter = Callable[[], float]
# Tuning stops at this fraction, which leaves the rest for evaluation and verification.
TUNING_BUDGET_FRACTION = 0.85


@dataclass(frozen=True)
class TaskBudget:
    max_candidates: int
    timeout: float = math.inf
    max_steps: float = math.inf

    def start_meter(self, simulator: Simulator | None) -> BudgetMeter:
        """Start measuring usage. Call this in the process that runs the task."""
        if simulator is None:
            return lambda: 0.0
        start_time, initial_step_count = time.monotonic(), get_total_steps(simulator)
        return lambda: max(
            (time.monotonic() - start_time) / max(self.timeout, 1e-9),
            (get_total_steps(simulator) - initial_step_count) / max(self.max_steps, 1),
        )
