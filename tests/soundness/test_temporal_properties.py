"""Settling, response and nested properties, and bounds that read a ranged param."""

import json
from dataclasses import replace

import pytest

import progverify
from progverify import Certificate, InputError
from progverify.check.certificates.certificate import ObligationEvidence
from progverify.check.certificates.validation import check_certificate
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Deadline, PlantChoices
from progverify.check.obligations import ObligationKind
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.model.temporal_triggers import iter_temporal_triggers
from progverify.runner.plant import kernel
from progverify.runner.plant.simulation import build_simulation
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import unparse_tree
from progverify.typecheck.plant.problems import check_plant_problem

HALVING = "state x in [-1, 1]\naction u\nstep { x' = x + u }\npolicy { -0.5*x }"
CYCLIC = "state k: int = 0\nstep { k' = if k >= 4 then 2 else k + 1 }"
TERMINATING = "state x in [0, 1]\nstep { x' = x + 1 }\ndone when x >= 3"
# It is at 0 at each step, and at 0.25 halfway between two.
BOUNCING = """
state x = 0
state s = 0
flow 1 { der(s) = 1; der(x) = 1 - 2*(s - t) }
"""
STOPPING_MACHINE = """
state x = 0
action u
step { x' = x + u }
policy {
  mode up { u = 1 }
  start -> up
  up -> stop when x >= 3
  up -> up
}
"""
CORRIDOR = """
use karel
param height = 3
param width in 4..6
start { row = 1; col = 1; facing = east }
policy { DEF run m( WHILE c( frontIsClear c) w( move w) m) }
"""
RANDOM_WALK = """
param height = 1 param width = 1 grid g[r, c] = false
state k: int = 0
perception ready = true
action roll { choose k in 0..2 }
policy { DEF run m( WHILE c( ready c) w( roll w) m) }
"""


def build_problem(text):
    spec = progverify.parse_spec(text)
    return check_plant_problem(spec, spec.own_policy())


@pytest.mark.parametrize(
    ("spec", "template", "true_text", "false_text"),
    [
        (HALVING, "eventually always abs(x) <= 0.13 within {} steps", "3", "2"),
        (CYCLIC, "eventually always k {}", ">= 2", "!= 3"),
        pytest.param(
            CYCLIC, "always (k == 1 implies eventually k == {})", "4", "0", marks=pytest.mark.slow
        ),
        pytest.param(
            CYCLIC,
            "always (k == 2 implies eventually k == 4 within {} steps)",
            "2",
            "1",
            marks=pytest.mark.slow,
        ),
        (TERMINATING, "eventually always x >= {} within 9 steps", "3", "3.5"),
        (f"param n in 1..3 {CYCLIC}", "eventually k > n within {} steps", "n + 1", "n"),
        (STOPPING_MACHINE, "eventually always {}", "x == 3", "u == 1"),
        (CORRIDOR, "eventually col == width - 2 within width - {} steps", "3", "4"),
        (RANDOM_WALK, "eventually always k < {}", "3", "2"),
    ],
)
def test_barely_true_property_is_certified_and_barely_false_one_refuted(
    decide, spec, template, true_text, false_text
):
    result = decide(spec, template.format(true_text))
    assert result.verdict == "proved", result.scope
    assert progverify.recheck(Certificate.from_json(result.certificate.to_json()))
    assert decide(spec, template.format(false_text)).verdict == "refuted"


@pytest.mark.slow
def test_settling_covers_the_time_between_steps_and_nested_operators_do_not(decide):
    settling = decide(BOUNCING, "eventually always x <= 0.2 within 1 steps")
    assert settling.verdict == "refuted"
    assert "from step 1 to the next" in settling.scope
    nested = decide(BOUNCING, "eventually (always x <= 0.2 for 2 steps) within 1 steps")
    assert nested.verdict == "proved"
    assert "at the steps only" in nested.scope


@pytest.mark.parametrize(
    ("spec", "claim"),
    [
        pytest.param(
            TERMINATING,
            "always (x > 5 implies eventually x < 0 within 2 steps)",
            marks=pytest.mark.slow,
        ),
        (CORRIDOR, "always (t >= 9 implies eventually col == 0)"),
        (CORRIDOR, "always ((eventually t >= 9 within 1 steps) implies col == 0)"),
        (TERMINATING, "always ((eventually t >= 9 within 1 steps) implies x < 0)"),
        (STOPPING_MACHINE, "eventually always (t >= 9 implies u < 0) within 2 steps"),
    ],
)
def test_response_to_a_trigger_that_no_run_reaches_is_unknown(decide, spec, claim):
    result = decide(spec, claim)
    assert result.verdict == "unknown"
    assert "vacuously" in result.scope


