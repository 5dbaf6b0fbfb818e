"""A lemma is assumed only where it is proved, and a certificate that assumes one proves it."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

import progverify
from progverify import Certificate
from progverify.check.certificates.certificate import ObligationEvidence
from progverify.check.certificates.subject import compute_sha256
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof, KInductionProof, SingleStepProof
from progverify.check.grid.proof_rules import GridProofRules
from progverify.check.obligations import CheckedEvidence, ObligationKind
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.lemmas import LemmaProver
from progverify.prove.reports import EvidenceReport
from progverify.prove.scheduler import SequentialScheduler, decide_with_tasks
from progverify.typecheck.dispatch import build_problem
from progverify.workers.process_group import WorkerTask

# No k-induction proves `matched`, as the counters may wait for ever in any state.
COUNTERS = """
state i: int = 0
state j: int = 0
input go: bool
step { i' = if go then i + 1 else i; j' = if go then j + 2 else j }
property matched: always i == 1000 implies j == 2000
lemma double: always j == 2*i
"""
# Two counters that only a lemma relates, once the abstraction has widened them.
GRID_COUNTERS = """
param n in 1.. param height = 1 param width = 1 grid g[r, c] = false
state i: int = 0
state j: int = 0
perception ready = i < n
action tick { i = i + 1; j = j + 1 }
policy { DEF run m( WHILE c( ready c) w( tick w) m) }
property bounded: always j <= n
lemma equal: always i == j
"""


def load_problem(text):
    spec = progverify.parse_spec(text)
    return build_problem(spec, spec.own_policy())


def build_plant_rules(text):
    problem = load_problem(text)
    prop, *lemmas = problem.properties
    return PlantProofRules(ObligationBuilder(lower_exact(problem)), prop, tuple(lemmas))


@pytest.fixture(scope="module")
def certificate():
    """The certificate of `matched`, with the evidence that k-induction alone finds."""
    (result,) = progverify.verify(progverify.parse_spec(COUNTERS), properties=["matched"])
    problem = load_problem(COUNTERS)
    builder = ObligationBuilder(lower_exact(problem))

    def decide(prop, lemmas, _):
        return decide_with_tasks(
            PlantProofRules(builder, prop, lemmas),
            SequentialScheduler(),
            lambda checker: [WorkerTask(partial(try_induction, checker))],
        )

    prover = LemmaProver(problem.properties, decide)
    judgement = prover.decide_property(problem.properties[0], math.inf).judgement
    evidence = [ObligationEvidence(item.kind, item.evidence) for item in judgement.checked_evidence]
    return replace(result.certificate, evidence=tuple(evidence))


def try_induction(checker):
    with suppress(EvidenceRejectedError):
        yield EvidenceReport("induction", checker.check_proof(KInductionProof(1)))


def test_certificate_contains_the_lemma_that_it_assumes(certificate):
    kinds = [item.kind for item in certificate.evidence]
    assert kinds == ["lemma", "property", "property_given_lemmas"]
    assert progverify.recheck(Certificate.from_json(certificate.to_json()))


@pytest.mark.parametrize("indices", [(2,), (0, 2), (0, 2, 2), (0, 1, 0, 1, 2)])
def test_certificate_without_one_proof_of_the_lemma_is_rejected(certificate, indices):
    evidence = tuple(certificate.evidence[index] for index in indices)
    assert progverify.recheck(replace(certificate, evidence=evidence)).verdict == "rejected"


def test_certificate_with_a_false_lemma_is_rejected(certificate):
    old, new = "j + 2", "j + 3"
    record = json.loads(certificate.to_json().replace(old, new))
    spec = progverify.parse_spec(COUNTERS.replace(old, new))
    record["subject"]["sha256"] = compute_sha256(spec, certificate.subject.policy)
    result = progverify.recheck(Certificate.from_json(json.dumps(record)))
    assert result.verdict == "rejected"
    assert "is stated as" not in result.reason


def test_false_lemmas_are_not_assumed_and_do_not_prove_each_other():
    text = """
    state i: int = 0
    step { i' = i + 1 }
    property p: always i <= 5
    lemma first: always i <= 3
    lemma second: always i <= 3
    """
    results = progverify.verify(progverify.parse_spec(text))
    assert [result.verdict for result in results] == ["refuted"] * 3


def test_bounded_lemma_is_assumed_only_up_to_its_bound():
    _, checker = build_plant_rules(COUNTERS + "for 10 steps").build_main_goal().checkers
    with pytest.raises(EvidenceRejectedError):
        checker.check_proof(KInductionProof(1))


def test_vacuity_checks_do_not_assume_a_lemma_that_relies_on_done():
    rules = build_plant_rules(
        "state x = 0 step { x' = x + 1 } done when x >= 3\n"
        "property p: always x > 5 implies x < 0 lemma small: always x <= 4"
    )
    main = CheckedEvidence(ObligationKind.PROPERTY_GIVEN_LEMMAS, SingleStepProof())
    (goal,) = rules.iter_side_goals(main)
    with pytest.raises(EvidenceRejectedError):
        goal.checkers[1].check_proof(SingleStepProof())


def test_lemma_refines_the_abstraction_of_a_grid_world():
    problem = load_problem(GRID_COUNTERS)
    prop, lemma = problem.properties
    plain, assuming = GridProofRules(problem, prop, (lemma,)).build_main_goal().checkers
    proof = AbstractionProof(4, concrete_grids=True)
    assert assuming.check_proof(proof).is_conclusive
    with pytest.raises(EvidenceRejectedError):
        plain.check_proof(proof)
