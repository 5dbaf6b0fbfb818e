"""Expresses the query that a search optimizes as a property, which the runner can monitor."""

from dataclasses import replace

from progverify.syntax import nodes
from progverify.syntax.nodes import Expr, QueryKind, TemporalOperator
from progverify.transforms.holes import build_numeral
from progverify.typecheck.loading import Spec

# The value of `maximum steps until` on an episode that does not reach the goal.
_UNREACHED_STEP = 10**6


def _replace_query(
    spec: Spec, query: nodes.Query, hold: Expr | None, goal: Expr | None, steps: Expr | None
) -> Spec:
    """Return `spec` with `always hold` or `eventually goal` as its last property."""
    prop = nodes.Property(
        query.name,
        TemporalOperator.EVENTUALLY if goal else TemporalOperator.ALWAYS,
        hold,
        goal,
        steps,
        position=query.position,
        name_position=query.name_position,
    )
    return replace(spec, lines=(*(line for line in spec.lines if line is not query), prop))


def add_bound_property(spec: Spec, query: nodes.Query, bound: float | None) -> Spec:
    """Replace `query` by the property that it is no worse than `bound`, or merely has a value."""
    limit = None if bound is None else build_numeral(bound)
    if query.kind is QueryKind.MAXIMUM_STEPS:
        return _replace_query(spec, query, None, query.operand, limit)
    relation = "<=" if query.kind is QueryKind.MAXIMUM else ">="
    hold = nodes.Chain((query.operand, limit or query.operand), (relation,))
    return _replace_query(spec, query, hold, None, query.bound)


def add_margin_property(spec: Spec, query: nodes.Query | None) -> Spec:
    """Replace `query` by a property whose margin is its value, negated if less is better."""
    if query is None:
        return spec
    if query.kind is not QueryKind.MAXIMUM_STEPS:
        return add_bound_property(spec, query, 0)
    # The margin of a goal is its maximum over the steps, which is at the first arrival.
    arrival_step = nodes.If(((query.operand, nodes.Name("t")),), build_numeral(_UNREACHED_STEP))
    goal = nodes.Chain((arrival_step, build_numeral(0)), ("<=",))
    return _replace_query(spec, query, None, goal, None)
