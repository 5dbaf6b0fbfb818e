"""Tests of clamps, projection, imitation and PROPEL."""

import numpy as np
import pytest

import progverify
from progverify import InputError, parse_policy, parse_spec, synthesize
from progverify.learn.propel.features import FeatureExtractor
from progverify.learn.propel.fitting import RegressionDataset, fit_pid_tree, fit_regression_tree
from progverify.learn.propel.rollouts import MixedPolicy, RolloutConfig
from progverify.learn.propel.teachers import TeacherPolicy
from progverify.syntax import nodes
from progverify.transforms.clamps import Clamp
from progverify.transforms.holes import fill_holes
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck.plant.problems import check_environment

OPEN_LOOP_SPEC = """
param limit = 0.3
input x in [-1, 1]
input y in [-1, 1]
input wet: bool
action u in [-1, 1]
action a in [0, 1]
action b in [0, 2] default 0
"""
SERVO_SPEC = """
state x in [-1, 1]
action u in [-1, 1]
step { x' = clip(x + 0.1*u, -2, 2) }
reward -abs(x' - 0.5)
horizon 30
"""


def create_rollout_config(spec, horizon):
    problem = check_environment(spec)
    sensors = [variable.symbol for variable in (*problem.start_choices, *problem.inputs)]
    return RolloutConfig(spec, Clamp(spec, problem.actions), sensors, horizon, 1)


@pytest.mark.parametrize(
    "condition",
    [
        "abs(u) <= limit",
        "-0.2 < u < 0.7",
        "x > 0.8 implies u < 0",
        "(x > 0.8 implies u < 0) and (x < -0.8 implies u > 0)",
        "wet and abs(x - y) > 0.1 implies u <= 0.1 and a == 0",
        "not (a > 0 and b > 0)",
        "a == 0 or b == 0",
        "abs(u - prev(u)) <= 0.1",
        "abs(x - prev(x)) < 0.01 implies abs(prev(u) - u) < 0.2",
        "u > 0.5 implies a < 0.2",
        "u >= x / 2",
        "abs(u) < 0.0001",
        "0.5 < u < 0.5001",
        "abs(u - prev(u)) < 1e-4",
    ],
)
def test_clamp_makes_unconstrained_controller_provable(condition):
    spec = parse_spec(f"{OPEN_LOOP_SPEC}property p: always {condition}")
    clamp = create_rollout_config(spec, 1).clamp
    expressions = [
        parse_policy(f"v = {text}").tree.statements[0].value for text in ("9*y", "3*x - y", "x + y")
    ]
    unclamped = parse_policy("u = 9*y\na = 3*x - y\nb = x + y")
    assert progverify.verify(spec, unclamped)[0].verdict == "refuted"
    clamped = clamp.wrap_statements(
        clamp.assign_channel(*pair) for pair in zip(clamp.channels, expressions, strict=False)
    )
    assert all(progverify.verify(spec, reparse_policy(clamped)))


@pytest.mark.parametrize(
    "text",
    [
        "u = PID(x, 0.2, 1, 0.1, 3)\na = if wet then u else prev(y, 2)",
        "def twice(u) = 2*u\nmemory m = 0.5\nlet v = twice(x)\n"
        "m' = m / 2 + v\nu = m'\na = m\nb = a + u",
    ],
)
def test_shadow_policy_computes_same_actions_as_original(text):
    spec, policy = parse_spec(OPEN_LOOP_SPEC), parse_policy(text)
    steps = progverify.run(spec, policy, episodes=1, horizon=20, trace=True, seed=5).steps
    expected = np.array([[step[name] for name in "uab"] for step in steps[:-1]])
    for student in (None, parse_policy("u = 1\na = 1").tree):
        assert (
            MixedPolicy(create_rollout_config(spec, 20), policy.tree, student)
            .run_rollout(None, 5, 0)
            .base_actions
            == expected
        ).all()


