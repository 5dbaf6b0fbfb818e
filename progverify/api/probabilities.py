"""Answers a probabilistic query or decides a probability bound: exactly, or else by sampling."""

import math
import time
from collections.abc import Iterator
from typing import Any

from progverify.api.evidence_records import build_certificate, build_witness, get_policy_name
from progverify.check.certificates.claims import format_claim
from progverify.check.certificates.subject import build_subject
from progverify.check.probability_rules import ProbabilisticClaim
from progverify.check.verdicts import Verdict
from progverify.floating_point import use_default_mode
from progverify.prove.probabilities.estimation import Estimate, SamplingConfig, is_within_tolerance
from progverify.prove.probabilities.exact import compute_exact_answer, decide_probability_bound
from progverify.prove.probabilities.statistical import (
    Caveat,
    StatisticalAnswer,
    compute_statistical_answer,
)
from progverify.prove.scheduler import Decision
from progverify.results import QueryResult, Result, Witness
from progverify.runner.run_outcomes import FAULTED, SATISFIED, UNDECIDED
from progverify.syntax.typed import PlantProblem, Query
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.loading import Policy, Spec

_SAMPLING_METHOD_NAME = "sampling"
# The exact method may use this fraction of the timeout. Sampling always gets the remainder.
_EXACT_FRACTION = 0.5
# What the interval assumes, and how to remove that assumption.
_CAVEAT_TEXTS = {
    Caveat.UNBOUNDED_RETURN: (
        "the mean is normally distributed, which rare, extreme returns would break",
        "No useful bound on the returns was found; a `clip` in the reward gives one",
    ),
    Caveat.STEPS_ONLY: (
        "no run fails only between two steps of the flow",
        "To ask about the steps alone, state the failure as an `eventually`",
    ),
    Caveat.FLOAT_FAULTS: (
        "each fault in float64 is also a fault in exact arithmetic",
        "An overflow in the plant is not; a `clip` on the state prevents one",
    ),
}


@use_default_mode()
def build_probabilistic_result(
    spec: Spec,
    policy: Policy | None,
    problem: PlantProblem | GridProblem,
    claim: ProbabilisticClaim,
    timeout: float,
    tolerance: float,
    config: SamplingConfig,
    accepts_likely: bool,
) -> Result:
    start_time = time.monotonic()
    exact_deadline = start_time + _EXACT_FRACTION * timeout
    if isinstance(claim, Query):
        decision = compute_exact_answer(problem, claim, exact_deadline)
    else:
        decision = decide_probability_bound(problem, claim, exact_deadline)
    answer = None
    if decision.judgement.verdict is Verdict.UNKNOWN and decision.judgement.bounds is None:
        sampling_timeout = start_time + timeout - min(time.monotonic(), exact_deadline)
        answer = compute_statistical_answer(problem, claim, sampling_timeout, tolerance, config)
    if answer and answer.refutation:
        decision, answer = answer.refutation, None
    subject, judgement = build_subject(spec, policy), decision.judgement
    fields: dict[str, Any]
    if answer:
        is_likely = accepts_likely and answer.supports_claim
        sentences = _iter_sentences(problem, claim, answer, tolerance, is_likely)
        fields = _build_statistical_fields(claim, answer, config.confidence) | {
            "verdict": "likely" if is_likely else "unknown",
            "scope": ". ".join([*sentences, f"There is no exact answer: {judgement.explanation}"]),
        }
    else:
        fields = _build_exact_fields(claim, decision)
    if judgement.verdict is Verdict.PROVED:
        fields["certificate"] = build_certificate(subject, problem, claim, judgement)
    elif judgement.verdict is Verdict.REFUTED:
        witness = build_witness(spec, policy, problem, judgement.trace)
        fields["counterexample"] = witness or Witness({}, [])
    fields |= {
        "spec": spec.name,
        "policy": get_policy_name(policy, subject),
        "property": claim.name,
        "claim": format_claim(claim),
        "seconds": round(time.monotonic() - start_time, 4),
        "subject": subject,
    }
    if not isinstance(claim, Query):
        return Result(**fields)
    is_narrow = is_within_tolerance(fields["lower"], fields["upper"], tolerance)
    is_narrow = answer.is_within_tolerance if answer else is_narrow
    return QueryResult(**fields, query=claim.name, is_within_tolerance=is_narrow)


