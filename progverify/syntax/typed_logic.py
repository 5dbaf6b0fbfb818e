"""Constructors for typed boolean expressions. Each result can be printed."""

from collections.abc import Iterable

from progverify.syntax import nodes, typed
from progverify.syntax.nodes import BOOL, INT

TRUE, FALSE = (typed.Literal(BOOL, nodes.Boolean(value), value) for value in (True, False))


def build_integer(value: int) -> typed.Expr:
    return typed.Literal(INT, nodes.Integer(int(value)), int(value))


def to_expression(value: int | typed.Expr) -> typed.Expr:
    return build_integer(value) if isinstance(value, int) else value


def build_comparison(symbol: typed.Symbol, operator: str, value: int | typed.Expr) -> typed.Expr:
    """The expression `symbol operator value`, for an integer `symbol`."""
    left = typed.Read(INT, nodes.Name(symbol.name), symbol)
    right = to_expression(value)
    syntax = nodes.Chain((left.syntax, right.syntax), (operator,))
    return typed.Chain(BOOL, syntax, (left, right), (operator,))


def negate(condition: typed.Expr) -> typed.Expr:
    if isinstance(condition, typed.Apply) and condition.function == "not":
        return condition.arguments[0]
    syntax = nodes.Unary("not", condition.syntax, position=condition.syntax.position)
    return typed.Apply(BOOL, syntax, "not", (condition,))


def conjoin(conditions: Iterable[typed.Expr]) -> typed.Expr:
    return _join_conditions("and", conditions, identity=TRUE, absorbing=FALSE)


def disjoin(conditions: Iterable[typed.Expr]) -> typed.Expr:
    return _join_conditions("or", conditions, identity=FALSE, absorbing=TRUE)


def _join_conditions(
    operator: str, conditions: Iterable[typed.Expr], identity: typed.Expr, absorbing: typed.Expr
) -> typed.Expr:
    operands = tuple(condition for condition in conditions if condition is not identity)
    if not operands:
        return identity
    if len(operands) == 1 or operands[0] is absorbing:
        return operands[0]
    operators = (operator,) * (len(operands) - 1)
    syntax = nodes.Chain(
        tuple(operand.syntax for operand in operands),
        operators,
        position=operands[0].syntax.position,
    )
    return typed.Chain(BOOL, syntax, operands, operators)
