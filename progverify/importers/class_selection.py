"""Builds the expressions that turn a classifier's scores into the value of an action."""

from collections.abc import Sequence

from progverify.importers.definitions import Definitions
from progverify.importers.target import build_conditional, build_literal
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.syntax.typed import Symbol
from progverify.transforms.holes import build_numeral


def build_lookup(key: Expr, values: Sequence[tuple[float, float]], action: Symbol) -> Expr:
    """The value of `action` for `key`, which equals the first item of a pair in `values`."""
    *arms, (_, otherwise) = [
        (nodes.Chain((key, build_numeral(number)), ("==",)), build_literal(value, action))
        for number, value in values
    ]
    return nodes.If(tuple(arms), otherwise) if arms else otherwise


def build_argmax_selection(
    scores: Expr, values: Sequence[float], action: Symbol, definitions: Definitions
) -> Expr:
    """The item of `values` at the index of the first maximum of the vector `scores`."""
    index: Expr = nodes.Call("argmax", (scores,))
    if action.type.is_numeric and list(values) == list(range(len(values))):
        return index
    if len(values) > 2:
        index = definitions.add_let("best", index)
    return build_lookup(index, list(enumerate(values)), action)


def build_threshold_selection(
    score: Expr, relation: str, threshold: float, values: Sequence[float], action: Symbol
) -> Expr:
    """`values[1]` if `score` has `relation` to `threshold`, and otherwise `values[0]`."""
    guard = nodes.Chain((score, build_numeral(threshold)), (relation,))
    negative, positive = (build_literal(value, action) for value in values)
    return build_conditional(guard, positive, negative)
