"""Explicit-state model checking of plants, and the Markov chains of their events."""

import math
from dataclasses import replace

import pytest
from flint import fmpq

import progverify
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ExplicitStateProof
from progverify.check.plant.markov_models import iter_event_models
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.check.probability_values import ValueEncloser
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.plant.explicit_states import Finiteness, estimate_finiteness
from progverify.prove.probabilities.scoring import compute_exact_score
from progverify.syntax.nodes import NO_POSITION
from progverify.syntax.typed import Simulator
from tests.check.plant.plants import create_checker

COIN = "input coin: bool\nstate got = false\nstep { got' = got or coin }"
# A walk on 0 to 3 that sticks at 0.
WALK = """
input u in [0, 1]
state x = 2
step { x' = if x == 0 then 0 else if u < 0.75 then min(x + 1, 3) else x - 1 }
"""
BLINKER = "state on = false\nstate count = 0\nstep { on' = not on; count' = count + 1 }"


def check_states(plant, claim):
    """Return the reason of the run that decides `claim`, or None for a proof."""
    trace = create_checker(plant, claim).check_explicit_states(10_000).trace
    return trace and trace.reason


def compute_probability(plant, event):
    checker = create_checker(plant, event)
    return compute_exact_score(checker.obligation.system.problem, checker.prop)


@pytest.mark.parametrize(
    ("plant", "claim", "reason"),
    [
        (COIN, "eventually got almost surely", None),
        (COIN, "eventually got", "the run repeats from step 0 for ever"),
        (COIN, "eventually got within 30 steps", "the goal is not met by step 30"),
        (COIN, "always (prev(coin) and t > 0 implies got)", None),
        (COIN, "always (prev(coin) implies got)", "fails at step 0"),
        (COIN + "\nassume coin or prev(coin)", "eventually got within 1 steps", None),
        (WALK, "eventually x == 0 almost surely", None),
        (WALK, "eventually x == 3 almost surely", "from step 2 on, the goal has probability zero"),
        (WALK + "done when x == 0", "eventually x == 3 almost surely", "the run ends at step 2"),
        (WALK, "always x > 0 for 1 steps", None),
        (WALK, "always x > 0 for 2 steps", "fails at step 2"),
        (WALK, "reachable x == 0", "the condition holds at step 2"),
        (WALK, "always eventually x != 1", None),
        (WALK, "eventually always x != 1", "for ever, and `x != 1` fails"),
        (WALK, "always (x == 1 implies eventually x != 1)", None),
        (BLINKER, "always on == (mod(t, 2) == 1)", None),
        (BLINKER, "always (t > 40 implies on == (mod(t, 6) == 1))", "fails at step 41"),
        (BLINKER, "eventually on and prev(on)", "all that the property depends on repeats"),
        (BLINKER, "always count == t for 50 steps", None),
        ("state x = 2\nstep { x' = x - 1 + 0/x }", "always x >= 0 for 2 steps", None),
        (
            "state x = 2\nstep { x' = x - 1 + 0/x }",
            "always x >= -1 for 3 steps",
            "division by zero",
        ),
        ("state x: int in [0, 3]\nassume initially x != 2", "always x != 2", None),
        ("param k in 0..2\nstate x = 1/k", "always x <= 1", "division by zero"),
        ("param k in 0..2\nassume k > 0\nstate x = 1/k", "always x <= 1", None),
        ("param k in 1..5\n" + BLINKER, "eventually count == 4 within k + 2 steps", "by step 3"),
    ],
)
def test_listing_decides_property(plant, claim, reason):
    actual = check_states(plant, claim)
    assert actual is None if reason is None else reason in actual


def test_boundary_point_counts_for_sure_property_only():
    plant = "input u in [0, 1]\nstate hit = false\nstep { hit' = hit or u == 0.3 }"
    assert "fails at step 1" in check_states(plant, "always not hit")
    assert compute_probability(plant, "always not hit") == 1
    assert "probability zero" in check_states(plant, "eventually hit almost surely")


def test_policy_compares_rounded_reading():
    """Only the numbers just below 0.5, which round to it, violate the property."""
    plant = "input u in [0, 1]\naction a: bool\npolicy { a = u < 0.5 }"
    assert "fails at step 0" in check_states(plant, "always (u < 0.5) == a")
    assert check_states(plant, "always (a implies u < 0.5)") is None


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        ("param p in [0, 1]\nstate x = 0\nstep { x' = if p > 0 then 1 else 0 }", "does not break"),
        (
            "input u in [0, 1]\nstate x = 0\nstep { x' = 1/(if u == 0.5 then 0 else 1) }",
            "an input of probability zero leads to a fault",
        ),
    ],
)
def test_almost_surely_is_not_proved_despite_null_start_or_fault(plant, reason):
    with pytest.raises(EvidenceRejectedError, match=reason):
        check_states(plant, "eventually x == 1 almost surely")


@pytest.mark.parametrize(
    ("plant", "event", "expected"),
    [
        (WALK, "eventually x == 0 within 2 steps", 1 / 16),
        ("input u in [-pi, pi]", "u > 1 at step 3", (math.pi - 1) / (2 * math.pi)),
        ("input u in [0, 1]", "floor(6*u) == 2 or round(u) == 1 at step 0", 2 / 3),
        ("input w ~ normal(1, 2)", "w < 3 at step 0", (1 + math.erf(0.5**0.5)) / 2),
        ("input w ~ normal(0, 1)", "always w < 1000 for 2 steps", 1),
        (
            "input w ~ normal(0, 1)\nstate x: int in [0, 1]\nsensor y = x + w\naction a: bool\n"
            "policy { a = 2*y > 1 }",
            "a at step 0",
            0.5,
        ),
        ("input d: int in [0, 3]\nassume d != 1", "d == 0 at step 1", 1 / 3),
        ("param k in 1..2\ninput d: int in [0, 2]\nassume d <= k", "d == 0 at step 0", 5 / 12),
        ("state x in [0, 4]\nassume initially x > 1", "x < 2 at step 0", 1 / 3),
        ("param k in 5..", "k < 9 at step 0", 1 / 4),
    ],
)
def test_probability_equals_known_value(plant, event, expected):
    assert compute_probability(plant, event) == pytest.approx(expected, abs=1e-12)


