"""Float64 arithmetic, as in the policy: a result is finite, or the operation is a fault."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from functools import reduce

from progverify.domains.exact import ExactNumber, round_to_nearest
from progverify.domains.operators import (
    FLOAT32_OVERFLOW,
    ArithmeticFaultError,
    Matrix,
    NumberDomain,
    OverflowFaultError,
)


def _to_finite_float(value: float | ExactNumber) -> float:
    result = float(value) if isinstance(value, int | float) else round_to_nearest(value)
    if not math.isfinite(result):
        raise OverflowFaultError("overflow")
    return result


def _add_fault_checks(
    function: Callable[..., float], domain_error_message: str = ""
) -> Callable[..., float]:
    def apply(*values: float) -> float:
        try:
            return _to_finite_float(function(*values))
        except OverflowError:
            raise OverflowFaultError("overflow") from None
        except ZeroDivisionError, ValueError:
            raise ArithmeticFaultError(domain_error_message) from None

    return apply


def _round_to_float32(value: float) -> float:
    if abs(value) >= FLOAT32_OVERFLOW:
        raise OverflowFaultError("overflow in float32")
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _sign(value: float) -> float:
    if value > 0:
        return 1.0
    return -1.0 if value < 0 else 0.0


def _multiply_matrix(rows: Matrix, vector: Sequence[float]) -> list[float]:
    """Sum from left to right, which `sum` does not. After an overflow a sum stays non-finite."""
    return [reduce(operator.add, map(operator.mul, row, vector, strict=True)) for row in rows]


FLOAT64 = NumberDomain(
    _to_finite_float,
    {
        "add": _add_fault_checks(operator.add),
        "sub": _add_fault_checks(operator.sub),
        "mul": _add_fault_checks(operator.mul),
        "div": _add_fault_checks(operator.truediv, "division by zero"),
        "neg": operator.neg,
        "square": _add_fault_checks(lambda a: a * a),
        "pi": lambda: math.pi,
        "abs": abs,
        "sign": _sign,
        "min": min,
        "max": max,
        "floor": _add_fault_checks(math.floor),
        "round": _add_fault_checks(round),
        "mod": _add_fault_checks(operator.mod, "division by zero"),
        "sqrt": _add_fault_checks(math.sqrt, "square root of a negative number"),
        "exp": _add_fault_checks(math.exp),
        "log": _add_fault_checks(math.log, "logarithm of a number that is not positive"),
        "tanh": math.tanh,
        "sin": math.sin,
        "cos": math.cos,
        "tan": math.tan,
        "atan": math.atan,
        # Adding 0.0 turns -0.0 into 0.0. No other operator's value depends on the sign of zero.
        "atan2": lambda y, x: math.atan2(y + 0.0, x + 0.0),
        "float32": _round_to_float32,
        "lt": operator.lt,
        "le": operator.le,
        "eq": operator.eq,
    },
    _multiply_matrix,
)
