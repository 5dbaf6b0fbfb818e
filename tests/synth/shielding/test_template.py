"""A shield takes the policy's actions inside its band, and the fallback's outside it."""

import numpy as np
import pytest

from progverify import as_callable, parse_policy, parse_spec
from progverify.synth.shielding.subject import ShieldSubject
from progverify.synth.shielding.template import Feature, GuardedAction
from progverify.transforms.reparse import reparse_policy

READINGS = [{"y": value} for value in (0.9, -0.4, 0.1, -1.0, 0.6)]


def build_shield(actions, policy_text, orders, parameters, claim="y < 2"):
    """Return the spec, the policy and the shielded policy. `orders` is by action name."""
    spec = parse_spec(f"input y in [-1, 1]\n{actions}\nproperty p: always {claim}")
    subject = ShieldSubject(spec, policy := parse_policy(policy_text))
    guarded = [
        GuardedAction(action, orders.get(action.symbol.name, ()))
        for action in subject.problem.actions
    ]
    template = subject.create_template(guarded, [Feature("y"), Feature("y", 1)])
    tree = template.build_policy(subject.proposals, np.tile(parameters, (len(guarded), 1)))
    return spec, policy, reparse_policy(tree)


def run_policy(spec, policy):
    agent = as_callable(spec, policy)
    return [agent(readings) for readings in READINGS]


@pytest.mark.parametrize(
    ("actions", "policy_text", "orders"),
    [
        ("action u in [-1, 1]", "3*y", {}),
        ("action u in [-1, 1]", "memory m = 0\nu = 2*y + m\nm' = m + u", {}),
        ("action u[2] in [-1, 1]\naction w", "u = [y, 4*y]\nw = sum(u) + u[1]", {}),
        ("action u[2]\naction w default 3", "u = y", {}),
        ("action u[2]", "u[1] = y\nu[0] = 2*u[1]", {}),
        ("action u\naction w", "def f(u) = u + 1\nlet band_u = 2\nu = band_u*y\nw = f(3) + u", {}),
        ("action n: int in [-2, 2]", "n = round(5*y)", {}),
        ("action b: bool", "b = y > 0", {"b": (1, 0)}),
        ("action e: {a, b, c}", "if y > 0.5 then a else if y > 0 then b else c", {"e": (1, 2, 0)}),
    ],
)
def test_wide_band_keeps_every_action(actions, policy_text, orders):
    spec, policy, shielded = build_shield(actions, policy_text, orders, [1.0, -2.0, 0.5, 100.0])
    assert run_policy(spec, shielded) == run_policy(spec, policy)


@pytest.mark.parametrize(
    ("actions", "policy_text", "orders", "expected"),
    [
        ("action a", "9", {}, [1.15, -0.15, 0.35, -0.75, 0.85]),
        ("action a: int in [-9, 9]", "9", {}, [1, 0, 0, -1, 1]),
        ("action a: bool", "true", {"a": (0, 1)}, [True, False, True, False, True]),
        ("action a: {x, z, w}", "x", {"a": (1, 2, 0)}, ["x", "w", "w", "z", "x"]),
    ],
)
def test_narrow_band_overrides_the_policy(actions, policy_text, orders, expected):
    spec, _, shielded = build_shield(actions, policy_text, orders, [1.0, 0.0, 0.0, 0.25])
    assert [step["a"] for step in run_policy(spec, shielded)] == pytest.approx(expected)


def test_clamps_do_not_collide_with_names_in_the_policy():
    policy_text, claim = "let free_u = 9*y\nu = free_u", "abs(u) <= 0.5"
    spec, _, shielded = build_shield("action u", policy_text, {}, [0.0, 0.0, 0.0, 100.0], claim)
    assert [step["u"] for step in run_policy(spec, shielded)] == [0.5, -0.5, 0.5, -0.5, 0.5]
