"""Running and verifying policies in TORCS and Gymnasium."""

import json
import math
import os
import signal

import gymnasium
import numpy as np
import pytest

import progverify
from progverify import InputError, parse_policy, parse_spec, run
from progverify.simulators.torcs.library import POSITION_SIZE, Struct, find_track_file
from progverify.simulators.torcs.tracks import Track, read_track_xml
from progverify.simulators.torcs.variants import build_variants
from progverify.workers.pool import run_ordered

# Lap times in seconds, from Verma, Le, Yue and Chaudhuri (2019).
PUBLISHED_LAP_SECONDS = {
    "g-track-2": 312.9,
    "eroad": 322.6,
    "aalborg": 244.2,
    "ruudskogen": 340.3,
    "alpine-2": 402.9,
}


@pytest.mark.parametrize("track", PUBLISHED_LAP_SECONDS)
def test_prior_lap_time_matches_published_value(track):
    score = run("examples.propel_prior", params={"track": track}, episodes=1)
    assert score.crash_rate == 0
    assert score.lap_seconds == pytest.approx(PUBLISHED_LAP_SECONDS[track], rel=0.06)


def test_return_depends_on_seed_and_not_on_job_count():
    scores = [
        run("examples.driver", episodes=5, seed=seed, jobs=job_count).mean_return
        for seed, job_count in [(0, 1), (0, 2), (1, 2)]
    ]
    assert scores[0] == scores[1] != scores[2]


def test_range_sensors_measure_distance_to_track_edge():
    """The car never steers, so the forward ray, within its range, is the remaining distance."""
    steps = run("torcs", parse_policy("steer = 0\naccel = 0.3"), episodes=1, trace=True).steps
    last = steps[-1]
    assert last["crashed"] and abs(last["trackPos"]) > 1 and not steps[-2]["crashed"]
    for step in steps[-100:-1:10]:
        remaining_distance = math.dist(*((row["east"], row["north"]) for row in (step, last)))
        assert 200 * step["track9"] == pytest.approx(remaining_distance, abs=2)
    # It starts on a straight that is 15 m wide.
    first = steps[0]
    assert 200 * (first["track0"] + first["track18"]) == pytest.approx(15 * math.sqrt(2), rel=0.01)
    assert first["track0"] / first["track18"] == pytest.approx(
        (1 - first["trackPos"]) / (1 + first["trackPos"]), rel=0.02
    )


def test_track_variants_do_not_depend_on_load_order():
    """TORCS frees a track when it builds the next."""
    policy = parse_policy("steer = 3*angle - 0.4*trackPos\naccel = 0.5")
    unvaried, serial, parallel = (
        run("torcs", policy, params={"varied": varied}, episodes=12, jobs=job_count)
        for varied, job_count in [(0, 1), (0.7, 1), (0.7, 2)]
    )
    assert serial.mean_return == parallel.mean_return != unvaried.mean_return


@pytest.mark.parametrize("track", ["a-speedway", "eroad", "wheel-2"])
def test_sharpened_track_is_closed_and_has_tighter_curves(track):
    def measure_variants():
        text = read_track_xml(find_track_file(track, None))
        original = Track(text)
        for variant in build_variants(text, original)[-3:]:
            variant.load_struct()
            endpoints = [
                variant.set_position(Struct.allocate_zeroed(POSITION_SIZE), distance, 0)[:3]
                for distance in (0, -1e-3)
            ]
            yield math.dist(*endpoints), variant.min_radius, original.min_radius

    measurements = list(run_ordered([measure_variants], 1, isolate=True))
    assert len(measurements) == 3
    assert all(
        gap < 0.1 and 11.99 < radius < original_radius
        for gap, radius, original_radius in measurements
    )