def test_mixed_policy_return_matches_program_with_residual_added():
    spec = parse_spec(SERVO_SPEC)
    mixed = MixedPolicy(create_rollout_config(spec, 30), parse_policy("-0.5*x").tree).compute_score(
        lambda observations: 0.2 - 0.25 * observations, 3, 10
    )
    summed = progverify.run(spec, parse_policy("-0.5*x + (0.2 - 0.25*x)"), episodes=10, seed=3)
    assert mixed["mean_return"] == pytest.approx(summed.mean_return, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "fit", "tolerance"),
    [
        ("PID(x, 0.1, 0.5, 0, 0.8)", lambda dataset: fit_pid_tree(dataset, 4, 4), 0.01),
        ("if wet then 4*x else 0.3 - 0.5*y", lambda dataset: fit_pid_tree(dataset, 4, 4), 0.03),
        (
            "if prev(x) - x > 0.5 then 0.7 else if wet then -1 else 0",
            lambda dataset: fit_regression_tree(dataset, 3),
            1e-3,
        ),
    ],
)
def test_fitting_recovers_program_that_generated_labels(text, fit, tolerance):
    spec = parse_spec(OPEN_LOOP_SPEC)
    rollout_config, original = (
        create_rollout_config(spec, 2_000),
        parse_policy(f"u = {text}\na = 0").tree,
    )
    rollout = MixedPolicy(rollout_config, original).run_rollout(None, 0, 0)
    features = FeatureExtractor(rollout_config.sensors)
    expression = fit(
        RegressionDataset(
            features,
            features.compute_features(rollout.sensors),
            rollout.base_actions[:, 0],
            (-1, 1),
            1,
        )
    )
    fitted = fill_holes(
        nodes.Controller((nodes.Assignment("u", expression), original.statements[1]))
    )
    actual, expected = (
        MixedPolicy(rollout_config, tree).run_rollout(None, 1, 0).base_actions
        for tree in (fitted, original)
    )
    assert np.quantile(abs(actual - expected)[:, 0], 0.95) < tolerance


@pytest.mark.parametrize("method", ["propel", "propel-tree"])
def test_propel_without_tuning_improves_prior_and_stays_proved(method, tmp_path):
    spec = parse_spec(f"{SERVO_SPEC}property gentle: always abs(u) <= 0.6")
    options = {
        "iterations": 1,
        "tuning": 0,
        "decisions": 1_500,
        "mixing": 1,
        "rounds": 1,
        "leaves": 6,
    }
    result = synthesize(
        spec, method=method, prior=parse_policy("-0.9*x"), options=options, timeout=300
    )
    prior, last = result.iterations
    assert last["mixed"].mean_return > prior["program"].mean_return + 3
    assert result.mean_return > prior["program"].mean_return + 3
    assert result.certified and all(progverify.verify(spec, parse_policy(result.text)))
    assert all(point.proved_return is not None for point in result.curve)
    progverify.write_curve(result, tmp_path / "curve.svg")
    assert "iteration" in (tmp_path / "curve.svg").read_text()


@pytest.mark.slow
def test_propel_improves_on_prior_in_torcs():
    spec = parse_spec("use examples.driver\nhorizon 800")
    prior = progverify.load_spec("examples.propel_prior").own_policy()
    options = {"iterations": 1, "tuning": 2, "decisions": 300, "hold": 10, "rounds": 1}
    result = synthesize(
        spec, method="propel", prior=prior, options=options, episodes=2, timeout=300
    )
    assert result.certified and result.score.crash_rate == 0
    assert result.mean_return > 1.3 * result.as_dict()["iterations"][0]["program"]["mean_return"]


def test_imitation_of_function_matches_return_and_satisfies_spec():
    spec = parse_spec(f"{SERVO_SPEC}property gentle: always x > 0.9 implies u <= -0.5")
    result = synthesize(
        spec,
        method="imitate",
        options={"teacher": lambda observations: {"u": 0.5 - observations[0]}},
    )
    assert result.certified
    assert result.iterations[0]["projected"].mean_return == pytest.approx(
        result.iterations[0]["teacher"].mean_return, rel=0.02
    )


