"""Formats the ends of an interval, rounded outwards."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

_MIN_DIGIT_COUNT = 6
_RESOLUTION = 1e-10


def format_bounds(
    lower: float, upper: float, min_digit_count: int = _MIN_DIGIT_COUNT
) -> tuple[str, str]:
    """Use enough digits that rounding widens the interval by at most about a fifth.

    An interval that is narrower than `_RESOLUTION`, absolutely and relatively, may widen to that.

    As in a spec, each text denotes its nearest float64.
    """
    width, magnitude = upper - lower, max(abs(lower), abs(upper))
    digit_count = 17 if width == 0 else min_digit_count
    if 0 < width < math.inf:
        width = max(width, _RESOLUTION * min(magnitude, 1.0))
        digit_count = max(digit_count, 2 + math.ceil(math.log10(magnitude / width)))
    return (
        _format_bound(lower, Context(digit_count, ROUND_FLOOR)),
        _format_bound(upper, Context(digit_count, ROUND_CEILING)),
    )


def _format_bound(value: float, context: Context) -> str:
    if abs(value) < 1e15 and float(value).is_integer():
        return str(int(value))
    return repr(float(context.plus(Decimal(repr(value))))).removesuffix(".0")
