"""Vectorized interval arithmetic with outward rounding.

An `Interval` is an array of shape (2, n): the lower bounds, then the upper bounds. A lower bound is
never +inf, an upper bound never -inf, and neither is NaN. Booleans are intervals within [0, 1].

Operators are total, as in every domain that proofs use: division by zero, and `sqrt`, `log` or
`tan` outside their domains, give 0, and rounding has an unbounded exponent. That no run reaches
such an operation is a separate proof obligation (model/plant/faults.py).
"""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, ctx
from numpy.typing import NDArray

from progverify.domains.exact import ExactNumber, round_down, round_up
from progverify.domains.operators import LIBRARY_ULPS, OPERATORS, Rounding
from progverify.floating_point import SMALLEST_SUBNORMAL

Array = NDArray[Any]
Interval = Array

FLOAT64_MAX = sys.float_info.max
FLOAT64_MIN_SUBNORMAL = SMALLEST_SUBNORMAL
OUTWARD_SIGNS = np.array([[-1.0], [1.0]])
UNBOUNDED = OUTWARD_SIGNS * np.inf
FLOAT32_MAX = float(np.finfo(np.float32).max)
# A shorter exact sum is enclosed a term at a time, which keeps more of its bounds exact.
_MAX_STEPWISE_COLUMNS = 8
# A float64 sum of n non-negative terms underestimates by a factor of at most 1 + n*2^-53. This
# factor covers n = 2^20.
ROUND_UP_FACTOR = 1 + 2.0**-32


def from_exact_bounds(low: ExactNumber | None, high: ExactNumber | None) -> Interval:
    """Enclose the range from `low` to `high`. None means unbounded on that side."""
    return np.array(
        [
            [-math.inf if low is None else round_down(low)],
            [math.inf if high is None else round_up(high)],
        ]
    )


def from_point(value: float) -> Interval:
    return np.array([[value], [value]], dtype=float)


def from_bounds(low: Array | float, high: Array | float) -> Interval:
    return np.array(np.broadcast_arrays(low, high), dtype=float)


def intersect(a: Interval, b: Interval) -> Interval:
    """The intersection; where it is empty, lower exceeds upper. A NaN bound is ignored."""
    return np.fmin(a * OUTWARD_SIGNS, b * OUTWARD_SIGNS) * OUTWARD_SIGNS


def compute_hull(a: Interval, b: Interval) -> Interval:
    return np.maximum(a * OUTWARD_SIGNS, b * OUTWARD_SIGNS) * OUTWARD_SIGNS


def reduce_hull(stacked: Interval) -> Interval:
    """The hull over the second axis of `stacked`, of shape (2, sets, values)."""
    return np.array([stacked[0].min(0), stacked[1].max(0)])


def compute_magnitude(a: Interval) -> Array:
    return np.maximum(-a[0], a[1])


def to_midpoint_radius(a: Interval) -> tuple[Array, Array]:
    """A ball that encloses `a`. If it is infinite, its center is 0 and its radius inf."""
    with np.errstate(all="ignore"):
        center = a[0] / 2 + a[1] / 2
        center = np.where(np.isfinite(center), center, 0.0)
        return center, np.maximum(a[1] - center, center - a[0]) * ROUND_UP_FACTOR


def round_inward(a: Interval) -> Interval:
    """Tighten `a` to integer bounds, for a value that is known to be an integer."""
    return np.floor(a * OUTWARD_SIGNS) * OUTWARD_SIGNS


def round_outward(a: Interval) -> Interval:
    """Widen `a` by one ulp, to enclose the exact values of bounds that were rounded to nearest."""
    return np.nextafter(a, UNBOUNDED)


def _clamp_overflow(a: Interval) -> Interval:
    """Replace a lower bound of +inf, or an upper bound of -inf, with the nearest finite value."""
    return np.maximum(a * OUTWARD_SIGNS, -FLOAT64_MAX) * OUTWARD_SIGNS


def _fits_float32(a: Array) -> Array:
    """Where `a` fits float32, so that float64 holds the product of two such values exactly."""
    return a.astype(np.float32) == a


def _enclose_candidates(candidates: Array, is_exact: Array | bool) -> Interval:
    """The hull of values rounded to nearest, stacked on the first axis, ignoring NaN."""
    low = high = candidates
    if is_exact is not True:
        low = np.where(is_exact, candidates, np.nextafter(candidates, -np.inf))
        high = np.where(is_exact, candidates, np.nextafter(candidates, np.inf))
    return _clamp_overflow(np.array([np.fmin.reduce(low), np.fmax.reduce(high)]))


def _get_corners(a: Interval, b: Interval) -> tuple[Array, Array]:
    return a[[0, 0, 1, 1]], b[[0, 1, 0, 1]]


# Rounding to nearest is monotone. So for an operation that the policy rounds, the rounded bounds
# already enclose the rounded result, and `rounded=True` omits the outward rounding.


def add(a: Interval, b: Interval, rounded: bool = False) -> Interval:
    total = a + b
    if rounded:
        return _clamp_overflow(total)
    # Knuth's two-sum gives the rounding error exactly, or NaN after an overflow.
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    return np.where(error * OUTWARD_SIGNS <= 0, total, round_outward(total))


