"""The template search decides the specs in tests/data/invariants as their comments expect."""

import json
import re
from pathlib import Path

import pytest

import progverify
from progverify.check.certificates.certificate import Certificate
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.plant.algebraic import methods
from progverify.prove.reports import EvidenceReport
from progverify.typecheck.plant.problems import check_plant_problem

DIRECTORY = Path(__file__).parents[2] / "data" / "invariants"
# One case for each kind of template, ranking and recurrent set. The others are slow tests.
FAST_CASES = {
    "cubes:cube",
    "decay_flow:decays",
    "division:exact",
    "euclid:ends",
    "leaking_tank:full",
    "oscillator_flow:on_circle",
    "sampled_tank_flow:in_band",
    "predator_prey_flow:survive",
    "skips_zero:ends",
    "stop_line:stops",
    "symplectic_euler:bounded",
    "thrown_ball:lands",
}


def list_cases():
    for path in sorted(DIRECTORY.glob("*.spec")):
        for name, claim, expected in re.findall(
            r"(?m)^property (\w+): (.*)# expect (\w+)", path.read_text()
        ):
            case = f"{path.stem}:{name}"
            # Only a liveness property is refuted by this method.
            is_safety = not re.search("eventually|terminates", claim)
            verdict = "unknown" if expected == "refuted" and is_safety else expected
            marks = [] if case in FAST_CASES else [pytest.mark.slow]
            yield pytest.param(path, name, verdict, id=case, marks=marks)


def run_search(spec, name):
    problem = check_plant_problem(spec, spec.own_policy())
    prop = next(prop for prop in problem.properties if prop.name == name)
    rules = PlantProofRules(ObligationBuilder(lower_exact(problem)), prop)
    return methods.decide_by_templates(rules.build_main_goal().checkers[0], 0)


@pytest.fixture(autouse=True)
def keep_priority(monkeypatch):
    monkeypatch.setattr(methods, "lower_priority", lambda: None)


@pytest.mark.parametrize(("path", "name", "expected"), list(list_cases()))
def test_search_gives_expected_verdict(path, name, expected):
    reports = run_search(progverify.load_spec(path), name)
    verdicts = [
        "refuted" if report.checked.trace else "proved"
        for report in reports
        if isinstance(report, EvidenceReport)
    ]
    assert verdicts == ([] if expected == "unknown" else [expected])


def test_spacer_alone_finds_weighted_sum(monkeypatch):
    monkeypatch.setattr(methods.TemplateGenerator, "iter_stages", lambda *_: iter(()))
    (report,) = run_search(progverify.load_spec(DIRECTORY / "weighted_counters.spec"), "drains")
    assert report.method == "template invariant"


def test_search_names_state_whose_reading_may_overflow():
    spec = progverify.parse_spec(
        "state x = 1\naction u in [0, 1]\nstep { x' = x + u }\npolicy { u = x }\n"
        "property p: always x >= 1"
    )
    assert next(run_search(spec, "p")).message.names == ("x",)


def test_certificate_is_rechecked_and_spoiled_one_is_rejected():
    (result,) = progverify.verify(DIRECTORY / "gcd.spec", timeout=120)
    assert (result.verdict, result.method) == ("proved", "ranking function")
    text = result.certificate.to_json()
    assert progverify.recheck(Certificate.from_json(text))
    for key in ("clauses", "ranking"):
        data = json.loads(text)
        data["evidence"][0]["evidence"][key] = []
        assert progverify.recheck(Certificate.from_json(json.dumps(data))).verdict == "rejected"
