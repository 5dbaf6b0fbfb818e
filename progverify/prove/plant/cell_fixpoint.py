"""Reachability fixpoint on a grid of cells: refines the grid until all reachable cells are safe."""

from itertools import islice

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import CellFixpoint
from progverify.check.plant.checker import PlantChecker
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.process_group import lower_priority

METHOD_NAME = "cell fixpoint"
# With more real state variables than this, there would be too many cells.
_MAX_REAL_VARIABLES = 3
_PROBE_STEP_COUNT = 24
# Pairs of (cells per axis over the range of the probe runs, maximum total cell count).
_RESOLUTIONS = ((32, 20_000), (64, 60_000), (128, 200_000), (256, 600_000), (512, 2_000_000))


def is_cell_fixpoint_applicable(obligation: PlantObligation) -> bool:
    real_count = sum(term.sort == "real" for term in obligation.state_terms)
    is_time_invariant = (
        bool(obligation.state_terms) and obligation.system.clock not in obligation.state_terms
    )
    return (
        obligation.is_invariant
        and is_time_invariant
        and real_count <= _MAX_REAL_VARIABLES
        and not obligation.is_open_loop
    )


def prove_by_cell_fixpoint(checker: PlantChecker, seed: int) -> ReportStream:
    obligation = checker.obligation
    with np.errstate(all="ignore"):
        steps = iter_probe_bounds(obligation, obligation.state_terms, seed, False)
        points = np.concatenate([bounds.mean(0) for bounds in islice(steps, _PROBE_STEP_COUNT)])
        widths = np.ptp(points, axis=0) + 1e-6 * abs(points).max(0) + 1e-9
    for cells_per_axis, max_cells in _RESOLUTIONS if np.isfinite(widths).all() else ():
        exponents = np.rint(np.log2(widths / cells_per_axis)).astype(int)
        try:
            yield EvidenceReport(
                METHOD_NAME, checker.check_proof(CellFixpoint(tuple(exponents.tolist()), max_cells))
            )
            return
        except EvidenceRejectedError as rejection:
            yield ProgressReport(METHOD_NAME, f"with {cells_per_axis} cells per axis, {rejection}")
        if max_cells > 100_000:
            lower_priority()
