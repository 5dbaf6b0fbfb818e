"""Runs that violate a proof's premise: out-of-range readings and false `assume` lines."""

import itertools
import json
import warnings

import gymnasium
import numpy as np
import pytest

import progverify
from progverify import InputError, parse_policy, parse_spec
from progverify.render.text import format_plain_text

PROPERTY = "property bounded: always act0 <= 2\n"
POLICY = parse_policy("act0 = obs0")
_ENVIRONMENT_INDICES = itertools.count()


class ScriptedEnv(gymnasium.Env):
    """Episode n observes the values of `scripts[n]` in order. The last script is repeated."""

    observation_space = gymnasium.spaces.Box(-1, 2, (1,))
    action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def __init__(self, scripts):
        self._scripts = itertools.chain(scripts, itertools.repeat(scripts[-1]))

    def reset(self, *, seed=None, options=None):
        first, *self._remaining = next(self._scripts)
        return np.array([first]), {}

    def step(self, action):
        return np.array([self._remaining.pop(0)]), 0.0, not self._remaining, False, {}


def create_spec(scripts, lines=PROPERTY, declaration="obs0 in [-1, 2]"):
    name = f"Scripted{next(_ENVIRONMENT_INDICES)}-v0"
    gymnasium.register(name, lambda: ScriptedEnv(scripts))
    return parse_spec(
        f'simulator "gym:{name}"\ninput {declaration}\ninput over: bool\nsensor obs0\n'
        f"action act0\ndone when over\n{lines}"
    )


def run_scripts(scripts, *arguments, **options):
    spec = create_spec(scripts, *arguments)
    return progverify.run(spec, POLICY, episodes=len(scripts), jobs=1, **options)


def test_run_with_out_of_range_readings_counts_them_and_reports_the_first():
    score = run_scripts([[0, 2], [0, 1, 3.5, -4], [np.inf, 0]])
    assert (score.clipped_readings, score.broken_assumptions) == (3, 0)
    assert score.is_premise_broken and not score
    assert score.as_dict()["is_premise_broken"] is True
    assert score.as_dict()["first_violation"] == {
        "input": "obs0",
        "condition": "obs0 in [-1, 2]",
        "location": "<spec>:2:7",
        "episode": 2,
        "step": 2,
        "values": {"obs0": 3.5},
    }
    for text in (format_plain_text(score), score._repr_html_()):
        assert "clipped readings: 3" in text and "premise broken" in text
        assert "fails at step 2 of episode 2, with obs0 = 3.5" in text


def test_run_with_trace_counts_each_reading_once():
    assert run_scripts([[3, 3]], trace=True).clipped_readings == 2


def test_run_with_infinite_reading_gives_valid_json():
    text = json.dumps(run_scripts([[0, -np.inf]]).as_dict(), allow_nan=False)
    assert json.loads(text)["first_violation"]["values"] == {"obs0": "-inf"}


@pytest.mark.parametrize(
    ("assumption", "expected_count", "expected_step"),
    [
        ("obs0 <= 1", 2, 4),
        ("obs0 - prev(obs0) <= limit", 1, 4),
        ("obs0 - prev(obs0, 2) <= limit", 3, 3),
        ("1 / (obs0 - 0.5) != 0", 1, 2),
    ],
)
def test_run_with_broken_assumption_names_its_line(assumption, expected_count, expected_step):
    script = [0, 0, 0.5, 1, 2, 2]
    score = run_scripts([script], f"assume obs0 >= 0\nassume {assumption}\nparam limit = 0.5\n")
    violation = score.first_violation
    assert (score.clipped_readings, score.broken_assumptions) == (0, expected_count)
    assert (violation.input, violation.step) == (None, expected_step)
    assert violation.location.startswith("<spec>:8:")
    assert violation.values == {"obs0": script[expected_step]}


@pytest.mark.parametrize(("lines", "expected"), [(PROPERTY, True), ("", False)])
def test_premise_is_broken_only_if_spec_has_a_property(lines, expected):
    score = run_scripts([[0, 1]], f"assume obs0 <= 0\n{lines}")
    assert score.broken_assumptions == 1
    assert score.is_premise_broken is expected and bool(score) is not expected


