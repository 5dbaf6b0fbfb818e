"""Storm gives the exported chains the probabilities and returns that progverify proves."""

from random import Random

import pytest
import stormpy

import progverify
from progverify import InputError
from progverify.fuzz.finite_law import sample_finite_case
from progverify.prove.probabilities.exact import decide_in_process
from progverify.typecheck.dispatch import build_problem
from tests.frozen_lake import FROZEN_LAKE_PLANT

FROZEN_LAKE = (
    FROZEN_LAKE_PLANT
    + """
policy {
  act = if s == 1 or s == 2 or s == 3 or s == 8 then 3 else if s == 9 or s == 14 then 1
    else if s == 13 then 2 else 0
}
query wins: probability (eventually s == 15)
query survives: probability (always not hole(s) for 20 steps)
query gain: expected return
"""
)
HALF_STEPS = """
input up: bool
state x = 0
step { x' = if up then min(x + 0.5, 1) else x/2 - mod(x/2, 0.5) }
reward x
horizon 9
query recurs: probability (always eventually x == 1)
query settles: probability (eventually always x > 0)
query stays: probability (always x < 1 for 6 steps)
query gain: expected return
"""
GRID_WALK = """
param height = 1 param width in 2..3 grid g[r, c] = false
state x: int = 0
action try_move { choose d in 0..1 x = x + d reward d/4 }
perception arrived = x >= width
policy { DEF run m( WHILE c( not c( arrived c) c) w( try_move w) m) }
param budget = 7
query soon: probability (eventually x == width within 4 steps)
query gain: expected return
"""
EVENTS = (
    "{0} until {1}",
    "{1} at step 5",
    "always eventually {1}",
    "eventually always {0}",
    "always (on implies eventually {1})",
    "always (on implies eventually {0} within 2 steps) for 6 steps",
)


def solve_in_storm(spec, directory, name=None):
    """Return the exact value of each exported property, and the model's text."""
    path = directory / "model.prism"
    text = progverify.export(spec, to="prism", output=path, property=name)
    program = stormpy.parse_prism_program(path)
    options = stormpy.BuilderOptions(build_full=True)
    options.set_exploration_checks()
    model = stormpy.build_model[stormpy.Rational](program, options=options)
    properties = progverify.export(spec, to="props", property=name)
    values = {
        prop.get_name(): stormpy.model_checking(model, prop)[model.initial_states[0]]
        for prop in stormpy.parse_properties(properties, program)
    }
    return {key: x if isinstance(x, bool) else float(x.value) for key, x in values.items()}, text


def assert_agreement(spec_text, directory):
    """Return the text of the last export."""
    spec, values = progverify.parse_spec(spec_text), {}
    problem = build_problem(spec, spec.own_policy())
    for query in problem.queries:
        if query.name not in values:
            values, text = solve_in_storm(spec, directory, query.name if values else None)
        if bounds := decide_in_process(problem, query, 100_000).judgement.bounds:
            assert bounds == pytest.approx([values[query.name]] * 2, abs=1e-9), query.name
        else:
            assert query.event is None, "only a fault leaves a query with no value"
    return text


def test_frozen_lake_is_symbolic_and_agrees(tmp_path):
    text = assert_agreement(FROZEN_LAKE, tmp_path)
    assert "s : [0..15] init 0;" in text
    assert "slip" not in text


@pytest.mark.parametrize(
    "seed", [5, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5))]
)
def test_random_plant_agrees(seed, tmp_path):
    case = sample_finite_case(Random(seed))
    events = [case.claim, *(event.format(*case.conditions) for event in EVENTS)]
    queries = [f"query q{index}: probability ({event})" for index, event in enumerate(events)]
    assert_agreement("\n".join([case.plant, *queries, "query gain: expected return"]), tmp_path)


@pytest.mark.parametrize("spec", [HALF_STEPS, GRID_WALK], ids=["real states", "grid world"])
def test_listed_states_agree(spec, tmp_path):
    assert "node : [0.." in assert_agreement(spec, tmp_path)


