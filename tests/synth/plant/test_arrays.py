"""Tuning, clamps and environments for specs that have arrays."""

import numpy as np
import pytest

import progverify
from progverify.learn.propel.shadow_policy import build_shadow_policy
from progverify.syntax import nodes
from progverify.syntax.statement_printer import unparse_tree
from progverify.synth.plant.sketch import parameterize_holes
from progverify.transforms.clamps import Clamp
from progverify.transforms.holes import (
    assign_hole_values,
    build_numeral,
    collect_holes,
    fill_holes,
    replace_constants_with_holes,
)
from progverify.typecheck.plant.problems import check_environment

SPEC = """\
const limit = 0.5
state x[2] in [-1, 1]
action u[2] in [-1, 1]
step { x' = [[0, 1], [1, 0]] @ u }
property p: always max(abs(u)) <= limit
"""


def test_repair_tunes_a_let_but_no_const_index_or_breakpoint():
    template = (
        "const c = [0.5, 2]\nmemory m[2] = {0}\nlet K = [[{0}, -{0}]]\n"
        "u = interp(x[1], [0, 1], [{0}, {0}])*(K @ x)[0]*K[0, 1] + c\n"
    )
    tree = replace_constants_with_holes(progverify.parse_policy(template.format(3)).tree, True)
    parameterize_holes(progverify.parse_spec(SPEC), tree)
    tuned = fill_holes(assign_hole_values(tree, [7] * len(collect_holes(tree))))
    assert unparse_tree(tuned) == template.format(7)


def test_clamp_bounds_each_element_of_an_action():
    spec = progverify.parse_spec(SPEC)
    clamp = Clamp(spec, check_environment(spec).actions)
    tree = clamp.wrap_statements(
        clamp.assign_channel(channel, build_numeral(value))
        for channel, value in zip(clamp.channels, (9, -9), strict=True)
    )
    actions = progverify.as_callable(spec, progverify.parse_policy(unparse_tree(tree)))([0, 0])
    assert 0.49 < actions[0] <= 0.5 and -0.5 <= actions[1] < -0.49


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("3*x", [0.75, -1]),
        ("const k = [2, 1]; let h = k*x; u = h[0]", [0.5, 0.5]),
        ("u[1] = 4*x[1]; u[0] = u[1] / 2; let total = sum(u)", [-0.5, -1]),
    ],
)
def test_shadow_policy_computes_each_clipped_element(policy, expected):
    spec = progverify.parse_spec(SPEC.replace("action u[2]", "action v[2] default 0\naction u[2]"))
    statements, values = build_shadow_policy(spec, progverify.parse_policy(policy).tree, "s_")
    copy = nodes.Assignment("v", nodes.Array((values["u[0]"], values["u[1]"])))
    text = unparse_tree(nodes.Controller((*statements, copy))) + "u = 0"
    actions = progverify.as_callable(spec, progverify.parse_policy(text))([0.25, -0.5])
    assert actions.tolist()[:2] == expected


def test_environment_has_a_component_for_each_element():
    environment = progverify.as_env(progverify.parse_spec(SPEC))
    environment.reset(seed=0)
    assert environment.sensors == ["x[0]", "x[1]"]
    assert environment.step(np.array([0.25, 3.0]))[0].tolist() == [1, 0.25]
