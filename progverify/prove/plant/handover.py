"""Flowpipes that hand their runs over to an invariant of the steps after the transient."""

import math
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import HandoverProof, InvariantTarget
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.handover import build_invariant_obligation
from progverify.check.plant.step_relaxation import collect_bounded_terms
from progverify.domains.intervals import Array
from progverify.prove.findings import SafeSteps
from progverify.prove.plant.flowpipe import BRIEF_WORK, MAX_STEPS
from progverify.prove.plant.flowpipe_refinement import FlowpipeRefiner
from progverify.prove.plant.peak_to_peak import is_small_system
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.plant.steady_state import Splits, SteadyStateSearch
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream

METHOD_NAME = "handover"
# The steps from which an invariant is sought, in order.
_FIRST_STEPS = tuple(2**exponent for exponent in range(4, 13))


def _search_target(
    checker: PlantChecker, seed: int, deadline: float
) -> tuple[InvariantTarget, Splits] | None:
    obligation = build_invariant_obligation(checker.obligation)
    probes = iter_probe_bounds(obligation, collect_bounded_terms(obligation), seed, False)
    steps: list[Array] = []
    for first_step in _FIRST_STEPS:
        if time.monotonic() > deadline:
            break
        steps += (bounds.mean(0) for bounds in islice(probes, first_step + 1 - len(steps)))
        if len(steps) <= first_step or not np.isfinite(steps[-1]).all():
            break
        if result := SteadyStateSearch(obligation, first_step, steps).search_cases(deadline):
            return InvariantTarget(first_step, result[0]), result[1]
    return None


def iter_handover_reports(
    checker: PlantChecker,
    target: InvariantTarget,
    method_name: str,
    splits: Splits = (),
    max_work: float = math.inf,
) -> Iterator[EvidenceReport | ProgressReport]:
    """Refine a flowpipe into `target`, which the checker accepts, for up to `max_work`."""
    refiner = FlowpipeRefiner(checker, None, target, max(MAX_STEPS, 4 * target.first_step), splits)
    while not refiner.is_exhausted and refiner.work < max_work:
        if segment := refiner.check_and_refine(max_work - refiner.work):
            yield EvidenceReport(method_name, checker.check_proof(HandoverProof(segment, target)))
            return
        if refiner.last_safe_step >= 0:
            yield ProgressReport(method_name, SafeSteps(refiner.last_safe_step))


def _prove_with_limits(
    checker: PlantChecker, seed: int, deadline: float, max_work: float
) -> ReportStream:
    try:
        with np.errstate(all="ignore"):
            result = _search_target(checker, seed, deadline)
    except EvidenceRejectedError:
        return
    if result:
        yield from iter_handover_reports(checker, result[0], METHOD_NAME, result[1], max_work)


def try_handover(checker: PlantChecker, seed: int, deadline: float) -> ReportStream:
    """`prove_by_handover` on this thread, for about as long as it takes to start workers."""
    if is_small_system(checker.obligation) and time.monotonic() < deadline:
        yield from _prove_with_limits(checker, seed, deadline, 4 * BRIEF_WORK)


def prove_by_handover(checker: PlantChecker, seed: int) -> ReportStream:
    return _prove_with_limits(checker, seed, math.inf, math.inf)
