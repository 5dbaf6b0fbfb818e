"""Scores and traces from the compiled runner."""

import math

import pytest

import progverify


def run_spec(text, **options):
    return progverify.run(progverify.parse_spec(text), **options)


def trace_column(text, name, horizon):
    return [step[name] for step in run_spec(text, episodes=1, horizon=horizon, trace=True).steps]


def test_episode_accumulates_reward_until_done_or_horizon():
    spec = "state x = 0\nstep { x' = x + 1 }\nreward x'\ndone when x >= 4\nhorizon 3"
    assert (run_spec(spec).mean_return, run_spec(spec).mean_steps) == (6, 3)
    assert (run_spec(spec, horizon=9).mean_return, run_spec(spec, horizon=9).mean_steps) == (10, 4)


def test_pid_matches_published_formula():
    spec = "sensor h = t*t\naction u\npolicy { PIDh(3, 2, 0.5, 10) }"
    h = [max(t, 0) ** 2 for t in range(-4, 7)]
    expected = [
        2 * (3 - h[t]) + 0.5 * sum(3 - value for value in h[t - 4 : t + 1]) + 10 * (h[t - 1] - h[t])
        for t in range(4, 11)
    ]
    assert trace_column(spec, "u", 6) == expected


def test_history_advances_in_a_branch_that_did_not_run():
    spec = "sensor h = t\naction u\npolicy { if h < 3 then 0 else obsH(2) }"
    assert trace_column(spec, "u", 4) == [0, 0, 0, 1, 2]


def test_trace_shows_memory_clipped_action_and_default_action():
    spec = """
        action u in [0, 2]
        action w default 7
        policy { memory m = 0; u = m; m' = u + 1.5 }
    """
    assert trace_column(spec, "u", 3) == [0, 1.5, 2, 2]
    assert trace_column(spec, "m", 3) == [0, 1.5, 3, 3.5]
    assert trace_column(spec, "w", 1) == [7, 7]


def test_flow_matches_analytic_ode_solution():
    spec = "state x = 1\nstate v = 0\nflow 0.5 { der(x) = v\n der(v) = -x }"
    assert trace_column(spec, "x", 20) == pytest.approx(
        [math.cos(t / 2) for t in range(21)], abs=1e-8
    )


def test_sampled_inputs_satisfy_narrow_assumptions():
    x = trace_column("input x in [0, 1]\nassume abs(x - prev(x)) <= 1e-4", "x", 300)
    assert 0 < max(abs(x[t + 1] - x[t]) for t in range(300)) <= 1e-4


def test_sampled_inputs_are_uniform_and_depend_only_on_the_seed():
    spec = "input x in [0, 1]\nreward x\nhorizon 1"
    one_job, two_jobs, other_seed = (
        run_spec(spec, episodes=200_000, seed=seed, jobs=jobs)
        for seed, jobs in ((1, 1), (1, 2), (2, 2))
    )
    assert one_job.mean_return == two_jobs.mean_return != other_seed.mean_return
    assert (one_job.mean_return, one_job.std_return) == pytest.approx((0.5, 12**-0.5), abs=0.005)


def test_division_by_zero_raises_error_with_position():
    with pytest.raises(progverify.InputError, match="division by zero at step 3") as error_info:
        run_spec("sensor h = t\naction u\npolicy { 1 / (h - 3) }")
    assert error_info.value.at.line == 3
