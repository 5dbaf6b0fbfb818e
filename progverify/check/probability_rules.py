"""Derives the verdict on a `probability` or `expected return` query, or on a probability bound."""

from dataclasses import replace
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ValueBounds
from progverify.check.explicit.graph import MAX_STATES
from progverify.check.explicit.markov.chain import RunFaultError
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.check.obligations import CheckedEvidence, Judgement, ObligationKind
from progverify.check.probability_vacuity import find_vacuity_reason
from progverify.check.probability_values import ValueEncloser
from progverify.check.scope_text import format_scope
from progverify.check.scopes import Span, build_scope
from progverify.check.verdicts import Verdict
from progverify.domains.exact import approximate_float, round_down, round_up
from progverify.floating_point import require_default_mode
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import PlantProblem, ProbabilityBound, Query
from progverify.syntax.typed_world import GridProblem

# A `Query` here is one whose kind is probabilistic.
ProbabilisticClaim = Query | ProbabilityBound

_NEGATED_COMPARISONS = {">=": "below", ">": "at most", "<=": "above", "<": "at least"}


def decide_probabilistic_claim(
    problem: PlantProblem | GridProblem,
    claim: ProbabilisticClaim,
    stated_bounds: ValueBounds | None = None,
    max_states: int = MAX_STATES,
) -> Judgement[Any]:
    """Compute the value, and decide `claim`. A certificate supplies `stated_bounds`.

    Raises `EvidenceRejectedError` if there is no enclosure, or none within `stated_bounds`. For a
    fault of a grid world, that is a `RunFaultError`.
    """
    require_default_mode()
    try:
        encloser = ValueEncloser(problem, claim.event, max_states)
    except RunFaultError:
        if isinstance(problem, GridProblem) or claim.event is not None:
            raise
        return Judgement(Verdict.REFUTED, "there is no expected return: a run has a fault")
    while True:
        enclosure = encloser.compute_enclosure()
        bounds = stated_bounds or _widen_enclosure(enclosure, claim.event is not None)
        is_contained = (
            bounds.lower <= round_down(enclosure.lower)
            and round_up(enclosure.upper) <= bounds.upper
        )
        is_true = isinstance(claim, Query) or enclosure.decide_comparison(
            claim.comparison, claim.threshold
        )
        if (is_contained and is_true is not None) or not encloser.refine_enclosure():
            break
    del encloser
    if not is_contained:
        raise EvidenceRejectedError(
            f"the value is stated to be in [{bounds.lower}, {bounds.upper}], but is enclosed by"
            f" [{round_down(enclosure.lower)}, {round_up(enclosure.upper)}]"
        )
    span = Span.SAMPLED_EPISODES if claim.event is None else Span.SAMPLED_RUNS
    scope = build_scope(problem, claim.event, span)
    proved: Judgement[Any] = Judgement(
        Verdict.PROVED,
        format_scope(scope),
        scope=scope,
        checked_evidence=(CheckedEvidence(ObligationKind.PROPERTY, bounds),),
        bounds=(bounds.lower, bounds.upper),
    )
    if isinstance(claim, Query):
        return proved
    if is_true is False:
        explanation = _explain_refutation(claim, enclosure)
        return replace(proved, verdict=Verdict.REFUTED, explanation=explanation)
    if is_true is None:
        reason = "the probability is too close to the threshold to compare"
        return Judgement(Verdict.UNKNOWN, reason, bounds=proved.bounds)
    if vacuity_reason := find_vacuity_reason(problem, claim):
        return Judgement(Verdict.UNKNOWN, vacuity_reason, bounds=proved.bounds)
    return proved


def _widen_enclosure(enclosure: Enclosure, is_probability: bool) -> ValueBounds:
    """Leave a margin, because another machine's solver may give a slightly different enclosure."""
    lower = round_down(enclosure.lower - enclosure.width)
    upper = round_up(enclosure.upper + enclosure.width)
    if is_probability:
        return ValueBounds(max(lower, 0.0), min(upper, 1.0))
    return ValueBounds(lower, upper)


def _explain_refutation(bound: ProbabilityBound, enclosure: Enclosure) -> str:
    threshold = format_expression(bound.syntax.threshold)
    text = f"the probability is {_NEGATED_COMPARISONS[bound.comparison]} {threshold}"
    value = enclosure.lower
    is_near_threshold = approximate_float(value) == approximate_float(bound.threshold)
    if enclosure.width == 0 and value != bound.threshold and is_near_threshold and value.q < 10**9:
        return f"{text}, because it is exactly {value} and a literal denotes its nearest float64"
    return text