@pytest.mark.parametrize(
    ("declaration", "reading", "expected_count"),
    [
        ("obs0 in [-0.1, 0.1]", 0.1, 0),
        ("obs0 in [-0.1, 0.1]", np.float32(0.1), 0),
        ("obs0 in [-0.1, 0.1]", np.float32(-0.1), 0),
        ("obs0 in [-0.1, 0.1]", np.nextafter(np.float32(0.1), np.float32(1)), 1),
        ("obs0 in [-0.1, 0.1]", 0.1 + 1e-12, 1),
        ("obs0 in [0, 1]", -1e-30, 1),
        ("obs0: int in [0, 1]", 0.5, 1),
    ],
)
def test_reading_near_a_bound_is_counted_unless_it_is_its_rounding(
    declaration, reading, expected_count
):
    assert run_scripts([[0, reading]], PROPERTY, declaration).clipped_readings == expected_count


def test_nan_reading_is_an_error_that_names_the_input():
    with pytest.raises(InputError, match="step 1 of episode 1: `obs0` is NaN"):
        run_scripts([[0, np.nan]])
    with progverify.as_env(create_spec([[0, np.nan]])) as env:
        env.reset()
        with pytest.raises(InputError, match="step 1: `obs0` is NaN"):
            env.step([0])


def test_score_outside_a_simulator_has_no_counts():
    score = progverify.run("examples.servo", episodes=1)
    assert score and score.clipped_readings is score.broken_assumptions is None
    assert "is_premise_broken" not in score.as_dict()


def test_as_env_with_violations_warns_once_and_counts_them_in_info():
    with progverify.as_env(create_spec([[0, 3, 4]], f"assume obs0 < 2\n{PROPERTY}")) as env:
        assert env.reset()[1] == {"clipped_readings": 0, "broken_assumptions": 0}
        with pytest.warns(RuntimeWarning, match="obs0 = 3.0") as caught:
            env.step([0])
            observation, *_, info = env.step([0])
        assert len(caught) == 1 and observation.tolist() == [2]
        assert (info["clipped_readings"], info["broken_assumptions"]) == (2, 2)
        assert info["first_violation"].step == 1
        assert env.reset()[1] == {"clipped_readings": 0, "broken_assumptions": 0}


OPEN_LOOP = """
param limit = 0.05
input x in [-0.1, 0.1]
input hidden in [0, 1]
sensor x
action u
assume hidden <= 0.5
assume x - prev(x) <= limit
policy { u = x }
property bounded: always u <= 0.1
"""


def test_as_callable_with_violations_warns_once_and_counts_them_until_reset():
    agent = progverify.as_callable(parse_spec(OPEN_LOOP))
    with pytest.warns(RuntimeWarning, match="assume x - prev") as caught:
        actions = [agent({"x": reading})["u"] for reading in (0, 0.08, 0.11, 0.5)]
    assert len(caught) == 1 and actions == [0, 0.08, 0.11, 0.5]
    assert (agent.out_of_range_readings, agent.broken_assumptions) == (2, 2)
    assert agent.first_violation.step == 1
    agent.reset()
    assert (agent.out_of_range_readings, agent.first_violation) == (0, None)
    agent([-3])
    assert (agent.first_violation.input, agent.first_violation.episode) == ("x", 2)


def test_as_callable_with_float32_rounding_of_a_bound_keeps_the_property():
    agent = progverify.as_callable(parse_spec(OPEN_LOOP))
    with warnings.catch_warnings(action="error"):
        (action,) = agent(np.float32([0.1]))
    assert 0.0999 < action <= 0.1 and agent.out_of_range_readings == 0


def test_as_callable_counts_the_reading_that_halts_a_machine():
    machine = parse_policy("mode on { u = 0 }\nstart -> on\non -> on when x <= 0.1")
    agent = progverify.as_callable(parse_spec(OPEN_LOOP), machine)
    agent([0])
    with pytest.warns(RuntimeWarning):
        assert agent([1]) is agent([2]) is None
    assert agent.out_of_range_readings == 1


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("gym:CartPole-v1", "act = 1"),
        ("gym:Pendulum-v1", "act0 = 2*sign(obs2)"),
        ("gym:MountainCar-v0", "act = if obs1 >= 0 then 2 else 0"),
        ("gym:Acrobot-v1", "act = if obs5 > 0 then 2 else 0"),
        ("torcs", "steer = 3*angle - 0.4*trackPos\naccel = 1"),
        ("torcs", "steer = if speedX > 0.5 then 1 else 3*angle - 0.4*trackPos\naccel = 1"),
    ],
)
def test_bundled_ranges_hold_under_saturating_policies(name, policy):
    score = progverify.run(name, parse_policy(policy), episodes=3, jobs=1)
    assert (score.clipped_readings, score.first_violation) == (0, None)
