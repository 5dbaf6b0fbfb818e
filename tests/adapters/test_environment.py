import statistics
import warnings

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import progverify

TASK_NAMES = [
    name for name in progverify.list_specs() if not name.startswith(("found.", "examples."))
]
MIXED_ACTIONS_SPEC = """\
state x in [0, 1]
action a: {stay, go}
action u in [-1, 1]
action n: int in [2, 4]
step { x' = x + (if a == go then u*n else 0) }
reward x'
horizon 5
"""


def assert_passes_check_env(env):
    # `check_env` warns about unbounded observations, and actions beyond [-1, 1].
    with warnings.catch_warnings(), env:
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*(infinity|symmetric and normalized)")
        check_env(env, skip_render_check=True)


def compute_mean_return(spec, policy, seed, episode_count):
    agent, totals = progverify.as_callable(spec, policy), []
    with progverify.as_env(spec) as env:
        for episode_index in range(episode_count):
            observation, _ = env.reset(seed=None if episode_index else seed)
            total, is_done = 0.0, False
            agent.reset()
            while not is_done and (action := agent(observation)) is not None:
                assert action in env.action_space and observation in env.observation_space
                observation, reward, terminated, truncated, _ = env.step(action)
                total, is_done = total + reward, terminated or truncated
            totals.append(total)
    return statistics.fmean(totals)


@pytest.mark.parametrize(
    "name",
    [
        # Each MiniGrid world takes seconds to compile, and they share their spaces' structure.
        pytest.param(name, marks=[pytest.mark.slow] * ("minigrid" in name and "lava" not in name))
        for name in (*TASK_NAMES, "gym:CartPole-v1")
        if name != "karel"
    ],
)
def test_every_bundled_task_passes_check_env(name):
    assert_passes_check_env(progverify.as_env(name))


@pytest.mark.parametrize(
    "name", ["servo", "cartpole_switch", "pendulum_flow", "harvester", "top_off", "propel_prior"]
)
def test_as_callable_in_as_env_matches_the_return_of_run(name):
    spec, episode_count = f"examples.{name}", 3
    if name == "propel_prior":
        spec, episode_count = progverify.parse_spec(f"use {spec}\nhorizon 500"), 1
    expected = progverify.run(spec, episodes=episode_count, seed=5).mean_return
    assert compute_mean_return(spec, None, 5, episode_count) == pytest.approx(expected, rel=1e-12)


def test_adapters_support_mixed_discrete_and_continuous_actions():
    spec = progverify.parse_spec(MIXED_ACTIONS_SPEC)
    policy = progverify.parse_policy("a = if x < 2 then go else stay\nu = 0.25\nn = 3")
    assert_passes_check_env(progverify.as_env(spec))
    expected = progverify.run(spec, policy, episodes=2, seed=1).mean_return
    assert compute_mean_return(spec, policy, 1, 2) == pytest.approx(expected)
    assert progverify.as_callable(spec, policy)({"x": 0}) == {"a": "go", "u": 0.25, "n": 3}


def test_as_env_defers_a_done_condition_that_reads_the_action():
    text = "state x = 0\naction u\nstep { x' = x + 1 }\nreward 1\ndone when u < x"
    env = progverify.as_env(progverify.parse_spec(text))
    env.reset()
    assert [env.step([u])[1:3] for u in (0, 1, 1)] == [(1, False), (1, False), (0, True)]


def test_adapters_reject_invalid_actions_and_readings():
    env = progverify.as_env(progverify.parse_spec(MIXED_ACTIONS_SPEC))
    env.reset()
    for action in ((2, 0, 3), (0, np.nan, 3), (0, 0), {"a": "went", "u": 0, "n": 2}):
        with pytest.raises(progverify.InputError):
            env.step(action)
    with pytest.raises(progverify.InputError, match="cannot be nan"):
        progverify.as_callable("examples.servo")([np.nan])


def run_to_end(env, action):
    """The step count, `terminated` and `truncated` of the first episode."""
    with env:
        env.reset(seed=0)
        for step_count in range(1, 1_000):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                return step_count, terminated, truncated
    raise AssertionError("the episode did not end in 1,000 steps")


@pytest.mark.parametrize(
    ("text", "action", "expected"),
    [
        ('use "gym:Pendulum-v1"', [0], (200, False, True)),
        ('use "gym:Pendulum-v1"\nhorizon 500', [0], (200, False, True)),
        ('use "gym:Pendulum-v1"\nhorizon 5', [0], (5, False, True)),
        ('use "gym:Pendulum-v1"\nhorizon 500\ndone when act0 > 1', [0], (200, False, True)),
        ('use "gym:Pendulum-v1"\ndone when t == 200', [0], (200, True, False)),
        ("use torcs\nhorizon 5", [0, 1, 0], (5, False, True)),
    ],
)
def test_as_env_reports_a_time_limit_as_truncation(text, action, expected):
    assert run_to_end(progverify.as_env(progverify.parse_spec(text)), action) == expected


@pytest.mark.parametrize(("name", "action"), [("gym:CartPole-v1", 1), ("torcs", [0, 0, 0])])
def test_as_env_reports_a_terminal_state_as_termination(name, action):
    assert run_to_end(progverify.as_env(name), action)[1:] == (True, False)
