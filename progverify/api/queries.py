"""Answers a query of a spec, as a `QueryResult`."""

import math
import time
from typing import Any

from progverify.api.evidence_records import build_certificate, build_witness, get_policy_name
from progverify.check.certificates.subject import build_subject
from progverify.floating_point import use_default_mode
from progverify.prove.queries.answers import QueryAnswer, answer_query
from progverify.render.bounds import format_bounds
from progverify.results import QueryResult
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import QueryKind
from progverify.syntax.statement_printer import format_query
from progverify.syntax.typed import PlantProblem, Query
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.loading import Policy, Spec


@use_default_mode()
def build_query_result(
    spec: Spec,
    policy: Policy | None,
    problem: PlantProblem | GridProblem,
    query: Query,
    timeout: float,
    tolerance: float,
    seed: int,
    core_count: int,
) -> QueryResult:
    start_time = time.monotonic()
    answer = answer_query(spec, policy, query.name, timeout, tolerance, seed, core_count)
    subject = build_subject(spec, policy)
    proof = None if answer.counterexample else answer.proof
    certificate = None
    if proof:
        claim, judgement = proof.claim, proof.decision.judgement
        derived_subject = build_subject(claim.spec, policy)
        certificate = build_certificate(derived_subject, claim.problem, claim.prop, judgement)
    verdict: Any = "refuted" if answer.counterexample else "proved" if proof else "unknown"
    witness = build_witness(spec, policy, problem, answer.counterexample or answer.witness)
    lower, upper = (
        int(bound) if answer.is_integer and math.isfinite(bound) else bound
        for bound in (answer.lower, answer.upper)
    )
    is_largest = query.kind is QueryKind.LARGEST
    return QueryResult(
        spec=spec.name,
        policy=get_policy_name(policy, subject),
        property=query.name,
        claim=format_query(query.syntax),
        verdict=verdict,
        scope=_explain_answer(query, answer, tolerance),
        method=proof.decision.method if proof else "falsification" if witness else "none",
        seconds=round(time.monotonic() - start_time, 4),
        counterexample=witness if answer.counterexample else None,
        example=None if answer.counterexample else witness,
        certificate=certificate,
        subject=subject,
        query=query.name,
        lower=lower,
        upper=upper,
        kind="proved",
        is_within_tolerance=answer.is_within_tolerance and not answer.counterexample,
        param=format_expression(query.syntax.operand) if is_largest else None,
    )


def _explain_answer(query: Query, answer: QueryAnswer, tolerance: float) -> str:
    lower, upper = format_bounds(answer.lower, answer.upper)
    operand = format_expression(query.syntax.operand)
    # For `largest`, the value that the failing run has. `upper` is that value rounded up.
    run = answer.counterexample or answer.witness
    value = run.params.get(operand, answer.upper) if run else answer.upper
    refuted_value = f"{operand} = {repr(value).removesuffix('.0')}"
    if answer.counterexample:
        subject = "there is no bound"
        if query.kind is QueryKind.LARGEST:
            subject = f"`{query.property}` fails already at {refuted_value}"
        return f"{subject}: {answer.counterexample.reason}"
    parts = []
    match query.kind:
        case QueryKind.LARGEST:
            proved = f"`{query.property}` holds up to {operand} = {lower}"
            reached = f"`{query.property}` fails at {refuted_value}"
            if answer.proof and not answer.witness and math.isfinite(answer.upper):
                proved += ", the end of the range"
        case QueryKind.MAXIMUM_STEPS:
            upper = answer.polynomial_bound or upper
            proved, reached = f"every run takes at most {upper}", f"a run takes {lower} or more"
        case QueryKind.MAXIMUM:
            proved, reached = f"no run exceeds {upper}", f"a run reaches {lower}"
        case QueryKind.MINIMUM:
            proved, reached = f"no run goes below {lower}", f"a run reaches {upper}"
    if answer.witness:
        parts.append(reached)
    if answer.proof:
        parts.append(f"{proved}: {answer.proof.decision.judgement.explanation}")
    else:
        parts.append("no bound is proved")
    text = "; ".join(parts)
    if answer.is_within_tolerance or answer.polynomial_bound:
        return text
    if answer.proof:
        text += f". The interval is wider than the tolerance of {100 * tolerance:g}%"
    if attempt := answer.undecided_attempt:
        reason = attempt.decision.judgement.explanation
        return f"{text}. For `{attempt.claim.description}`: {reason}"
    if answer.is_timed_out:
        text += ". Out of time; try a longer --timeout"
    elif not answer.proof:
        text += ". Every bound that was tried is refuted, so there may be none"
        if answer.is_integer:
            text += f". No integer beyond {MAX_INTEGER:,} is tried"
    return text
