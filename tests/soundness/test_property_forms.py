"""Each temporal operator, with a barely true and a barely false property."""

import pytest

import progverify
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.obligations import ObligationKind
from progverify.check.plant.checker import PlantChecker
from progverify.domains.exact import to_exact
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.typecheck.plant.problems import check_plant_problem

COUNTER = """
state n: int = 0
action u in [0, 1]
step { n' = if n < 5 then n + 1 else n }
policy { 0 }
"""
CYCLIC = "state n: int in [0, 2]\nstep { n' = mod(n + 1, 3) }"
TERMINATING = "state x in [0, 1]\nstep { x' = x + 1 }\ndone when x >= 3"
HALVING = "state x in [-1, 1]\naction u\nstep { x' = x + u }\npolicy { -0.5*x }"
COIN = "state won = false\ninput heads: bool\nstep { won' = won or heads }"
LIGHT = """
state colour: {red, green} = red
action press: {wait, go}
step { colour' = if press == go then green else red }
policy {
  memory count = 0
  press = if count >= 2 then go else wait
  count' = min(count + 1, 3)
}
"""
UNCERTAIN = "param k in [0.2, 0.9]\nstate x in [-1, 1]\nstep { x' = k*x }"
SMOOTH = "input x in [0, 1]\nassume abs(x - prev(x)) <= 0.1\naction u\npolicy { x - prev(x, 2) }"


@pytest.mark.parametrize(
    ("spec", "true_property", "false_property"),
    [
        (COUNTER, "always n <= 5", "always n < 5"),
        (COUNTER, "always n <= 3 for 3 steps", "always n <= 3 for 4 steps"),
        (COUNTER, "eventually n == 5", "eventually n == 6"),
        (COUNTER, "eventually n == 4 within 4 steps", "eventually n == 4 within 3 steps"),
        (COUNTER, "n < 3 until n == 3", "n < 2 until n == 3"),
        (COUNTER, "n < 3 until n == 3 within 3 steps", "n < 3 until n == 3 within 2 steps"),
        (COUNTER, "n == 2 at step 2", "n == 2 at step 3"),
        (COUNTER, "reachable n == 5", "reachable n == 6"),
        (COUNTER, "always eventually n == 5", "always eventually n == 4"),
        (COUNTER, "always n - prev(n, 2) <= 2", "always n - prev(n, 3) <= 2"),
        (COUNTER, "eventually n == 5 almost surely", "eventually n == 6 almost surely"),
        (COUNTER, "always t >= n", "terminates"),
        (CYCLIC, "always eventually n == 0", "always eventually n == 3"),
        (TERMINATING, "terminates", "eventually x >= 4"),
        (TERMINATING, "always x < 4", "always x < 3.99"),
        (TERMINATING, "x >= 2 at step 2", "x >= 0 at step 3"),
        (HALVING, "eventually abs(x) < 0.01", "eventually abs(x) < 0.01 within 6 steps"),
        (COIN, "always prev(won) implies won", "eventually won"),
        (LIGHT, "always colour == green implies count == 3", "always colour == red"),
        (UNCERTAIN, "always abs(x) <= 1", "abs(x) <= 0.8 at step 2"),
        (SMOOTH, "always abs(u) <= 0.2001", "always abs(u) <= 0.1999"),
    ],
)
def test_verify_proves_true_property_and_refutes_false_one(
    decide, spec, true_property, false_property
):
    assert decide(spec, true_property).verdict == "proved"
    assert decide(spec, false_property).verdict == "refuted"


def test_non_terminating_counterexample_is_a_lasso(decide):
    witness = decide(CYCLIC, "eventually n == 3").counterexample
    assert witness.steps[-1] == witness.steps[witness.loop]
    assert len(witness.steps) - 1 - witness.loop == 3


def test_proved_reachable_has_witness_trace(decide):
    assert [step["n"] for step in decide(COUNTER, "reachable n == 2").example.steps] == [0, 1, 2]


def replay_all_tails_run(property_text):
    spec = progverify.parse_spec(f"{COIN}\nproperty p: {property_text}")
    problem = check_plant_problem(spec, spec.own_policy())
    (prop,) = problem.properties
    obligation = ObligationBuilder(lower_exact(problem)).build_obligation(prop)
    choices = PlantChoices({}, ({"heads": to_exact(0)},) * 4)
    return PlantChecker(obligation, prop, ObligationKind.PROPERTY).replay_run(choices)


def test_checker_rejects_probability_zero_lasso_for_almost_surely():
    assert replay_all_tails_run("eventually won").trace.loop is not None
    with pytest.raises(EvidenceRejectedError, match="the run does not"):
        replay_all_tails_run("eventually won almost surely")


def test_verify_does_not_refute_almost_surely_by_probability_zero_run(decide):
    assert decide(COIN, "eventually won almost surely").verdict == "proved"


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ("1 / x", "division by zero"),
        ("sqrt(x - 0.5)", "square root"),
        ("log(x)", "logarithm"),
        ("(x*1e200) * 1e200", "overflow"),
    ],
)
def test_policy_fault_refutes_any_property(decide, policy, reason):
    result = decide(f"input x in [0, 1]\naction u in [0, 1]\npolicy {{ {policy} }}", "always true")
    assert result.verdict == "refuted"
    assert reason in result.scope


