"""Scores the dimensions of a failed cell by the error that bisecting each would remove.

Any choice of dimension is sound, so nothing here can affect a verdict.
"""

import numpy as np

from progverify.check.plant.flowpipe import CellResult, Flowpipe
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.transitions import SAFE
from progverify.domains.intervals import Array

# Trials cost one propagation each, so only this many dimensions get one.
_MAX_TRIALS = 12
_MAX_GAIN = 8.0


def _find_trial_step(flowpipe: Flowpipe, sets: ReachSets, cell: Array, end_step: int) -> int:
    """Return a step up to `end_step` at which the residuals do not yet dominate the reach sets.

    Later, they may have saturated or diverged, and then no split would seem to help.
    """
    sets.load_boxes(cell[:, None], flowpipe.is_first_step)
    trial_step, max_extent = min(1, end_step), 0.0
    while sets.step < end_step and len(sets):
        if sets.advance_until(min(sets.step * 3 // 2 + 1, end_step)) != SAFE:
            break
        linear_part = sets.get_variables().coefficients[:, sets.model.is_dynamic, : cell.shape[1]]
        max_extent = max(max_extent, abs(linear_part).sum((1, 2)).max(initial=0.0))
        if not sets.compute_residuals().sum(1).max(initial=0.0) <= max_extent:
            break
        trial_step = sets.step
    return trial_step


@np.errstate(all="ignore")
def measure_split_gains(
    flowpipe: Flowpipe, sets: ReachSets, cell: Array, result: CellResult, candidates: Array
) -> Array:
    """For each variable in the mask `candidates`, the bits of error that halving it removes.

    The error is that of the states, and with equal weight that of the comparison that failed.
    """
    gains, comparison = np.zeros(cell.shape[1]), result.comparison
    influence = abs(comparison.gradient) if comparison else gains
    indices = sorted(np.flatnonzero(candidates).tolist(), key=lambda index: -influence[index])
    trial_step = _find_trial_step(flowpipe, sets, cell, result.step)

    def measure_residuals(box: Array) -> Array:
        sets.load_boxes(box[:, None], flowpipe.is_first_step)
        if sets.advance_until(trial_step) != SAFE:
            return np.full(len(gains) + 1, np.inf)
        operands = sets.observe_nodes(comparison.operand_nodes, len(gains)) if comparison else None
        return np.append(sets.compute_residuals().sum(0), operands.errors.sum() if operands else 0)

    baseline = measure_residuals(cell)
    weights = ((baseline > 1e-9 * baseline[:-1].max()) & np.isfinite(baseline)).astype(float)
    weights[:-1] /= max(weights[:-1].sum(), 1)
    for index in indices[:_MAX_TRIALS] if weights.any() else ():
        half = cell.copy()
        half[:, index] = cell[:, index] * 0.75 + cell[::-1, index] * 0.25
        ratios = np.where(weights > 0, measure_residuals(half) / baseline, 0.0)
        gains[index] = np.clip(-np.log2(np.average(ratios, weights=weights)), 0, _MAX_GAIN)
    return np.nan_to_num(gains)
