"""Splits a bound on the maximum or minimum of an array into a bound on each element.

Provers handle half-spaces better than the nonsmooth `max`.
"""

from dataclasses import replace

from progverify.syntax import nodes, typed
from progverify.typecheck.expression_limits import walk_typed_expression


def split_extremum_bound(comparison: typed.Chain) -> list[typed.Expr]:
    """Return conjuncts that are equivalent to `comparison` in the exact plant, or else none."""
    if comparison.operators not in (("<",), ("<=",), (">",), (">=",)):
        return []
    functions = ("max", "min") if "<" in comparison.operators[0] else ("min", "max")
    for side, operand in enumerate(comparison.operands):
        match operand:
            case typed.Apply(syntax=nodes.Call(arguments=(_,))) if (
                operand.function == functions[side]
                and len(operand.arguments) > 1
                and _is_total(operand)
            ):
                other = comparison.operands[1 - side]
                return [
                    replace(comparison, operands=(other, element) if side else (element, other))
                    for element in operand.arguments
                ]
    return []


def _is_total(expr: typed.Expr) -> bool:
    """A conjunction short-circuits, so it could hide the fault of an element."""
    for node, _, _ in walk_typed_expression(expr):
        match node:
            case typed.Read() | typed.Literal() | typed.Prev():
                pass
            case typed.ProductRow() | typed.MatrixProduct():
                pass
            case typed.Apply(function="abs" | "neg" | "min" | "max"):
                pass
            case typed.Chain() if "/" not in node.operators:
                pass
            case _:
                return False
    return True
