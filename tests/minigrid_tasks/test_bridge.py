import gymnasium
import pytest
from minigrid.envs import LavaGapEnv
from minigrid.wrappers import FullyObsWrapper
from typer.testing import CliRunner

import progverify
from progverify.cli.application import app

LAVA_GAP = "MiniGrid-LavaGapS6-v0"
SPINNING_PROGRAM = progverify.parse_policy(
    "DEF run m( WHILE c( not c( is_carrying_object c) c) w( left w) m)"
)


def test_run_minigrid_solves_every_episode_with_proved_program():
    score = progverify.run_minigrid("found.minigrid.lava_gap", environment=LAVA_GAP, episodes=20)
    assert (score.episodes, score.solved_rate) == (20, 1)
    assert score.mean_return == pytest.approx(1 - 0.9 * score.mean_steps / 144)


def test_run_command_prints_score_in_minigrid_environment(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    arguments = ["run", "found.minigrid.lava_gap", "--minigrid", LAVA_GAP, "--episodes", "3"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0
    assert "solved in 100%" in result.output


def test_run_minigrid_runs_machine_in_environment_object():
    machine = progverify.parse_policy("""
        mode walk { DEF run m( forward m) }
        mode turn { DEF run m( right m) }
        mode shift { DEF run m( right forward left m) }
        start -> walk when not front_object_type(lava)
        start -> shift
        walk -> shift when front_object_type(lava)
        walk -> walk when front_is_clear
        walk -> turn
        shift -> shift when front_object_type(lava)
        shift -> walk
        turn -> walk""")
    score = progverify.run_minigrid(
        "minigrid.lava_gap", machine, environment=LavaGapEnv(size=9), episodes=5
    )
    assert score.solved_rate == 1


def test_run_minigrid_truncates_at_horizon_and_restores_max_steps():
    env = LavaGapEnv(size=5)
    score = progverify.run_minigrid(
        "minigrid", SPINNING_PROGRAM, environment=env, episodes=2, horizon=7
    )
    assert (score.mean_steps, score.solved_rate, env.max_steps) == (7, 0, 100)


def test_run_minigrid_skips_episodes_with_other_missions():
    score = progverify.run_minigrid(
        "found.minigrid.put_near",
        environment="MiniGrid-PutNear-6x6-N2-v1",
        mission=r"ball near the \w+ box",
        horizon=360,
        episodes=5,
    )
    assert score.solved_rate == 1


@pytest.mark.parametrize(
    ("extra_lines", "options", "message"),
    [
        ("", {"environment": "MiniGrid-Missing-v0"}, "cannot make"),
        ("", {"environment": "CartPole-v1"}, "not a MiniGrid environment"),
        ("", {"environment": None}, "not a MiniGrid environment"),
        ("", {"mission": "("}, "not a regular expression"),
        ("", {"horizon": 0}, "horizon must be"),
        ("action jump { }", {}, "no action `jump`"),
        ("perception is_north = facing == north", {}, "no perception `is_north`"),
    ],
)
def test_run_minigrid_rejects_bad_input(extra_lines, options, message):
    spec = progverify.parse_spec(f"use minigrid\n{extra_lines}")
    with pytest.raises(progverify.InputError, match=message):
        progverify.run_minigrid(spec, SPINNING_PROGRAM, **{"environment": LAVA_GAP} | options)


def test_run_minigrid_rejects_wrapper_that_changes_observations():
    env = FullyObsWrapper(gymnasium.make(LAVA_GAP))
    with pytest.raises(progverify.InputError, match="changes its observations"):
        progverify.run_minigrid("minigrid", SPINNING_PROGRAM, environment=env)


def test_run_minigrid_reports_mission_that_never_matches(monkeypatch):
    monkeypatch.setattr("progverify.api.minigrid_episodes._MAX_SKIPPED_EPISODES", 3)
    with pytest.raises(progverify.InputError, match="no mission of 3 episodes"):
        progverify.run_minigrid("minigrid", SPINNING_PROGRAM, environment=LAVA_GAP, mission="key")


@pytest.mark.parametrize(
    "task",
    [
        "lava_gap",
        *(
            pytest.param(task, marks=pytest.mark.slow)
            for task in (
                "put_near",
                "red_blue_door",
                "door_key",
                "crossing",
                "multi_room",
                "unlock_pickup",
            )
        ),
    ],
)
def test_found_program_is_proved_within_max_steps(task):
    (result,) = progverify.verify(f"found.minigrid.{task}", timeout=300)
    assert (result.property, result.verdict) == ("in_time", "proved")
