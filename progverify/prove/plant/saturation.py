"""Unrolls a saturated loop until its bounds have converged, and then makes them inductive."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import SaturationProof
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.saturation.step_models import list_clips
from progverify.check.plant.saturation.unrolling import MAX_STEPS
from progverify.check.plant.step_relaxation import is_within_bounds, list_numeric_states
from progverify.domains import intervals
from progverify.domains.intervals import Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.findings import SafeSteps
from progverify.prove.plant.peak_to_peak import is_small_system
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.process_group import lower_priority

METHOD_NAME = "saturation bounds"
_MAX_STATES, _MAX_CLIPS = 48, 16
_CASE_LIMITS = (2_000, 50_000, 1_000_000)
# The brief attempt has this many cases, and this many seconds more than other brief methods.
_BRIEF_CASES, _BRIEF_EXTENSION = 50, 0.9
# Induction is tried after these steps, over the last two thirds of them.
_INDUCTION_STEPS = (24, 36, 54, 81, 120, 180, 270, 405, 600, MAX_STEPS)
# It is not tried while a range grows by more than this factor in the last third.
_MAX_GROWTH = 1.15
_MAX_ITERATIONS = 6
# The bounds on a state matter little, unless the loop has other nonlinear terms.
_STATE_INFLATION, _OPERAND_INFLATION = 0.25, 0.004


def is_saturation_applicable(obligation: PlantObligation) -> bool:
    return (
        obligation.is_invariant
        and 0 < len(list_numeric_states(obligation)) <= _MAX_STATES
        and 0 < len(list_clips(obligation)) <= _MAX_CLIPS
    )


def _check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError


def _search_inductive_bounds(
    checker: PlantChecker, depth: int, max_cases: int, deadline: float
) -> Interval | None:
    unrolling = checker.unrolling
    steps, clips = unrolling.step_bounds, list_clips(checker.obligation)
    state_count = steps[0].shape[1] - len(clips)
    inflation = np.array([_STATE_INFLATION] * state_count + [_OPERAND_INFLATION] * len(clips))
    limits = np.array([[clip.floor, clip.ceiling] for clip in clips]).T
    inner_limits = limits - intervals.OUTWARD_SIGNS * 1e-9 * np.ptp(limits, axis=0)
    bounds = required = intervals.reduce_hull(np.stack(steps[-depth:], 1))
    for iteration in range(_MAX_ITERATIONS):
        _check_deadline(deadline)
        margins = inflation * 2**iteration * np.ptp(required, axis=0) + 1e-9 * (1 + abs(required))
        is_exceeded = (required - bounds) * intervals.OUTWARD_SIGNS >= 0
        bounds = np.where(is_exceeded, required + intervals.OUTWARD_SIGNS * margins, bounds)
        # A range within the limits of its clip may as well extend to them.
        is_linear = (limits[0] < bounds[0, state_count:]) & (bounds[1, state_count:] < limits[1])
        operands = bounds[:, state_count:]
        operands[:, is_linear] = intervals.compute_hull(operands, inner_limits)[:, is_linear]
        required, is_safe = unrolling.derive_next_bounds(
            bounds, len(steps) - depth, depth, max_cases
        )
        if is_safe:
            return bounds
        if is_within_bounds(required, bounds) or not np.isfinite(required).all():
            break
    return None


def _search_proof(
    checker: PlantChecker, step_count: int, max_cases: int, deadline: float
) -> SaturationProof | None:
    """Raises `TimeoutError` after `deadline`."""
    bound, unrolling = checker.obligation.bound, checker.unrolling
    is_complete = bound is not None and bound < step_count
    if bound is not None and is_complete:
        step_count = bound + 1
    while len(unrolling.step_bounds) < step_count:
        _check_deadline(deadline)
        unrolling.advance_until(len(unrolling.step_bounds) + 1, max_cases)
    if is_complete:
        return SaturationProof(step_count, max_cases)
    earlier, latest = (np.ptp(unrolling.step_bounds[-lag], axis=0) for lag in (step_count // 3, 1))
    if (latest > _MAX_GROWTH * earlier + 1e-9).any() or not unrolling.has_settled():
        return None
    depth, induction_cases = 2 * step_count // 3, min(max_cases, _CASE_LIMITS[0])
    try:
        bounds = _search_inductive_bounds(checker, depth, induction_cases, deadline)
    except EvidenceRejectedError:
        return None
    if bounds is None:
        return None
    return SaturationProof(step_count, max_cases, depth, tuple(map(tuple, bounds.T.tolist())))


def _iter_reports(
    checker: PlantChecker, case_limits: Iterable[int], deadline: float
) -> ReportStream:
    """It continues from the steps that `checker` has checked already."""
    for max_cases in case_limits:
        if max_cases > _CASE_LIMITS[0]:
            lower_priority()
        with suppress(EvidenceRejectedError):
            for step_count in _INDUCTION_STEPS:
                if step_count < len(checker.unrolling.step_bounds):
                    continue
                if proof := _search_proof(checker, step_count, max_cases, deadline):
                    yield EvidenceReport(METHOD_NAME, checker.check_proof(proof))
                    return
                yield ProgressReport(METHOD_NAME, SafeSteps(step_count - 1))
            return
        with suppress(EvidenceRejectedError):
            if step_bounds := checker.unrolling.step_bounds:
                yield ProgressReport(METHOD_NAME, SafeSteps(len(step_bounds) - 1))


def try_saturation_bounds(checker: PlantChecker, _: int, deadline: float) -> ReportStream:
    """`prove_by_saturation_bounds` on this thread, briefly. A worker goes on from its last step."""
    if is_small_system(checker.obligation) and is_saturation_applicable(checker.obligation):
        with suppress(TimeoutError):
            yield from _iter_reports(checker, [_BRIEF_CASES], deadline + _BRIEF_EXTENSION)


def prove_by_saturation_bounds(checker: PlantChecker, _: int) -> ReportStream:
    return _iter_reports(checker, _CASE_LIMITS, math.inf)