@pytest.mark.parametrize("shift3", [160, 175])
def test_speed_increases_through_gear_changes_at_full_throttle(shift3):
    policy = parse_policy("steer = 3*angle - 0.2*trackPos\naccel = 1")
    params = {"track": "b-speedway", "shift3": shift3}
    steps = run("torcs", policy, params=params, episodes=1, horizon=1_200, trace=True).steps
    speeds = np.array([300 * step["speedX"] for step in steps[100::100]])
    assert speeds[-1] > 240 and (np.diff(speeds) > 1).all()


def test_slow_lap_has_higher_return_than_crashes():
    throttles = "0.3", "1", "8*(0.13 - speedX)"
    early_crash, late_crash, slow_lap = (
        run("torcs", parse_policy(f"steer = {steer}\naccel = {accel}"), episodes=1)
        for steer, accel in zip(("0", *["3*angle - 0.4*trackPos"] * 2), throttles, strict=True)
    )
    assert [score.crash_rate for score in (early_crash, late_crash, slow_lap)] == [1, 1, 0]
    assert early_crash.mean_return < late_crash.mean_return < slow_lap.mean_return


def test_lag_reports_sensors_of_previous_step():
    policy = parse_policy("steer = 0.01\naccel = 1")
    current_steps, lagged_steps = (
        run("torcs", policy, params={"lag": lag}, episodes=1, horizon=50, trace=True).steps
        for lag in (0, 1)
    )
    assert [step["speedX"] for step in lagged_steps[1:]] == [
        step["speedX"] for step in current_steps[:-1]
    ]


def test_stationary_car_counts_as_crashed():
    score = run("torcs", parse_policy("steer = 0\naccel = 0"), episodes=1)
    assert (
        score.crash_rate == 1 and score.mean_steps < 210 and score.as_dict()["lap_seconds"] is None
    )


def test_run_command_reports_lap_time_and_writes_plot(command, tmp_path):
    flags = ["--param", "track=Aalborg", "--episodes", "1", "--json", "--plot", "line.svg"]
    process = command("run", "examples.propel_prior", *flags)
    assert 230 < json.loads(process.stdout)["lap_seconds"] < 245
    assert "km/h" in (tmp_path / "line.svg").read_text()


