"""Classifies a parsed claim: its temporal operator, and whether it bounds a probability."""

from typing import NamedTuple

from progverify.errors import InputError, Position
from progverify.syntax import nodes
from progverify.syntax.lark_parser import NamePositions, RuleChildren
from progverify.syntax.nodes import TemporalOperator

# An expression, or the leading fields of a `Property`: its operator and operands.
ParsedClaim = nodes.Expr | RuleChildren

_PROBABILITY_BOUND_HINT = "write `probability (EVENT) >= P` as the entire property"
_NON_EVENT_KEYWORDS = {
    TemporalOperator.REACHABLE: "reachable",
    TemporalOperator.ALMOST_SURELY: "almost surely",
}


class ParsedBound(NamedTuple):
    """`probability (event) comparison threshold`, which starts at `position`."""

    event: ParsedClaim
    comparison: str
    threshold: nodes.Expr
    position: Position


def split_claim(claim: ParsedClaim, description: str) -> RuleChildren:
    """Return the operator and operands of `claim`, which errors call a `description`."""
    match claim:
        case list():
            return claim
        case nodes.Temporal(
            TemporalOperator.ALWAYS,
            hold=nodes.Temporal(TemporalOperator.EVENTUALLY, goal=goal, bound=None),
            bound=None,
        ):
            return [TemporalOperator.ALWAYS_EVENTUALLY, None, goal]
        case nodes.Temporal(
            TemporalOperator.EVENTUALLY,
            goal=nodes.Temporal(TemporalOperator.ALWAYS, hold=goal, bound=None),
        ):
            return [TemporalOperator.EVENTUALLY_ALWAYS, None, goal, claim.bound]
        case nodes.Temporal():
            return [claim.operator, claim.hold, claim.goal, claim.bound]
    if not nodes.has_temporal_operator(claim):
        hint = "write `always P`, `eventually P`, `P until Q` or `P at step N`"
        raise InputError(f"this {description} has no temporal operator", claim.position, hint)
    return [TemporalOperator.FORMULA, claim]


def _match_probability_argument(expr: nodes.Expr) -> nodes.Expr | None:
    match expr:
        case nodes.Call(name, (argument,)) if name.lower() == "probability":
            return argument
    return None


def match_probability_bound(claim: ParsedClaim | ParsedBound) -> ParsedBound | None:
    """Return the parts of `claim` if it is a bound. A call of a `def probability` is not one."""
    match claim:
        case ParsedBound():
            return claim
        case nodes.Chain((left, threshold), ("<" | "<=" | ">" | ">=" | "==" | "!=" as relation,)):
            if event := _match_probability_argument(left):
                return ParsedBound(event, relation, threshold, left.position)
    return None


def reject_nested_probability(statement: nodes.Property) -> None:
    """Raise `InputError` if `statement` has the probability of an event as a subexpression."""
    for operand in filter(None, (statement.hold, statement.goal)):
        for expr, _ in nodes.walk_expression(operand):
            if nodes.has_temporal_operator(_match_probability_argument(expr)):
                message = "a `probability` is not allowed here"
                raise InputError(message, expr.position, _PROBABILITY_BOUND_HINT)


def build_event(name: str, claim: ParsedClaim, positions: NamePositions) -> nodes.Property:
    event = nodes.Property(name, *split_claim(claim, "event"), **positions)
    if keyword := _NON_EVENT_KEYWORDS.get(event.operator):
        assert event.goal is not None
        message = f"`{keyword}` is a claim about all runs together, so it has no probability"
        raise InputError(message, event.goal.position, "write `probability (eventually P)`")
    return event


def build_probability_bound(
    name: str, bound: ParsedBound, positions: NamePositions
) -> nodes.ProbabilityBound:
    event = build_event(name, bound.event, positions)
    if bound.comparison in ("==", "!="):
        message = f"a probability cannot be compared with `{bound.comparison}`"
        raise InputError(message, bound.position, "write `>=`, `>`, `<=` or `<`")
    return nodes.ProbabilityBound(name, event, bound.comparison, bound.threshold, **positions)