def create_encloser(plant, event):
    checker = create_checker(plant, event)
    return ValueEncloser(checker.obligation.system.problem, checker.prop, 1_000)


def build_machine(targets):
    modes = "mode a { u = 1 } mode b { u = 2 }"
    return f"action u\npolicy {{ {modes}\nstart -> {targets}\na -> a\nb -> b }}"


@pytest.mark.parametrize(
    ("targets", "expected"), [("a | b", fmpq(1, 2)), ("a: 1/3, b: 2/3", fmpq(1, 3))]
)
def test_enclosure_contains_probability_in_machine_table(targets, expected):
    encloser = create_encloser(build_machine(targets), "u == 1 at step 0")
    while encloser.refine_enclosure():
        pass
    enclosure = encloser.compute_enclosure()
    assert enclosure.lower <= expected <= enclosure.upper
    assert enclosure.width < fmpq(1, 10**12)


def test_rows_of_machine_table_may_have_thresholds_that_differ_by_rounding():
    machine = build_machine("a: 0.1, b: 0.2, stop: 0.7").replace("a -> a", "a -> a: 0.3, b: 0.7")
    enclosure = create_encloser(machine, "mode == a at step 1").compute_enclosure()
    assert enclosure.lower <= fmpq(3, 100) <= enclosure.upper
    assert enclosure.width < fmpq(1, 10**12)


def test_widened_probability_in_machine_table_is_rejected():
    with pytest.raises(EvidenceRejectedError, match="cumulative probabilities"):
        create_encloser(build_machine("a: 1e-30, b: 1"), "u == 1 at step 0")


def test_possible_overflow_of_product_is_not_counted_as_fault():
    """The product is 1e308 at every step, so the probability is 1."""
    plant = """
        input c: bool
        sensor a = if c then 1e300 else 0
        sensor b = if c then 0 else 1e300
        action u
        policy { u = [1e8, 1e8] @ [a, b] }
    """
    with pytest.raises(EvidenceRejectedError, match="large enough to overflow"):
        create_encloser(plant, "always u >= 0")


def test_fault_in_done_at_horizon_ends_episode():
    plant = "state n: int = 3\nstep { n' = n - 1 }\nreward 1\nhorizon 3\ndone when 1/n > 5"
    (result,) = progverify.verify(progverify.parse_spec(f"{plant}\nquery q: expected return"))
    assert result.verdict == "refuted"


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        ("input u in [0, 1]\nstate x = 0\nstep { x' = x + u }", "`u` is any real number"),
        ("input x in [0, 1]\ninput w in [0, 1]\nassume x + w < 1", "not sampled uniformly"),
        ("input u ~ normal(0, 1)\nstate x = 0\nstep { x' = x + u }", "`u` has a `normal`"),
        (
            "input u in [0, 1]\nstate x = 0\nstep { x' = if u < sqrt(0.5) then 0 else 9 }",
            "may be irrational",
        ),
        ("state x in [0, 1]\nstep { x' = x/2 }", "`x` is any real number"),
        ("state x = 1\nflow 1 { der(x) = -x }", "a `flow`"),
        ("state s = 0\naction x\npolicy { x = tanh(s) }", "depends on the platform"),
    ],
)
def test_plant_that_is_not_finite_is_rejected(plant, reason):
    checker = create_checker(plant, "always x < 0.5")
    with pytest.raises(EvidenceRejectedError, match=reason):
        next(iter_event_models(checker.obligation.system.problem, checker.prop))


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (WALK, Finiteness.LIKELY),
        ("state x = 1\nstep { x' = x/2 }", Finiteness.POSSIBLE),
        ("state x in [0, 1]\nstep { x' = x/2 }", Finiteness.INFINITE),
    ],
)
def test_finiteness_is_estimated(plant, expected):
    assert estimate_finiteness(create_checker(plant, "always x < 9").obligation) is expected


def test_unbounded_counter_is_not_proved():
    checker = create_checker(BLINKER, "always count < 1e9")
    with pytest.raises(EvidenceRejectedError, match="more than 1,000 states"):
        checker.check_explicit_states(1_000)
    with pytest.raises(EvidenceRejectedError, match="not a known type"):
        checker.check_proof(ExplicitStateProof())


def test_certificate_holds_only_for_true_property(decide):
    result = decide(WALK, "eventually x == 0 almost surely")
    assert (result.verdict, result.method) == ("proved", "listing")
    assert progverify.recheck(result.certificate, jit=False)
    checker = create_checker(WALK, "eventually x == 3 almost surely")
    assert checker.check_evidence(result.certificate.evidence[0].evidence).trace is not None


def test_settling_is_proved_without_guessing_bound(decide):
    result = decide(COIN, "eventually always got == prev(got)")
    assert (result.verdict, result.method) == ("proved", "listing")


def test_almost_surely_is_not_proved_for_readings_of_simulator():
    plant = create_checker(COIN, "eventually got almost surely").obligation.system.problem
    problem = replace(plant, simulator=Simulator("any", (), NO_POSITION))
    rules = PlantProofRules(ObligationBuilder(lower_exact(problem)), problem.properties[0])
    with pytest.raises(EvidenceRejectedError, match="simulator"):
        rules.build_main_goal().checkers[0].check_explicit_states()
