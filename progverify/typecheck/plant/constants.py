"""Evaluates a `const` once, for the plant and for the policy."""

import math
from dataclasses import replace
from itertools import islice

from flint import fmpq

from progverify.domains.exact import EXACT, PrecisionError, round_to_nearest, to_exact
from progverify.errors import InputError
from progverify.reference.expressions import EvaluationError, ProductCache, evaluate
from progverify.syntax import nodes, typed
from progverify.syntax.limits import MAX_IRRATIONAL_NODES
from progverify.syntax.nodes import BOOL, INT
from progverify.syntax.typed import SymbolKind
from progverify.typecheck.array_values import (
    ArrayValue,
    ConstantSymbol,
    Value,
    build_array_value,
    get_numbers,
    wrap_value,
)
from progverify.typecheck.expression_limits import VisitedProducts, walk_typed_expression
from progverify.typecheck.expressions import ExpressionChecker
from progverify.typecheck.scope import CONST_VALUE, POLICY, POLICY_CONST_VALUE, Scope


def check_constant_declaration(
    statement: nodes.Constant, type_checker: ExpressionChecker, scope: Scope
) -> ConstantSymbol:
    context = POLICY_CONST_VALUE if scope.context is POLICY else CONST_VALUE
    scope = replace(scope, context=context, next_symbols={}, readable_symbols=frozenset())
    products: ProductCache = {}
    visited: VisitedProducts = set()

    def evaluate_value(value: Value) -> tuple[Value, Value]:
        """Return the exact value and the rounded one."""
        if isinstance(value, ArrayValue):
            if get_numbers(value):
                return value, value
            exact_items, rounded_items = zip(*map(evaluate_value, value.items), strict=True)
            return (
                build_array_value(exact_items, value.syntax),
                build_array_value(rounded_items, value.syntax),
            )
        type_checker.check_constant_reads(wrap_value(value, value.syntax), scope, visited=visited)
        return _evaluate_element(value, products)

    value = type_checker.infer_value(statement.value, scope)
    if value.type.members:
        raise InputError("a `const` holds numbers or booleans", statement.value.position)
    exact_value, rounded_value = evaluate_value(value)
    return ConstantSymbol(
        statement.name,
        SymbolKind.CONSTANT,
        value.type,
        statement.name_position,
        exact_value=exact_value,
        rounded_value=_convert_to_numeric_rows(rounded_value),
    )


def _convert_to_numeric_rows(value: Value) -> Value:
    """Give each element the type of its row, as the literal in a policy's printed text does."""
    if not (isinstance(value, ArrayValue) and value.numbers):
        return value
    if isinstance(value.numbers[0], float):
        return ArrayValue(value.type, value.syntax, value.numbers)
    return build_array_value(list(map(_convert_to_numeric_rows, value.items)), value.syntax)


def _evaluate_element(expr: typed.Expr, products: ProductCache) -> tuple[typed.Expr, typed.Expr]:
    """An irrational value has no literal, so the plant evaluates `expr` wherever it reads it."""
    try:
        exact = evaluate(expr, [{}], 0, EXACT, products)
        nearest = exact if expr.type == BOOL else round_to_nearest(exact)
    except EvaluationError as fault:
        raise InputError(fault.reason, fault.position) from None
    except PrecisionError:
        raise InputError("this constant cannot be computed", expr.syntax.position) from None
    if math.isinf(nearest):
        raise InputError("this constant is too large for float64", expr.syntax.position)
    rounded = typed.Literal(expr.type, expr.syntax, int(nearest) if expr.type == INT else nearest)
    if expr.type == BOOL:
        return rounded, rounded
    if not isinstance(exact, fmpq):
        if any(islice(walk_typed_expression(expr), MAX_IRRATIONAL_NODES, None)):
            message = f"this irrational constant has more than {MAX_IRRATIONAL_NODES:,} operations"
            raise InputError(message, expr.syntax.position, "write its digits instead")
        return expr, rounded
    return rounded if exact == to_exact(nearest) else replace(rounded, value=exact), rounded
