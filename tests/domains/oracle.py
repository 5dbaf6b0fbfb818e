"""An oracle for the numeric operators, on `Fraction` and Arb, that shares no code with them."""

import math
import operator
import sys
from fractions import Fraction

from flint import arb, ctx, fmpq

ORACLE_BITS = 256
MIN_SUBNORMAL = math.ulp(0.0)
FLOAT64_MAX = sys.float_info.max
# Zeros, ties, subnormals, the limits of float64 and float32, and values near multiples of pi/2.
EDGE_MAGNITUDES = [
    *(0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, math.pi / 2, math.pi),
    *(MIN_SUBNORMAL, 3 * MIN_SUBNORMAL, sys.float_info.min, 2.0**53, FLOAT64_MAX),
    *(2.0**-150, 3 * 2.0**-150, 1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**128 - 2.0**103),
]
# exp(x) is far outside the range of float64 for larger |x|, and is too long for a `Fraction`.
MAX_EXP_ARGUMENT = 2000


def round_to_float32(value):
    """Round to 24 bits, ties to even, with float32's subnormals and no largest exponent."""
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    if abs(value) < Fraction(2) ** exponent:
        exponent -= 1
    quantum = Fraction(2) ** max(exponent - 23, -149)
    return round(value / quantum) * quantum


def compute_sign(value):
    return value / abs(value) if value else 0


RATIONAL_OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "mod")},
    "div": operator.truediv,
    "square": lambda value: value * value,
    "sign": compute_sign,
    "min": min,
    "max": max,
    "floor": math.floor,
    "round": round,
    "float32": round_to_float32,
}


def to_rational(value):
    """Convert an `fmpq`, or an `arb` of radius 0, to a `Fraction`."""
    if isinstance(value, fmpq):
        return Fraction(int(value.p), int(value.q))
    mantissa, exponent = value.man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def to_rational_bounds(value):
    if isinstance(value, fmpq):
        return to_rational(value), to_rational(value)
    midpoint, radius = to_rational(value.mid()), to_rational(value.rad())
    return midpoint - radius, midpoint + radius


def enclose_expected(name, *arguments):
    """Return tight rational bounds on the result of operator `name`, or None if it is undefined."""
    rationals = [Fraction(argument) for argument in arguments]
    if name in RATIONAL_OPERATORS:
        try:
            result = Fraction(RATIONAL_OPERATORS[name](*rationals))
        except ZeroDivisionError:
            return None
        return result, result
    with ctx.workprec(ORACLE_BITS):
        ball = getattr(arb, name)(*(arb(fmpq(*value.as_integer_ratio())) for value in rationals))
    return to_rational_bounds(ball) if ball.is_finite() else None


def is_overlapping(first_bounds, second_bounds):
    return first_bounds[0] <= second_bounds[1] and second_bounds[0] <= first_bounds[1]


def sample_float(rng, name):
    """Sample an argument for operator `name`: an edge case, a moderate value or any magnitude."""
    while True:
        magnitude = rng.choice(
            [
                rng.choice(EDGE_MAGNITUDES),
                rng.uniform(0, 8),
                math.ldexp(rng.random(), rng.randint(-1074, 1023)),
            ]
        )
        if name != "exp" or magnitude <= MAX_EXP_ARGUMENT:
            return rng.choice([-1, 1]) * magnitude
