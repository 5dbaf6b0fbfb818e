"""The symbol table of a plant. A declaration of a vector declares each of its elements."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from progverify.errors import InputError
from progverify.syntax import nodes
from progverify.syntax.limits import MAX_VECTOR_SIZE
from progverify.syntax.typed import Symbol
from progverify.typecheck import scope
from progverify.typecheck.array_values import (
    ArraySymbol,
    build_array_symbol,
    get_shape,
    make_shape_error,
    split_vector,
    wrap_value,
)
from progverify.typecheck.declarations import Declaration, Declarations, ParamUsedAsIntError
from progverify.typecheck.expressions import ExpressionChecker
from progverify.typecheck.plant.constants import check_constant_declaration
from progverify.typecheck.plant.expressions import PlantExpressionChecker
from progverify.typecheck.scope import Scope


def list_scalar_symbols(symbol: Symbol) -> list[Symbol]:
    if not isinstance(symbol, ArraySymbol):
        return [symbol]
    return [scalar for element in symbol.elements for scalar in list_scalar_symbols(element)]


def split_declaration[Statement: nodes.SizedStatement](
    statement: Statement, type_checker: ExpressionChecker, value_scope: Scope
) -> list[Statement]:
    """Return a declaration of each element of a vector, or else `statement` alone.

    Without a size in brackets, the value of `statement` gives its shape.
    """
    size = None
    if statement.size:
        size = type_checker.check_integer_constant(statement.size, 1, MAX_VECTOR_SIZE, value_scope)
    type_hint = getattr(statement, "type", None)
    value_syntax = getattr(statement, "value", None)
    if isinstance(value_syntax, nodes.Expr):
        value = type_checker.infer_value(value_syntax, value_scope, type_hint)
        if len(shape := get_shape(value)) > 1:
            hint = "a matrix is a `const` or a `let`"
            raise make_shape_error("a scalar or a vector", value, value_syntax, hint)
        statement = replace(statement, value=wrap_value(value, value_syntax))  # type: ignore[call-arg]
        size = size or (shape[0] if shape else None)
    if size is None:
        return [statement]

    def split_field(syntax: nodes.Expr | nodes.Range | nodes.Normal | None) -> list[Any]:
        if syntax is None:
            return [None] * size
        if isinstance(syntax, nodes.Range):
            bounds = zip(split_field(syntax.low), split_field(syntax.high), strict=True)
            return [replace(syntax, low=low, high=high) for low, high in bounds]
        if isinstance(syntax, nodes.Normal):
            columns = split_field(syntax.mean), split_field(syntax.standard_deviation)
            return [
                nodes.Normal(*pair, position=syntax.position) for pair in zip(*columns, strict=True)
            ]
        constant = type_checker.infer_value(syntax, Scope(scope.CONSTANT), type_hint)
        return split_vector(constant, size, syntax)

    names = [name for name in ("value", "range", "default") if hasattr(statement, name)]
    columns = {name: split_field(getattr(statement, name)) for name in names}
    return [
        replace(
            statement,
            name=nodes.format_element_name(statement.name, index),
            size=None,
            **{name: column[index] for name, column in columns.items()},
        )
        for index in range(size)
    ]


class PlantDeclarations(Declarations):
    """Every declaration is checked on construction."""

    def __init__(self, statements: Iterable[nodes.Node], int_params: set[str]) -> None:
        super().__init__(statements, int_params)
        self.type_checker = PlantExpressionChecker(self)
        # The declaration of each scalar, by the name of its symbol.
        self.scalar_declarations: dict[str, Declaration] = {}
        for name, declaration in self.nodes_by_name.items():
            self.resolve_symbol(name, declaration.name_position)
        for param in self._overridden_params:
            self._reject_scalar_override(param)

    def _reject_scalar_override(self, param: nodes.Variable) -> None:
        """A scalar in place of a vector would be broadcast, and silently change a `sum` of it."""
        symbol = self._symbols[param.name]
        if isinstance(symbol, ArraySymbol) or not isinstance(param.value, nodes.Expr):
            return
        try:
            shape = get_shape(self.type_checker.infer_value(param.value, Scope(scope.PARAM)))
        except InputError, ParamUsedAsIntError:
            return  # An overridden value need not be valid.
        if shape:
            message = f"this replaces the vector `{param.name}` by a scalar or a scalar's range"
            hint = f"declare its size, as in `param {param.name}[{shape[0]}] = ...`"
            raise InputError(message, symbol.position, hint)

    def get_observed_symbols(self) -> list[Symbol]:
        """The scalars that a policy may read, in the order of the `sensor` declarations."""
        sensors = [self._symbols[name] for name in self.get_sensor_names()]
        return [symbol for sensor in sensors for symbol in list_scalar_symbols(sensor)]

    def _declare_symbol(self, declaration: Declaration) -> Symbol:
        if isinstance(declaration, nodes.Constant):
            return check_constant_declaration(declaration, self.type_checker, Scope(scope.CONSTANT))
        assert isinstance(declaration, nodes.SizedStatement)
        context = scope.SENSOR
        if isinstance(declaration, nodes.Variable):
            if declaration.kind == "input" and isinstance(declaration.value, nodes.Expr):
                return super()._declare_symbol(declaration)
            context = scope.PARAM if declaration.kind == "param" else scope.STATE_INITIALIZER
        symbols = []
        for element in split_declaration(declaration, self.type_checker, Scope(context)):
            self.scalar_declarations[element.name] = element
            symbols.append(super()._declare_symbol(element))
        if symbols[0].name == declaration.name:
            return symbols[0]
        return build_array_symbol(declaration.name, symbols)
