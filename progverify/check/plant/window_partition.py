"""Branch and bound over an open loop's input window: bisects cells until none allows a violation.

The order of the cells, and the dimension and the point of each split, cannot affect soundness.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import BranchAndBoundProof
from progverify.check.plant.input_window import InputWindow
from progverify.check.plant.window_enclosures import (
    AffineEvaluator,
    CellEvaluator,
    Enclosure,
    IntervalEvaluator,
)
from progverify.domains.intervals import FLOAT64_MAX, FLOAT64_MIN_SUBNORMAL, Array
from progverify.model.plant.interval_analysis import enclose_choice
from progverify.model.terms import Term, collect_subterms

# The limit on cells times variables (256 MiB if half of them are pending).
MAX_CELL_ENTRIES = 2**24
# A batch has about this many cells times terms times variables.
_BATCH_WORK, _MAX_BATCH_SIZE = 2**18, 512
# A range is bisected by exponent if its ends differ by this factor, or if one is 0 and the other is
# more than `_EXTREME_SCALE` times away from 1.
_WIDE_RATIO, _EXTREME_SCALE = 2.0**8, 2.0**16
# The score of a dimension that has never been split, apart from its gain. It halves with each
# split, so every dimension is split eventually.
_BASE_SCORE, _MAX_GAIN = 0.02, 4.0
# From this magnitude on, not every integer is a float64.
_MAX_INTEGER = 2.0**52


class _Batch(NamedTuple):
    cells: Array
    # For each cell and dimension: 2 to the power of minus its number of splits, and the estimated
    # bits of error that another split removes.
    scales: Array
    gains: Array
    depth: int


def _compute_split_points(cells: Array) -> Array:
    low, high = np.clip(cells, -FLOAT64_MAX, FLOAT64_MAX)
    near, far = np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high))
    magnitudes = np.select(
        [
            (near > 0) & (far > _WIDE_RATIO * near),
            (near == 0) & (far > _EXTREME_SCALE),
            (near == 0) & (far < 1 / _EXTREME_SCALE),
        ],
        [np.sqrt(near) * np.sqrt(far), 1.0, np.maximum(far * far, FLOAT64_MIN_SUBNORMAL)],
        near / 2 + far / 2,
    )
    return np.where(low < 0, np.where(high > 0, 0.0, -magnitudes), magnitudes)


def bisect_cells(cells: Array, is_real: Array) -> tuple[Array, Array, Array]:
    """For each dimension of each cell: where its lower half ends, where its upper half starts,
    and whether both halves are smaller than the cell. If so, they cover it.
    """
    lower_ends = _compute_split_points(cells)
    is_integral = ~is_real & (abs(lower_ends) < _MAX_INTEGER)
    lower_ends = np.where(is_integral, np.floor(lower_ends), lower_ends)
    upper_starts = lower_ends + is_integral
    is_within = (cells[0] <= lower_ends) & (upper_starts <= cells[1])
    return lower_ends, upper_starts, is_within & (cells[0] < upper_starts) & (lower_ends < cells[1])


class CasePartition:
    """`condition` is false outside the pending cells, unless `is_stuck`."""

    def __init__(self, window: InputWindow, condition: Term, is_affine: bool) -> None:
        variables, subterms = list(window.variables), collect_subterms([condition])
        self._evaluator: CellEvaluator = (
            AffineEvaluator(window.obligation, condition, variables)
            if is_affine
            else IntervalEvaluator(condition, variables)
        )
        self._is_real = np.array([term.sort == "real" for term in variables], bool)
        self._is_read = np.array([term in subterms for term in variables], bool)
        cell_work = sum(len(term.arguments) + 1 for term in subterms) * (self._is_read.sum() + 1)
        self._batch_size = int(np.clip(_BATCH_WORK // cell_work, 1, _MAX_BATCH_SIZE))
        ranges = [enclose_choice(variable.choice) for variable in window.variables.values()]
        box = np.hstack([np.empty((2, 0)), *ranges])[:, None]
        self._pending = deque([_Batch(box, np.ones(box.shape[1:]), np.zeros(box.shape[1:]), 0)])
        self.checked_cell_count = 0
        # Whether the condition may be true in a cell that splitting cannot help.
        self.is_stuck = False

    @property
    def is_finished(self) -> bool:
        return not self._pending

    def _peek_batch(self) -> _Batch:
        """Divide the oldest batch if it is too large, and return it."""
        cells, scales, gains, depth = self._pending[0]
        if (size := len(scales) // 2) >= self._batch_size:
            self._pending.insert(1, _Batch(cells[:, size:], scales[size:], gains[size:], depth))
            self._pending[0] = _Batch(cells[:, :size], scales[:size], gains[:size], depth)
        return self._pending[0]

    @np.errstate(all="ignore")
    def refine_cells(self) -> Array:
        """Check the oldest batch of cells, and bisect those that fail. Return those."""
        cells, scales, gains, depth = self._peek_batch()
        self.checked_cell_count += len(scales)
        enclosure = self._evaluator.enclose_cells(cells)
        may_fail = enclosure.condition[1] != 0
        for index in np.flatnonzero(may_fail & (enclosure.is_undecided.sum(1) > 1)):
            may_fail[index] = not self._evaluator.refute_by_cases(cells[:, index])
        lower_ends, upper_starts, is_splittable = bisect_cells(cells, self._is_real)
        is_splittable &= self._is_read
        is_split = may_fail & is_splittable.any(1) & (enclosure.condition[0] == 0)
        self.is_stuck |= bool((may_fail & ~is_split).any())
        if len(rows := np.flatnonzero(is_split)):
            scales, gains = scales[rows], gains[rows]
            # Trials cost two enclosures for each dimension, so their results are inherited.
            if depth % (self._is_read.sum() // 2 + 1) == 0:
                gains = self._measure_gains(cells, lower_ends, upper_starts, enclosure, rows)
            scores = gains * scales**0.125 + _BASE_SCORE * scales
            columns = np.where(is_splittable[rows], scores, -1.0).argmax(1)
            scales[np.arange(len(rows)), columns] /= 2
            gains[np.arange(len(rows)), columns] /= 3
            children = _split_cells(cells, lower_ends, upper_starts, rows, columns)
            self._pending.append(
                _Batch(children, np.tile(scales, (2, 1)), np.tile(gains, (2, 1)), depth + 1)
            )
        # This comes last, so that no exception can lose a cell that has failed.
        self._pending.popleft()
        return cells[:, may_fail]

    def _measure_gains(
        self,
        cells: Array,
        lower_ends: Array,
        upper_starts: Array,
        enclosure: Enclosure,
        rows: Array,
    ) -> Array:
        """For each cell in `rows` and each dimension, the bits of error that a split removes."""
        gains, columns = np.zeros((len(rows), cells.shape[2])), np.flatnonzero(self._is_read)
        if len(columns) > 1:
            trials = _split_cells(
                cells,
                lower_ends,
                upper_starts,
                np.tile(rows, len(columns)),
                np.repeat(columns, len(rows)),
            )
            # A dimension that cannot be split may give a half that is not an interval.
            imprecision = self._evaluator.enclose_cells(np.sort(trials, axis=0)).imprecision
            weights = enclosure.is_undecided[rows]
            ratios = imprecision.reshape(2, len(columns), *weights.shape)
            ratios = np.fmin(ratios / enclosure.imprecision[rows], 1.0).mean(0)
            mean_ratios = (ratios * weights).sum(2) / weights.sum(1)
            gains[:, columns] = np.minimum(np.nan_to_num(-np.log2(mean_ratios.T)), _MAX_GAIN)
        return gains


def _split_cells(
    cells: Array, lower_ends: Array, upper_starts: Array, rows: Array, columns: Array
) -> Array:
    """Bisect cell `rows[i]` across dimension `columns[i]`. The lower halves come first."""
    lower, upper, indices = cells[:, rows], cells[:, rows], np.arange(len(rows))
    lower[1, indices, columns] = lower_ends[rows, columns]
    upper[0, indices, columns] = upper_starts[rows, columns]
    return np.concatenate([lower, upper], axis=1)


class WindowPartition:
    """A partition for each case of `window`. Call `refine_cells` until `is_finished`."""

    def __init__(self, window: InputWindow, is_affine: bool) -> None:
        self.max_cells = MAX_CELL_ENTRIES // max(len(window.variables), 1)
        self._cases = [CasePartition(window, case, is_affine) for case in window.cases]

    @property
    def checked_cell_count(self) -> int:
        return sum(case.checked_cell_count for case in self._cases)

    @property
    def is_finished(self) -> bool:
        return all(case.is_finished for case in self._cases)

    @property
    def is_stuck(self) -> bool:
        return any(case.is_stuck for case in self._cases)

    def refine_cells(self) -> Array:
        """Refine the case that has had the fewest cells, and return the cells that failed."""
        unfinished = (case for case in self._cases if not case.is_finished)
        return min(unfinished, key=lambda case: case.checked_cell_count).refine_cells()

    def check_all_cells(self, proof: BranchAndBoundProof) -> None:
        """Raise `EvidenceRejectedError` unless every case is refuted within `proof.max_cells`."""
        max_cells = min(proof.max_cells, self.max_cells)
        while not (self.is_finished or self.is_stuck or self.checked_cell_count > max_cells):
            self.refine_cells()
        if self.is_stuck or not self.is_finished:
            raise EvidenceRejectedError(f"{max_cells:,} cells do not rule out a failure")
