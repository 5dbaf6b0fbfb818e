"""Confidence intervals for a probability and for a mean.

A confidence sequence contains the true value at every sample size at once, with the stated
confidence, so sampling may stop for any reason. Each one here excludes the values at which a
non-negative supermartingale has reached 1 / (1 - confidence), by Ville's inequality.
"""

import math
from statistics import NormalDist

Bounds = tuple[float, float]

_BISECTION_STEPS = 100
# A bound on the rounding error of a sum of logarithms, relative to its largest term.
_RELATIVE_ERROR = 2.0**-48
# The fractions of its capital that each bettor stakes. Large samples suit small fractions.
_BET_FRACTIONS = tuple(0.8 * 0.5**index for index in range(32))
# Samples that differ by at most this fraction of their magnitude differ only by rounding.
_ROUNDING_FRACTION = 1e-9


def compute_probability_sequence(
    success_count: int, undecided_count: int, run_count: int, confidence: float
) -> Bounds:
    """Robbins's beta-binomial mixture, with the Jeffreys prior. It is exact at every size.

    Each end is monotone in `success_count`, so the interval contains the one for any outcomes of
    the undecided runs.
    """
    failure_count = run_count - success_count - undecided_count
    failure_bound = _compute_lower_probability(failure_count, run_count, confidence)
    upper = math.nextafter(1 - failure_bound, 2) if failure_bound else 1.0
    return _compute_lower_probability(success_count, run_count, confidence), min(upper, 1.0)


def _compute_lower_probability(success_count: int, run_count: int, confidence: float) -> float:
    if success_count == 0:
        return 0.0
    failure_count = run_count - success_count
    log_factorial = math.lgamma(run_count + 1)
    log_mixture = math.lgamma(success_count + 0.5) + math.lgamma(failure_count + 0.5)
    log_mixture -= log_factorial * (1 + _RELATIVE_ERROR) + math.log(math.pi)
    threshold = log_mixture + math.log1p(-confidence)
    low, high = 0.0, success_count / run_count
    for _ in range(_BISECTION_STEPS):
        if (middle := (low + high) / 2) in (low, high):
            break
        if success_count * math.log(middle) + failure_count * math.log1p(-middle) < threshold:
            low = middle
        else:
            high = middle
    return low


def compute_bounded_mean_sequence(
    count: int, mean: float, deviation: float, limits: Bounds, confidence: float
) -> Bounds:
    """A betting sequence for samples that are always within `limits`. It is exact at every size.

    `deviation` is the standard deviation of the sample, with the divisor `count`.
    """
    low, high = limits
    threshold = math.log(2 * len(_BET_FRACTIONS) / (1 - confidence)) / count
    return (
        max(mean - _compute_betting_radius(mean - low, deviation, threshold), low),
        min(mean + _compute_betting_radius(high - mean, deviation, threshold), high),
    )


def _compute_betting_radius(mean: float, deviation: float, threshold: float) -> float:
    """Return how far the true mean m of non-negative samples may be below their `mean`.

    A bet of fraction f multiplies the capital by 1 + f*y, for y = sample / m - 1. That decreases
    with m, and for y >= -1 its logarithm is at least f*y - penalty*y^2 (Fan, Grama and Liu). The
    average of this bound is a quadratic in z = `mean` / m - 1, and must stay below `threshold`.
    """
    if mean <= 0:
        return 0.0
    radius, relative_variance = mean, (deviation / mean) ** 2
    for fraction in _BET_FRACTIONS:
        # An upper bound on -log(1 - f) - f, which has no cancellation for a small f.
        penalty = fraction**2 * (1 / 2 + fraction / (3 * (1 - fraction)))
        quadratic = penalty * (1 + relative_variance)
        linear = fraction - 2 * penalty * relative_variance
        constant = penalty * relative_variance + threshold
        discriminant = linear * linear - 4 * quadratic * constant
        if linear > 0 and discriminant >= 0:
            root = 2 * constant / (linear + math.sqrt(discriminant))
            radius = min(radius, mean * root / (1 + root))
    return radius


def compute_normal_mean_sequence(
    count: int, mean: float, deviation: float, confidence: float
) -> Bounds:
    """The Gaussian mixture for an unknown variance. It is exact only for normal samples."""
    exponent = (2 * math.log1p(-confidence) - math.log1p(count)) / count
    shortfall = -math.expm1(exponent) * (count + 1)
    if shortfall >= count:
        return -math.inf, math.inf
    radius = deviation * math.sqrt(shortfall / (count - shortfall))
    return mean - radius, mean + radius


def compute_approximate_interval(
    count: float, mean: float, deviation: float, extremes: Bounds, confidence: float
) -> Bounds:
    """Student's t interval for a fixed `count` of at least 2, with pseudo-samples at `extremes`.

    For samples that are 0 or 1, this is close to the interval of Agresti and Coull. It keeps its
    coverage if one of the extremes is rare, where the plain interval does not.
    """
    low, high = extremes
    if high - low <= _ROUNDING_FRACTION * abs(mean):
        # The samples have no scale, so a value that none of them has is taken to be 0, or else ±1.
        unseen_probability = -math.expm1(math.log((1 - confidence) / 2) / count)
        shifts = (0.0, -mean) if mean else (-1.0, 1.0)
        return mean + unseen_probability * min(shifts), mean + unseen_probability * max(shifts)
    weight = NormalDist().inv_cdf((1 - confidence) / 2) ** 2 / 2
    total = count + 2 * weight
    center = mean + weight * ((low - mean) + (high - mean)) / total
    spread = math.hypot(
        math.sqrt(count) * math.hypot(deviation, mean - center),
        math.sqrt(weight) * math.hypot(low - center, high - center),
    )
    # Wallace's upper bound on the quantile of Student's distribution.
    quantile = math.sqrt((count - 1) * math.expm1(2 * weight / (count - 1.5)))
    radius = quantile * spread / total
    return min(center - radius, mean), max(center + radius, mean)


def compute_rate_interval(count: float, rate: float, confidence: float) -> Bounds:
    """The Agresti-Coull interval for the probability of an event with the frequency `rate`."""
    squared_quantile = NormalDist().inv_cdf((1 - confidence) / 2) ** 2
    total = count + squared_quantile
    center = (count * rate + squared_quantile / 2) / total
    radius = math.sqrt(squared_quantile * center * (1 - center) / total)
    return max(center - radius, 0.0), min(center + radius, 1.0)
