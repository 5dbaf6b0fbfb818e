"""Falsification aimed by failed cells: tries the corners that a failed comparison points to."""

from collections.abc import Iterator

import numpy as np

from progverify.check.evidence import PlantChoices
from progverify.check.plant.branch_and_bound import CellOutcome
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.flowpipe import Flowpipe, SearchLimits
from progverify.check.plant.reachability.model import list_variables
from progverify.domains.exact import to_exact
from progverify.prove.plant.counterexamples import complete_choices

# Corner runs take at most this fraction of the work of the branch and bound.
_WORK_FRACTION = 0.1
# Replaying a run exactly takes about this many times as long as propagating it.
_REPLAY_COST = 50


class CornerSearch:
    def __init__(self, checker: PlantChecker) -> None:
        self._obligation = checker.obligation
        self._variables = list_variables(checker.obligation)
        self._work = 0

    def iter_failing_runs(
        self, flowpipe: Flowpipe, failures: list[CellOutcome], total_work: int
    ) -> Iterator[PlantChoices]:
        """Yield runs from corners of `failures` whose own reach sets fail too.

        Cells that failed latest come first, because their reach sets were the most precise.
        """
        for failure in sorted(failures, key=lambda failure: -failure.result.step):
            if self._work > _WORK_FRACTION * total_work:
                return
            cell, comparison = failure.cell.bounds, failure.result.comparison
            gradient = comparison.gradient if comparison else np.zeros(cell.shape[1])
            sets = flowpipe.create_sets()
            for sign in (1, -1) if gradient.any() else (1,):
                corner = np.where(sign * gradient > 0, cell[1], cell[0])
                if not np.isfinite(corner).all():
                    continue
                result = flowpipe.propagate_cell(
                    sets, np.array([corner, corner]), SearchLimits(total_work)
                )
                self._work += result.work
                if result.must_fail or result.comparison:
                    self._work += _REPLAY_COST * result.work
                    yield self._build_choices(flowpipe, corner.tolist(), result.step)

    def _build_choices(self, flowpipe: Flowpipe, corner: list[float], step: int) -> PlantChoices:
        values = {
            self._variables[index].value: to_exact(corner[index])
            for index in flowpipe.split_variables
        }
        choices = PlantChoices(values, (values,) * (step + 2))
        return complete_choices(self._obligation.system.problem, choices)