def test_missing_torcs_fails_run_with_install_hint_but_not_verify(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCS_DATA_DIR", str(tmp_path))
    with pytest.raises(InputError, match=r"apt-get install .*torcs torcs-data"):
        run("examples.driver")
    results = progverify.verify("examples.driver")
    assert all(results) and "every reading in its range" in results[0].scope


def test_certificate_for_simulator_spec_states_assumption_and_rechecks():
    for spec, params in [
        ("examples.driver", {"track": "eroad"}),
        (parse_spec(CARTPOLE_SPEC), None),
    ]:
        result = progverify.verify(spec, params=params)[0]
        assert any("simulator" in assumption for assumption in result.certificate.assumptions)
        assert progverify.recheck(result.certificate)


CARTPOLE_SPEC = """
use "gym:CartPole-v1"
policy { act = if obs2 + 0.5*obs3 > 0 then 1 else 0 }
property p: always obs2 > 0.1 and obs3 > 0 implies act == 1
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('use torcs\nparam track = "aalbrog"', "did you mean `aalborg`"),
        ('use torcs\nparam trak = "eroad"', "did you mean `track`"),
        ("use torcs\nparam track = 3", "`track` is already declared as a text param"),
        ("use torcs\nparam lag = 2", "0 or 1"),
        ("use torcs\nparam varied = 2", "from 0 to 1"),
        ("use torcs\nparam shift_margin = -1", "not negative"),
        ("use torcs\nparam shift1 in [50, 60]", "one number"),
        ("use torcs\nparam g in [0, 2]\nassume g <= 1", "cannot narrow `g`"),
        ("use torcs\ninput wind in [0, 1]", "no reading `wind`"),
        ("use torcs\nproperty p: eventually lapped", "must be an `always`"),
        ("use torcs\nproperty p: reachable lapped", "must be an `always`"),
        ('use torcs\nuse "gym:Pendulum-v1"', "already has a simulator"),
        ('use cartpole\nparam name = "x"', "only a simulator"),
        ('use karel\nsimulator "torcs"', "no place for this line"),
        ('simulator "carla"\naction steer\naction accel', "no simulator `carla`"),
        ('use "gym:Nothing-v0"', "cannot make Nothing-v0"),
        ('use "gym:this:Pendulum-v1"', "not the id"),
    ],
)
def test_run_rejects_invalid_simulator_spec(text, message):
    with pytest.raises(InputError, match=message):
        run(parse_spec(text), parse_policy("steer = 0\naccel = 0"), episodes=1)


class CounterEnv(gymnasium.Env):
    """The reward equals the action. In the third episode, `step` calls `failure` if it is set."""

    observation_space = gymnasium.spaces.Box(-1, 2, (1,))
    action_space = gymnasium.spaces.Box(0, 5, (1,))

    def __init__(self, failure=None):
        self.failure, self.episode_count = failure, 0

    def reset(self, *, seed=None, options=None):
        self.step_count, self.episode_count = 0, self.episode_count + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.failure and self.episode_count == 3:
            return self.failure()
        self.step_count += 1
        return np.float32([self.step_count]), float(action[0]), self.step_count == 4, False, {}


def register_counter_env(name, failure=None):
    gymnasium.register(name, lambda: CounterEnv(failure))
    return f"gym:{name}"


def test_run_sums_every_reward_and_clips_readings():
    score = run(
        register_counter_env("CounterEnv-v0"),
        parse_policy("act0 = 1 + obs0"),
        episodes=1,
        trace=True,
    )
    assert [step["obs0"] for step in score.steps] == [0, 1, 2, 2, 2]
    assert (score.mean_return, score.mean_steps) == (1 + 2 + 3 + 3, 4)


@pytest.mark.parametrize(
    ("name", "failure", "message"),
    [
        (
            "Killed",
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            "(?s)after 2 of 9 .* signal 9.* was 4",
        ),
        ("Quits", lambda: os._exit(0), "after 2 of 9"),
        ("Raises", lambda: 1 / 0, "ZeroDivisionError"),
        (
            "NanReading",
            lambda: (np.float32([np.nan]), 0, False, False, {}),
            "no finite value at step 1",
        ),
    ],
)
def test_simulator_failure_raises_input_error(name, failure, message):
    with pytest.raises(InputError, match=message):
        run(
            register_counter_env(f"{name}-v0", failure),
            parse_policy("act0 = 1"),
            episodes=9,
            jobs=1,
        )


def test_synthesis_keeps_best_policy_after_worker_crash(tmp_path):
    def crash_if_flagged():
        return os._exit(3) if (tmp_path / "now").exists() else (np.float32([0]), 0, True, False, {})

    def create_crash_flag(milestone):
        (tmp_path / "now").touch()

    result = progverify.synthesize(
        register_counter_env("Flaky-v0", crash_if_flagged),
        tmp_path / "u.ctl",
        options={"islands": 2},
        progress=create_crash_flag,
        episodes=1,
    )
    assert result.stopped_because == "a worker process ended with status 3"
    assert result.mean_return == 20 and (tmp_path / "u.ctl").read_text() == result.text


def test_nan_reading_in_every_episode_raises_input_error():
    class NanEnv(CounterEnv):
        def step(self, action):
            return np.float32([np.nan]), 0, False, False, {}

    gymnasium.register("NanEnv-v0", NanEnv)
    with pytest.raises(InputError, match="simulator has no finite value at step 1"):
        run("gym:NanEnv-v0", parse_policy("act0 = 0"), episodes=1)


def test_discrete_action_declared_real_is_rejected():
    with pytest.raises(InputError, match="needs `act` to be an int"):
        run(parse_spec('simulator "gym:CartPole-v1"\naction act'), parse_policy("act = 0.9"))
