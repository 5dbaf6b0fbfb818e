"""How a run is sampled: the float64 range of each choice, and the default length."""

import sys

from progverify.domains.exact import approximate_float, round_down, round_up
from progverify.syntax.typed import Choice

# The transitions in a scored episode of a plant that declares no `horizon`.
DEFAULT_HORIZON = 200
# A range with no upper bound is sampled from this many of its least values.
UNBOUNDED_SAMPLE_COUNT = 16
# The sampling bounds of a `normal` input are this many standard deviations from its mean.
_NORMAL_RADIUS = 4.0
# Such an input is any real number, so falsification also multiplies that distance by these.
NORMAL_RADIUS_FACTORS = (2.0**2, 2.0**5, 2.0**10, 2.0**20, 2.0**50, 2.0**200)


def compute_sampling_bounds(choice: Choice, radius_factor: float = 1.0) -> tuple[float, float]:
    """Return the float64 lower and upper bounds for sampling `choice`.

    Those of a `normal` input only guide a search: they do not limit its values. `radius_factor`
    widens them, and has no effect on any other choice.
    """
    if distribution := choice.distribution:
        mean = approximate_float(distribution.mean)
        radius = _NORMAL_RADIUS * radius_factor * approximate_float(distribution.standard_deviation)
        return mean - radius, mean + radius
    low = round_up(choice.low)
    high = low + UNBOUNDED_SAMPLE_COUNT - 1 if choice.high is None else round_down(choice.high)
    return min(low, high), high


def compute_sample_limits(choice: Choice) -> tuple[float, float]:
    """Return float64 bounds that no sample of `choice` exceeds."""
    if choice.distribution:
        return -sys.float_info.max, sys.float_info.max
    return compute_sampling_bounds(choice)
