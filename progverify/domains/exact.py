"""Exact real arithmetic: rationals, and Arb balls that enclose the other numbers."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import lru_cache
from typing import Any

from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from progverify.domains.operators import (
    FLOAT32_OVERFLOW,
    ArithmeticFaultError,
    Matrix,
    NumberDomain,
    OverflowFaultError,
)

ExactNumber = Any  # fmpq | arb
_EXACT_TYPES = (fmpq, arb)

# A polynomial plant doubles a rational's bit length at every step, so longer ones become balls.
MAX_RATIONAL_BITS = 2**15
# A ball loses up to a few bits of precision at each step of an unstable plant.
BALL_BITS = 2**13
_PRECISION_BITS = ContextVar("bits", default=BALL_BITS)


class PrecisionError(Exception):
    """A ball is too wide to decide a comparison."""


@contextmanager
def use_precision(bits: int) -> Iterator[None]:
    """Set the precision of balls to `bits`. Fewer are faster, but raise `PrecisionError` sooner."""
    token = _PRECISION_BITS.set(bits)
    try:
        yield
    finally:
        _PRECISION_BITS.reset(token)


def get_precision() -> int:
    return _PRECISION_BITS.get()


def to_exact(value: float | Fraction | ExactNumber) -> ExactNumber:
    """Convert an int, a finite float or a Fraction without rounding."""
    if isinstance(value, _EXACT_TYPES):
        return value
    return fmpq(*value.as_integer_ratio())


def get_rational_bounds(value: ExactNumber) -> tuple[fmpq, fmpq]:
    """Return a rational lower bound and a rational upper bound of `value`."""
    if isinstance(value, fmpq):
        return value, value
    midpoint, radius = (_to_dyadic_rational(part) for part in (value.mid(), value.rad()))
    return midpoint - radius, midpoint + radius


def _to_dyadic_rational(point: arb) -> fmpq:
    if not point.is_finite():
        raise PrecisionError
    mantissa, exponent = point.man_exp()
    if abs(exponent) > 8 * MAX_RATIONAL_BITS:
        raise PrecisionError
    return fmpq(mantissa) * fmpq(2) ** int(exponent)


def _lift_piecewise_constant[Result](
    function: Callable[[fmpq], Result],
) -> Callable[[ExactNumber], Result]:
    """Extend a monotone function from rationals to balls on which it is constant."""

    def apply(value: ExactNumber) -> Result:
        if isinstance(value, fmpq):
            return function(value)
        low, high = (function(bound) for bound in get_rational_bounds(value))
        if low != high:
            raise PrecisionError
        return low

    return apply


def _rational_to_float(value: fmpq) -> float:
    try:
        return int(value.p) / int(value.q)  # Python rounds this quotient correctly.
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def round_to_nearest(value: ExactNumber) -> float:
    """The nearest float64, ties to even; infinite if it overflows."""
    return float(_lift_piecewise_constant(_rational_to_float)(value))


def approximate_float(value: ExactNumber) -> float:
    """A float64 approximation of `value`, with no guaranteed rounding direction."""
    return _rational_to_float(value) if isinstance(value, fmpq) else float(value.mid())


def round_down(value: ExactNumber) -> float:
    """A float64 lower bound of `value`; the greatest one if `value` is rational."""
    low = get_rational_bounds(value)[0]
    nearest = _rational_to_float(low)
    if nearest == -math.inf or (nearest != math.inf and to_exact(nearest) <= low):
        return nearest
    return math.nextafter(nearest, -math.inf)


def round_up(value: ExactNumber) -> float:
    """A float64 upper bound of `value`; the least one if `value` is rational."""
    return 0.0 - round_down(-get_rational_bounds(value)[1])


def to_fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def _evaluate_in_arb(function: Callable[..., arb], *values: ExactNumber) -> ExactNumber:
    # `ctx.workprec` would take longer than the operation.
    saved_precision, ctx.prec = ctx.prec, _PRECISION_BITS.get()
    try:
        result = function(*map(arb, values))
    finally:
        ctx.prec = saved_precision
    if not result.is_finite():
        raise PrecisionError
    if result.is_exact() and result.bits() < 64 and abs(result.man_exp()[1]) < 2048:
        return _to_dyadic_rational(result)
    return result


def _lift_field_operation(
    function: Callable[[ExactNumber, ExactNumber], ExactNumber],
) -> Callable[[ExactNumber, ExactNumber], ExactNumber]:
    def apply(a: ExactNumber, b: ExactNumber) -> ExactNumber:
        if isinstance(a, fmpq) and isinstance(b, fmpq):
            result = function(a, b)
            if result.height_bits() <= MAX_RATIONAL_BITS:
                return result
        return _evaluate_in_arb(function, a, b)

    return apply


add, sub, mul, _unchecked_div = map(
    _lift_field_operation, (operator.add, operator.sub, operator.mul, operator.truediv)
)
ZERO = fmpq(0)


def compare(a: ExactNumber, b: ExactNumber) -> int:
    """Return -1 if `a < b`, 0 if `a == b` and 1 if `a > b`."""
    if not (isinstance(a, fmpq) and isinstance(b, fmpq)):
        if a is b:
            return 0
        a, b = sub(a, b), 0
    if a < b:
        return -1
    if a > b:
        return 1
    if a == b:
        return 0
    raise PrecisionError


def _div(a: ExactNumber, b: ExactNumber) -> ExactNumber:
    if compare(b, ZERO) == 0:
        raise ArithmeticFaultError("division by zero")
    return _unchecked_div(a, b)


_floor = _lift_piecewise_constant(lambda value: fmpq(value.floor()))


def _mod(a: ExactNumber, b: ExactNumber) -> ExactNumber:
    return sub(a, mul(b, _floor(_div(a, b))))


def _sqrt(a: ExactNumber) -> ExactNumber:
    if compare(a, ZERO) < 0:
        raise ArithmeticFaultError("square root of a negative number")
    if isinstance(a, fmpq) and a.p.is_square() and a.q.is_square():
        return fmpq(a.p.isqrt(), a.q.isqrt())
    return _evaluate_in_arb(arb.sqrt, a)


def _log(a: ExactNumber) -> ExactNumber:
    if compare(a, ZERO) <= 0:
        raise ArithmeticFaultError("logarithm of a number that is not positive")
    return _evaluate_in_arb(arb.log, a)


@_lift_piecewise_constant
def _round_to_float32(value: fmpq) -> fmpq:
    if abs(value) >= to_exact(FLOAT32_OVERFLOW):
        raise OverflowFaultError("overflow in float32")
    exponent = math.frexp(round_down(abs(value)))[1]
    quantum = fmpq(2) ** max(exponent - 24, -149)
    return round(value / quantum) * quantum


def _lift_arb_function(method: Callable[..., arb]) -> Callable[..., ExactNumber]:
    return lambda *values: _evaluate_in_arb(method, *values)


@lru_cache(maxsize=16)
def _to_rational_matrix(rows: Matrix) -> fmpq_mat:
    return fmpq_mat([list(map(to_exact, row)) for row in rows])


@lru_cache(maxsize=16)
def _to_ball_matrix(rows: Matrix) -> arb_mat:
    return arb_mat(list(map(list, rows)))


def _multiply_matrix(rows: Matrix, vector: Sequence[ExactNumber]) -> list[ExactNumber]:
    """A row whose only balls have weight 0 is rational, as it would be without those terms."""
    rationals = [value if isinstance(value, fmpq) else ZERO for value in vector]
    products = (_to_rational_matrix(rows) * fmpq_mat(len(vector), 1, rationals)).entries()
    ball_products = [ZERO] * len(rows)
    if any(isinstance(value, arb) for value in vector):
        balls = [value if isinstance(value, arb) else 0 for value in vector]
        with ctx.workprec(_PRECISION_BITS.get()):
            entries = (_to_ball_matrix(rows) * arb_mat(len(vector), 1, balls)).entries()
        ball_products = [ZERO if entry.is_zero() else entry for entry in entries]
    return list(map(add, products, ball_products, strict=True))


EXACT = NumberDomain(
    to_exact,
    {
        "add": add,
        "sub": sub,
        "mul": mul,
        "div": _div,
        "neg": lambda a: sub(ZERO, a),
        "square": lambda a: mul(a, a),
        "pi": _lift_arb_function(arb.pi),
        "abs": lambda a: abs(a) if isinstance(a, fmpq) else _evaluate_in_arb(abs, a),
        "sign": lambda a: fmpq(compare(a, ZERO)),
        "min": lambda a, b: a if compare(a, b) <= 0 else b,
        "max": lambda a, b: a if compare(a, b) >= 0 else b,
        "floor": _floor,
        "round": _lift_piecewise_constant(lambda value: fmpq(round(to_fraction(value)))),
        "mod": _mod,
        "sqrt": _sqrt,
        "exp": _lift_arb_function(arb.exp),
        "log": _log,
        "tanh": _lift_arb_function(arb.tanh),
        "sin": _lift_arb_function(arb.sin),
        "cos": _lift_arb_function(arb.cos),
        "tan": _lift_arb_function(arb.tan),
        "atan": _lift_arb_function(arb.atan),
        "atan2": _lift_arb_function(arb.atan2),
        "float32": _round_to_float32,
        "lt": lambda a, b: compare(a, b) < 0,
        "le": lambda a, b: compare(a, b) <= 0,
        "eq": lambda a, b: compare(a, b) == 0,
    },
    _multiply_matrix,
)
