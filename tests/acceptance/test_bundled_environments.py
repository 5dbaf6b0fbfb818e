"""The bundled environments behave as Gymnasium's do, given the same start and actions."""

import math
from dataclasses import dataclass
from itertools import pairwise

import gymnasium
import numpy as np
import pytest

import progverify

# Gymnasium squares with pow, which is now and then one float64 ulp from the product.
LAST_BITS = 1e-12


def run_traced(spec, controller, seed, **options):
    policy = progverify.parse_policy(controller)
    return progverify.run(spec, policy, episodes=1, trace=True, seed=seed, jobs=1, **options)


@dataclass(frozen=True)
class GymnasiumComparison:
    """A bundled spec, and how its names map to those of a Gymnasium environment."""

    spec: str
    name: str
    states: str
    sensors: str
    action: str
    members: str = ""
    # A chaotic plant magnifies a last bit, so Gymnasium is given the trace's state at every step.
    chaotic: bool = False

    def get_state(self, row):
        return [row[name] for name in self.states.split()]

    def get_action(self, row):
        value = row[self.action]
        return self.members.split().index(value) if self.members else np.array([value], np.float64)

    def run_episodes(self, controller, seeds=5, params=None):
        """Traces that Gymnasium has matched."""
        scores = [run_traced(self.spec, controller, seed, params=params) for seed in range(seeds)]
        for score in scores:
            self.compare(score)
        return [score.steps for score in scores]

    def compare(self, score):
        rows, total = score.steps, 0.0
        environment = gymnasium.make(self.name, disable_env_checker=True)
        environment.reset(seed=0)
        plant, tolerance = environment.unwrapped, LAST_BITS if self.chaotic else 0
        for t, (row, after) in enumerate(pairwise(rows)):
            if t == 0 or self.chaotic:
                plant.state = np.array(self.get_state(row), np.float64)
            seen, reward, terminated, truncated, _ = environment.step(self.get_action(row))
            total += float(reward)
            assert [after[name] for name in self.sensors.split()] == seen.tolist(), t
            expected = pytest.approx(list(map(float, plant.state)), rel=0, abs=tolerance)
            assert self.get_state(after) == expected, t
            assert (terminated or truncated) == (after is rows[-1]), t
        assert score.mean_return == pytest.approx(total, rel=LAST_BITS)


CARTPOLE = GymnasiumComparison(
    "cartpole",
    "CartPole-v1",
    "x v theta omega",
    "position velocity angle spin",
    "push",
    "left right",
)
PENDULUM = GymnasiumComparison(
    "pendulum", "Pendulum-v1", "theta omega", "cos_angle sin_angle spin", "torque"
)
CAR = GymnasiumComparison(
    "mountain_car", "MountainCar-v0", "x v", "position velocity", "push", "left coast right"
)
CONTINUOUS_CAR = GymnasiumComparison(
    "mountain_car_continuous", "MountainCarContinuous-v0", "x v", "position velocity", "push"
)
ACROBOT = GymnasiumComparison(
    "acrobot",
    "Acrobot-v1",
    "theta1 theta2 omega1 omega2",
    "cos1 sin1 cos2 sin2 spin1 spin2",
    "push",
    "negative coast positive",
    chaotic=True,
)


def collect_values(episodes, name):
    return [row[name] for rows in episodes for row in rows]


def collect_lengths(episodes):
    return {len(rows) - 1 for rows in episodes}


def test_cartpole_matches_gymnasium_until_horizon():
    lean = "0.2*position + 0.45*velocity + 3*angle + 0.8*spin"
    assert collect_lengths(CARTPOLE.run_episodes(f"if {lean} > 0 then right else left")) == {500}


@pytest.mark.parametrize(("push", "side"), [("left", 1), ("right", -1)])
def test_cartpole_matches_gymnasium_when_pole_falls(push, side):
    for rows in CARTPOLE.run_episodes(push):
        assert side * rows[-1]["theta"] > math.radians(12)


@pytest.mark.parametrize("side", [-1, 1])
def test_cartpole_matches_gymnasium_when_cart_leaves_track(side):
    for rows in CARTPOLE.run_episodes(f"if angle + 0.3*spin > {0.05 * side} then right else left"):
        assert side * rows[-1]["x"] > 2.4


def test_pendulum_matches_gymnasium_at_speed_limit():
    episodes = PENDULUM.run_episodes("10*spin")
    assert {-8, 8} <= set(collect_values(episodes, "omega"))
    assert {-2, 2} <= set(collect_values(episodes, "torque"))
    assert collect_lengths(episodes) == {200}


def test_pendulum_matches_gymnasium_in_swing_up():
    pump = "spin*(15 - 15*cos_angle - 0.5*spin^2)"
    episodes = PENDULUM.run_episodes(f"if cos_angle > 0.8 then -10*sin_angle - 2*spin else {pump}")
    assert any(rows[-1]["cos_angle"] > 0.999 for rows in episodes)


