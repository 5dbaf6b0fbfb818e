"""Estimates from sampled episodes how often a controller succeeds at an event."""

import math

import numpy as np
from scipy.special import ndtr

from progverify.domains.intervals import Array
from progverify.runner.plant.robustness import DISCRETE_MARGIN
from progverify.synth.event_targets import EventTarget

# The episodes should be enough for this many failures at the required frequency: when tuning, and
# in a full evaluation. Each count is kept within its range.
_TUNING_FAILURES, _EVALUATION_FAILURES = 3, 100
_TUNING_EPISODE_RANGE, _EVALUATION_EPISODE_RANGE = (32, 96), (1_000, 4_000)
# The step limit of an event, as a multiple of that of a property.
_STEP_BUDGET_FACTOR = 8


def compute_event_episode_count(
    target: EventTarget, horizon: int, step_budget: int, is_tuning: bool
) -> int:
    failure_rate = max(1 - (target.required_frequency or 0.0), 1e-9)
    failure_count, (min_count, max_count) = (
        (_TUNING_FAILURES, _TUNING_EPISODE_RANGE)
        if is_tuning
        else (_EVALUATION_FAILURES, _EVALUATION_EPISODE_RANGE)
    )
    episode_count = min(max(math.ceil(failure_count / failure_rate), min_count), max_count)
    return max(
        min(episode_count, _STEP_BUDGET_FACTOR * step_budget // (horizon + 1)), min_count // 4
    )


def estimate_success_rates(target: EventTarget, is_success: Array, margins: Array) -> Array:
    """Each argument has a row for each candidate, and a column for each episode.

    If there are too few episodes to expect any failure, and there is none, the failure rate is
    extrapolated from a normal distribution of the margins.
    """
    rates, episode_count = is_success.mean(1), is_success.shape[1]
    allowed_failures = episode_count * (1 - (target.required_frequency or 0.0))
    if not 1e-6 < allowed_failures < _TUNING_FAILURES - 1:
        return rates
    magnitudes = np.minimum(abs(margins), DISCRETE_MARGIN)
    scores = magnitudes.mean(1) / np.maximum(magnitudes.std(1), 1e-12)
    is_extrapolated = (rates == 1) & (magnitudes < DISCRETE_MARGIN).all(1)
    return np.where(is_extrapolated, np.maximum(ndtr(scores), 1 - 0.5 / episode_count), rates)
