"""Python's operators: computed by Python on constants, and translated on symbolic values."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from progverify.errors import InputError
from progverify.importers.python_emitter import Emitter
from progverify.importers.python_values import (
    EnumReading,
    Kind,
    Symbolic,
    Value,
    build_chain,
    compute_constant,
    is_boolean,
    is_enum_reading,
    is_string,
    join_conditions,
    make_type_error,
    mark_boolean_origin,
    may_be_boolean,
    negate_condition,
    to_boolean,
    to_expression,
    to_number,
    to_sequence,
)
from progverify.importers.target import build_operator_chain
from progverify.syntax import nodes
from progverify.syntax.limits import MAX_EXPONENT
from progverify.syntax.nodes import Expr
from progverify.transforms.holes import build_numeral

_ARITHMETIC: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.Mod: ("%", operator.mod),
    ast.FloorDiv: ("//", operator.floordiv),
}
_RELATIONS: dict[type, tuple[str, Callable[[Any, Any], bool]]] = {
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
}
_CONNECTIVES: dict[type, str] = {ast.BitAnd: "and", ast.BitOr: "or"}
_UNSUPPORTED_OPERATORS: dict[type, str] = {
    **{ast.MatMult: "@", ast.LShift: "<<", ast.RShift: ">>", ast.BitXor: "^"},
    **{ast.Invert: "~", ast.Is: "is", ast.IsNot: "is not"},
}


def _reject_unsupported(node: ast.AST) -> None:
    if text := _UNSUPPORTED_OPERATORS.get(type(node)):
        raise InputError(f"the operator `{text}` cannot be imported")


def apply_power(emitter: Emitter, base: Value, exponent: Value) -> Value:
    base, exponent = to_number(base), to_number(exponent)
    if isinstance(exponent, Symbolic):
        raise make_type_error("a constant exponent", exponent)
    if not isinstance(base, Symbolic):
        # In floats first, since a huge integer power would take too long to compute.
        compute_constant(operator.pow, float(base), exponent)
        return compute_constant(operator.pow, base, exponent)
    emitter.has_power = True
    if exponent == 0.5:
        return emitter.bind_partial("root", nodes.Call("sqrt", (base.expr,)))
    if not float(exponent).is_integer() or abs(exponent) > MAX_EXPONENT:
        raise make_type_error(f"an exponent of 0.5, or an integer up to {MAX_EXPONENT}", exponent)
    power = nodes.Power(base.expr, build_numeral(exponent))
    return emitter.bind_partial("power", power) if exponent < 0 else Symbolic(power, Kind.NUMBER)


def _build_arithmetic(left: Expr, symbol: str, right: Expr) -> Expr:
    if symbol not in ("%", "//"):
        return build_chain(left, symbol, right)
    remainder = nodes.Call("mod", (left, right))
    if symbol == "%":
        return remainder
    # As in CPython: `1 // 0.1` is 9, although `floor(1 / 0.1)` is 10.
    return nodes.Call("round", (build_chain(build_chain(left, "-", remainder), "/", right),))


def apply_binary(emitter: Emitter, node: ast.operator, left: Value, right: Value) -> Value:
    _reject_unsupported(node)
    if isinstance(node, ast.Pow):
        return apply_power(emitter, left, right)
    if connective := _CONNECTIVES.get(type(node)):
        for operand in (operand for operand in (left, right) if not is_boolean(operand)):
            raise make_type_error("a boolean", operand)
        return join_conditions(left, connective, right)
    symbol, function = _ARITHMETIC[type(node)]
    result = _apply_arithmetic(emitter, symbol, function, to_number(left), to_number(right))
    if not (may_be_boolean(left) and may_be_boolean(right)):
        return result
    if symbol == "+":
        message = "`+` of two booleans is a sum in Python, and a logical `or` in numpy"
        raise InputError(message, hint="convert one of them with `int(...)`")
    return mark_boolean_origin(result) if symbol == "*" else result


def _apply_arithmetic(
    emitter: Emitter, symbol: str, function: Callable[[Any, Any], Any], left: Value, right: Value
) -> Value:
    if not (isinstance(left, Symbolic) or isinstance(right, Symbolic)):
        return compute_constant(function, left, right)
    if symbol == "//":
        left, right = emitter.bind_value("operand", (left, right))
    expr = _build_arithmetic(to_expression(left), symbol, to_expression(right))
    if symbol in ("/", "%", "//") and (isinstance(right, Symbolic) or right == 0):
        return emitter.bind_partial("remainder" if symbol == "%" else "quotient", expr)
    return Symbolic(expr, Kind.NUMBER)


def apply_unary(node: ast.unaryop, operand: Value) -> Value:
    _reject_unsupported(node)
    if isinstance(node, ast.Not):
        return negate_condition(to_boolean(operand))
    number = to_number(operand)
    if isinstance(node, ast.UAdd):
        return number
    if isinstance(number, Symbolic):
        return Symbolic(nodes.Unary("-", number.expr), Kind.NUMBER)
    return -number


def _compare_strings(emitter: Emitter, left: Value, right: Value) -> bool | Symbolic:
    """Whether `left` equals `right`."""
    left, right = (
        item.sensor.type.members[item.index] if isinstance(item, EnumReading) else item
        for item in (left, right)
    )
    if isinstance(left, str) and isinstance(right, str):
        return left == right
    first, second = emitter.to_label(left), emitter.to_label(right)
    if first.labels & second.labels:
        return Symbolic(nodes.Chain((first.expr, second.expr), ("==",)), Kind.BOOLEAN)
    if sensor := first.sensor or second.sensor:
        message = f"`{sensor.name}` never has the value that it is compared with"
        raise InputError(message, hint=f"its values are {', '.join(sensor.type.members)}")
    return False


def apply_comparison(emitter: Emitter, node: ast.cmpop, left: Value, right: Value) -> Value:
    _reject_unsupported(node)
    if isinstance(node, ast.In | ast.NotIn):
        left = emitter.bind_value("item", left)
        emitter.count_steps(len(items := to_sequence(right)))
        matches = [apply_comparison(emitter, ast.Eq(), left, item) for item in items]
        tests = [match.expr for match in matches if isinstance(match, Symbolic)]
        is_member: bool | Symbolic = True in matches
        if tests and not is_member:
            is_member = Symbolic(build_operator_chain("or", tests), Kind.BOOLEAN)
        return is_member if isinstance(node, ast.In) else negate_condition(is_member)
    symbol, function = _RELATIONS[type(node)]
    if is_string(left) or is_string(right):
        if symbol not in ("==", "!="):
            raise InputError(f"`{symbol}` of strings cannot be imported")
        is_equal = _compare_strings(emitter, left, right)
        return is_equal if symbol == "==" else negate_condition(is_equal)
    if all(is_enum_reading(item) for item in (left, right)) and (
        left.sensor.type != right.sensor.type
    ):
        raise InputError("this compares sensors of two different enumerations")
    left, right = to_number(left), to_number(right)
    if isinstance(left, Symbolic) or isinstance(right, Symbolic):
        return Symbolic(
            nodes.Chain((to_expression(left), to_expression(right)), (symbol,)), Kind.BOOLEAN
        )
    return function(left, right)
