"""Linearization, LQR designs, adversarial episodes and the search that combines them."""

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import progverify
from progverify.synth.plant.adversarial_episodes import AdversarialEpisodes
from progverify.synth.plant.design_spaces import LocalSpace, sample_hole_values
from progverify.synth.plant.episode_suite import PlantEpisodeSuite
from progverify.synth.plant.linear_model import linearize_plant
from progverify.synth.plant.lqr import DISCOUNT, solve_lqr
from progverify.synth.plant.lqr_space import LqrSpace, compute_history_depths
from progverify.synth.plant.sketch import Sketch, initialize_holes
from progverify.typecheck.plant.problems import check_environment

SERVO = """
state x in [-0.5, 0.5]
state v in [-0.5, 0.5]
input gust in [-0.05, 0.05]
action u in [-1, 1]
step { x' = x + 0.1*v; v' = v + 0.1*(u + gust) }
"""


def linearize_text(text, *sensor_names):
    return linearize_plant(check_environment(progverify.parse_spec(text)), list(sensor_names))


def build_sketch_tree(spec, text):
    return initialize_holes(spec, progverify.parse_policy(text).tree)


def test_linearize_plant_finds_equilibrium_and_slopes():
    model = linearize_text(
        "state h in [1, 3]; action q in [0, 4]; step { h' = h + q - sqrt(h) }", "h"
    )
    (level,), (inflow,) = model.equilibrium_readings, model.equilibrium_actions
    assert inflow == pytest.approx(level**0.5)
    assert model.state_matrix[0, 0] == pytest.approx(1 - 0.5 / level**0.5)
    assert model.action_matrix[0, 0] == pytest.approx(2)


@pytest.mark.parametrize(
    "text",
    [
        "state x = 0; action u: bool; step { x' = if u then 1 else 0 }",
        "state x = 0; action u; step { x' = sqrt(x) + u }",
        "state x in [0, 1]; action u; step { x' = 0.5*x }",
    ],
)
def test_linearize_plant_returns_none_without_a_differentiable_loop(text):
    assert linearize_text(text, "x") is None


def test_lqr_space_origin_is_the_riccati_gain_for_unit_weights():
    model = linearize_text(SERVO, "x", "v")
    space = LqrSpace(model, ["x", "v"], ["u"], 0)
    (values,), _ = space.compute_designs(np.zeros((1, space.dimension)))
    a, b = model.state_matrix, model.action_matrix
    cost = solve_discrete_are(a, b, np.eye(2), np.eye(1))
    expected = -np.linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a)[0] / 0.5
    assert values == pytest.approx([*expected, 0], rel=0.01)


def test_solve_lqr_matches_scipy_with_a_cross_term():
    model = linearize_text(SERVO, "x", "v")
    a, b = model.state_matrix * DISCOUNT, model.action_matrix * DISCOUNT
    cost = np.outer([3, -1, 2], [3, -1, 2]) + 1e-3 * np.eye(3)
    riccati = solve_discrete_are(a, b, cost[:2, :2], cost[2:, 2:], s=cost[:2, 2:])
    expected = -np.linalg.solve(cost[2:, 2:] + b.T @ riccati @ b, b.T @ riccati @ a + cost[2:, :2])
    (gains,), (spectral_radius,) = solve_lqr(model, cost[None])
    assert gains == pytest.approx(expected) and spectral_radius < 1


def test_lqr_space_slope_makes_the_equilibrium_follow_a_reference():
    model = linearize_text(
        SERVO + "param r in [-1, 1]; sensor x; sensor v; sensor r", "x", "v", "r"
    )
    space = LqrSpace(model, ["x", "v", "r"], ["u"], 0)
    # The scale of x is 0.5, so the equilibrium moves by 2 scales for each unit of r.
    point = np.append(np.zeros(space.dimension - 1), np.arcsinh(8) / 2)
    ((position_gain, _, reference_gain, _),), _ = space.compute_designs(point[None])
    assert abs(reference_gain) == pytest.approx(-position_gain)


@pytest.mark.parametrize(("sensor_names", "expected"), [(("x", "v"), [0]), (("x",), [0, 1, 2])])
def test_history_is_tried_only_if_sensors_do_not_determine_the_state(sensor_names, expected):
    assert list(compute_history_depths(linearize_text(SERVO, *sensor_names))) == expected


def test_sketch_designs_stay_within_hole_ranges():
    tree = build_sketch_tree(progverify.parse_spec(SERVO), "??[-3, -2]*x + ??[0, 100]*v + ??[1, 1]")
    rng = np.random.default_rng(0)
    local_values, _ = LocalSpace(tree).compute_designs(10 * rng.standard_normal((200, 3)))
    for values in (local_values, sample_hole_values(tree, 200, rng)):
        assert (values.min(0) >= np.array([-3, 0, 1]) - 1e-9).all()
        assert (values.max(0) <= np.array([-2, 100, 1]) + 1e-9).all()
        assert values[:, 1].min() < 1 and values[:, 1].max() > 50


def compute_adversarial_margin(text, policy_text):
    spec = progverify.parse_spec(text)
    sketch = Sketch(spec, build_sketch_tree(spec, policy_text))
    suite = PlantEpisodeSuite(sketch.problem, 0)
    adversary = AdversarialEpisodes(suite, sketch, 0, np.random.default_rng(0))
    adversary.add_worst_episodes(sketch.values)
    return suite.score_episodes(sketch, sketch.values[None], adversary.build_batch(), 0).min()


def test_adversarial_episodes_reach_the_l1_norm_of_an_oscillating_loop():
    a = np.array([[1, 0.1], [-0.2, 0.92]])
    peak = 0.005 * sum(abs(np.linalg.matrix_power(a, step)[0, 1]) for step in range(500))
    text = SERVO.replace("in [-0.5, 0.5]", "= 0") + "property p: always x <= 1"
    assert 1 - compute_adversarial_margin(text, "-2*x - 0.8*v") == pytest.approx(peak, rel=0.05)


def test_adversarial_episodes_respect_the_start_condition():
    text = SERVO + "assume initially x <= 0.3\nproperty p: always x <= 1 for 0 steps"
    assert 0.7 <= compute_adversarial_margin(text, "0") <= 0.73


def test_suite_runs_past_a_late_settling_step():
    text = SERVO + "property p: eventually always abs(x) <= 0.1 within 1500 steps"
    assert compute_adversarial_margin(text, "0") < 0


def test_servo_is_proved_by_tuning_alone_and_ignores_queries():
    spec = progverify.parse_spec(
        SERVO + "property safe: always abs(x) <= 1\nquery peak: maximum abs(x)"
    )
    result = progverify.synthesize(spec)
    assert (result.verdicts, result.certified) == ({"safe": "proved"}, True)
    assert result.stopped_because == "every property is proved" and result.candidates < 1_500


@pytest.mark.slow
@pytest.mark.parametrize(
    "requirements",
    [
        "property p: eventually always abs(x) <= 0.1 within 40 steps",
        "property p: always (abs(x) > 0.1 implies eventually abs(x) <= 0.1 within 60 steps)",
        "lemma near: always abs(x) <= 1\nproperty p: eventually always abs(v) <= 0.1",
        "assume initially x*v <= 0\nproperty p: always abs(x) <= 0.53 for 30 steps",
    ],
)
def test_synthesize_satisfies_temporal_requirements(requirements):
    result = progverify.synthesize(progverify.parse_spec(SERVO + requirements), timeout=120)
    assert result.certified
    assert all(progverify.recheck(each.certificate) for each in result.results)
