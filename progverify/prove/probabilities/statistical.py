"""Statistical answers to probabilistic queries and probability bounds. None of them is a proof."""

import math
import operator
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from progverify.check.obligations import ObligationKind, ProofGoal
from progverify.check.probability_rules import ProbabilisticClaim
from progverify.check.probability_vacuity import iter_vacuity_goals
from progverify.domains.exact import to_exact
from progverify.floating_point import use_default_mode
from progverify.model.monitor import compile_monitor
from progverify.model.plant.finite.obligations import build_episode_property
from progverify.prove.probabilities.estimation import (
    Estimate,
    SamplingConfig,
    estimate_mean_return,
    estimate_probability,
)
from progverify.prove.probabilities.samplers import create_sampler, run_sampling_task
from progverify.prove.probabilities.uniform_runs import replay_failed_runs
from progverify.prove.scheduler import Decision
from progverify.runner.confidence import Bounds, compute_probability_sequence
from progverify.runner.run_outcomes import FAULTED, SATISFIED, UNDECIDED, VIOLATED, RunSampler
from progverify.syntax.typed import PlantProblem, ProbabilityBound, Property
from progverify.syntax.typed_world import GridProblem

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
# The limits on a return are widened by this fraction, for the rounding errors of the runner.
_LIMIT_MARGIN = 1e-9
# The runs that are searched for the premise of an implication.
_MAX_TRIGGER_RUNS = 1_000_000


class Caveat(Enum):
    """Why an interval is not exact for the claim as it is stated."""

    # No useful limits on a return are known.
    UNBOUNDED_RETURN = auto()
    # The event covers the time between the steps of a flow, which the runner does not evaluate.
    STEPS_ONLY = auto()
    # A run has a fault in float64, which it may not have in the plant's exact arithmetic.
    FLOAT_FAULTS = auto()


@dataclass(frozen=True)
class StatisticalAnswer:
    estimate: Estimate
    is_within_tolerance: bool
    caveat: Caveat | None = None
    # For a bound: whether every value in the interval meets it, none does, or None for neither.
    # For a query: whether the interval excludes any value.
    is_affirmative: bool | None = None
    # For a bound that is met: why it may hold only because runs end.
    vacuity_reason: str | None = None
    # For an expected return: a replayed run with a fault.
    refutation: Decision[Any] | None = None

    @property
    def supports_claim(self) -> bool:
        """Whether the interval is exact, informative, and meets the bound if there is one."""
        return not (self.caveat or self.vacuity_reason) and bool(self.is_affirmative)


def _compare_with_bound(bound: ProbabilityBound, estimate: Estimate) -> bool | None:
    compare = _COMPARISONS[bound.comparison]
    results = {compare(to_exact(end), bound.threshold) for end in (estimate.lower, estimate.upper)}
    return results.pop() if len(results) == 1 else None


def _count_faults_as(outcome: int, estimate: Estimate, confidence: float) -> Estimate:
    """Return `estimate` with the interval that it would have if each FAULTED run had `outcome`."""
    counts = list(estimate.sample.outcome_counts)
    counts[outcome] += counts[FAULTED]
    lower, upper = compute_probability_sequence(
        counts[SATISFIED], counts[UNDECIDED], estimate.sample.run_count, confidence
    )
    return replace(estimate, lower=lower, upper=upper)


def _find_event_caveat(
    problem: PlantProblem | GridProblem, event: Property, estimate: Estimate, confidence: float
) -> Caveat | None:
    monitor = compile_monitor(event)
    has_flow = isinstance(problem, PlantProblem) and problem.flow is not None
    if has_flow and monitor.invariant and not monitor.circuit:
        return Caveat.STEPS_ONLY
    is_narrowed_by_faults = estimate.upper < _count_faults_as(UNDECIDED, estimate, confidence).upper
    return Caveat.FLOAT_FAULTS if is_narrowed_by_faults else None


def _is_trigger_sampled(goal: ProofGoal[Any], config: SamplingConfig) -> bool:
    """Whether a sampled run reaches the premise that `goal` is about."""

    def is_sufficient(estimate: Estimate) -> bool:
        sample = estimate.sample
        return sample.outcome_counts[VIOLATED] > 0 or sample.run_count >= _MAX_TRIGGER_RUNS

    for checker in goal.checkers:
        if checker.kind is ObligationKind.TRIGGER_REACHABLE:
            # A plant's obligation has its problem in its system.
            problem = getattr(checker.obligation, "system", checker.obligation).problem
            sampler = create_sampler(problem, checker.prop, config.deadline - time.monotonic())
            estimate = estimate_probability(sampler, is_sufficient, config)
            return estimate.sample.outcome_counts[VIOLATED] > 0
    return False


