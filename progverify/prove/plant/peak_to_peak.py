"""Peak-to-peak gain analysis: fixpoint iteration on assumed bounds until they are inductive."""

import math
import time
from collections.abc import Iterator
from itertools import islice, takewhile

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PeakToPeakBound
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.peak_to_peak import PeakAnalyzer
from progverify.check.plant.step_relaxation import MAX_STATE_DIMENSION, list_numeric_states
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.process_group import lower_priority

METHOD_NAME = "peak-to-peak bound"
_PROBE_STEP_COUNT, _MAX_ITERATIONS, _WARM_START_ITERATIONS = 12, 60, 6
# Pairs of (impulse response steps that are summed, maximum growth factor of a bound per iteration).
ITERATION_CONFIGS = ((1_000, 1.12), (8_000, 1.05))
_BRIEF_MAX_STATES, _BRIEF_MAX_TERMS = 24, 2_000
_JUMP_ITERATIONS = (1, 3, 6)
_INFLATION_FACTOR, _MIN_INFLATION_FACTOR, _NARROWING_THRESHOLD = 1.02, 1.001, 1.4


def _create_analyzer(obligation: PlantObligation) -> PeakAnalyzer | None:
    """Return None if the method does not apply."""
    is_applicable = 0 < len(list_numeric_states(obligation)) <= MAX_STATE_DIMENSION
    return PeakAnalyzer(obligation) if is_applicable else None


def _estimate_initial_bounds(
    obligation: PlantObligation, terms: list[Term], seed: int
) -> Interval | None:
    """Return the hull of `terms` over short probe runs, or None if it is not finite."""
    steps = islice(iter_probe_bounds(obligation, terms, seed, False), _PROBE_STEP_COUNT)
    hulls = list(map(intervals.reduce_hull, steps))
    initial_bounds = np.array([np.min(hulls, axis=0)[0], np.max(hulls, axis=0)[1]])
    return initial_bounds if np.isfinite(initial_bounds).all() else None


def is_small_system(obligation: PlantObligation) -> bool:
    """Whether an iteration on the bounds takes only milliseconds."""
    return (
        len(obligation.state_terms) <= _BRIEF_MAX_STATES
        and len(obligation.cone_of_influence) <= _BRIEF_MAX_TERMS
    )


def try_peak_to_peak_bound(checker: PlantChecker, seed: int, deadline: float) -> ReportStream:
    """The first configuration of `prove_by_peak_to_peak_bound`, if the system is small."""
    if is_small_system(checker.obligation) and time.monotonic() < deadline:
        yield from _search_bounds(checker, seed, ITERATION_CONFIGS[0], deadline)


def prove_by_peak_to_peak_bound(checker: PlantChecker, seed: int) -> ReportStream:
    # BLAS threads that compete with the other methods' processes spend most of their time waiting.
    if len(checker.obligation.state_terms) > _BRIEF_MAX_STATES:
        from threadpoolctl import threadpool_limits

        threadpool_limits(1)
    for config in ITERATION_CONFIGS:
        for report in _search_bounds(checker, seed, config, math.inf):
            yield report
            if isinstance(report, EvidenceReport):
                return
        lower_priority()


def _search_bounds(
    checker: PlantChecker, seed: int, config: tuple[int, float], deadline: float
) -> ReportStream:
    obligation = checker.obligation
    if (analyzer := _create_analyzer(obligation)) is None:
        return
    with np.errstate(all="ignore"):
        if (initial_bounds := _estimate_initial_bounds(obligation, analyzer.terms, seed)) is None:
            return
        candidates = iter_candidate_bounds(obligation, analyzer, initial_bounds, *config)
        inductive = (
            bounds
            for bounds, excess in takewhile(lambda _: time.monotonic() < deadline, candidates)
            if not excess
        )
        bounds = next(inductive, None)
    if bounds is None:
        yield ProgressReport(METHOD_NAME, "no inductive bounds were found")
        return
    proof = PeakToPeakBound(tuple(map(tuple, bounds.T.tolist())), config[0])
    try:
        yield EvidenceReport(METHOD_NAME, checker.check_proof(proof))
    except EvidenceRejectedError as rejection:
        yield ProgressReport(METHOD_NAME, str(rejection))


def compute_peak_to_peak_gap(
    obligation: PlantObligation,
    seed: int,
    warm_start: Interval | None,
    max_candidates: int | None = None,
) -> tuple[float, Interval | None]:
    """Return how far the best bounds are from being inductive, from 0 to 1, and those bounds.

    With `warm_start`, the bounds of a similar policy, only a few iterations are run. Otherwise this
    is the first configuration of `prove_by_peak_to_peak_bound`, for up to `max_candidates` bounds.
    """
    if (analyzer := _create_analyzer(obligation)) is None:
        return 1.0, None
    terms = analyzer.terms
    is_warm = warm_start is not None and warm_start.shape[1] == len(terms)
    min_excess, best_bounds = math.inf, None
    with np.errstate(all="ignore"):
        initial_bounds = (
            np.nan_to_num(warm_start, posinf=0.0, neginf=0.0)
            if warm_start is not None and is_warm
            else _estimate_initial_bounds(obligation, terms, seed)
        )
        candidates = (
            iter_candidate_bounds(obligation, analyzer, initial_bounds, *ITERATION_CONFIGS[0])
            if initial_bounds is not None
            else iter(())
        )
        for bounds, excess in islice(
            candidates, _WARM_START_ITERATIONS if is_warm else max_candidates
        ):
            if excess < min_excess:
                min_excess, best_bounds = excess, bounds
            if not min_excess:
                break
    return 1 - 1 / (1 + min_excess), best_bounds