@pytest.mark.slow
def test_imitation_of_model_matches_its_actions():
    from stable_baselines3 import TD3

    model = TD3("MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"net_arch": []}, buffer_size=1)
    result = synthesize(
        "gym:Pendulum-v1", method="imitate", options={"teacher": model, "rounds": 1}
    )
    steps = progverify.run("gym:Pendulum-v1", result.policy, episodes=1, trace=True).steps
    observations = np.float32([[step[f"obs{index}"] for index in range(3)] for step in steps])
    errors = model.predict(observations, deterministic=True)[0].ravel() - [
        step["act0"] for step in steps
    ]
    assert abs(errors).mean() < 0.15


def create_teacher(model):
    spec = progverify.load_spec(f"gym:{model.get_env().get_attr('spec')[0].id}")
    actions = list(check_environment(spec).actions)
    return TeacherPolicy(model, actions, Clamp(spec, actions).channels)


def test_teacher_with_vec_normalize_gets_normalized_observations():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    normalizer = VecNormalize(make_vec_env("MountainCar-v0"))
    normalizer.obs_rms.mean, normalizer.obs_rms.var = np.array([-0.5, 0]), np.array([0.04, 1e-4])
    model = PPO("MlpPolicy", normalizer, seed=0, device="cpu")
    sensors = np.random.default_rng(0).uniform([-1.2, -0.07], [0.6, 0.07], (50, 2))
    expected = model.predict(normalizer.normalize_obs(sensors), deterministic=True)[0]
    assert (expected != model.predict(sensors, deterministic=True)[0]).any()
    assert create_teacher(model)(sensors).ravel().tolist() == expected.tolist()


@pytest.mark.parametrize("algorithm_name", ["A2C", "DQN"])
def test_loaded_teacher_without_its_vec_normalize_is_rejected(algorithm_name, tmp_path):
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    algorithm = getattr(stable_baselines3, algorithm_name)
    normalizer = VecNormalize(make_vec_env("MountainCar-v0"))
    algorithm("MlpPolicy", normalizer, seed=0, device="cpu").learn(20).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", device="cpu")
    with pytest.raises(InputError, match="trained with VecNormalize"):
        synthesize("gym:MountainCar-v0", method="imitate", options={"teacher": model})
    model.set_env(normalizer)
    assert create_teacher(model)(np.zeros((1, 2))).shape == (1, 1)


def test_teacher_with_discrete_observations_returns_model_actions():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "FrozenLake-v1", seed=0, device="cpu")
    teacher = create_teacher(model)
    expected = model.predict(np.arange(16), deterministic=True)[0]
    assert teacher(np.arange(16.0)[:, None]).ravel().tolist() == expected.tolist()
    with pytest.raises(InputError, match=r"Discrete\(16\), and the spec's sensor count is 2"):
        teacher(np.zeros((1, 2)))


def test_imitation_in_closed_loop_shows_the_disturbance_only_to_the_teacher():
    spec = parse_spec("input gust in [-1, 1]" + SERVO_SPEC.replace("0.1*u", "0.1*(u + gust)"))
    options = {"teacher": lambda sensors: -0.5 * (sensors[0] + sensors[1]), "rounds": 1}
    result = synthesize(spec, method="imitate", options=options)
    assert "x" in result.text and "gust" not in result.text


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        (SERVO_SPEC, {"prior": parse_policy("u = 0")}, "takes no prior"),
        (SERVO_SPEC, {"method": "propel", "prior": parse_policy("u = z")}, "unknown name `z`"),
        (
            SERVO_SPEC,
            {"method": "propel", "prior": parse_policy("DEF run m( m)")},
            "is a controller",
        ),
        (SERVO_SPEC, {"method": "propel", "output": "u.machine"}, "end in .ctl"),
        (OPEN_LOOP_SPEC, {"method": "propel"}, "no reward"),
        (
            f"{SERVO_SPEC}property p: always m < 3",
            {"method": "propel", "prior": parse_policy("memory m = 0\nu = m")},
            "a prior's memory",
        ),
        (SERVO_SPEC, {"method": "imitate", "options": {"teacher": "a.b"}}, "only in Python"),
        (
            SERVO_SPEC,
            {"method": "imitate", "options": {"teacher": lambda sensors: (1, 2)}},
            "the actions are u",
        ),
        (
            SERVO_SPEC,
            {"method": "imitate", "options": {"teacher": lambda sensors: sensors[7]}},
            "IndexError",
        ),
    ],
)
def test_synthesize_rejects_invalid_prior_or_teacher(spec, arguments, message):
    with pytest.raises(InputError, match=message):
        synthesize(parse_spec(spec), **arguments)


def test_imitation_fits_action_with_float32_max_range():
    spec = parse_spec("input x in [-1, 1]\naction u in [-3e38, 3e38]\nproperty p: always u < 1")
    result = synthesize(
        spec, method="imitate", options={"teacher": lambda sensors: sensors / 2, "rounds": 1}
    )
    step = progverify.run(spec, result.policy, episodes=1, horizon=0, trace=True).steps[0]
    assert result.certified and step["u"] == pytest.approx(step["x"] / 2, abs=0.01)


def test_clamp_accepts_ranged_param_used_as_integer():
    spec = parse_spec("param n in [1, 3]\nstate k: int = n\naction u\nproperty p: always u <= 1")
    assert [channel.name for channel in Clamp(spec, check_environment(spec).actions).channels] == [
        "free_u"
    ]
