"""Proofs and counterexamples for plants that are ODEs."""

import math

import pytest

import progverify
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import FlowpipeProof, FlowpipeSegment, IntervalBoundsProof
from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.model import list_variables
from progverify.domains.exact import PrecisionError
from progverify.domains.operators import OverflowFaultError
from progverify.reference.plant import ode
from tests.check.plant.plants import create_checker

DECAY = "state x in [0.9, 1]\nflow 0.1 { der(x) = -x }"
# The period is one revolution: x is 1 at every step, and -1 midway between steps.
CIRCLE = "state x = 1\nstate v = 0\nflow 2*pi { der(x) = v; der(v) = -x }"
THROW = "state y = 0\nstate v = 1\nsensor height = y\nflow 2 { der(y) = v; der(v) = -1 }"
HELD = """
param drag in [0.9, 1.1]
state x in [-0.1, 0.1]
input push in [-0.1, 0.1]
sensor position = x
action u in [-1, 1]
flow 0.1 { der(x) = u + push - drag*tanh(x) }
policy {
  memory total = 0
  u = PID(position, 0, 1, 0.05, 0.1) - total
  total' = clip(total + 0.01*position, -0.01, 0.01)
}
"""
SWITCHED = """
state x in [-0.2, 0.2]
action u
flow 0.1 { der(x) = u + 0.1*sin(x) }
policy {
  mode up { 1 }
  mode down { -1 }
  start -> up
  up -> down when x > 0.3
  up -> up
  down -> up when x < -0.3
  down -> down
}
"""


@pytest.mark.parametrize(
    ("spec", "true_claim", "false_claim"),
    [
        (DECAY, f"x <= {math.exp(-1) + 1e-3} at step 10", f"x <= {math.exp(-1) - 1e-9} at step 10"),
        (DECAY, "always -0.01 < x <= 1.01", "always x > 0.01"),
        (DECAY, "x > 0.4 until x < 0.5", "x > 0.499 until x < 0.5"),
        (CIRCLE, "always x > -1.1 for 2 steps", "always x > 0 for 2 steps"),
        (THROW, "always height <= 0.6 for 1 steps", "always height <= 0.4 for 1 steps"),
        (THROW, "always y <= 0 for 0 steps", "y <= 0 until t == 1"),
        (HELD, "always abs(x) <= 0.2", "always abs(x) <= 0.099"),
        (SWITCHED, "always abs(x) <= 0.5", "always abs(x) <= 0.39"),
    ],
)
def test_verify_decides_each_temporal_operator(decide, spec, true_claim, false_claim):
    assert decide(spec, true_claim).verdict == "proved"
    assert decide(spec, false_claim).verdict == "refuted"


def test_verify_reports_time_of_intersample_violation(decide):
    assert "of the way from step 0" in decide(THROW, "always y <= 0.4").scope


@pytest.mark.parametrize(
    ("spec", "claim"),
    [
        ("state x = 1\nflow 2 { der(x) = x^2 }", "eventually t == 1"),
        ("state x = 1\nstate y = 0\nflow 2 { der(x) = -1; der(y) = 1 / x }", "always true"),
        (
            "state x = 1\nflow 2 { der(x) = if x > 0.5 then -1 else -9 }",
            "always x > -2 for 1 steps",
        ),
    ],
)
@pytest.mark.parametrize(
    "proof",
    [
        FlowpipeProof(FlowpipeSegment(3)),
        FlowpipeProof(FlowpipeSegment(3, max_forks=8)),
        FlowpipeProof(FlowpipeSegment(3), ((-9.0, 9.0),), FlowpipeSegment(3)),
        FlowpipeProof(FlowpipeSegment(3), ((-math.inf, math.inf),), FlowpipeSegment(3)),
        IntervalBoundsProof(),
    ],
    ids=repr,
)
def test_checker_rejects_false_claim_about_diverging_or_jumping_flow(spec, claim, proof):
    checker = create_checker(spec, claim)
    with pytest.raises(EvidenceRejectedError):
        checker.check_proof(proof)


@pytest.mark.parametrize("start", [0.3, 0.5, 0.9])
@pytest.mark.parametrize(
    ("derivative", "solve_after_switch"),
    [
        ("if x > 0 then -1 else -3", lambda time: -3 * time),
        ("-1 + min(x, 0)", lambda time: 1 - math.exp(time)),
        ("-1 - abs(x) + x", lambda time: (1 - math.exp(2 * time)) / 2),
    ],
)
def test_reach_set_contains_solution_that_crosses_a_switch(start, derivative, solve_after_switch):
    """The reference solver stops at a switch, so no fuzz law covers this."""
    checker = create_checker(
        f"state x = {start}\nflow 1 {{ der(x) = {derivative} }}", "always x < 9"
    )
    sets = ReachSets(checker.reach_model, 12)
    box, _ = compute_initial_box(checker.obligation, list_variables(checker.obligation))
    sets.load_boxes(box[:, None], is_first_step=True)
    sets.advance_until(1)
    low, high = sets.get_bounds()[:, 0, 0]
    assert low < solve_after_switch(1 - start) < high < low + 0.2


# y grows without bound, which makes x ever stiffer.
STIFFENING = "state x = 1\nstate y = 1\nflow 0.1 { der(x) = 1 - x*y^2; der(y) = y }"


def test_run_with_stiffening_flow_raises_at_the_substep_limit():
    with pytest.raises(progverify.InputError, match="too stiff at step 80 of episode 1") as caught:
        progverify.run(progverify.parse_spec(STIFFENING))
    assert caught.value.at.line == 3


def test_as_env_with_stiffening_flow_raises_at_the_substep_limit():
    env = progverify.as_env(progverify.parse_spec(STIFFENING))
    env.reset()
    with pytest.raises(progverify.InputError, match="too stiff at step 80"):
        for _ in range(200):
            env.step(0)


@pytest.mark.parametrize(
    ("max_evaluations", "message"),
    [(10_000, "division by zero at step 45"), (100, "no finite value at step 45")],
)
def test_run_with_fault_in_stiff_flow_does_not_blame_stiffness(
    monkeypatch, max_evaluations, message
):
    monkeypatch.setattr(ode, "MAX_EVALUATIONS", max_evaluations)
    with pytest.raises(progverify.InputError, match=message):
        progverify.run(progverify.parse_spec(f"{STIFFENING}\nreward 1 / (t - 45)"))


def test_reference_solvers_with_stiff_rates_stop_at_their_limits():
    def compute_rates(state, numbers):
        return [numbers.operators["mul"](numbers.convert(-(10**12)), state[0])]

    with pytest.raises(OverflowFaultError, match="too stiff"):
        ode.integrate_floats(compute_rates, [1.0], 1.0)
    with pytest.raises(PrecisionError):
        ode.integrate_balls(compute_rates, [1], 1)