def _build_exact_fields(claim: ProbabilisticClaim, decision: Decision[Any]) -> dict[str, Any]:
    judgement = decision.judgement
    lower, upper = judgement.bounds or ((0.0, 1.0) if claim.event else (-math.inf, math.inf))
    return {
        "verdict": judgement.verdict.value,
        "scope": judgement.explanation,
        "method": decision.method,
        "lower": lower,
        "upper": upper,
        "kind": "proved",
    }


def _build_statistical_fields(
    claim: ProbabilisticClaim, answer: StatisticalAnswer, confidence: float
) -> dict[str, Any]:
    estimate = answer.estimate
    counts = estimate.sample.outcome_counts
    return {
        "method": _SAMPLING_METHOD_NAME,
        "lower": estimate.lower,
        "upper": estimate.upper,
        "kind": "statistical",
        "confidence": confidence,
        "runs": estimate.sample.run_count,
        "passed_runs": counts[SATISFIED] if claim.event else None,
        "undecided_runs": counts[UNDECIDED] if claim.event else None,
        "assumption": _CAVEAT_TEXTS[answer.caveat][0] if answer.caveat else None,
    }


def _describe_event_runs(problem: PlantProblem | GridProblem, estimate: Estimate) -> Iterator[str]:
    sample = estimate.sample
    counts = sample.outcome_counts
    text = f"{counts[SATISFIED]:,} of {sample.run_count:,} sampled runs satisfy the event"
    yield text + (f", and {counts[FAULTED]:,} have a fault" if counts[FAULTED] else "")
    if counts[UNDECIDED]:
        unit = "calls" if isinstance(problem, GridProblem) else "steps"
        yield (
            f"{counts[UNDECIDED]:,} were cut off undecided, within {sample.max_length:,} {unit},"
            " and the interval allows either outcome for them"
        )


def _describe_returns(estimate: Estimate) -> str:
    sample = estimate.sample
    if faulted_count := sample.outcome_counts[FAULTED]:
        return (
            f"{faulted_count:,} of {sample.run_count:,} sampled episodes have no return in float64;"
            " `run` shows why"
        )
    if undecided_count := sample.outcome_counts[UNDECIDED]:
        return (
            f"{undecided_count:,} of {sample.run_count:,} sampled episodes were cut off, because"
            " no sampled input met the assumptions or the flow is too stiff"
        )
    if sample.run_count == 0:
        return "no episode ended in time"
    text = f"the mean of {sample.run_count:,} sampled episodes is {sample.returns.mean[0]:.6g}"
    if estimate.limits:
        text += f", and every return is in [{estimate.limits[0]:.6g}, {estimate.limits[1]:.6g}]"
    return text


def _iter_sentences(
    problem: PlantProblem | GridProblem,
    claim: ProbabilisticClaim,
    answer: StatisticalAnswer,
    tolerance: float,
    is_likely: bool,
) -> Iterator[str]:
    if claim.event:
        yield from _describe_event_runs(problem, answer.estimate)
    else:
        yield _describe_returns(answer.estimate)
    if isinstance(problem, GridProblem) and problem.world.scripted_outcomes:
        yield "Every run starts with the outcomes in `draws`"
    if answer.caveat:
        assumption, advice = _CAVEAT_TEXTS[answer.caveat]
        yield f"The interval assumes that {assumption}, so it never gives `likely`. {advice}"
    if isinstance(claim, Query):
        if not answer.is_within_tolerance:
            yield f"The interval is wider than the tolerance of {100 * tolerance:g}%"
    elif answer.is_affirmative is None:
        yield "The interval contains the threshold"
    elif not answer.is_affirmative:
        yield "No value in the interval meets the bound, so the property is very likely false"
    if answer.vacuity_reason:
        yield f"The bound is met, but perhaps only vacuously, if {answer.vacuity_reason}"
    if answer.supports_claim and not is_likely:
        yield "With --confidence, such an interval gives the verdict `likely`"
