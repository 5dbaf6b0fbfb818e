"""Converts what the checker returns to the public records: certificates and witnesses."""

import math
from typing import TYPE_CHECKING, Any

from progverify.check.certificates.certificate import Certificate, ObligationEvidence
from progverify.check.certificates.claims import Claim, format_claim, list_claim_assumptions
from progverify.check.certificates.subject import Subject
from progverify.check.obligations import Judgement
from progverify.domains.exact import approximate_float, to_exact
from progverify.results import Witness
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.loading import INLINE_POLICY_NAME, Policy, Spec

if TYPE_CHECKING:
    from progverify.check.plant.replay import PlantTrace


def get_policy_name(policy: Policy | None, subject: Subject) -> str | None:
    """An inline policy of another spec has the label that `subject` gives it."""
    if policy and subject.policy and policy.name == INLINE_POLICY_NAME:
        return subject.policy.name
    return policy.name if policy else None


def build_certificate(
    subject: Subject, problem: PlantProblem | GridProblem, claim: Claim, judgement: Judgement[Any]
) -> Certificate:
    evidence = tuple(
        ObligationEvidence(checked.kind, checked.evidence) for checked in judgement.checked_evidence
    )
    text, assumptions = format_claim(claim), list_claim_assumptions(problem, claim)
    return Certificate(claim.name, text, judgement.scope, assumptions, subject, evidence)


def build_witness(
    spec: Spec, policy: Policy | None, problem: PlantProblem | GridProblem, trace: Any
) -> Witness | None:
    if trace is None:
        return None
    if isinstance(problem, PlantProblem):
        return _build_plant_witness(trace)
    from progverify.render.layers import add_layers
    from progverify.transforms.replay_spec import format_replay_spec

    assert policy
    replay = format_replay_spec(spec, policy, problem.world, trace)
    steps = add_layers(problem.world, trace.params, trace.steps)
    return Witness(trace.params, steps, trace.loop, replay=replay)


def _build_plant_witness(trace: PlantTrace) -> Witness:
    fractions = [
        {
            name: str(value)
            for name, value in row.items()
            if math.isinf(number := approximate_float(value)) or to_exact(number) != value
        }
        for row in (trace.choices.start, *trace.choices.inputs)
    ]
    return Witness(
        trace.params, trace.steps, trace.loop, trace.margin, fractions if any(fractions) else None
    )
