import math

import numpy as np
import pytest

from progverify.runner import confidence

TRIAL_COUNT = 200


def count_sequence_misses(samples, true_mean, compute_bounds):
    """The number of rows in which some prefix has an interval without `true_mean`."""
    sizes = [2**exponent for exponent in range(2, 11)]
    return sum(
        not all(
            lower <= true_mean <= upper
            for lower, upper in (compute_bounds(row[:size]) for size in sizes)
        )
        for row in samples
    )


@pytest.mark.parametrize("probability", [0.01, 0.3, 0.5])
def test_probability_sequence_covers_at_every_size_at_once(probability):
    """This computes the exact probability that some interval up to 60 runs misses."""
    surviving_masses = np.ones(1)
    for run_count in range(1, 61):
        surviving_masses = np.convolve(surviving_masses, [1 - probability, probability])
        for success_count in range(run_count + 1):
            lower, upper = confidence.compute_probability_sequence(success_count, 0, run_count, 0.8)
            surviving_masses[success_count] *= lower <= probability <= upper
    assert 0.8 <= surviving_masses.sum() < 0.99


def test_probability_sequence_contains_every_outcome_of_undecided_runs():
    lower, upper = confidence.compute_probability_sequence(40, 15, 100, 0.99)
    intervals = [
        confidence.compute_probability_sequence(count, 0, 100, 0.99) for count in range(40, 56)
    ]
    assert (lower, upper) == (min(intervals)[0], max(end for _, end in intervals))
    assert confidence.compute_probability_sequence(0, 50, 50, 0.99) == (0, 1)
    assert confidence.compute_probability_sequence(0, 0, 0, 0.99) == (0, 1)


@pytest.mark.parametrize("run_count", [10**3, 10**9, 10**12])
def test_probability_sequence_after_no_failure_matches_its_asymptote(run_count):
    lower, upper = confidence.compute_probability_sequence(run_count, 0, run_count, 0.99)
    expected_rate = math.log(100 * math.sqrt(math.pi * run_count)) / run_count
    assert upper == 1 and 1 - lower == pytest.approx(expected_rate, rel=0.01)


def test_bounded_mean_sequence_covers_a_rare_extreme_that_normal_sequence_misses():
    rng = np.random.default_rng(0)
    shape = TRIAL_COUNT, 1_024
    samples = rng.random(shape) + 100 * (rng.random(shape) < 0.005)

    def compute_bounded(row):
        return confidence.compute_bounded_mean_sequence(
            len(row), row.mean(), row.std(), (0, 101), 0.9
        )

    def compute_normal(row):
        return confidence.compute_normal_mean_sequence(len(row), row.mean(), row.std(), 0.9)

    assert count_sequence_misses(samples, 1.0, compute_bounded) <= 0.1 * TRIAL_COUNT
    assert count_sequence_misses(samples, 1.0, compute_normal) > 0.5 * TRIAL_COUNT


def test_bounded_mean_sequence_adapts_to_the_variance():
    lower, upper = confidence.compute_bounded_mean_sequence(10**6, 5.0, 0.1, (0, 10), 0.99)
    standard_error = 0.1 / 1_000
    assert 3 * standard_error < min(5 - lower, upper - 5) and upper - lower < 10 * standard_error


def test_normal_mean_sequence_covers_normal_samples():
    samples = np.random.default_rng(0).normal(3, 2, (TRIAL_COUNT, 1_024))

    def compute_bounds(row):
        return confidence.compute_normal_mean_sequence(len(row), row.mean(), row.std(), 0.8)

    assert 0 < count_sequence_misses(samples, 3, compute_bounds) <= 0.2 * TRIAL_COUNT


@pytest.mark.parametrize("probability", [0.002, 0.02, 0.3, 0.74, 0.97, 0.995])
def test_fixed_size_intervals_cover_bernoulli_mean(probability):
    mean_coverage = rate_coverage = 0
    for success_count in range(101):
        rate = success_count / 100
        mass = math.comb(100, success_count) * probability**success_count
        mass *= (1 - probability) ** (100 - success_count)
        extremes = float(rate == 1), float(rate > 0)
        deviation = math.sqrt(rate * (1 - rate))
        lower, upper = confidence.compute_approximate_interval(100, rate, deviation, extremes, 0.95)
        mean_coverage += mass * (lower <= probability <= upper)
        lower, upper = confidence.compute_rate_interval(100, rate, 0.95)
        rate_coverage += mass * (lower <= probability <= upper)
    assert min(mean_coverage, rate_coverage) >= 0.935


def test_approximate_interval_tends_to_the_normal_interval():
    lower, upper = confidence.compute_approximate_interval(10**6, 2.0, 1.0, (-3, 7), 0.95)
    assert (2 - lower, upper - 2) == pytest.approx((0.00196, 0.00196), rel=1e-3)
