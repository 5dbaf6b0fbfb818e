"""The built-in, `math` and numpy names that a Python policy may use."""

import ast
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from progverify.errors import InputError
from progverify.importers.python_emitter import Emitter
from progverify.importers.python_operators import apply_binary, apply_power
from progverify.importers.python_values import (
    Kind,
    LibraryName,
    Symbolic,
    Value,
    compute_constant,
    mark_boolean_origin,
    may_be_boolean,
    to_boolean,
    to_expression,
    to_integer_constant,
    to_number,
    to_sequence,
)
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.transforms.holes import build_numeral

MODULES = ("math", "numpy")
_CONSTANTS = {f"{module}.{name}": getattr(math, name) for module in MODULES for name in ("pi", "e")}
_CONSTANTS["math.tau"] = math.tau
# The functions that raise an exception for some arguments of moderate size.
_PARTIAL_FUNCTIONS = ("sqrt", "log", "exp")
# The built-in functions that may return an argument, or a value of its type.
_TYPE_PRESERVING_FUNCTIONS = ("abs", "min", "max")


def _apply_function(
    name: str, function: Callable[..., Any], emitter: Emitter, *arguments: Value
) -> Value:
    """The controller's function `name`, which is Python's `function`."""
    numbers = [to_number(argument) for argument in arguments]
    if not any(isinstance(number, Symbolic) for number in numbers):
        return compute_constant(function, *numbers)
    call = nodes.Call(name, tuple(map(to_expression, numbers)))
    if name in _PARTIAL_FUNCTIONS:
        return emitter.bind_partial(f"{name}_value", call)
    return Symbolic(call, Kind.NUMBER)


def _apply_extremum(function: Callable[..., Any], emitter: Emitter, *arguments: Value) -> Value:
    items = to_sequence(arguments[0]) if len(arguments) == 1 else arguments
    emitter.count_steps(len(items))
    if len(items) == 1:
        return to_number(items[0])
    if not items:
        raise InputError(f"`{function.__name__}` of an empty sequence raises ValueError")
    return _apply_function(function.__name__, function, emitter, *items)


def _apply_atan2(emitter: Emitter, *arguments: Value) -> Value:
    """Python's `atan2(-0.0, -1)` is -pi, and a controller's is pi, as it has no negative zero."""
    if any(isinstance(argument, Symbolic) for argument in arguments) and not all(
        argument.sensor if isinstance(argument, Symbolic) else to_number(argument) != 0
        for argument in arguments
    ):
        raise InputError(
            "`atan2` depends on the sign of a zero argument, which a controller ignores",
            hint="each argument must be a sensor or a constant other than 0",
        )
    return _apply_function("atan2", math.atan2, emitter, *arguments)


def _build_ceiling(operand: Expr) -> Expr:
    return nodes.Unary("-", nodes.Call("floor", (nodes.Unary("-", operand),)))


def _apply_ceiling(_: Emitter, argument: Value) -> Value:
    if isinstance(number := to_number(argument), Symbolic):
        return Symbolic(_build_ceiling(number.expr), Kind.NUMBER)
    return compute_constant(math.ceil, number)


def _apply_truncation(emitter: Emitter, argument: Value) -> Value:
    if not isinstance(number := to_number(argument), Symbolic):
        return compute_constant(math.trunc, number)
    if argument.kind is not Kind.NUMBER:
        return number
    operand = emitter.bind_value("operand", number).expr
    is_negative = nodes.Chain((operand, build_numeral(0)), ("<",))
    floor = nodes.Call("floor", (operand,))
    return Symbolic(nodes.If(((is_negative, _build_ceiling(operand)),), floor), Kind.NUMBER)


def _convert_to_float(_: Emitter, argument: Value) -> Value:
    if isinstance(number := to_number(argument), Symbolic):
        return replace(number, has_boolean_origin=False)
    return float(number)


