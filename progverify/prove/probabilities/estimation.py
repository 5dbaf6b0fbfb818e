"""Estimates a probability or a mean by sequential sampling, with a confidence sequence.

The runs that count are always the first n of the seed's sequence, so that a timeout cannot favour
short runs. Unless the timeout stops it, an estimate does not depend on the number of cores.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from progverify.domains.intervals import Array
from progverify.runner import confidence as sequences
from progverify.runner.confidence import Bounds
from progverify.runner.run_outcomes import (
    FAULTED,
    LENGTH,
    OUTCOME,
    RETURN,
    SATISFIED,
    UNDECIDED,
    VIOLATED,
    RunSampler,
)
from progverify.runner.statistics import RunningStats
from progverify.workers.threads import map_threaded

# A round has this many runs, or this fraction of the earlier runs if that is more.
_MIN_ROUND_SIZE, _ROUND_GROWTH = 32, 0.25
# A batch is a few milliseconds of work. Starting a run costs about as much as the second length.
_BATCH_LENGTH, _RUN_OVERHEAD_LENGTH = 200_000, 16
_FIRST_BATCH_SIZE = 4
# While undecided runs make up most of an interval, the cutoff grows by this factor up to the limit.
_CUTOFF_FACTOR, _MAX_CUTOFF = 16, 2**22
# At that limit, sampling stops once more runs could narrow the interval by only this fraction.
_MIN_NARROWING = 0.01
# The failing runs that are remembered for a replay.
_MAX_FAILURES = 4
# An interval for a mean is computed only from this many runs on, unless the timeout comes first.
_MIN_RETURN_COUNT = 1_000
# Limits that are wider than this multiple of the returns' scale would need over 10^7 runs.
_MAX_LIMIT_RATIO = 1e4
# Near zero, a tolerance is relative to this fraction of the quantity's scale, as for other queries.
_ZERO_FRACTION = 1e-6
# The squares of smaller deviations underflow, so a computed variance may omit them.
_UNDERFLOW_DEVIATION = 1e-150


@dataclass(frozen=True)
class SamplingConfig:
    confidence: float
    seed: int
    core_count: int
    # By `time.monotonic`.
    deadline: float = math.inf


@dataclass
class RunSample:
    """The results of the first `run_count` runs, each cut off at `max_length`."""

    max_length: int
    # The number of runs with each outcome.
    outcome_counts: list[int] = field(default_factory=lambda: [0] * (UNDECIDED + 1))
    total_length: float = 0.0
    # The indices of the first runs that are VIOLATED or FAULTED.
    failed_runs: list[int] = field(default_factory=list)
    returns: RunningStats = field(default_factory=RunningStats)

    @property
    def run_count(self) -> int:
        return sum(self.outcome_counts)

    def merge_sample(self, other: RunSample) -> None:
        for outcome, count in enumerate(other.outcome_counts):
            self.outcome_counts[outcome] += count
        self.total_length += other.total_length
        self.failed_runs = (self.failed_runs + other.failed_runs)[:_MAX_FAILURES]
        self.returns.merge_stats(other.returns)


@dataclass(frozen=True)
class Estimate:
    """A confidence interval, and the runs that it is computed from."""

    lower: float
    upper: float
    sample: RunSample
    # For a mean: the limits of every return, or None if the interval is approximate.
    limits: Bounds | None = None

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def undecided_width(self) -> float:
        """The part of a probability's `width` that more runs with this cutoff would not remove."""
        return self.sample.outcome_counts[UNDECIDED] / max(self.sample.run_count, 1)

    def is_within_tolerance(self, tolerance: float) -> bool:
        returns = self.sample.returns
        scale = float(max(-returns.minimum, returns.maximum, 0.0))
        return is_within_tolerance(self.lower, self.upper, tolerance, scale or 1.0)


def is_within_tolerance(lower: float, upper: float, tolerance: float, scale: float = 1.0) -> bool:
    magnitude = max(min(abs(lower), abs(upper)), _ZERO_FRACTION * scale)
    return upper - lower <= tolerance * magnitude < math.inf


def _sample_batch(
    sampler: RunSampler, seed: int, max_length: int, runs: range, stop_flag: Array
) -> RunSample:
    results = sampler.sample_runs(seed, runs.start, len(runs), max_length, stop_flag)
    outcomes = results[:, OUTCOME].astype(np.int64)
    failed_offsets = np.flatnonzero((outcomes == VIOLATED) | (outcomes == FAULTED))
    return RunSample(
        max_length,
        np.bincount(outcomes, minlength=UNDECIDED + 1).tolist(),
        float(results[:, LENGTH].sum()),
        (runs.start + failed_offsets[:_MAX_FAILURES]).tolist(),
        RunningStats.from_samples(results[:, RETURN:]),
    )


