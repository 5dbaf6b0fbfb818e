"""Scalar interval arithmetic with outward rounding, for the bounds of affine forms.

The conventions are those of `domains.intervals`. A lower bound is never +inf, an upper bound never
-inf, and neither is NaN. `is_rounded` selects the policy's float64 operation: rounding to nearest
is monotone, so the rounded bounds enclose its result.
"""

import math

import numpy as np

from progverify.domains.intervals import FLOAT32_MAX, FLOAT64_MAX
from progverify.floating_point import SMALLEST_SUBNORMAL
from progverify.jit.intrinsics import FALSE, jit_internal

Bounds = tuple[float, float]

# The value of `is_rounded` for an exact operation.
EXACT = FALSE
UNBOUNDED = (-math.inf, math.inf)
# Rump, Zimmermann, Boldo and Melquiond (2009): with this factor, `round_up` is at least the
# successor of its argument.
_SUCCESSOR_FACTOR = 2.0**-53 * (1 + 2.0**-52)


@jit_internal
def round_up(value: float) -> float:
    """An upper bound on every real number that rounds to `value`."""
    value = max(value, -FLOAT64_MAX)
    return value + (abs(value) * _SUCCESSOR_FACTOR + SMALLEST_SUBNORMAL)


@jit_internal
def round_down(value: float) -> float:
    return -round_up(-value)


@jit_internal
def intersect(a: Bounds, b: Bounds) -> Bounds:
    """The intersection; if it is empty, the lower bound exceeds the upper."""
    return max(a[0], b[0]), min(a[1], b[1])


@jit_internal
def compute_hull(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


@jit_internal
def compute_magnitude(a: Bounds) -> float:
    return max(-a[0], a[1])


@jit_internal
def negate(a: Bounds) -> Bounds:
    return -a[1], -a[0]


@jit_internal
def absolute(a: Bounds) -> Bounds:
    return max(a[0], -a[1], 0.0), compute_magnitude(a)


@jit_internal
def _add_upward(a: float, b: float) -> float:
    total = a + b
    # Knuth's two-sum gives the rounding error exactly, or NaN after an overflow.
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    return total if error <= 0 else round_up(total)


@jit_internal
def add(a: Bounds, b: Bounds) -> Bounds:
    return -_add_upward(-a[0], -b[0]), _add_upward(a[1], b[1])


@jit_internal
def add_rounded(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0] + b[0], FLOAT64_MAX), max(a[1] + b[1], -FLOAT64_MAX)


@jit_internal
def _fits_float32(value: float) -> bool:
    """Whether `value` fits float32. The product of two such values is exact in float64."""
    return np.float64(np.float32(value)) == value


@jit_internal
def _enclose_nearest(value: float, is_exact: bool) -> Bounds:
    if is_exact:
        return min(value, FLOAT64_MAX), max(value, -FLOAT64_MAX)
    return round_down(value), round_up(value)


@jit_internal
def _multiply_endpoints(x: float, y: float, is_rounded: bool) -> Bounds:
    if x == 0 or y == 0:
        return 0.0, 0.0
    return _enclose_nearest(x * y, is_rounded | (_fits_float32(x) & _fits_float32(y)))


@jit_internal
def multiply(a: Bounds, b: Bounds, is_rounded: bool) -> Bounds:
    result = math.inf, -math.inf
    for x in a:
        for y in b:
            result = compute_hull(result, _multiply_endpoints(x, y, is_rounded))
    return result


@jit_internal
def scale(factor: float, a: Bounds) -> Bounds:
    """A faster `multiply` for a finite `factor`, which does not detect exact results."""
    if factor == 0:
        return 0.0, 0.0
    first, second = factor * a[0], factor * a[1]
    return round_down(min(first, second)), round_up(max(first, second))


@jit_internal
def square(a: Bounds, is_rounded: bool) -> Bounds:
    low, high = absolute(a)
    return (
        max(_multiply_endpoints(low, low, is_rounded)[0], 0.0),
        _multiply_endpoints(high, high, is_rounded)[1],
    )


@jit_internal
def divide(a: Bounds, b: Bounds, is_rounded: bool) -> Bounds:
    if not (b[0] > 0 or b[1] < 0) or b[0] > b[1]:
        return UNBOUNDED
    result = math.inf, -math.inf
    for x in a:
        for y in b:
            # The quotient of two infinite endpoints lies between those of the other corners.
            is_zero = (x == 0) | (abs(y) == math.inf)
            quotient = 0.0 if is_zero else x / y
            is_exact = _fits_float32(quotient) & _fits_float32(y) & (quotient * y == x)
            enclosure = _enclose_nearest(quotient, is_rounded | is_zero | is_exact)
            result = compute_hull(result, enclosure)
    return result


@jit_internal
def _enclose_root(value: float, is_rounded: bool) -> Bounds:
    radicand = max(value, 0.0)
    root = np.sqrt(radicand)  # IEEE 754 rounds this correctly.
    return _enclose_nearest(root, is_rounded | (_fits_float32(root) & (root * root == radicand)))


@jit_internal
def sqrt(a: Bounds, is_rounded: bool) -> Bounds:
    return _enclose_root(a[0], is_rounded)[0], _enclose_root(a[1], is_rounded)[1]


@jit_internal
def round_to_float32(a: Bounds) -> Bounds:
    low, high = np.float64(np.float32(a[0])), np.float64(np.float32(a[1]))
    return min(low, FLOAT32_MAX), max(high, -FLOAT32_MAX)