def _multiply_by(factor: float, emitter: Emitter, argument: Value) -> Value:
    return apply_binary(emitter, ast.Mult(), argument, factor)


def _build_range(emitter: Emitter, *arguments: Value) -> Value:
    bounds = [to_integer_constant(argument) for argument in arguments]
    emitter.count_steps(int(compute_constant(lambda: len(range(*bounds)))))
    return tuple(range(*bounds))


def _build_array(emitter: Emitter, argument: Value) -> Value:
    emitter.count_steps(len(items := to_sequence(argument)))
    return tuple(map(to_number, items))


class _Function(NamedTuple):
    apply: Callable[..., Value]
    min_argument_count: int = 1
    max_argument_count: int | None = 1


def _define_function(name: str, function: Callable[..., Any], arity: int = 1) -> _Function:
    return _Function(partial(_apply_function, name, function), arity, arity)


# Each function, with its qualified names.
_FUNCTIONS_BY_NAMES = {
    **{
        f"math.{name} numpy.{name}": _define_function(name, getattr(math, name))
        for name in (*_PARTIAL_FUNCTIONS, "sin", "cos", "tan", "tanh", "floor")
    },
    "math.atan numpy.arctan": _define_function("atan", math.atan),
    "math.atan2 numpy.arctan2": _Function(_apply_atan2, 2, 2),
    "abs math.fabs numpy.abs": _define_function("abs", abs),
    "round numpy.round": _define_function("round", round),
    "numpy.sign": _define_function("sign", lambda x: (x > 0) - (x < 0)),
    "numpy.clip": _define_function("clip", lambda x, low, high: min(max(x, low), high), 3),
    "numpy.minimum": _define_function("min", min, 2),
    "numpy.maximum": _define_function("max", max, 2),
    "min": _Function(partial(_apply_extremum, min), 1, None),
    "max": _Function(partial(_apply_extremum, max), 1, None),
    "math.ceil numpy.ceil": _Function(_apply_ceiling),
    "int math.trunc": _Function(_apply_truncation),
    "float": _Function(_convert_to_float),
    "bool": _Function(lambda _, argument: to_boolean(argument)),
    "pow math.pow": _Function(apply_power, 2, 2),
    "math.radians": _Function(partial(_multiply_by, math.pi / 180)),
    "math.degrees": _Function(partial(_multiply_by, 180 / math.pi)),
    "len": _Function(lambda _, argument: len(to_sequence(argument))),
    "range": _Function(_build_range, 1, 3),
    "numpy.array": _Function(_build_array),
}
_FUNCTIONS = {name: item for names, item in _FUNCTIONS_BY_NAMES.items() for name in names.split()}


def resolve_library_name(name: str) -> Value:
    """The value of the built-in or qualified `name`."""
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name in _FUNCTIONS:
        return LibraryName(name)
    module = name.rpartition(".")[0]
    names = [item for item in (*_FUNCTIONS, *_CONSTANTS) if item.rpartition(".")[0] == module]
    hint = f"the supported names are {', '.join(names)}" if names else None
    raise InputError(f"`{name[:60]}` cannot be imported", hint=hint)


def call_library_function(emitter: Emitter, name: str, arguments: list[Value]) -> Value:
    if name not in _FUNCTIONS:
        raise InputError(f"`{name}` is not a function")
    apply, min_count, max_count = _FUNCTIONS[name]
    if not min_count <= len(arguments) <= (max_count or len(arguments)):
        raise InputError(f"`{name}` with {len(arguments)} arguments cannot be imported")
    result = apply(emitter, *arguments)
    if name.startswith("numpy.") and may_be_boolean(tuple(arguments)):
        message = f"`{name}` of a boolean cannot be imported, as it may give a bool or a float16"
        raise InputError(message, hint="convert the argument with `float(...)`")
    if name in _TYPE_PRESERVING_FUNCTIONS and may_be_boolean(tuple(arguments)):
        return mark_boolean_origin(result)
    return result
