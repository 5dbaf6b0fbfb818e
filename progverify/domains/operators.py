"""The registry of numeric operators, and the definitions that every domain shares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

# The error allowed to the policy's `exp log tanh sin cos tan atan atan2`, in ulps. glibc, musl and
# Apple's libm all stay within 2. The functions are also assumed to respect their ranges: `sin`,
# `cos` and `tanh` are within [-1, 1], and `exp` is not negative.
LIBRARY_ULPS = 4

# The rows of a constant matrix.
Matrix = tuple[tuple[float, ...], ...]


class Rounding(Enum):
    """How the float64 result of an operation on float64 operands differs from the exact one."""

    NONE = auto()
    NEAREST = auto()
    LIBRARY = auto()


@dataclass(frozen=True)
class OperatorSignature:
    arity: int
    # "same" is int if every argument is an int, and real otherwise.
    result_type: Literal["same", "real", "int"]
    rounding: Rounding


OPERATORS = {
    "add": OperatorSignature(2, "same", Rounding.NEAREST),
    "sub": OperatorSignature(2, "same", Rounding.NEAREST),
    "mul": OperatorSignature(2, "same", Rounding.NEAREST),
    "div": OperatorSignature(2, "real", Rounding.NEAREST),
    "neg": OperatorSignature(1, "same", Rounding.NONE),
    "square": OperatorSignature(1, "same", Rounding.NEAREST),
    "pi": OperatorSignature(0, "real", Rounding.NEAREST),
    "abs": OperatorSignature(1, "same", Rounding.NONE),
    "sign": OperatorSignature(1, "int", Rounding.NONE),
    "min": OperatorSignature(2, "same", Rounding.NONE),
    "max": OperatorSignature(2, "same", Rounding.NONE),
    "floor": OperatorSignature(1, "int", Rounding.NONE),
    "round": OperatorSignature(1, "int", Rounding.NONE),
    "mod": OperatorSignature(2, "same", Rounding.NEAREST),
    "sqrt": OperatorSignature(1, "real", Rounding.NEAREST),
    "exp": OperatorSignature(1, "real", Rounding.LIBRARY),
    "log": OperatorSignature(1, "real", Rounding.LIBRARY),
    "tanh": OperatorSignature(1, "real", Rounding.LIBRARY),
    "sin": OperatorSignature(1, "real", Rounding.LIBRARY),
    "cos": OperatorSignature(1, "real", Rounding.LIBRARY),
    "tan": OperatorSignature(1, "real", Rounding.LIBRARY),
    "atan": OperatorSignature(1, "real", Rounding.LIBRARY),
    "atan2": OperatorSignature(2, "real", Rounding.LIBRARY),
    "float32": OperatorSignature(1, "real", Rounding.NONE),
}
INFIX_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
# The operators that are called by name. `clip` is `min` of `max`.
FUNCTION_NAMES = [
    name for name in OPERATORS if name not in (*INFIX_OPERATORS.values(), "neg", "square", "pi")
]

# Values of at least this magnitude round to infinity in float32.
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


class ArithmeticFaultError(Exception):
    """An operation has no result: a division by zero, a domain error or an overflow."""


class OverflowFaultError(ArithmeticFaultError):
    """A result is too large for its floating-point format."""


@dataclass(frozen=True)
class NumberDomain:
    """A concrete number representation and its operators."""

    # Converts an int, a float or an exact number to this representation.
    convert: Callable[[Any], Any]
    # `OPERATORS`, `lt`, `le` and `eq`. Each raises `ArithmeticFaultError` where it is undefined.
    operators: Mapping[str, Callable[..., Any]]
    # A matrix times a vector. If an element overflows, `convert` of that element raises the fault.
    multiply_matrix: Callable[[Matrix, Sequence[Any]], Sequence[Any]]
