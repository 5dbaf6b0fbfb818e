"""Splits a `let` or an assignment of an array into statements about its elements."""

from collections.abc import Mapping
from dataclasses import replace

from progverify.syntax import nodes, typed
from progverify.syntax.typed import Binding, Symbol, SymbolKind
from progverify.typecheck.array_values import (
    ArraySymbol,
    ArrayValue,
    ConstantSymbol,
    Value,
    build_array_symbol,
    split_vector,
    wrap_value,
)
from progverify.typecheck.expressions import ExpressionChecker
from progverify.typecheck.scope import Scope


def check_let(
    statement: nodes.Let, type_checker: ExpressionChecker, scope: Scope
) -> tuple[Symbol, list[Binding]]:
    """An array of float64 constants needs no bindings, so it can be the matrix of a product."""
    position, bindings = statement.name_position, []

    def bind_value(name: str, value: Value) -> Symbol:
        if isinstance(value, ArrayValue):
            elements = [
                bind_value(nodes.format_element_name(name, index), item)
                for index, item in enumerate(value.items)
            ]
            return build_array_symbol(name, elements)
        element: typed.Expr = type_checker.check_expression(wrap_value(value, value.syntax), scope)
        bindings.append(Binding(Symbol(name, SymbolKind.LET, element.type, position), element))
        type_checker.limit_checker.register_let(bindings[-1])
        return bindings[-1].symbol

    value = type_checker.infer_value(statement.value, scope)
    if isinstance(value, ArrayValue) and value.numbers:
        symbol = ConstantSymbol(
            statement.name,
            SymbolKind.LET,
            value.type,
            position,
            exact_value=value,
            rounded_value=value,
        )
        return symbol, []
    return bind_value(statement.name, value), bindings


def split_assignment[Statement: nodes.Assignment | nodes.Update | nodes.Derivative](
    statement: Statement,
    targets: Mapping[str, Symbol],
    type_checker: ExpressionChecker,
    scope: Scope,
) -> list[Statement]:
    """Return an assignment of each element if the target is a vector, or else `statement`."""
    target = targets.get(statement.name)
    if not isinstance(target, ArraySymbol):
        return [statement]
    value = type_checker.infer_value(statement.value, scope, target.type)
    values = split_vector(value, len(target.elements), statement.value)
    return [
        replace(statement, name=element.name, value=element_value)
        for element, element_value in zip(target.elements, values, strict=True)
    ]