def neg(a: Interval) -> Interval:
    return -a[::-1]


def sub(a: Interval, b: Interval, rounded: bool = False) -> Interval:
    return add(a, neg(b), rounded)


def mul(a: Interval, b: Interval, rounded: bool = False) -> Interval:
    x, y = _get_corners(a, b)
    zero = (x == 0) | (y == 0)
    return _enclose_candidates(
        np.where(zero, 0.0, x * y), rounded or zero | (_fits_float32(x) & _fits_float32(y))
    )


def div(a: Interval, b: Interval, rounded: bool = False) -> Interval:
    x, y = _get_corners(a, b)
    quotient = x / y
    is_exact = rounded or (x == 0) | np.isinf(y) | (
        _fits_float32(quotient) & _fits_float32(y) & (quotient * y == x)
    )
    return np.where((b[0] > 0) | (b[1] < 0), _enclose_candidates(quotient, is_exact), UNBOUNDED)


def absolute(a: Interval) -> Interval:
    return np.array([np.maximum(np.maximum(a[0], -a[1]), 0.0), compute_magnitude(a)])


def square(a: Interval, rounded: bool = False) -> Interval:
    absolute_value = absolute(a)
    return np.maximum(mul(absolute_value, absolute_value, rounded), 0.0)


def sqrt(a: Interval, rounded: bool = False) -> Interval:
    radicand = np.maximum(a, 0.0)
    root = np.sqrt(radicand)  # IEEE 754 rounds this correctly.
    return np.where(
        rounded | (_fits_float32(root) & (root * root == radicand)), root, round_outward(root)
    )


def multiply_matrix(weights: Array, vector: Interval, rounded: bool = False) -> Interval:
    """Enclose each row of `weights @ vector`: exact or, if `rounded`, summed from left to right.

    If `rounded`, a bound is finite only if that bound of each product and partial sum is finite.
    """
    row_count, column_count = weights.shape
    if not rounded and column_count <= _MAX_STEPWISE_COLUMNS:
        total = np.zeros((2, row_count))
        for index, column in enumerate(weights.T):
            total = add(total, mul(from_bounds(column, column), vector[:, [index]]))
        return total
    extremes = np.where(weights > 0, vector[:, None, :], vector[::-1, None, :])
    products = np.where(weights == 0, 0.0, weights * extremes)
    if rounded:
        total = np.add.accumulate(products, axis=2)[:, :, -1]
    else:
        # In any order of summation, the error is at most n*u/(1 - n*u) times the sum of magnitudes,
        # for u = 2^-53, plus the underflow of each product. This is about twice that.
        error = (column_count + 1) * (np.abs(products).sum(2) * 2.0**-52 + FLOAT64_MIN_SUBNORMAL)
        total = round_outward(products.sum(2) + OUTWARD_SIGNS * error)
    return np.where(np.isfinite(total), total, UNBOUNDED)


def _mod(a: Interval, b: Interval) -> Interval:
    remainder = sub(a, mul(b, np.floor(div(a, b))))
    return intersect(
        np.where((b[0] > 0) | (b[1] < 0), remainder, UNBOUNDED), compute_hull(b, from_point(0.0))
    )


def _round_to_float32(a: Interval) -> Interval:
    return np.maximum(a.astype(np.float32) * OUTWARD_SIGNS, -FLOAT32_MAX) * OUTWARD_SIGNS


def _enclose_with_arb(function: Callable[..., arb], *points: Array) -> Interval:
    """Enclose `function` at each of `points`. The result is unbounded where it is undefined."""
    argument_tuples = list(
        zip(*(array.tolist() for array in np.broadcast_arrays(*points)), strict=True)
    )
    with ctx.workprec(64):
        bounds = [_enclose_point(function, values) for values in argument_tuples]
    # Converting a bound to float64 moves it by less than one ulp, which `round_outward` covers.
    return round_outward(np.array(bounds, dtype=float).reshape(-1, 2).T)


@lru_cache(maxsize=2**16)
def _enclose_point(function: Callable[..., arb], values: tuple[float, ...]) -> tuple[float, float]:
    ball = function(*map(arb, values))
    return (float(ball.lower()), float(ball.upper())) if ball.is_finite() else (-math.inf, math.inf)


def _enclose_increasing(function: Callable[..., arb], a: Interval) -> Interval:
    return np.array([_enclose_with_arb(function, a[0])[0], _enclose_with_arb(function, a[1])[1]])


PI = round_outward(from_point(math.pi))


def _may_contain_phase(a: Interval, phase: float, period: float) -> Array:
    """Where `a` may contain pi*(phase + k*period) for an integer k."""
    period_indices = round_inward(div(sub(div(a, PI), from_point(phase)), from_point(period)))
    return period_indices[0] <= period_indices[1]


