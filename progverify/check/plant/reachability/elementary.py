"""Rigorous enclosures of the elementary functions, from IEEE 754 arithmetic alone.

Each function reduces its argument and sums a truncated series. With u = 2^-53, Horner's rule on n
coefficients errs by at most (2n + 1)u times the sum of the terms' magnitudes. Here n <= 15, that
sum is under 2.1 times the result, and truncation costs under u: a relative error under 70u.
"""

import math

import numpy as np

from progverify.check.plant.reachability import bounds
from progverify.check.plant.reachability.bounds import EXACT, UNBOUNDED, Bounds
from progverify.domains.intervals import Array
from progverify.floating_point import SMALLEST_SUBNORMAL
from progverify.jit.intrinsics import jit_internal, to_int64

# 256u, which leaves room for the few operations round a series.
_SERIES_ERROR = 2.0**-45
# Subtracting the nearest multiple of a float64 constant from x errs by under 4u*|x|. This is twice
# that.
_REDUCTION_ERROR = 2.0**-50
_UNDERFLOW_ERROR = 2.0**-1000
# Beyond this magnitude, sin and cos are enclosed by [-1, 1].
_MAX_ANGLE = 2.0**40
_LN2 = 0.6931471805599453
_HALF_PI = math.pi / 2
_HALF_PI_BOUNDS = (_HALF_PI, math.nextafter(_HALF_PI, 2))
UNIT_RANGE = (-1.0, 1.0)

# Coefficients from the highest degree down.
_EXP_SERIES = np.array([1 / math.factorial(k) for k in reversed(range(15))])
_SIN_SERIES = np.array([1 / math.factorial(2 * k + 1) for k in reversed(range(9))])
_COS_SERIES = np.array([1 / math.factorial(2 * k) for k in reversed(range(10))])
_ATAN_SERIES = np.array([1 / (2 * k + 1) for k in reversed(range(13))])
_MAX_HALF_EXPONENT = 600
_POWERS_OF_TWO = np.ldexp(1.0, np.arange(-_MAX_HALF_EXPONENT, _MAX_HALF_EXPONENT + 1))


