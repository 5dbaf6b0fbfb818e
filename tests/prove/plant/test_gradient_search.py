"""Gradient descent on a run's choices, against closed forms of the worst case."""

import pytest

import progverify
from progverify.prove.plant.gradient_search import GradientSearch
from progverify.prove.plant.run_search import RunSearch
from progverify.typecheck.dispatch import build_problem
from tests.prove.plant.test_falsification import build_checker

# The worst input follows the sign of the impulse response, which oscillates.
RESONANCE = """state x = 0
state v = 0
input w in [-1, 1]
step { x' = 0.9*x + 0.3*v  v' = 0.9*v - 0.3*x + w }
"""
RESONANCE_PEAK = sum(abs(((0.9 + 0.3j) ** step).imag) for step in range(1_000))
DELAYED_POLICY = """state x = 0
input n in [-1, 1]
sensor y = x + n
action u
step { x' = u }
policy {
  memory m = 0
  u = m
  m' = -0.8*prev(y, 2)
}
"""


@pytest.mark.parametrize(
    ("spec", "quantity", "expected"),
    [
        (RESONANCE, "x", RESONANCE_PEAK),
        (DELAYED_POLICY, "x", 4),
        (RESONANCE.replace("w in [-1, 1]", "w: int in [-1, 1]"), "x", RESONANCE_PEAK),
        (RESONANCE.replace("+ w", "+ k*w") + "param k in [1, 2]", "x", 2 * RESONANCE_PEAK),
        ("input a in [-3, 3]\ninput b in [-3, 3]", "1 - (a - 0.7)^2 - 9*(b + a)^2", 1),
        ("state a in [-1, 1]\nstate b in [-1, 1]\nassume initially a^2 + b^2 <= 1", "3*a + 4*b", 5),
    ],
    ids=["resonance", "delay", "integer input", "param", "interior", "start condition"],
)
def test_gradient_search_reaches_worst_case(spec, quantity, expected):
    spec = progverify.parse_spec(f"{spec}\nproperty p: always {quantity} <= 0.0")
    problem = build_problem(spec, spec.own_policy())
    search = GradientSearch(problem, problem.properties[0], None, 0)
    list(search.iter_round())
    assert 0.997 * expected <= -search.best.margin <= expected + 1e-9


def test_descent_refutes_property_with_thin_margin():
    checker = build_checker(f"{RESONANCE}property p: always x <= {0.995 * RESONANCE_PEAK}")
    search = RunSearch(checker.obligation, checker.prop, 0, is_interpreted=True)
    trace = checker.replay_run(next(filter(None, search.iter_descents()))).trace
    assert trace.steps[-1]["x"] > 0.995 * RESONANCE_PEAK
