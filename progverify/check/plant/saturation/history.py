"""Consecutive steps of every run, and bounds on the last one by branch and bound over the clips."""

import math

import numpy as np

from progverify.check.plant.saturation import dual_bounds
from progverify.check.plant.saturation.dual_bounds import (
    FIRST_COEFFICIENT,
    GAIN,
    IS_NARROWED,
    SLOPE,
    Problem,
    bound_objective,
)
from progverify.check.plant.saturation.step_models import StepModel
from progverify.check.plant.step_relaxation import SUM_RELATIVE_ERROR, FormRows, normalize_rows
from progverify.domains.intervals import ROUND_UP_FACTOR, Array
from progverify.jit.uncompiled import select_kernel

_ROOT_ITERATIONS, _ITERATIONS_PER_CASE = 60, 24


def pack_forms(rows: FormRows) -> Array:
    """Lay out forms as the kernel takes them, with room for the errors of its arithmetic."""
    constants, coefficients, errors = rows
    magnitudes = abs(constants) + abs(coefficients).sum(1) + errors
    errors = (errors + SUM_RELATIVE_ERROR * magnitudes) * ROUND_UP_FACTOR
    return np.column_stack([constants, errors, coefficients])


class History:
    """It has room for `capacity` steps. Nothing is known of the steps before its first."""

    def __init__(self, capacity: int, state_count: int, variable_count: int, limits: Array) -> None:
        """`limits` has those of each clip, in the units of its variable."""
        width, clip_count = FIRST_COEFFICIENT + variable_count, len(limits)
        self.step_count = 0
        self.last_model: StepModel | None = None
        self._problem = Problem(
            state_forms=np.zeros((capacity, state_count, width)),
            operand_forms=np.zeros((capacity, clip_count, width)),
            ranges=np.zeros((capacity, clip_count, 3)),
            limits=limits,
            multipliers=np.zeros((0, clip_count, 2)),
            trace=np.zeros((capacity, clip_count, dual_bounds.TRACE_COLUMN_COUNT)),
            coefficients=np.zeros((capacity, width)),
        )

    def create_multipliers(self) -> Array:
        multipliers = np.zeros((*self._problem.ranges.shape[:2], 2))
        multipliers[:, :, SLOPE] = 0.5
        return multipliers

    def append_step(self, model: StepModel) -> None:
        """`model` must hold at the step after the last. Then call `set_range` for each clip."""
        if self.last_model:
            states = normalize_rows(self.last_model.next_state, model.center, model.scale)
            self._problem.state_forms[self.step_count] = pack_forms(states)
        self._problem.operand_forms[self.step_count] = pack_forms(model.operands)
        self.step_count, self.last_model = self.step_count + 1, model

    def set_range(self, clip: int, low: float, high: float) -> None:
        """The operand of `clip` is within these bounds at the last step."""
        self._problem.ranges[self.step_count - 1, clip, :IS_NARROWED] = low, high

    def _create_problem(self, multipliers: Array) -> Problem:
        # The kernel does not check its indices.
        assert 0 < self.step_count <= len(multipliers)
        state_forms = self._problem.state_forms[: self.step_count]
        return self._problem._replace(state_forms=state_forms, multipliers=multipliers)

    def bound_form(self, form: Array, multipliers: Array, iteration_count: int) -> float:
        """An upper bound on a packed `form` of the last step. It improves `multipliers`."""
        problem, kernel = self._create_problem(multipliers), select_kernel(bound_objective)
        return float(kernel(problem, form, iteration_count, -math.inf)[0])

    def is_below(self, form: Array, target: float, max_cases: int) -> bool:
        """Whether at most `max_cases` cases of the clips show that `form` is below `target`."""
        multipliers = self.create_multipliers()[: self.step_count]
        problem, kernel = self._create_problem(multipliers), select_kernel(bound_objective)
        cases = [(problem.ranges[: self.step_count].copy(), multipliers)]
        if kernel(problem, form, _ROOT_ITERATIONS, target)[0] < target:
            return True
        for _ in range(max_cases):
            ranges, multipliers = cases.pop()
            case = problem._replace(ranges=ranges, multipliers=multipliers)
            bound, max_lag = kernel(case, form, _ITERATIONS_PER_CASE, target)
            if not bound < target:
                if (split := _select_split(case, max_lag)) is None:
                    return False
                step, clip, value = split
                ranges[step, clip, IS_NARROWED] = 1.0
                lower, upper = ranges, ranges.copy()
                lower[step, clip, 1] = upper[step, clip, 0] = value
                cases += [(lower, multipliers), (upper, multipliers.copy())]
            if not cases:
                return True
        return False


def _select_split(case: Problem, max_lag: int) -> tuple[int, int, float] | None:
    """Return the step, clip and limit at which the relaxation is estimated to lose most."""
    gains = case.trace[: max_lag + 1, :, GAIN]
    low, high, _ = np.moveaxis(case.ranges[::-1][: max_lag + 1], 2, 0)
    floor, ceiling = case.limits.T
    # Only the corner at which the weighted clip is convex loses anything.
    corners = np.where(gains > 0, floor, ceiling)
    below = corners - np.where(gains > 0, low, np.maximum(low, floor))
    above = np.where(gains > 0, np.minimum(high, ceiling), high) - corners
    losses = np.where((below > 0) & (above > 0), abs(gains) * below * above / (below + above), 0.0)
    if not losses.any():
        return None
    lag, clip = np.unravel_index(np.argmax(losses), losses.shape)
    step = len(case.ranges) - 1 - int(lag)
    return step, int(clip), float(corners[lag, clip])


def load_dual_kernel() -> None:
    """Load the kernel from the cache, or compile it, which takes seconds and has no timeout."""
    history = History(1, 0, 0, np.zeros((0, 2)))
    history.step_count = 1
    history.bound_form(np.zeros(FIRST_COEFFICIENT), history.create_multipliers(), 1)