@jit_internal
def _sum_series(coefficients: Array, x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@jit_internal
def _widen_value(value: float, extra_error: float) -> Bounds:
    """Enclose a result that differs from `value` by a series' error plus `extra_error`."""
    error = abs(value) * _SERIES_ERROR + extra_error + _UNDERFLOW_ERROR
    return bounds.round_down(value - error), bounds.round_up(value + error)


@jit_internal
def _enclose_exp_at(x: float) -> Bounds:
    # Beyond these limits, the bounds are 0 and the least subnormal, or FLOAT64_MAX and infinity.
    x = min(max(x, -800.0), 800.0)
    multiple = np.rint(x / _LN2)
    mantissa = _sum_series(_EXP_SERIES, x - multiple * _LN2)
    low, high = _widen_value(mantissa, mantissa * abs(x) * _REDUCTION_ERROR)
    exponent = int(multiple)
    first = _POWERS_OF_TWO[_MAX_HALF_EXPONENT + exponent // 2]
    second = _POWERS_OF_TWO[_MAX_HALF_EXPONENT + exponent - exponent // 2]
    low, high = bounds.round_down(low * first * second), bounds.round_up(high * first * second)
    return max(low, 1.0 if x >= 0 else 0.0), min(high, 1.0 if x <= 0 else math.inf)


@jit_internal
def enclose_exp(a: Bounds) -> Bounds:
    at_low = _enclose_exp_at(a[0])
    return at_low if a[0] == a[1] else (at_low[0], _enclose_exp_at(a[1])[1])


@jit_internal
def _enclose_log_at(x: float) -> Bounds:
    """log(m * 2^e) = 2*atanh((m - 1)/(m + 1)) + e*log(2), for m within a factor 1.43 of 1."""
    if x == 1:
        return 0.0, 0.0
    if x == math.inf:
        return 0.0, x
    mantissa, exponent = math.frexp(x)
    if mantissa < 0.7:
        mantissa, exponent = 2 * mantissa, exponent - 1
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 2 * ratio * _sum_series(_ATAN_SERIES, ratio * ratio)
    return _widen_value(series + exponent * _LN2, abs(exponent) * _SERIES_ERROR)


@jit_internal
def enclose_log(a: Bounds) -> Bounds:
    high = _enclose_log_at(max(a[1], SMALLEST_SUBNORMAL))[1]
    return (_enclose_log_at(a[0])[0], high) if a[0] > 0 else (-math.inf, max(high, 0.0))


@jit_internal
def _enclose_tanh_at(x: float) -> Bounds:
    if x == 0:
        return 0.0, 0.0
    if abs(x) <= 0.75:
        sinh = x * _sum_series(_SIN_SERIES, x * x)
        return _widen_value(sinh / _sum_series(_COS_SERIES, x * x), 0.0)
    low, high = _enclose_exp_at(2 * abs(x))
    # These three operations err by under 4u of a result that is above 0.6.
    result = (
        _widen_value(1 - 2 / (low + 1), 0.0)[0],
        min(_widen_value(1 - 2 / (high + 1), 0.0)[1], 1.0),
    )
    return result if x > 0 else bounds.negate(result)


@jit_internal
def enclose_tanh(a: Bounds) -> Bounds:
    at_low = _enclose_tanh_at(a[0])
    return at_low if a[0] == a[1] else (at_low[0], _enclose_tanh_at(a[1])[1])


@jit_internal
def _enclose_sinusoid_at(x: float, quarter_turns: int) -> Bounds:
    multiple = np.rint(x / _HALF_PI)
    angle = x - multiple * _HALF_PI
    quadrant = (int(multiple) + quarter_turns) % 4
    if quadrant % 2:
        value = _sum_series(_COS_SERIES, -angle * angle)
    else:
        value = angle * _sum_series(_SIN_SERIES, -angle * angle)
    if x == 0:
        return value, value
    return _widen_value(value if quadrant < 2 else -value, abs(x) * _REDUCTION_ERROR)


@jit_internal
def _enclose_sinusoid(a: Bounds, quarter_turns: int) -> Bounds:
    """Enclose sin(x + quarter_turns*pi/2), which is monotone between multiples of pi/2."""
    if not max(abs(a[0]), abs(a[1])) < _MAX_ANGLE:
        return UNIT_RANGE
    low, high = _enclose_sinusoid_at(a[0], quarter_turns)
    if a[0] < a[1]:
        low, high = bounds.compute_hull((low, high), _enclose_sinusoid_at(a[1], quarter_turns))
        first = int(np.ceil((a[0] - abs(a[0]) * _REDUCTION_ERROR) / _HALF_PI)) + quarter_turns
        last = int(np.floor((a[1] + abs(a[1]) * _REDUCTION_ERROR) / _HALF_PI)) + quarter_turns
        if first + (1 - first) % 4 <= last:
            high = 1.0
        if first + (3 - first) % 4 <= last:
            low = -1.0
    return bounds.intersect((low, high), UNIT_RANGE)


@jit_internal
def enclose_sin(a: Bounds) -> Bounds:
    return _enclose_sinusoid(a, to_int64(0))


@jit_internal
def enclose_cos(a: Bounds) -> Bounds:
    return _enclose_sinusoid(a, to_int64(1))


@jit_internal
def _enclose_tan_at(x: float) -> Bounds:
    return bounds.divide(enclose_sin((x, x)), enclose_cos((x, x)), EXACT)


@jit_internal
def enclose_tan(a: Bounds) -> Bounds:
    low, high = enclose_cos(a)
    if not (low > 0 or high < 0):
        return UNBOUNDED
    at_low = _enclose_tan_at(a[0])
    return at_low if a[0] == a[1] else (at_low[0], _enclose_tan_at(a[1])[1])


@jit_internal
def _enclose_atan_at(x: float) -> Bounds:
    if x == 0:
        return 0.0, 0.0
    tangent = abs(x) if abs(x) <= 1 else 1 / abs(x)
    for _ in range(2):  # Halves the angle.
        tangent /= 1 + np.sqrt(1 + tangent * tangent)
    angle = 4 * tangent * _sum_series(_ATAN_SERIES, -tangent * tangent)
    low, high = _widen_value(angle if abs(x) <= 1 else _HALF_PI - angle, 0.0)
    result = low, min(high, _HALF_PI_BOUNDS[1])
    return result if x > 0 else bounds.negate(result)


@jit_internal
def enclose_atan(a: Bounds) -> Bounds:
    at_low = _enclose_atan_at(a[0])
    return at_low if a[0] == a[1] else (at_low[0], _enclose_atan_at(a[1])[1])


@jit_internal
def enclose_atan2(y: Bounds, x: Bounds) -> Bounds:
    full_range = -2 * _HALF_PI_BOUNDS[1], 2 * _HALF_PI_BOUNDS[1]
    if x[0] > 0:
        return enclose_atan(bounds.divide(y, x, EXACT))
    if not (y[0] > 0 or y[1] < 0):
        return full_range
    axis_angle = _HALF_PI_BOUNDS if y[0] > 0 else bounds.negate(_HALF_PI_BOUNDS)
    deviation = bounds.negate(enclose_atan(bounds.divide(x, y, EXACT)))
    return bounds.intersect(bounds.add(axis_angle, deviation), full_range)