def test_division_by_zero_after_the_bound_refutes_bounded_property(decide):
    spec = "state x = 9\naction u\nstep { x' = x - 1 }\npolicy { 1 / x }"
    assert decide(spec, "always u > 0 for 2 steps").verdict == "refuted"


def test_guarded_division_does_not_fault(decide):
    spec = "input x in [0, 1]\naction u\npolicy { if x > 0.5 then 1 / x else 0 }"
    assert decide(spec, "always u <= 2.001")


def test_policy_arithmetic_is_float64_and_property_arithmetic_is_exact(decide):
    spec = "input x in [0, 0]\nsensor x\naction u\npolicy { x + 0.1 + 0.2 }"
    assert decide(spec, "always u == 0.30000000000000004")
    assert decide(spec, "always u == 0.1 + 0.2").verdict == "refuted"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("input x in [0, 1]\nassume x > 2", "no run can start"),
        ("input x in [0, 1]\nassume x > prev(x)", "no run can start"),
        ("input x in [0, 1]\nassume x == 0 and prev(x) == 0 or x >= prev(x) + 0.6", "no input"),
        ("state x in [1, 0]", "is empty"),
    ],
)
def test_verify_rejects_vacuous_spec(decide, spec, message):
    with pytest.raises(progverify.InputError, match=message):
        decide(spec, "always true")


def test_verify_rejects_spec_without_property():
    with pytest.raises(progverify.InputError, match="no property"):
        progverify.verify(progverify.parse_spec("state x = 0"))


def test_verify_applies_param_and_policy_overrides():
    spec = progverify.parse_spec(f"param top = 1\n{HALVING}\nproperty p: always abs(x) <= top")
    assert all(progverify.verify(spec))
    (result,) = progverify.verify(spec, params={"top": 0.9})
    assert result.verdict == "refuted"
    (result,) = progverify.verify(spec, progverify.parse_policy("0.5*x"))
    assert result.verdict == "refuted"


@pytest.mark.parametrize("value", ["if mass > 1 then k else 0", "floor(mass) + k"])
def test_param_is_inferred_int_only_if_used_as_int(decide, value):
    spec = f"param mass in [0, 2]\nparam k in [1, 3]\nstate n: int = {value}"
    assert decide(spec, "always not (0.2 < mass < 0.8)").verdict == "refuted"
    assert "every whole value of `k`" in decide(spec, "always not (1 < k < 2)").scope


def test_constant_run_is_not_a_lasso_if_property_reads_time(decide):
    spec = "state x in [1, 2]\naction u\npolicy { 1 / (x*x - 3*x + 2.3) }"
    assert decide(spec, "eventually t >= 5")


def test_initial_fault_refutes_only_where_assumptions_hold(decide):
    spec = "param m in [-1, 1]\nparam k = sqrt(m)\nstate x = 1 / k\nreward x\nassume m >= "
    assert decide(spec + "0.25", "always x <= 2")
    assert progverify.run(progverify.parse_spec(spec + "0.25"), horizon=1).mean_return > 1
    assert decide(spec + "0", "always true").counterexample.params["m"] == 0


def test_partially_undefined_assumption_narrows_param(decide):
    spec = "param m in [-1, 1]\ninput g in [0, 1]\nassume sqrt(m) <= 0.5\nassume g <= 0.5"
    assert decide(spec, "always g <= 0.5").verdict == "proved"


@pytest.mark.parametrize("fault", ["sensor s = 1 / (x - 3)", "action u\npolicy { 1 / (x - 3) }"])
def test_fault_after_witness_refutes_reachable(decide, fault):
    spec = f"state x = 0\nstep {{ x' = x + 1 }}\n{fault}"
    assert decide(spec, "reachable x >= 1").verdict == "refuted"


def test_assumption_on_sum_bounds_its_history(decide):
    spec = "input a in [-1, 1]\ninput b in [-1, 1]\nsensor d = a + b\nassume abs(a + b) <= 1"
    assert decide(spec, "always prev(d) <= 1.5 and prev(d) >= -1.5")


def build_tree_text(low, high, leaf_count):
    if leaf_count == 1:
        return f"{low!r}*y + {high!r}*x"
    middle = (low + high) / 2
    subtrees = (
        build_tree_text(low, middle, leaf_count // 2),
        build_tree_text(middle, high, leaf_count - leaf_count // 2),
    )
    return f"(if x < {middle!r} then {subtrees[0]} else {subtrees[1]})"


def test_verify_covers_every_leaf_of_large_tree(decide):
    policy = build_tree_text(0.0, 1.0, 128)
    spec = f"input x in [0, 1]\ninput y in [0, 1]\naction u\npolicy {{ {policy} }}"
    assert decide(spec, "always u - x <= 0.9922")
    assert decide(spec, "always u - x <= 0.9921").verdict == "refuted"
