"""Expanding the plant's case splits on a quantized action changes no run."""

import pytest

import progverify
from progverify.check.plant.quantized_actions import expand_quantized_actions
from progverify.domains.intervals import from_point
from progverify.model.plant.interval_analysis import enclose_term
from progverify.model.plant.lowering import lower_exact
from progverify.typecheck.plant.problems import check_plant_problem

PLANT = """input w in [-2, 2]
state x = 3
action a: {low, high, middle}
def force(b) = if b != high then (if b == low then -x else 0.25) else 2*x
step { x' = [1, 4] @ [force(a), if a == middle or w > 1 then 1 else 8] }
"""


def build_problem(quantizer):
    spec = progverify.parse_spec(f"{PLANT}policy {{ let s = w\na = {quantizer} }}")
    return check_plant_problem(spec, spec.own_policy())


def compute_next_state(problem, disturbance):
    system = lower_exact(problem)
    variables = {symbol.name: term for symbol, term in system.values.items()}
    bounds = {variables["x"]: from_point(3.0), variables["w"]: from_point(disturbance)}
    return enclose_term(system.get_next_term(variables["x"]), bounds).mean()


@pytest.mark.parametrize(
    ("quantizer", "is_expanded"),
    [
        ("if s > 0.5 then high else if s > -0.5 then middle else low", True),
        ("if s > 1 then low else if s > 0 then high else if s > -1 then low else middle", True),
        ("if s > -0.5 then middle else if s > 0.5 then high else low", False),
        ("if s > 0.5 then high else if w > -0.5 then middle else low", False),
        ("if s > 0.5 then high else if s < -0.5 then low else middle", False),
    ],
)
def test_expansion_keeps_the_next_state(quantizer, is_expanded):
    problem = build_problem(quantizer)
    expanded = expand_quantized_actions(problem)
    assert (expanded.step is not problem.step) == is_expanded
    for disturbance in (-1.5, -0.75, -0.25, 0.25, 0.75, 1.5):
        expected = compute_next_state(problem, disturbance)
        assert compute_next_state(expanded, disturbance) == pytest.approx(expected)
