"""The distributions from which a run samples its choices."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

import progverify
from progverify.runner.plant import kernel, scoring
from progverify.runner.plant.simulation import build_simulation
from progverify.typecheck.dispatch import build_problem

MIN_P_VALUE = 1e-4


def sample_episodes(text, episode_count, horizon):
    """Return the samples of each variable, as an array with a row for each episode."""
    problem = build_problem(progverify.parse_spec(text), None)
    simulation = build_simulation(problem, is_interpreted=True)
    episodes = [
        scoring.run_sampled_episode(simulation, index, horizon, 0, horizon + 1)
        for index in range(episode_count)
    ]
    assert {episode.end_status for episode in episodes} == {kernel.RUNNING}
    rows = np.array([episode.rows for episode in episodes])
    return {symbol.name: rows[..., index] for index, symbol in enumerate(problem.displayed_symbols)}


def assert_uniform(samples, expected_values):
    counts = Counter(samples)
    assert set(counts) == set(expected_values)
    assert stats.chisquare(list(counts.values())).pvalue > MIN_P_VALUE


def test_normal_vector_has_independent_elements_with_their_own_moments():
    samples = sample_episodes("input w[2] ~ normal([1, -2], [0.5, 3])", 1, 20_000)
    first, second = samples["w[0]"][0], samples["w[1]"][0]
    assert stats.kstest(first, stats.norm(1, 0.5).cdf).pvalue > MIN_P_VALUE
    assert stats.kstest(second, stats.norm(-2, 3).cdf).pvalue > MIN_P_VALUE
    assert stats.pearsonr(first, second).pvalue > MIN_P_VALUE


def test_assumption_truncates_a_normal_input():
    (samples,) = sample_episodes("input w ~ normal(0, 1)\nassume w >= 2.5", 1, 2_000)["w"]
    assert stats.kstest(samples, stats.truncnorm(2.5, np.inf).cdf).pvalue > MIN_P_VALUE


@pytest.mark.parametrize("condition", ["a + b <= 2", "a == b and (a == 0 or a >= 8)"])
def test_finite_inputs_are_uniform_and_independent_across_steps(condition):
    text = f"input a in 0..9\ninput b in 0..9\ninput c in [0, 1]\nassume {condition}"
    samples = sample_episodes(text, 4_000, 1)
    allowed = [(a, b) for a in range(10) for b in range(10) if eval(condition)]
    joint_samples = np.hstack([samples["a"], samples["b"]]).tolist()
    expected = [(a0, a1, b0, b1) for a0, b0 in allowed for a1, b1 in allowed]
    assert_uniform(map(tuple, joint_samples), expected)


def test_real_inputs_are_uniform_over_the_allowed_region():
    text = "input a in [0, 1]\ninput b in [0, 1]\nassume a + b <= 1"
    samples = sample_episodes(text, 3_000, 0)["a"][:, 0]
    assert stats.kstest(samples, stats.beta(1, 2).cdf).pvalue > MIN_P_VALUE


def test_narrow_assumption_falls_back_to_slice_sampling():
    text = "input a in [0, 1]\nassume abs(a - prev(a)) <= 1e-6"
    changes = np.diff(sample_episodes(text, 1, 2_000)["a"][0])
    assert stats.kstest(changes, stats.uniform(-1e-6, 2e-6).cdf).pvalue > MIN_P_VALUE


def test_start_is_uniform_however_many_inputs_it_allows():
    text = """
        param n in 0..3
        state x: int in [0, 3]
        input a in 0..3
        assume a < n
        assume initially x <= n
    """
    samples = sample_episodes(text, 3_000, 0)
    starts = zip(samples["n"][:, 0], samples["x"][:, 0], strict=True)
    assert_uniform(starts, [(n, x) for n in range(1, 4) for x in range(n + 1)])