@pytest.mark.parametrize(
    ("claim", "expected_triggers"),
    [
        ("(always k > 1 for 1 steps) implies eventually k > 2 within 1 steps", ["k > 1"]),
        ("(k > 0 until k > 1 within 1 steps) implies eventually k > 2 within 1 steps", ["k > 1"]),
        ("(always t < 9 for 1 steps) or always k < 2 for 1 steps", ["not t < 9", "not k < 2"]),
        (
            "(k > 0 and eventually k > 1 within 1 steps) implies always k > 2 for 1 steps",
            ["k > 0", "k > 1"],
        ),
        (
            "(k > 0 or eventually k > 1 within 1 steps) implies always k > 2 for 1 steps",
            ["k > 0 or k > 1"],
        ),
        ("k > 0 implies eventually k > 1 within 1 steps", ["k > 0"]),
    ],
)
def test_temporal_premise_yields_triggers(claim, expected_triggers):
    (prop,) = build_problem(f"{CYCLIC}\nproperty p: always ({claim})").properties
    triggers = [format_expression(trigger.syntax) for trigger in iter_temporal_triggers(prop)]
    assert set(triggers) == set(expected_triggers)


@pytest.mark.parametrize(("premise", "verdict"), [("u < 0.5", "unknown"), ("u > 0.5", "proved")])
def test_placeholder_action_of_halted_machine_does_not_meet_premise(decide, premise, verdict):
    spec = """state x = 0
action u
step { x' = x + u }
policy { mode a { u = 1 }
start -> a
a -> stop when x >= 3
a -> a }"""
    response = f"always ({premise} implies eventually x >= 3 within 3 steps) for 9 steps"
    assert decide(spec, f"eventually ({response}) within 1 steps").verdict == verdict


def test_halting_violates_an_always_under_and(decide):
    claim = "(always (t >= 9 implies x < 0) for 20 steps) and (eventually x >= 0 within 1 steps)"
    assert decide(STOPPING_MACHINE, claim).verdict == "refuted"


@pytest.mark.parametrize(
    ("spec", "template"),
    [
        (
            "state x = 0\nstate y = 0\nstep { x' = x + 1; y' = 1/(4 - x) }",
            "always (eventually x >= 0 within 1 steps) for n + 1 + {} steps",
        ),
        (
            "state x = 0\nstep { x' = x + 1 }",
            "eventually (always 1/(5 - x) > 0 for 2 steps) within n + {} steps",
        ),
        (CORRIDOR, "always (eventually col < 3 or n < 0 within 0 steps) for n - 1 + {} steps"),
    ],
)
def test_ranged_horizon_covers_exactly_the_steps_that_the_formula_reads(decide, spec, template):
    spec += "\nparam n in 1..2"
    assert decide(spec, template.format(0)).verdict == "proved"
    assert decide(spec, template.format(1)).verdict == "refuted"


def test_counterexample_to_a_deadline_does_not_call_the_property_false(decide):
    evidence = (
        ObligationEvidence(ObligationKind.DEADLINE, Deadline(0)),
        ObligationEvidence(ObligationKind.PROPERTY, PlantChoices({}, ({},))),
    )
    certificate = decide(CYCLIC, "eventually always k >= 2").certificate
    with pytest.raises(EvidenceRejectedError, match="deadline, `within 0 steps`, is not met"):
        check_certificate(replace(certificate, evidence=evidence))


def test_certificate_with_an_earlier_deadline_is_rejected(decide):
    record = json.loads(decide(HALVING, "eventually always abs(x) <= 0.3").certificate.to_json())
    assert record["evidence"][0]["obligation"] == "deadline"
    for steps in (1, -1):
        record["evidence"][0]["evidence"]["steps"] = record["scope"]["bound"] = steps
        assert progverify.recheck(Certificate.from_json(json.dumps(record))).verdict == "rejected"