@pytest.mark.parametrize(
    ("comparison", "controller"),
    [(CAR, "if velocity < 0 then left else right"), (CONTINUOUS_CAR, "100*velocity + 0.3")],
)
def test_mountain_car_matches_gymnasium_at_wall_and_goal(comparison, controller):
    episodes = comparison.run_episodes(controller)
    assert min(collect_values(episodes, "position")) == np.float32(-1.2)
    assert max(collect_lengths(episodes)) < 200


@pytest.mark.parametrize(
    ("comparison", "controller"),
    [
        (CAR, "if velocity < 0 or position > 0.1 then left else right"),
        (CONTINUOUS_CAR, "if velocity < 0 or position > -0.3 then -1 else 1"),
    ],
)
def test_mountain_car_matches_gymnasium_at_speed_limit(comparison, controller):
    assert max(
        map(abs, collect_values(comparison.run_episodes(controller), "velocity"))
    ) == np.float32(0.07)


@pytest.mark.parametrize(
    ("comparison", "controller", "horizon"), [(CAR, "coast", 200), (CONTINUOUS_CAR, "0.3", 999)]
)
def test_mountain_car_matches_gymnasium_until_horizon(comparison, controller, horizon):
    assert collect_lengths(comparison.run_episodes(controller)) == {horizon}


def test_acrobot_matches_gymnasium_in_swing_up():
    episodes = ACROBOT.run_episodes("if spin2 > 0 then positive else negative")
    assert max(collect_lengths(episodes)) < 500
    turns = [abs(b["theta2"] - a["theta2"]) for rows in episodes for a, b in pairwise(rows)]
    assert max(turns) > math.pi


def test_acrobot_matches_gymnasium_until_horizon():
    assert collect_lengths(ACROBOT.run_episodes("if spin2 > 0 then negative else coast")) == {500}


def test_acrobot_matches_gymnasium_at_speed_limit():
    episodes = ACROBOT.run_episodes("positive", seeds=30, params={"spread": 20})
    later = [rows[1:] for rows in episodes]
    assert max(map(abs, collect_values(later, "omega1"))) == 4 * math.pi
    assert max(map(abs, collect_values(later, "omega2"))) == 9 * math.pi


def test_cruise_rewards_keeping_a_distance():
    careful = run_traced("cruise", "min(30 - v, 0.3*(gap - 20 - 1.4*v) + closing)", 0)
    reckless = run_traced("cruise", "3", 0)
    assert careful.mean_steps == reckless.mean_steps == 50
    assert all(row["gap"] >= 10 + 1.4 * row["v"] for row in careful.steps)
    assert reckless.steps[-1]["gap"] < 10 + 1.4 * reckless.steps[-1]["v"]
    assert reckless.mean_return < careful.mean_return < 0


def compute_corners(x, y, angle):
    along, across = (
        np.array([math.cos(angle), math.sin(angle)]),
        np.array([-math.sin(angle), math.cos(angle)]),
    )
    return [
        np.array([x, y]) + 2.5 * a * along + 0.9 * b * across
        for a, b in ((1, 1), (1, -1), (-1, -1), (-1, 1))
    ]


def do_sides_cross(first_polygon, second_polygon):
    def side(a, b, c):
        return np.sign(np.linalg.det([b - a, c - a]))

    return any(
        side(a, b, c) != side(a, b, d) and side(c, d, a) != side(c, d, b)
        for a, b in pairwise([*first_polygon, first_polygon[0]])
        for c, d in pairwise([*second_polygon, second_polygon[0]])
    )


@pytest.mark.parametrize(
    ("speed", "steering"), [(3, 0.5), (-1, 0.2), (2, -0.5), (5, 0.1), (-0.5, -0.5)]
)
def test_parking_motion_and_contact_match_geometry(speed, steering):
    run = run_traced("parking", f"v = {speed}\nphi = {steering}", seed=1)
    slip = math.atan(0.5 * math.tan(steering))
    for now, then in pairwise(run.steps):
        heading = now["theta"] + slip
        moves = [math.cos(heading), math.sin(heading), math.sin(slip) / 2.5]
        assert [then[x] - now[x] for x in ("x", "y", "theta")] == pytest.approx(
            [0.02 * speed * x for x in moves]
        )
        car = compute_corners(then["x"], then["y"], then["theta"])
        touches = any(
            do_sides_cross(car, compute_corners(1, y, math.pi / 2)) for y in (0, run.params["d"])
        )
        assert (min(then["gap_front"], then["gap_back"]) < 0) == touches
        assert then["contact"] == (touches or not all(-5 <= x <= 2.5 for x, _ in car))
    assert run.steps[-1]["contact"]
