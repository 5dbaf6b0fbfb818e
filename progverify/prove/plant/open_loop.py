"""Branch and bound for an open loop: proves an invariant, or finds a run in a cell that fails."""

import time
from collections.abc import Iterator

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import BranchAndBoundProof, PlantChoices
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.input_window import InputWindow
from progverify.check.plant.window_enclosures import IntervalEvaluator
from progverify.check.plant.window_partition import bisect_cells
from progverify.domains.exact import ExactNumber, to_exact
from progverify.domains.intervals import Array
from progverify.model.plant.interval_analysis import enclose_choice
from progverify.prove.findings import UndecidedPoint
from progverify.prove.plant.counterexamples import (
    complete_choices,
    minimize_counterexample,
    try_replay,
)
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.syntax.typed import CLOCK, SymbolKind

METHOD_NAME = "branch and bound"
# The CPU seconds for intervals, before affine forms take over. Loading their kernels takes longer.
_INTERVAL_TIMEOUT = 0.2
# A proof allows this many times the cells that it took, as another release may split differently.
_CELL_ALLOWANCE_FACTOR = 4
_SAMPLE_COUNT, _BOUNDARY_BISECTIONS = 48, 12
# After the first few replays, one is allowed for this many batches.
_BATCHES_PER_REPLAY, _INITIAL_REPLAYS = 8, 4
# The latest step to which a run is replayed.
_MAX_STEP = 200_000


class _PointSearch:
    """Samples the ends and the split points of cells for values that violate the invariant."""

    def __init__(self, checker: PlantChecker, window: InputWindow, seed: int) -> None:
        self._problem, self._window = checker.obligation.system.problem, window
        self._assumption, self._violation = (
            IntervalEvaluator(condition, list(window.variables))
            for condition in (window.obligation.assumption, window.obligation.violation)
        )
        self._is_real = np.array([term.sort == "real" for term in window.variables], bool)
        self._is_clock = np.array(
            [variable.choice.symbol is CLOCK for variable in window.variables.values()], bool
        )
        self._rng = np.random.default_rng(abs(seed))
        self._replay_budget = float(_INITIAL_REPLAYS)

    def _sample_points(self, cells: Array) -> Array:
        """Return two points from each of some `cells`, stacked as the bounds of a cell are."""
        cells = cells[:, self._rng.integers(cells.shape[1], size=_SAMPLE_COUNT // 2)]
        centers = np.clip(bisect_cells(cells, self._is_real)[0], *cells)
        # Some points are near a center in every dimension, and others near a corner.
        is_central = self._rng.random(centers.shape) < np.linspace(1, 0, len(centers))[:, None]
        corners = np.where(self._rng.random(centers.shape) < 0.5, cells, cells[::-1])
        return np.where(is_central | np.isinf(corners), centers, corners)

    def _is_allowed(self, points: Array) -> Array:
        return self._assumption.enclose_cells(np.array([points] * 2)).condition[0] == 1

    def _move_into_assumption(self, pairs: Array) -> Array:
        """Return the points of `pairs` that satisfy the assumption, and some on its boundary.

        Extreme values are often on the boundary, which is found by bisection between a pair.
        """
        is_allowed = np.array(list(map(self._is_allowed, pairs)))
        is_crossing = is_allowed[0] != is_allowed[1]
        inside, outside = np.where(is_allowed[0, :, None], pairs, pairs[::-1])[:, is_crossing]
        for _ in range(_BOUNDARY_BISECTIONS if len(inside) else 0):
            midpoints = np.where(self._is_real, inside / 2 + outside / 2, inside)
            is_inside = self._is_allowed(midpoints)[:, None]
            inside = np.where(is_inside, midpoints, inside)
            outside = np.where(is_inside, outside, midpoints)
        return np.vstack([pairs[is_allowed], inside])

    def iter_runs(self, cells: Array) -> Iterator[PlantChoices]:
        """Yield runs through points of `cells`: certain violations first, and then the earliest."""
        self._replay_budget += 1 / _BATCHES_PER_REPLAY
        if not cells.shape[1]:
            return
        with np.errstate(all="ignore"):
            points = self._move_into_assumption(self._sample_points(cells))
            if not len(points := points[(points[:, self._is_clock] <= _MAX_STEP).all(1)]):
                return
            must_fail, may_fail = self._violation.enclose_cells(np.array([points] * 2)).condition
        for index in np.lexsort([points[:, self._is_clock].sum(1), -must_fail])[:2]:
            # An undecided point is a tie, which seldom replays. It must leave some budget.
            if may_fail[index] and self._replay_budget >= (1 if must_fail[index] else 3):
                self._replay_budget -= 1
                yield self._build_choices(points[index].tolist())

    def describe_cell(self, cell: Array) -> UndecidedPoint:
        """The center of `cell`, in the dimensions that have been split."""
        values = []
        for variable, (low, high) in zip(self._window.variables.values(), cell.T, strict=True):
            name, box = variable.choice.symbol.name, enclose_choice(variable.choice)
            if low > box[0, 0] or high < box[1, 0]:
                center = float(
                    low if high == np.inf else high if low == -np.inf else low / 2 + high / 2
                )
                values.append((f"prev({name}, {variable.lag})" if variable.lag else name, center))
        return UndecidedPoint(tuple(values))

    def _build_choices(self, point: list[float]) -> PlantChoices:
        """An input keeps its earliest value in the window at all steps before that."""
        step = self._window.depth
        start: dict[str, ExactNumber] = {}
        rows: list[dict[str, ExactNumber]] = [{} for _ in range(step + 1)]
        pairs = zip(self._window.variables.values(), point, strict=True)
        for variable, value in sorted(pairs, key=lambda pair: pair[0].lag):
            symbol = variable.choice.symbol
            if symbol is CLOCK:
                step = int(value)
            for row in rows[: len(rows) - variable.lag] if symbol.kind is SymbolKind.INPUT else ():
                row[symbol.name] = to_exact(value)
            start[symbol.name] = to_exact(value)
        choices = complete_choices(self._problem, PlantChoices(start, tuple(rows)))
        inputs = choices.inputs[:1] * step + choices.inputs
        return PlantChoices(choices.start, inputs[-step - 1 :])


def prove_by_branch_and_bound(checker: PlantChecker, seed: int) -> ReportStream:
    """Bisect the input window with intervals for a moment, and then with affine forms."""
    try:
        point_search = _PointSearch(checker, checker.input_window, seed)
    except EvidenceRejectedError:
        return
    for is_affine in (False, True):
        deadline = np.inf if is_affine else time.process_time() + _INTERVAL_TIMEOUT
        partition = checker.create_window_partition(is_affine)
        while not partition.is_finished and time.process_time() < deadline:
            if partition.checked_cell_count > partition.max_cells:
                break
            failed_cells = partition.refine_cells()
            for choices in point_search.iter_runs(failed_cells):
                if evidence := try_replay(checker, choices):
                    yield EvidenceReport(METHOD_NAME, minimize_counterexample(checker, evidence))
                    return
            if is_affine and failed_cells.size:
                yield ProgressReport(METHOD_NAME, point_search.describe_cell(failed_cells[:, 0]))
        if partition.is_finished and not partition.is_stuck:
            max_cells = _CELL_ALLOWANCE_FACTOR * partition.checked_cell_count
            proof = BranchAndBoundProof(is_affine, max_cells)
            yield EvidenceReport(METHOD_NAME, checker.check_proof(proof))
            return
