"""Tests an undecided bounded property on uniform runs, to bound its failure rate or refute it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.probability_vacuity import build_proof_rules
from progverify.errors import InputError
from progverify.floating_point import use_default_mode
from progverify.model.monitor import compile_monitor
from progverify.prove.findings import UniformRuns
from progverify.prove.probabilities.samplers import (
    create_sampler,
    remove_scripted_outcomes,
    run_sampling_task,
)
from progverify.prove.reports import EvidenceReport
from progverify.prove.scheduler import Decision, decide_with_search
from progverify.runner.run_outcomes import SATISFIED, UNDECIDED, RunSampler
from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem

if TYPE_CHECKING:
    from progverify.prove.probabilities.estimation import Estimate, RunSample

METHOD_NAME = "uniform sampling"
# The end of a property's timeout that is reserved for this: this fraction, up to these seconds.
_RESERVED_FRACTION, _MAX_RESERVED_SECONDS = 0.05, 0.5
# However short the timeout is, sampling gets this many seconds.
_MIN_SAMPLING_SECONDS = 0.05
_MAX_RUNS = 1_000_000


def compute_reserved_seconds(prop: Property, timeout: float) -> float:
    """The part of `timeout` that `add_uniform_runs` needs."""
    is_bounded = compile_monitor(prop).has_deadline
    return min(_RESERVED_FRACTION * timeout, _MAX_RESERVED_SECONDS) if is_bounded else 0.0


def replay_failed_runs(
    problem: PlantProblem | GridProblem,
    prop: Property,
    sampler: RunSampler,
    seed: int,
    sample: RunSample,
) -> Decision[Any] | None:
    """Return the refutation of `prop` by the first failed run of `sample` that replays exactly."""
    if not sample.failed_runs:
        return None
    rules = build_proof_rules(problem, prop)
    checker = rules.build_main_goal().checkers[0]
    for run_index in sample.failed_runs:
        with suppress(EvidenceRejectedError):
            choices = sampler.record_choices(seed, run_index, sample.max_length)
            report = EvidenceReport(METHOD_NAME, checker.check_evidence(choices))
            return decide_with_search(rules, lambda _, report=report: report)  # type: ignore[misc]
    return None


@use_default_mode()
def add_uniform_runs(
    problem: PlantProblem | GridProblem,
    prop: Property,
    decision: Decision[Any],
    timeout: float,
    confidence: float,
    seed: int,
    core_count: int,
) -> Decision[Any]:
    """Return a refutation of `prop`, or else `decision` with a `UniformRuns` in its diagnosis.

    `timeout` is that of the whole property. A decision with no diagnosis is returned as it is, and
    so is one for a property with no step bound.
    """
    diagnosis, reserved_seconds = decision.diagnosis, compute_reserved_seconds(prop, timeout)
    if diagnosis is None or not reserved_seconds:
        return decision
    problem = remove_scripted_outcomes(problem)

    def try_create_sampler() -> RunSampler | None:
        # Some of the params that `run` samples may give a grid that is too large.
        with suppress(InputError):
            return create_sampler(problem, prop, reserved_seconds)
        return None

    def is_sufficient(estimate: Estimate) -> bool:
        return bool(estimate.sample.failed_runs) or estimate.sample.run_count >= _MAX_RUNS

    def iter_decisions(sampler: RunSampler | None, deadline: float) -> Iterator[Decision[Any]]:
        from progverify.prove.probabilities.estimation import SamplingConfig, estimate_probability

        if sampler is None:
            return
        config = SamplingConfig(confidence, seed, core_count, deadline)
        estimate = estimate_probability(sampler, is_sufficient, config)
        sample, counts = estimate.sample, estimate.sample.outcome_counts
        runs = UniformRuns(
            sample.run_count, counts[SATISFIED], counts[UNDECIDED], 1 - estimate.lower, confidence
        )
        yield decision.replace_diagnosis(replace(diagnosis, uniform_runs=runs))
        if refutation := replay_failed_runs(problem, prop, sampler, seed, sample):
            yield refutation

    sampling_timeout = max(reserved_seconds, _MIN_SAMPLING_SECONDS)
    report = run_sampling_task(try_create_sampler, iter_decisions, sampling_timeout, core_count)
    return report or decision