def _iter_bound_answers(
    problem: PlantProblem | GridProblem,
    bound: ProbabilityBound,
    sampler: RunSampler,
    tolerance: float,
    config: SamplingConfig,
) -> Iterator[StatisticalAnswer]:
    def is_sufficient(estimate: Estimate) -> bool:
        # An upper bound that is met only because of faults may be met without them after more runs.
        if _compare_with_bound(bound, estimate):
            estimate = _count_faults_as(SATISFIED, estimate, config.confidence)
        return _compare_with_bound(bound, estimate) is not None

    estimate = estimate_probability(sampler, is_sufficient, config)
    widened_estimate = _count_faults_as(UNDECIDED, estimate, config.confidence)
    if _compare_with_bound(bound, widened_estimate):
        estimate = widened_estimate
    answer = StatisticalAnswer(
        estimate,
        estimate.is_within_tolerance(tolerance),
        _find_event_caveat(problem, bound.event, estimate, config.confidence),
        _compare_with_bound(bound, estimate),
    )
    for goal in iter_vacuity_goals(problem, bound) if answer.is_affirmative else ():
        yield replace(answer, vacuity_reason=goal.vacuity_reason)
        if not _is_trigger_sampled(goal, config):
            return
    yield answer


def _compute_return_limits(problem: PlantProblem | GridProblem) -> Bounds | None:
    if isinstance(problem, GridProblem):
        from progverify.prove.grid import return_limits as grid_limits

        low, high = grid_limits.compute_return_limits(problem.world)
    else:
        from progverify.prove.plant import return_limits as plant_limits

        low, high = plant_limits.compute_return_limits(problem)
    if not math.isfinite(high - low):
        return None
    return low - _LIMIT_MARGIN * abs(low), high + _LIMIT_MARGIN * abs(high)


def _iter_return_answers(
    problem: PlantProblem | GridProblem,
    sampler: RunSampler,
    tolerance: float,
    config: SamplingConfig,
) -> Iterator[StatisticalAnswer]:
    estimate = estimate_mean_return(sampler, _compute_return_limits(problem), tolerance, config)
    is_finite = math.isfinite(estimate.width)
    answer = StatisticalAnswer(
        estimate,
        estimate.is_within_tolerance(tolerance),
        Caveat.UNBOUNDED_RETURN if is_finite and not estimate.limits else None,
        is_affirmative=is_finite,
    )
    yield answer
    if isinstance(problem, PlantProblem):
        no_fault = build_episode_property(problem)
        refutation = replay_failed_runs(problem, no_fault, sampler, config.seed, estimate.sample)
        yield replace(answer, refutation=refutation)


def _iter_answers(
    problem: PlantProblem | GridProblem,
    claim: ProbabilisticClaim,
    sampler: RunSampler,
    tolerance: float,
    config: SamplingConfig,
) -> Iterator[StatisticalAnswer]:
    if isinstance(claim, ProbabilityBound):
        yield from _iter_bound_answers(problem, claim, sampler, tolerance, config)
    elif claim.event is None:
        yield from _iter_return_answers(problem, sampler, tolerance, config)
    else:
        estimate = estimate_probability(
            sampler, lambda estimate: estimate.is_within_tolerance(tolerance), config
        )
        yield StatisticalAnswer(
            estimate,
            estimate.is_within_tolerance(tolerance),
            _find_event_caveat(problem, claim.event, estimate, config.confidence),
            is_affirmative=estimate.width < 1,
        )


@use_default_mode()
def compute_statistical_answer(
    problem: PlantProblem | GridProblem,
    claim: ProbabilisticClaim,
    timeout: float,
    tolerance: float,
    config: SamplingConfig,
) -> StatisticalAnswer | None:
    """Sample in a child process for `timeout` seconds. Return None if that process fails.

    A query stops when it is within `tolerance`, and a bound when its interval excludes the
    threshold. Raises `InputError` for a fault of a grid world.
    """
    return run_sampling_task(
        lambda: create_sampler(problem, claim.event, timeout),
        lambda sampler, deadline: _iter_answers(
            problem, claim, sampler, tolerance, replace(config, deadline=deadline)
        ),
        timeout,
        config.core_count,
    )