def _extend_sample(sampler: RunSampler, sample: RunSample, config: SamplingConfig) -> bool:
    """Add a round of runs to `sample`. Return False if the deadline came first."""
    start = sample.run_count
    end = start + max(int(_ROUND_GROWTH * start), _MIN_ROUND_SIZE)
    size = _FIRST_BATCH_SIZE
    if start:
        size = math.ceil(_BATCH_LENGTH / (sample.total_length / start + _RUN_OVERHEAD_LENGTH))
    batches = (range(first, min(first + size, end)) for first in range(start, end, size))
    sample_batch = partial(_sample_batch, sampler, config.seed, sample.max_length)
    try:
        for batch in map_threaded(sample_batch, batches, config.core_count, config.deadline):
            sample.merge_sample(batch)
            if time.monotonic() > config.deadline:
                return False
    except TimeoutError:
        return False
    return True


def _estimate_from_counts(sample: RunSample, confidence: float) -> Estimate:
    counts = sample.outcome_counts
    bounds = sequences.compute_probability_sequence(
        counts[SATISFIED], counts[UNDECIDED], sample.run_count, confidence
    )
    return Estimate(*bounds, sample)


def estimate_probability(
    sampler: RunSampler, is_sufficient: Callable[[Estimate], bool], config: SamplingConfig
) -> Estimate:
    """Sample until `is_sufficient`, the deadline, or the point where no cutoff helps.

    Every cutoff samples the same runs, and its interval contains the one for their true outcomes.
    So one confidence sequence covers all the cutoffs.
    """
    samples = [RunSample(sampler.initial_max_length)]
    sample = samples[0]
    while True:
        has_time = _extend_sample(sampler, sample, config)
        estimates = [_estimate_from_counts(other, config.confidence) for other in samples]
        if sufficient_estimate := next(filter(is_sufficient, estimates), None):
            return sufficient_estimate
        narrowest, newest = min(estimates, key=lambda estimate: estimate.width), estimates[-1]
        if not has_time:
            return narrowest
        if newest.undecided_width <= newest.width / 2:
            sample = newest.sample
        elif newest.sample.max_length < _MAX_CUTOFF:
            samples.append(sample := RunSample(_CUTOFF_FACTOR * newest.sample.max_length))
        elif narrowest.undecided_width >= (1 - _MIN_NARROWING) * narrowest.width:
            return narrowest
        else:
            sample = min(samples, key=lambda other: other.total_length + other.run_count)


def _estimate_from_returns(sample: RunSample, limits: Bounds | None, confidence: float) -> Estimate:
    returns = sample.returns
    if not 0 < sample.run_count == sample.outcome_counts[SATISFIED]:
        return Estimate(-math.inf, math.inf, sample)
    mean, deviation = float(returns.mean[0]), float(returns.standard_deviation[0])
    if not math.isfinite(mean + deviation):
        return Estimate(-math.inf, math.inf, sample)
    half_range = float(returns.maximum) / 2 - float(returns.minimum) / 2
    deviation = math.hypot(deviation, min(half_range, _UNDERFLOW_DEVIATION))
    scale = max(abs(mean), deviation) or 1.0
    if (
        limits
        and limits[0] <= returns.minimum
        and returns.maximum <= limits[1]
        and limits[1] - limits[0] <= _MAX_LIMIT_RATIO * scale
    ):
        bounds = sequences.compute_bounded_mean_sequence(
            returns.count, mean, deviation, limits, confidence
        )
        return Estimate(*bounds, sample, limits)
    bounds = sequences.compute_normal_mean_sequence(returns.count, mean, deviation, confidence)
    return Estimate(*bounds, sample)


def estimate_mean_return(
    sampler: RunSampler, limits: Bounds | None, tolerance: float, config: SamplingConfig
) -> Estimate:
    """Sample until the interval is within `tolerance`, the deadline, or a run with no return.

    `limits` must contain every return. The interval is infinite if some run has no finite return.
    """
    sample = RunSample(sampler.initial_max_length)
    while True:
        has_time = _extend_sample(sampler, sample, config)
        estimate = _estimate_from_returns(sample, limits, config.confidence)
        if not has_time or sample.outcome_counts[SATISFIED] < sample.run_count:
            return estimate
        if sample.run_count >= _MIN_RETURN_COUNT and (
            math.isinf(estimate.width) or estimate.is_within_tolerance(tolerance)
        ):
            return estimate