def _enclose_sinusoid(function: Callable[..., arb], a: Interval, maximum_phase: float) -> Interval:
    """Enclose a `function` of period 2*pi that has a maximum at pi*`maximum_phase`.

    It is monotone between consecutive extrema, so there its values at the endpoints bound it.
    """
    endpoint_hull = compute_hull(
        _enclose_with_arb(function, a[0]), _enclose_with_arb(function, a[1])
    )
    may_reach_extrema = np.array(
        [_may_contain_phase(a, maximum_phase + 1, 2), _may_contain_phase(a, maximum_phase, 2)]
    )
    return np.where(may_reach_extrema, OUTWARD_SIGNS, endpoint_hull)


def _log(a: Interval) -> Interval:
    positive_image = _enclose_increasing(arb.log, np.maximum(a, FLOAT64_MIN_SUBNORMAL))
    return np.where(
        a[0] > 0, positive_image, compute_hull(positive_image, np.array([[-np.inf], [0.0]]))
    )


def _atan2(y: Interval, x: Interval) -> Interval:
    """On a box that avoids the origin and the branch cut, the extrema are at the corners."""
    corner_angles = [
        _enclose_with_arb(arb.atan2, *corner) for corner in zip(*_get_corners(y, x), strict=True)
    ]
    corner_hull = compute_hull(compute_hull(*corner_angles[:2]), compute_hull(*corner_angles[2:]))
    is_finite = np.isfinite(y).all(0) & np.isfinite(x).all(0)
    return np.where(is_finite & ((x[0] > 0) | (y[0] > 0) | (y[1] < 0)), corner_hull, UNBOUNDED)


def less_than(a: Interval, b: Interval) -> Interval:
    return np.array([a[1] < b[0], a[0] < b[1]], dtype=float)


def less_equal(a: Interval, b: Interval) -> Interval:
    return np.array([a[1] <= b[0], a[0] <= b[1]], dtype=float)


def equal(a: Interval, b: Interval) -> Interval:
    return np.minimum(less_equal(a, b), less_equal(b, a))


def enclose_ite(condition: Interval, a: Interval, b: Interval) -> Interval:
    return np.where(condition[0] == 1, a, np.where(condition[1] == 0, b, compute_hull(a, b)))


_ROUNDABLE_OPERATORS: dict[str, Callable[..., Interval]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "square": square,
    "sqrt": sqrt,
}
INTERVAL_OPERATORS: dict[str, Callable[..., Interval]] = _ROUNDABLE_OPERATORS | {
    "neg": neg,
    "pi": lambda: PI,
    "abs": absolute,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.floor,
    "round": np.rint,
    "mod": _mod,
    "float32": _round_to_float32,
    "exp": lambda a: _enclose_increasing(arb.exp, np.clip(a, -800.0, 800.0)),
    "log": _log,
    "tanh": lambda a: _enclose_increasing(arb.tanh, a),
    "sin": lambda a: _enclose_sinusoid(arb.sin, a, 0.5),
    "cos": lambda a: _enclose_sinusoid(arb.cos, a, 0.0),
    "tan": lambda a: np.where(
        _may_contain_phase(a, 0.5, 1), UNBOUNDED, _enclose_increasing(arb.tan, a)
    ),
    "atan": lambda a: _enclose_increasing(arb.atan, a),
    "atan2": _atan2,
    "read": lambda a: a,
    "lt": less_than,
    "le": less_equal,
    "eq": equal,
    "iff": equal,
    "not": lambda a: 1.0 - a[::-1],
    "and": np.minimum,
    "or": np.maximum,
    "ite": enclose_ite,
    "after": lambda _, a: a,
}
# The ranges that libm's functions are assumed to respect.
_LIBRARY_RANGES = {
    "exp": np.array([[0.0], [np.inf]]),
    "tanh": OUTWARD_SIGNS,
    "sin": OUTWARD_SIGNS,
    "cos": OUTWARD_SIGNS,
}
# The ranges of the exact functions. libm's `atan` and `atan2` may exceed theirs.
_EXACT_RANGES = _LIBRARY_RANGES | {
    "atan": OUTWARD_SIGNS * PI[1] / 2,
    "atan2": OUTWARD_SIGNS * PI[1],
}


def bound_library_error(true_magnitude: Array) -> Array:
    """Bound the absolute error of a libm function whose exact value is within `true_magnitude`."""
    return (LIBRARY_ULPS + 1) * (true_magnitude * 2.0**-52 + FLOAT64_MIN_SUBNORMAL)


def apply_operator(operator: str, rounded: bool, *arguments: Interval) -> Interval:
    """Enclose an operator's exact result or, if `rounded`, the one that the policy computes.

    Call it with numpy's floating-point warnings off.
    """
    if operator in _ROUNDABLE_OPERATORS:
        return INTERVAL_OPERATORS[operator](*arguments, rounded)
    result = INTERVAL_OPERATORS[operator](*arguments)
    if operator in _EXACT_RANGES:
        result = intersect(result, _EXACT_RANGES[operator])
    if rounded and operator in OPERATORS and OPERATORS[operator].rounding is Rounding.LIBRARY:
        result = round_outward(result + OUTWARD_SIGNS * bound_library_error(np.abs(result)))
        result = intersect(result, _LIBRARY_RANGES.get(operator, UNBOUNDED))
    # An interval with float64 bounds that contains a value also contains its nearest float64.
    return result
