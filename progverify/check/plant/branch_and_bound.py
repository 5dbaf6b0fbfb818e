"""Branch and bound over a flowpipe's box: bisects the cells that fail, until all are safe."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.flowpipe import CellResult, Flowpipe, SearchLimits
from progverify.check.plant.split_selection import measure_split_gains
from progverify.domains.intervals import Array

MAX_CELLS = 2**18
# The bounds that the pending cells may hold (128 MiB with their scores).
_MAX_CELL_ENTRIES = 2**22
# Trials for choosing a dimension take at most this multiple of the work of checking cells.
_TRIAL_WORK_RATIO = 2 / 3
# The score of a dimension that has never been split, apart from its gain. It halves with each
# split, so every dimension is split eventually.
_BASE_SCORE = 0.02
_EXTRA_SPLITS = 32


@dataclass(frozen=True)
class Cell:
    index: int
    # Shape (2, variables).
    bounds: Array
    # The fraction of the box that it covers.
    volume: float
    # For each variable, the estimated bits of error that bisecting it removes.
    gains: Array
    # No run from it violates the obligation before this step.
    safe_step_count: int = 0


@dataclass(frozen=True)
class CellOutcome:
    cell: Cell
    result: CellResult
    gains: Array
    trial_work: int


BatchFunction = Callable[[Sequence[Cell]], list[CellOutcome]]
# Applies a picklable function to each batch, possibly on other threads or machines.
BatchMapper = Callable[[BatchFunction, list[list[Cell]]], Iterable[list[CellOutcome]]]


def _find_splittable(flowpipe: Flowpipe, bounds: Array) -> Array:
    with np.errstate(all="ignore"):
        widths = bounds[1] - bounds[0]
    min_widths = np.where(flowpipe.model.is_real, abs(bounds).max(0) * 1e-9 + 1e-300, 0.5)
    return np.isfinite(widths) & (widths > min_widths)


def _exceeds_work_limit(result: CellResult, limits: SearchLimits | None) -> bool:
    return limits is not None and result.work >= limits.max_work


def check_cells(
    flowpipe: Flowpipe,
    trial_allowance: float,
    limits: SearchLimits | None,
    cells: Sequence[Cell],
) -> list[CellOutcome]:
    """Propagate each cell, and score the dimensions of those that fail, if the allowance lasts."""
    sets, outcomes = flowpipe.create_sets(), []
    for cell in cells:
        result = flowpipe.propagate_cell(sets, cell.bounds, limits)
        trial_allowance += result.work * _TRIAL_WORK_RATIO
        gains, initial_work = cell.gains, sets.work
        if not result.is_safe and trial_allowance > 0 and not _exceeds_work_limit(result, limits):
            candidates = _find_splittable(flowpipe, cell.bounds)
            if candidates.sum() > 1:
                gains = measure_split_gains(flowpipe, sets, cell.bounds, result, candidates)
        trial_allowance -= sets.work - initial_work
        outcomes.append(CellOutcome(cell, result, gains, sets.work - initial_work))
    return outcomes


class CellPartition:
    """Cells that cover `flowpipe.box`. Each is safe, or is in `pending_cells`.

    Each of `splits`, (cell, dimension), bisects a cell: the lower half keeps its index and the
    upper half gets the next one.
    """

    def __init__(self, flowpipe: Flowpipe, splits: Iterable[tuple[int, int]] = ()) -> None:
        self.flowpipe = flowpipe
        self.splits: list[tuple[int, int]] = []
        variable_count = flowpipe.box.shape[1]
        self.max_cells = min(MAX_CELLS, _MAX_CELL_ENTRIES // max(variable_count, 1))
        cells = [Cell(0, flowpipe.box, 1.0, np.zeros(variable_count))]
        for index, dimension in splits:
            if not (0 <= index < len(cells) and 0 <= dimension < len(flowpipe.split_variables)):
                raise EvidenceRejectedError(
                    "a split names a cell or a dimension that does not exist"
                )
            if len(cells) >= self.max_cells:
                raise EvidenceRejectedError(f"there are more than {self.max_cells:,} cells")
            cells[index], upper_half = self._bisect_cell(cells[index], dimension)
            cells.append(upper_half)
        self.pending_cells = deque(cells)
        self.proved_fraction = 0.0
        self.work = self.checked_cell_count = 0
        # Whether a cell has failed that cannot be split.
        self.is_stuck = False
        self._trial_allowance = 0.0

    @property
    def is_proved(self) -> bool:
        return not self.pending_cells

    @property
    def safe_step_count(self) -> int:
        """No run violates the obligation before this step."""
        steps = (cell.safe_step_count for cell in self.pending_cells)
        return min(steps, default=self.flowpipe.max_steps + 1)

    def _bisect_cell(self, cell: Cell, dimension: int) -> tuple[Cell, Cell]:
        variable = self.flowpipe.split_variables[dimension]
        low, high = cell.bounds[:, variable].tolist()
        lower_end = upper_start = low / 2 + high / 2
        fraction = 0.5
        if not self.flowpipe.model.is_real[variable] and abs(lower_end) < 2**52:
            lower_end = float(math.floor(lower_end))
            upper_start = lower_end + 1
            fraction = (upper_start - low) / (high - low + 1)
        if not (math.isfinite(lower_end) and low <= lower_end and upper_start <= high):
            raise EvidenceRejectedError("a split is across an interval that cannot be bisected")
        lower, upper, gains = cell.bounds.copy(), cell.bounds.copy(), cell.gains.copy()
        lower[1, variable], upper[0, variable] = lower_end, upper_start
        gains[variable] /= 2
        self.splits.append((cell.index, dimension))
        return (
            Cell(cell.index, lower, cell.volume * fraction, gains, cell.safe_step_count),
            Cell(
                len(self.splits), upper, cell.volume * (1 - fraction), gains, cell.safe_step_count
            ),
        )

    def _select_dimension(self, cell: Cell) -> int | None:
        flowpipe = self.flowpipe
        is_splittable = _find_splittable(flowpipe, cell.bounds)
        if not is_splittable.any() or len(self.splits) + 1 >= self.max_cells:
            return None
        with np.errstate(all="ignore"):
            relative_widths = np.ptp(cell.bounds, axis=0) / np.ptp(flowpipe.box, axis=0)
        # The largest gain is discounted too, so that a misleading one cannot persist.
        scores = cell.gains * relative_widths**0.125 + _BASE_SCORE * relative_widths
        scores = np.where(flowpipe.model.is_numeric, scores, 1.0)
        return flowpipe.split_variables.index(int(np.argmax(np.where(is_splittable, scores, -1.0))))

    def _replace_failed_cell(
        self, cell: Cell, outcome: CellOutcome, limits: SearchLimits | None
    ) -> Sequence[Cell]:
        step_count = max(cell.safe_step_count, outcome.result.step)
        cell = Cell(cell.index, cell.bounds, cell.volume, outcome.gains, step_count)
        if _exceeds_work_limit(outcome.result, limits):
            return [cell]
        if (dimension := self._select_dimension(cell)) is None:
            self.is_stuck = True
            return [cell]
        return self._bisect_cell(cell, dimension)

    def refine_cells(
        self,
        batch_count: int,
        batch_size: int,
        map_batches: BatchMapper = map,
        limits: SearchLimits | None = None,
    ) -> list[CellOutcome]:
        """Check the oldest pending cells, and bisect those that fail. Return the failures.

        A cell that needs more work than `limits` allow stays pending as it is.
        """
        pending = self.pending_cells
        cells = [pending[index] for index in range(min(batch_count * batch_size, len(pending)))]
        batches = [cells[index::batch_count] for index in range(min(batch_count, len(cells)))]
        check_batch = partial(
            check_cells, self.flowpipe, self._trial_allowance / len(batches), limits
        )
        outcomes = {
            outcome.cell.index: outcome
            for batch in map_batches(check_batch, batches)
            for outcome in batch
        }
        failures = []
        for outcome in [outcomes[cell.index] for cell in cells]:
            cell, result = pending[0], outcome.result
            self.work += result.work + outcome.trial_work
            self.checked_cell_count += 1
            self._trial_allowance += result.work * _TRIAL_WORK_RATIO - outcome.trial_work
            if result.is_safe:
                self.proved_fraction += cell.volume
            else:
                pending += self._replace_failed_cell(cell, outcome, limits)
                failures.append(outcome)
            # This comes last, so that no exception can lose a cell that has failed.
            pending.popleft()
        return failures

    def check_all_cells(self) -> None:
        """Check every pending cell on every core, or raise `EvidenceRejectedError`.

        A few cells may be bisected further, because a certificate's splits may have been found by
        another release, whose rounding and relaxations differ.
        """
        max_splits, core_count = 2 * len(self.splits) + _EXTRA_SPLITS, os.process_cpu_count() or 1
        while not self.is_proved:
            with ThreadPoolExecutor(core_count) as pool:
                self.refine_cells(4 * core_count, 16, pool.map)
            if self.is_stuck or len(self.splits) > max_splits:
                raise EvidenceRejectedError("the reach sets do not show every run to be safe")