def test_float_policy_is_tabulated_with_its_rounding(tmp_path):
    """In float64, 0.1*3 exceeds 0.3. PRISM's rationals would make them equal."""
    spec = """
        state x: int in [0, 4]
        action a: bool
        policy { a = 0.1*x <= 0.3 }
        query q: probability (a at step 0)
    """
    values, text = solve_in_storm(progverify.parse_spec(spec), tmp_path)
    assert values == {"q": pytest.approx(0.6)}
    assert "node" not in text


def test_properties_and_bounds_are_exported(tmp_path):
    spec = """
        param n in 1..2
        input coin: bool
        state got = false
        step { got' = got or coin }
        property often: probability (eventually got within 2 steps) >= 0.7
        property possible: reachable got
        property in_time: eventually got within n steps
        property delayed: always not got for n steps
    """
    values, _ = solve_in_storm(progverify.parse_spec(spec), tmp_path)
    assert values == {"often": True, "possible": True, "in_time": 0.625, "delayed": 0.375}


@pytest.mark.parametrize("decrement", [1, 0.5], ids=["symbolic", "listed"])
def test_fault_does_not_count_as_reaching_goal(decrement, tmp_path):
    spec = f"state n = 1\nstep {{ n' = if 2/n > 0 then n - {decrement} else n }}"
    values, _ = solve_in_storm(
        progverify.parse_spec(f"{spec}\nproperty p: reachable n == 9"), tmp_path
    )
    assert values == {"p": False}


def test_rational_threshold_is_not_rounded(tmp_path):
    spec = "input d: int in [0, 2]\nproperty p: probability (d == 0 at step 0) <= 1/3"
    assert solve_in_storm(progverify.parse_spec(spec), tmp_path)[0] == {"p": True}


def test_probabilities_of_machine_sum_to_one(tmp_path):
    spec = """
        action u
        policy {
          mode a { u = 1 } mode b { u = 2 }
          start -> a | b
          a -> a: 1/3, b: 2/3
          b -> b
        }
        property even: probability (u == 1 at step 0) >= 1/2
        query q: probability (u == 1 at step 1)
    """
    values, _ = solve_in_storm(progverify.parse_spec(spec), tmp_path)
    assert values == {"even": True, "q": pytest.approx(1 / 6)}


def test_names_are_not_reserved_words_or_injected_text(tmp_path):
    path = tmp_path / 'a"\nendmodule.spec'
    path.write_text("""
        input P: bool
        state module: int in [0, 1] state module_2 = true state é[2] = 0 state started = 1
        step { module' = if P then 1 else module }
        query init: probability (eventually module == 1 and module_2 within 1 steps)
    """)
    values, text = solve_in_storm(path, tmp_path)
    assert values == {"init_2": 0.75}
    assert text.isascii()


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (
            "input w in [0, 1]\nstate x = 0\nstep { x' = x + w }\nproperty p: always x < 9",
            {},
            "not finite: `w` is any real number",
        ),
        ("state x = 0\nproperty p: always x < t*t + 1", {}, "more than 50,000 states"),
        (
            "param p in 0..2\ninput w: int in [0, 2]\nassume w < p\nproperty q: always w < 1",
            {},
            "no choice meets the assumptions",
        ),
        (HALF_STEPS, {"property": "stay"}, "no property `stay`"),
        (HALF_STEPS + "query top: maximum x", {"property": "top"}, "no property for the query"),
        (FROZEN_LAKE, {"property": "wins", "to": "c"}, "only for PRISM"),
    ],
)
def test_export_is_refused(spec, options, message, tmp_path):
    output = tmp_path / "model.prism"
    with pytest.raises(InputError, match=message):
        progverify.export(progverify.parse_spec(spec), output=output, **{"to": "prism"} | options)
    assert not output.exists()
