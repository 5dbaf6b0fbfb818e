"""The inequalities that a condition requires, such as `x <= 1` in `t >= 5 implies x <= 1`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeGuard

from progverify.syntax import nodes, typed
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import Expr

_INEQUALITIES = frozenset(("<", "<=", ">", ">="))


@dataclass(frozen=True)
class Inequality:
    """The condition requires `left relation right` wherever all of `premises` are true."""

    premises: tuple[Expr, ...]
    left: Expr
    relation: str
    right: Expr

    def format_text(self) -> str:
        operands = self.left.syntax, self.right.syntax
        return format_expression(nodes.Chain(operands, (self.relation,)))


def _is_written_chain(expr: Expr) -> TypeGuard[typed.Chain]:
    """Whether `expr` is a chain as the user wrote it, rather than the expansion of an array."""
    return (
        isinstance(expr, typed.Chain)
        and isinstance(expr.syntax, nodes.Chain)
        and expr.syntax.operators == expr.operators
    )


def iter_inequalities(condition: Expr, premises: tuple[Expr, ...] = ()) -> Iterator[Inequality]:
    if not _is_written_chain(condition):
        return
    operands, operators = condition.operands, condition.operators
    if operators[0] == "and":
        for operand in operands:
            yield from iter_inequalities(operand, premises)
    elif operators[0] == "implies":
        yield from iter_inequalities(operands[-1], premises + operands[:-1])
    elif _INEQUALITIES.issuperset(operators):
        for relation, (left, right) in zip(operators, pairwise(operands), strict=True):
            yield Inequality(premises, left, relation, right)


def replace_limits(condition: Expr, replace_limit: Callable[[Expr, int], Expr]) -> Expr:
    """Apply `replace_limit` to the outer operands of each chain of `iter_inequalities`.

    Its second argument is 1 if a greater operand makes `condition` weaker, and otherwise -1.
    """
    if not _is_written_chain(condition):
        return condition
    operands, operators = list(condition.operands), condition.operators
    if operators[0] == "and":
        operands = [replace_limits(operand, replace_limit) for operand in operands]
    elif operators[0] == "implies":
        operands[-1] = replace_limits(operands[-1], replace_limit)
    elif _INEQUALITIES.issuperset(operators):
        operands[0] = replace_limit(operands[0], -1 if "<" in operators[0] else 1)
        operands[-1] = replace_limit(operands[-1], 1 if "<" in operators[-1] else -1)
    syntax = nodes.Chain(tuple(operand.syntax for operand in operands), operators)
    return typed.Chain(condition.type, syntax, tuple(operands), operators)
