"""Finds the weighted sums among terms, so that each can be enclosed in one operation."""

from dataclasses import dataclass

from progverify.domains.exact import ExactNumber, approximate_float, to_exact
from progverify.model.terms import Term

# A shorter sum is enclosed an operation at a time, which keeps more of its bounds exact.
_MIN_OPERATIONS, _MAX_OPERATIONS = 2, 1_000
# Weights are in [1/_MAX_WEIGHT, _MAX_WEIGHT], which limits how far an underflow error is amplified.
_MAX_WEIGHT = 2.0**48


@dataclass(frozen=True)
class WeightedSum:
    """A tree of `operation_count` additions and scalings, each of which may round, as one sum."""

    terms: list[Term]
    weights: list[float]
    operation_count: int


def _expand_linear_operation(term: Term) -> list[tuple[Term, ExactNumber]] | None:
    """A linear operation's arguments, each with its exact factor."""
    if term.sort != "real":
        return None
    match term.operator, term.arguments:
        case "add" | "sub", (a, b):
            return [(a, 1), (b, 1 if term.operator == "add" else -1)]
        case "neg", (a,):
            return [(a, -1)]
        case "mul", (a, b) if "const" in (a.operator, b.operator):
            return [(b, to_exact(a.value))] if a.operator == "const" else [(a, to_exact(b.value))]
        case "div", (a, b) if b.operator == "const" and b.value != 0:
            return [(a, 1 / to_exact(b.value))]
    return None


def to_weighted_sum(root: Term) -> WeightedSum | None:
    """Return the summands of `root` and their weights. A repeated summand is listed each time."""
    parts, weights, operation_count = [], [], 0
    stack = [(root, to_exact(1))]
    while stack:
        term, weight = stack.pop()
        if not 1 / _MAX_WEIGHT <= abs(approximate_float(weight)) <= _MAX_WEIGHT:
            return None
        is_expandable = term is root or (term.use_count == 1 and operation_count < _MAX_OPERATIONS)
        if is_expandable and (arguments := _expand_linear_operation(term)):
            operation_count += 1
            stack += [(argument, weight * factor) for argument, factor in arguments]
        else:
            parts.append(term)
            weights.append(approximate_float(weight))
    return (
        WeightedSum(parts, weights, operation_count) if operation_count >= _MIN_OPERATIONS else None
    )
