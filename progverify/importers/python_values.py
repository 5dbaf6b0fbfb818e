"""The values of a Python policy: constants, and symbolic expressions of the sensors."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from progverify.errors import InputError
from progverify.importers.target import build_sensor_value
from progverify.syntax import nodes
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import BOOL, Expr
from progverify.syntax.typed import Symbol
from progverify.transforms.holes import build_numeral

# A bool, int, float or str; a tuple or dict of values; or an instance of a class in this module.
# A list is a tuple, since nothing can mutate it.
Value = Any


class Kind(Enum):
    NUMBER = auto()
    BOOLEAN = auto()
    STRING = auto()


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A value that depends on the sensors. `expr` cannot fault, except by overflow.

    A string is one of `labels`, each an enum value. `sensor` is set for a sensor's own reading.
    A number that `has_boolean_origin` may be a `numpy.bool` in Python, as a product of two is.
    """

    expr: Expr
    kind: Kind
    labels: frozenset[str] = frozenset()
    sensor: Symbol | None = None
    has_boolean_origin: bool = False


@dataclass(frozen=True)
class EnumReading:
    """A reading of an enum sensor: its name where it meets a string, and otherwise its index."""

    sensor: Symbol
    index: int


@dataclass(frozen=True, eq=False)
class Observation:
    """The argument of a function that takes all the sensors, which it reads by index or by name."""

    items: tuple[Value, ...]
    by_name: Mapping[str, Value]


@dataclass(frozen=True)
class LibraryName:
    """A module, or a function of one, by its qualified name."""

    name: str


@dataclass(frozen=True)
class Undefined:
    """The value of a variable that cannot be read. `reason` completes "the variable ..."."""

    reason: str


class ObservationUseError(InputError):
    """An `Observation` is used as a single value."""


def build_symbolic_reading(sensor: Symbol) -> Symbolic:
    kind = Kind.BOOLEAN if sensor.type == BOOL else Kind.NUMBER
    labels = frozenset(sensor.type.members)
    return Symbolic(nodes.Name(sensor.name), Kind.STRING if labels else kind, labels, sensor)


def describe_value(value: Value) -> str:
    match value:
        case Symbolic():
            return f"a {value.kind.name.lower()} that depends on the sensors"
        case tuple():
            return f"a sequence of length {len(value)}"
        case dict():
            return "a dict"
        case Observation():
            return "the sequence of all sensors"
        case LibraryName():
            return f"`{value.name}`"
        case bool() | int() | float() | str() | None:
            return f"`{repr(value)[:40]}`"
    return "a function"


def make_type_error(expected: str, value: Value) -> InputError:
    error_type = ObservationUseError if isinstance(value, Observation) else InputError
    return error_type(f"expected {expected}, but this is {describe_value(value)}")


def is_boolean(value: Value) -> bool:
    return isinstance(value, bool) or (isinstance(value, Symbolic) and value.kind is Kind.BOOLEAN)


def may_be_boolean(value: Value) -> bool:
    """Whether `value`, or an item of it, may be a `numpy.bool`, whose arithmetic is not `int`'s."""
    if isinstance(value, tuple | Observation):
        return any(map(may_be_boolean, to_sequence(value)))
    return is_boolean(value) or (isinstance(value, Symbolic) and value.has_boolean_origin)


def mark_boolean_origin(number: Value) -> Value:
    """`number`, such that `may_be_boolean` holds for it unless it is a constant beyond 0 and 1."""
    if isinstance(number, Symbolic):
        return replace(number, has_boolean_origin=True)
    return bool(number) if number in (0, 1) else number


def is_string(value: Value) -> bool:
    """Whether `value` is a string and nothing else, unlike the reading of an enum sensor."""
    if isinstance(value, Symbolic):
        return value.kind is Kind.STRING and value.sensor is None
    return isinstance(value, str)


def is_enum_reading(value: Value) -> bool:
    return isinstance(value, EnumReading) or (
        isinstance(value, Symbolic) and value.kind is Kind.STRING and value.sensor is not None
    )


def compute_constant(function: Callable[..., Any], *arguments: Any) -> bool | int | float:
    """Apply `function` in Python's arithmetic. The result must be exact as a float64."""
    try:
        result = function(*arguments)
    except (ArithmeticError, ValueError) as error:
        raise InputError(f"this raises {type(error).__name__}: {error}") from None
    if isinstance(result, int) and abs(result) > MAX_INTEGER:
        raise InputError("this integer is beyond 2^53", hint="write it as a float")
    if isinstance(result, complex) or not math.isfinite(result):
        raise InputError(f"this is {result}, and a controller has only finite real numbers")
    return result


def to_number(value: Value) -> int | float | Symbolic:
    match value:
        case bool():
            return int(value)
        case int() | float() | Symbolic(kind=Kind.NUMBER):
            return value
        case EnumReading():
            return value.index
        case Symbolic(kind=Kind.BOOLEAN):
            return Symbolic(
                nodes.If(((value.expr, build_numeral(1)),), build_numeral(0)), Kind.NUMBER
            )
        case Symbolic(sensor=Symbol() as sensor):
            return Symbolic(build_sensor_value(sensor), Kind.NUMBER)
    raise make_type_error("a number", value)


def to_boolean(value: Value) -> bool | Symbolic:
    """The truth value of a boolean or a number."""
    if is_boolean(value):
        return value
    if is_enum_reading(value):
        raise InputError("an enum sensor has no truth value", hint="compare it with a value")
    if isinstance(number := to_number(value), Symbolic):
        return Symbolic(nodes.Chain((number.expr, build_numeral(0)), ("!=",)), Kind.BOOLEAN)
    return bool(number)


def to_sequence(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, tuple | Observation):
        raise make_type_error("a sequence", value)
    return value if isinstance(value, tuple) else value.items


def to_integer_constant(value: Value) -> int:
    if not isinstance(value, int):
        raise make_type_error("a constant integer", value)
    return value


def to_expression(value: bool | int | float | Symbolic) -> Expr:
    if isinstance(value, Symbolic):
        return value.expr
    return nodes.Boolean(value) if isinstance(value, bool) else build_numeral(value)


def negate_condition(condition: bool | Symbolic) -> bool | Symbolic:
    if isinstance(condition, Symbolic):
        return Symbolic(nodes.Unary("not", condition.expr), Kind.BOOLEAN)
    return not condition


def build_chain(left: Expr, operator: str, right: Expr) -> Expr:
    """`left operator right`. It extends `left` if that is a chain of the same precedence."""
    for group in (("+", "-"), ("*", "/"), ("and",), ("or",)):
        if isinstance(left, nodes.Chain) and operator in group and left.operators[0] in group:
            return nodes.Chain((*left.operands, right), (*left.operators, operator))
    return nodes.Chain((left, right), (operator,))


def join_conditions(left: bool | Symbolic, operator: str, right: bool | Symbolic) -> Value:
    """`left and right`, or `left or right`."""
    if isinstance(left, Symbolic) and isinstance(right, Symbolic):
        return Symbolic(build_chain(left.expr, operator, right.expr), Kind.BOOLEAN)
    constant, other = (right, left) if isinstance(left, Symbolic) else (left, right)
    return other if constant == (operator == "and") else constant
