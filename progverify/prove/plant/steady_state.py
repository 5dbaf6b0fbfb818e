"""Peak-to-peak bounds for the steps after the transient, with a case for each range of params."""

import math
import time

import numpy as np

from progverify.check.evidence import PeakBoundUnion, PeakToPeakBound
from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.peak_to_peak import PeakAnalyzer
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.plant.peak_to_peak import ITERATION_CONFIGS, iter_candidate_bounds

# A loop that has not settled by this step gets the second configuration.
_SLOW_FIRST_STEP = 512
_MAX_FAILING_ITERATIONS = 8
# Bounds are widened by 2^k times the extent of the transient, for a k between these.
_INFLATION_EXPONENTS = (-15, 1)
_MAX_CASES = 64

Splits = tuple[tuple[int, int], ...]


class SteadyStateSearch:
    """`probe_steps` has the bounded terms of each probe run, at each step up to `first_step`."""

    def __init__(
        self, obligation: PlantObligation, first_step: int, probe_steps: list[Array]
    ) -> None:
        self._obligation = obligation
        self._analyzer = PeakAnalyzer(obligation, first_step)
        self._invariant_bounds = self._analyzer.invariant_bounds
        self._step_count, self._growth_factor = ITERATION_CONFIGS[first_step > _SLOW_FIRST_STEP]
        recent_points = np.concatenate(probe_steps[-1 - first_step // 8 :])
        self._hull = np.array([recent_points.min(0), recent_points.max(0)])
        self._point = probe_steps[-1].mean(0)
        self._extents = np.nan_to_num(np.ptp(np.concatenate(probe_steps), axis=0))

    def _list_param_dimensions(self) -> dict[int, int]:
        """Map the index of each real param that has a finite range to its dimension in a split."""
        analyzer = self._analyzer
        free_indices = compute_initial_box(self._obligation, analyzer.variables)[1]
        widths = np.ptp(self._invariant_bounds, axis=0)
        return {
            index: free_indices.index(variable)
            for index, variable in enumerate(analyzer.state_indices)
            if analyzer.is_param[index] and analyzer.terms[index].sort == "real"
            if variable in free_indices and 0 < widths[index] < math.inf
        }

    def search_cases(self, deadline: float) -> tuple[PeakBoundUnion, Splits] | None:
        """Return invariants that cover the params, and a flowpipe's splits into their cases."""
        if self._analyzer.relax_step(self._hull, np.zeros(len(self._point), bool)).may_fail:
            return None
        dimensions = self._list_param_dimensions()
        # Each has the index of its cell, its bounds, and the number of bisections that made it.
        pending, splits, cases = [(0, self._invariant_bounds, 0)], list[tuple[int, int]](), []
        while pending:
            cell, bounds, depth = pending.pop()
            if case := self._search_case(bounds, deadline):
                cases.append(case)
                continue
            if not dimensions or 2**depth >= _MAX_CASES or time.monotonic() > deadline:
                return None
            index = list(dimensions)[depth % len(dimensions)]
            lower, upper = bounds.copy(), bounds.copy()
            lower[1, index] = upper[0, index] = bounds[0, index] / 2 + bounds[1, index] / 2
            splits.append((cell, dimensions[index]))
            pending += [(cell, lower, depth + 1), (len(splits), upper, depth + 1)]
        return PeakBoundUnion(tuple(cases)), tuple(splits)

    def _search_case(self, invariant_bounds: Interval, deadline: float) -> PeakToPeakBound | None:
        analyzer, previous_excess = self._analyzer, math.inf
        point = np.where(analyzer.is_param, invariant_bounds.mean(0), self._point)
        state = point[: analyzer.dimension]
        analyzer.initial_state = state, np.zeros((len(state), 0)), 0 * state
        analyzer.invariant_bounds = invariant_bounds
        hull = np.where(analyzer.is_param, invariant_bounds, self._hull)
        candidates = iter_candidate_bounds(
            self._obligation, analyzer, hull, self._step_count, self._growth_factor
        )
        for iteration, (bounds, excess) in enumerate(candidates):
            if not excess:
                box = tuple(map(tuple, self._inflate_bounds(bounds).T.tolist()))
                return PeakToPeakBound(box, self._step_count)
            is_failing = excess >= max(previous_excess, 1) and iteration > _MAX_FAILING_ITERATIONS
            if is_failing or time.monotonic() > deadline:
                break
            previous_excess = excess
        return None

    def _inflate_bounds(self, bounds: Interval) -> Interval:
        """Widen inductive `bounds`, so that reach sets enter them sooner."""
        widest, (low, high) = bounds, _INFLATION_EXPONENTS
        while high - low > 1:
            exponent = (low + high) // 2
            inflated = bounds + intervals.OUTWARD_SIGNS * 2.0**exponent * self._extents
            inflated = intervals.intersect(inflated, self._analyzer.invariant_bounds)
            peaks = self._analyzer.compute_peak_bounds(inflated, self._step_count)
            if peaks.is_within(inflated) and not peaks.may_fail:
                widest, low = inflated, exponent
            else:
                high = exponent
        return widest
