"""Type-checks the queries of a spec, in either family of environment."""

from collections.abc import Sequence

from flint import fmpq

from progverify.domains.exact import ExactNumber, PrecisionError, compare
from progverify.errors import InputError, Position, suggest_name
from progverify.syntax import nodes, typed
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import BOOL, INT, REAL, QueryKind
from progverify.syntax.traversal import walk_nodes
from progverify.typecheck.declarations import forbid_int_inference, make_redeclaration_error
from progverify.typecheck.expressions import ExpressionChecker
from progverify.typecheck.properties import check_property
from progverify.typecheck.scope import CONSTANT, Scope


def check_queries(
    statements: Sequence[nodes.Node], type_checker: ExpressionChecker, scope: Scope
) -> tuple[typed.Query, ...]:
    """Check the queries in `statements`. They share one namespace with the properties."""
    positions: dict[str, Position] = {}
    for statement in statements:
        if isinstance(statement, nodes.Requirement):
            if earlier := positions.get(statement.name):
                raise make_redeclaration_error(statement.name, statement.name_position, earlier)
            positions[statement.name] = statement.name_position

    def check_query(query: nodes.Query) -> typed.Query:
        if query.kind.is_probabilistic:
            with forbid_int_inference("a query", query.position):
                event = check_property(query.event, type_checker, scope) if query.event else None
            return typed.Query(query.name, query.kind, None, query, event=event)
        with forbid_int_inference("a query", query.operand.position):
            if query.kind is QueryKind.LARGEST:
                return _check_largest(query, statements, type_checker, scope)
            return _check_extremum(query, type_checker, scope)

    return tuple(check_query(query) for query in statements if isinstance(query, nodes.Query))


def _check_extremum(
    query: nodes.Query, type_checker: ExpressionChecker, scope: Scope
) -> typed.Query:
    operand_type = BOOL if query.kind is QueryKind.MAXIMUM_STEPS else REAL
    operand = type_checker.check_expression(query.operand, scope, operand_type)
    bound = None
    if query.bound:
        # A ranged param is reported as not constant, whatever its type.
        type_checker.check_constant_reads(query.bound, Scope(CONSTANT))
        bound = type_checker.check_integer_constant(query.bound, 0, MAX_INTEGER)
    return typed.Query(query.name, query.kind, operand, query, bound)


def _check_largest(
    query: nodes.Query,
    statements: Sequence[nodes.Node],
    type_checker: ExpressionChecker,
    scope: Scope,
) -> typed.Query:
    assert query.range is not None and query.property is not None
    param = type_checker.check_expression(query.operand, scope, REAL)
    if not isinstance(param, typed.Read) or param.symbol.kind is not typed.SymbolKind.PARAM:
        raise InputError("`largest` varies a param, and this is not one", query.operand.position)
    name = query.property.name
    if any(isinstance(node, nodes.ProbabilityBound) and node.name == name for node in statements):
        message = f"`largest` needs a property of every run, and `{name}` bounds a probability"
        raise InputError(message, query.property.position)
    property_names = [node.name for node in statements if isinstance(node, nodes.Property)]
    if name not in property_names:
        hint = suggest_name(name, property_names)
        raise InputError(f"there is no property `{name}`", query.property.position, hint)
    for node in walk_nodes(query.range):
        if isinstance(node, nodes.Name) and node.name == param.symbol.name:
            message = f"`largest` replaces `{node.name}`, so its range cannot read that param"
            raise InputError(message, node.position, "write the bounds as numbers or constants")
    bounds = _evaluate_range(query.range, type_checker)
    if param.type == INT and not all(isinstance(bound, fmpq) and bound.q == 1 for bound in bounds):
        message = f"`{param.symbol.name}` is an int, so both bounds of its range must be integers"
        raise InputError(message, query.range.position)
    return typed.Query(query.name, query.kind, param, query, range=bounds, property=name)


def _evaluate_range(
    bounds: nodes.Range, type_checker: ExpressionChecker
) -> tuple[ExactNumber, ExactNumber]:
    assert bounds.high is not None
    bound_type = INT if isinstance(bounds, nodes.IntegerRange) else REAL
    low = type_checker.check_constant(bounds.low, bound_type)
    high = type_checker.check_constant(bounds.high, bound_type)
    try:
        if compare(low, high) > 0:
            raise InputError("this range is empty: its bounds are reversed", bounds.position)
    except PrecisionError:
        message = "the bounds of this range are too close to compare"
        raise InputError(message, bounds.position) from None
    return low, high