def test_deadline_in_a_certificate_cannot_replace_the_bound_of_the_property():
    problem = build_problem(f"{CYCLIC}\nproperty p: eventually always k >= 2 within 0 steps")
    rules = PlantProofRules(ObligationBuilder(lower_exact(problem)), problem.properties[0])
    with pytest.raises(EvidenceRejectedError):
        rules.impose_deadline(8)


def test_bounded_settling_adds_only_the_clock_to_the_state():
    problem = build_problem(f"{HALVING}\nproperty p: eventually always x < 0.1 within 9 steps")
    obligation = ObligationBuilder(lower_exact(problem)).build_obligation(problem.properties[0])
    assert obligation.is_invariant
    assert [term.value for term in obligation.state_terms] == ["t", "x"]


@pytest.mark.parametrize(
    ("claim", "expected_status"),
    [
        ("always (k == 2 implies eventually k == 4 within 2 steps)", kernel.RUNNING),
        ("always (k == 2 implies eventually prev(k) == 4 within 2 steps)", kernel.VIOLATED),
        ("eventually always k >= 2", kernel.SATISFIED),
        ("eventually always k != 3", kernel.VIOLATED),
    ],
)
def test_runner_monitors_temporal_property(claim, expected_status):
    problem = build_problem(f"{CYCLIC}\nproperty p: {claim}")
    simulation = build_simulation(problem, problem.properties[0], is_interpreted=True)
    buffers = kernel.create_buffers(simulation)
    status, *_ = kernel.run_episode(
        simulation.plan, buffers, 1_000, kernel.NO_TRACE, kernel.NO_TRACE, 0
    )
    assert status == expected_status


@pytest.mark.parametrize(
    "line",
    [
        "property p: always (a implies eventually b within 5 steps) for 9 steps",
        "property p: always (a implies eventually b)",
        "property p: eventually always a within 4*n steps",
        "property p: (always a for 2 steps) or not (a until b within 3 steps)",
        "lemma lemma: always lemma",
    ],
)
def test_temporal_property_prints_as_written(line):
    assert unparse_tree(parse_spec(line)) == line + "\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("property p: k > 0", "has no temporal operator"),
        ("property p: always (k > 0 or eventually k == 0)", "only an outermost `always`"),
        ("property p: always k > 0 almost surely", "applies only to `eventually P`"),
        ("property p: reachable always k > 0 for 2 steps", "not allowed here"),
        ("done when eventually k > 0 within 2 steps", "not allowed here"),
        ("property p: always k > 0 for k steps", "a step bound cannot read the state `k`"),
        ("lemma p: eventually k > 0", "a lemma is `always P`"),
        (
            "property p: always eventually (k > 0 until k > 1 within 999 steps) within 2 steps",
            "at most 1,000 steps",
        ),
    ],
)
def test_invalid_temporal_property_is_rejected(line, message):
    with pytest.raises(InputError, match=message):
        lower_exact(build_problem(f"{CYCLIC}\n{line}"))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("lemma p: always k > 5 for 10*g steps", "`floor(...)`, or declare `param g in low..high`"),
        ("property p: always eventually k > 5 within g steps", "`floor(...)`"),
        ("lemma p: always prev(k, g) > 5", "`floor(...)`"),
        ("query q: maximum prev(k, g)", "`floor(...)`"),
        ("query q: maximum k for g steps", "constant params"),
        ("property p: eventually k > 0 for 5 steps", "write `within N steps`"),
        ("property p: always k > 0 within 5 steps", "write `for N steps`"),
        ("property p: always eventually always k > 0", "write `eventually always P`"),
        ("property p: eventually always eventually k > 0", "write `always eventually P`"),
        ("property p: always (not k > 0 or eventually k > 1)", "A implies eventually B"),
        (
            "property p: always ((k > 0 implies eventually k > 1) and eventually k > 2)",
            "a separate property",
        ),
        (
            "property p: (always k > 0 for floor(g) steps) or (always k > 1 for 2 steps)",
            "use constant bounds",
        ),
    ],
)
def test_invalid_temporal_property_has_a_hint(line, hint):
    with pytest.raises(InputError) as error:
        lower_exact(build_problem(f"param g in [0, 1]\n{CYCLIC}\n{line}"))
    assert hint in error.value.hint
    assert error.value.at.line == 4


def test_floor_in_a_bound_keeps_the_param_real():
    problem = build_problem(f"param g in [0, 1] {CYCLIC} lemma p: always k > 5 for floor(g) steps")
    assert problem.start_choices[0].symbol.type.name == "real"