def _evaluate_directly(analyzer: PeakAnalyzer, bounds: Interval) -> Interval:
    """Bound the terms by the states' `bounds` alone."""
    is_state = np.arange(bounds.shape[1]) < analyzer.dimension
    return analyzer.relax_step(
        np.where(is_state, bounds, intervals.UNBOUNDED), is_state
    ).direct_bounds


def iter_candidate_bounds(
    obligation: PlantObligation,
    analyzer: PeakAnalyzer,
    initial_bounds: Interval,
    step_count: int,
    growth_factor: float,
) -> Iterator[tuple[Interval, float]]:
    """Yield bounds, each with the amount by which they fail to be inductive.

    A penalty is added to that amount if the bounds allow a violation of the property.
    """
    state_count = analyzer.dimension
    terms, invariant_bounds = analyzer.terms, analyzer.invariant_bounds
    is_param = analyzer.is_param
    is_state = np.arange(len(terms)) < state_count
    # An extremum or a negation that only the violation reads follows from its operands' bounds.
    step_terms = obligation.step_terms
    negations = {term for term in terms if term.operator == "neg" and term.arguments[0] in terms}
    is_free = np.array(
        [
            (term.operator in ("abs", "min", "max") or term in negations) and term not in step_terms
            for term in terms
        ]
    )
    has_normal = any(obligation.system.inputs[term].distribution for term in obligation.inputs)
    if has_normal or obligation.system.clock in obligation.state_terms:
        # These grow with the step number, or with an unbounded input.
        is_free |= ~is_state & ~np.isfinite(_evaluate_directly(analyzer, initial_bounds)).all(0)
    center = initial_bounds.mean(0)
    # How far each bound lies below and above the center.
    radii = np.tile((initial_bounds[1] - initial_bounds[0]) / 2 + 1e-6 * abs(center) + 1e-9, (2, 1))

    def evaluate_radii(radii: Array, may_narrow: bool = True) -> tuple[Interval, float, Array]:
        """Return bounds with `radii` or less, their excess, and the radii that they would need."""
        bounds = intervals.intersect(center + intervals.OUTWARD_SIGNS * radii, invariant_bounds)
        bounds = np.where(
            is_param, invariant_bounds, np.where(is_free, intervals.UNBOUNDED, bounds)
        )
        peaks = analyzer.compute_peak_bounds(bounds, step_count)
        overshoots = (peaks.derived_bounds - bounds) * intervals.OUTWARD_SIGNS / radii
        overshoot = np.nan_to_num(overshoots[:, ~is_free], nan=0.0).max()
        excess = 0.0 if peaks.is_within(bounds) else math.log1p(max(overshoot, 1e-9))
        if peaks.may_fail:
            excess += 1 + math.log1p(radii[:, :state_count].mean())
        distances = (peaks.derived_bounds - center) * intervals.OUTWARD_SIGNS
        required_radii = np.maximum(distances * _INFLATION_FACTOR, 1e-9)
        if may_narrow and peaks.may_fail and peaks.is_within(bounds):
            # The inflation alone may be what allows the violation.
            narrowed_bounds, narrowed_excess, _ = evaluate_radii(
                np.maximum(distances * _MIN_INFLATION_FACTOR, 1e-9), may_narrow=False
            )
            if not narrowed_excess:
                return narrowed_bounds, 0.0, required_radii
        return bounds, excess, required_radii

    for iteration in range(1, _MAX_ITERATIONS + 1):
        try:
            bounds, excess, required_radii = evaluate_radii(radii)
            yield bounds, excess
            # Where no switch affects the loop, the required radii are inductive at once.
            if iteration in _JUMP_ITERATIONS and np.isfinite(required_radii[:, is_state]).all():
                yield evaluate_radii(required_radii * _INFLATION_FACTOR)[:2]
        except EvidenceRejectedError:
            return
        if (required_radii[:, :state_count] < 1e4 * radii[:, :state_count]).all():
            # Narrowing a switch's range widens the derived bounds, so only a large slack is
            # removed.
            min_radii = np.where(
                required_radii * _NARROWING_THRESHOLD < radii, radii / growth_factor, radii
            )
            updated_radii = np.clip(required_radii, min_radii, radii * growth_factor)
            radii = np.where(
                is_state, np.minimum(required_radii * _INFLATION_FACTOR, 4 * radii), updated_radii
            )
        else:
            # A switch whose range is too narrow acts as a gain so high that the loop is unstable.
            radii = np.where(is_state, radii, radii * growth_factor)
