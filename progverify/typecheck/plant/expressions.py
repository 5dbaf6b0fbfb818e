"""Type-checks what only a plant's expressions have: arrays, constants and their functions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from progverify.domains.exact import approximate_float
from progverify.errors import InputError
from progverify.syntax import nodes, typed
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import INT, REAL, Type
from progverify.syntax.typed import Symbol, SymbolKind
from progverify.typecheck.array_values import (
    ArraySymbol,
    ArrayValue,
    ConstantSymbol,
    Value,
    build_array_value,
    describe_shape,
    get_shape,
    list_elements,
    make_shape_error,
    wrap_value,
)
from progverify.typecheck.expressions import ExpressionChecker, check_argument_count
from progverify.typecheck.plant.products import build_product, build_sum
from progverify.typecheck.scope import MEMORY_INITIALIZER, POLICY, POLICY_CONST_VALUE, Scope

_REDUCTIONS = ("sum", "argmax", "min", "max")


class PlantExpressionChecker(ExpressionChecker):
    library_functions = ("sum", "argmax", "relu", "sigmoid", "interp")

    def _infer_node(self, expr: nodes.Expr, scope: Scope, type_hint: Type | None) -> Value:
        match expr:
            case nodes.Chain(_, operators) if "@" in operators:
                return self._infer_product(expr, scope)
            case nodes.NumericRow(text, values):
                is_integer = not any(map(text.__contains__, ".eE"))
                is_integer = is_integer and max(map(abs, values)) <= MAX_INTEGER
                return ArrayValue(INT if is_integer else REAL, expr, values)
            case nodes.Array():
                return self._infer_array(expr, scope, type_hint)
            case nodes.Index(array, indices):
                return self._select_items(self._infer_type(array, scope), indices, expr, scope)
            case nodes.Cell(name, row, column):
                matrix = self._infer_type(nodes.Name(name, position=expr.position), scope)
                return self._select_items(matrix, (row, column), expr, scope)
            case nodes.Load():
                raise InputError(
                    "`load` cannot read a file here", expr.position, "write its values"
                )
            case nodes.Primed(name) if name not in scope.next_symbols:
                symbol = self.declarations.resolve_symbol(name, expr.position)
                if isinstance(array_symbol := scope.names.get(name, symbol), ArraySymbol):
                    primed = [replace(expr, name=item.name) for item in array_symbol.elements]
                    return build_array_value(
                        [self._infer_type(item, scope) for item in primed], expr
                    )
        return super()._infer_node(expr, scope, type_hint)

    def _infer_array(self, expr: nodes.Array, scope: Scope, type_hint: Type | None) -> Value:
        items = self._unify_operands(expr.items, scope, type_hint)
        shape = get_shape(items[0])
        if len(shape) > 1:
            raise InputError("an array has at most two dimensions", expr.position)
        for item, syntax in zip(items, expr.items, strict=True):
            if get_shape(item) != shape:
                raise make_shape_error(
                    f"{describe_shape(shape)}, like the first item", item, syntax
                )
            if shape and not isinstance(syntax, nodes.NumericRow):
                self.limit_checker.add_operations(shape[0], expr.position)
        return build_array_value(items, expr)

    def _infer_product(self, expr: nodes.Chain, scope: Scope) -> Value:
        result = self._expect_elements(expr.operands[0], scope, REAL)
        for operator, operand in zip(expr.operators, expr.operands[1:], strict=True):
            right = self._expect_elements(operand, scope, REAL)
            if operator == "@":
                result = build_product(result, right, expr, self.limit_checker)
            else:
                result = self._build_arithmetic(expr, [result, right], (operator,))
        return result

    def _select_items(
        self, value: Value, indices: Sequence[nodes.Expr], expr: nodes.Expr, scope: Scope
    ) -> Value:
        if len(indices) > len(get_shape(value)):
            expected = "a matrix" if len(indices) == 2 else "a vector or a matrix"
            raise make_shape_error(expected, value, expr)
        for index_syntax in indices:
            assert isinstance(value, ArrayValue)
            index = self.check_constant(index_syntax, INT, scope)
            _require_index(int(index), len(value.contents), index_syntax)
            value = value.items[int(index)]
        return replace(value, syntax=expr)

    def _resolve_name(self, expr: nodes.Name, scope: Scope, type_hint: Type | None) -> Value:
        name, index = nodes.split_element_name(expr.name)
        if index is None:
            return super()._resolve_name(expr, scope, type_hint)
        symbol = scope.names.get(name) or self.declarations.resolve_symbol(name, expr.position)
        if isinstance(symbol, ArraySymbol):
            # Only this element must be readable: the rest of an action may be assigned later.
            _require_index(index, len(symbol.elements), expr)
            return self._read_symbol(symbol.elements[index], expr, scope, name in scope.names)
        array = super()._resolve_name(replace(expr, name=name), scope, None)
        return self._select_items(
            array, [nodes.Integer(index, position=expr.position)], expr, scope
        )

    def _read_symbol(self, symbol: Symbol, expr: nodes.Name, scope: Scope, is_local: bool) -> Value:
        if scope.context is POLICY_CONST_VALUE and symbol.kind is SymbolKind.LET:
            is_local = False
        elif isinstance(symbol, ConstantSymbol):
            in_policy = scope.context in (POLICY, POLICY_CONST_VALUE, MEMORY_INITIALIZER)
            return replace(symbol.rounded_value if in_policy else symbol.exact_value, syntax=expr)
        if isinstance(symbol, ArraySymbol):
            self.limit_checker.add_operations(len(symbol.elements), expr.position)
            names = [nodes.Name(item.name, position=expr.position) for item in symbol.elements]
            reads = [
                self._read_symbol(item, name, scope, is_local)
                for item, name in zip(symbol.elements, names, strict=True)
            ]
            return build_array_value(reads, expr)
        return super()._read_symbol(symbol, expr, scope, is_local)

    def _infer_built_in(
        self, expr: nodes.Call, call: nodes.Call, scope: Scope, type_hint: Type | None
    ) -> Value:
        if call.name == "interp":
            return self._infer_interpolation(expr, scope)
        if call.name in self.library_functions:
            check_argument_count(call, 1, 1)
        elif call.name not in _REDUCTIONS or len(call.arguments) != 1:
            return super()._infer_built_in(expr, call, scope, type_hint)
        operand = self._expect_elements(call.arguments[0], scope, REAL)
        if call.name not in _REDUCTIONS:
            build = _build_relu if call.name == "relu" else _build_sigmoid
            return self._map_elements(lambda items: build(items[0], expr), [operand], expr)
        if call.name in ("min", "max") and not get_shape(operand):
            check_argument_count(call, 2, None)
        if not get_shape(operand) or (call.name == "argmax" and len(get_shape(operand)) > 1):
            raise make_shape_error("a vector", operand, call.arguments[0])
        elements = list_elements(operand)
        if call.name == "sum":
            return build_sum(elements, operand.type, expr)
        value_type = INT if call.name == "argmax" else operand.type
        return typed.Apply(value_type, expr, call.name, tuple(elements))

    def _infer_interpolation(self, call: nodes.Call, scope: Scope) -> Value:
        check_argument_count(call, 3, 3)
        operand, breakpoints, values = (
            self._expect_elements(argument, scope, REAL) for argument in call.arguments
        )
        shape = get_shape(breakpoints)
        if len(shape) != 1:
            raise make_shape_error("a vector of breakpoints", breakpoints, call.arguments[1])
        if get_shape(values) != shape:
            expected = f"{describe_shape(shape)}, like the breakpoints"
            raise make_shape_error(expected, values, call.arguments[2])
        points = [
            approximate_float(self.check_constant(wrap_value(point, point.syntax), REAL, scope))
            for point in list_elements(breakpoints)
        ]
        if not all(low < high for low, high in pairwise(points)):
            message = "the breakpoints of `interp` must be strictly increasing"
            raise InputError(message, call.arguments[1].position)
        table = (*list_elements(breakpoints), *list_elements(values))
        return self._map_elements(
            lambda items: typed.Apply(REAL, call, "interp", (items[0], *table)), [operand], call
        )


def _require_index(index: int, size: int, syntax: nodes.Expr) -> None:
    if not 0 <= index < size:
        raise InputError(f"this index is outside the range 0 to {size - 1}", syntax.position)


def _build_relu(x: typed.Expr, call: nodes.Call) -> typed.Expr:
    return typed.Apply(x.type, call, "max", (x, typed.Literal(INT, call, 0)))


def _build_sigmoid(x: typed.Expr, call: nodes.Call) -> typed.Expr:
    """`0.5 + 0.5*tanh(0.5*x)`, which cannot overflow."""
    half = typed.Literal(REAL, call, 0.5)
    tanh = typed.Apply(REAL, call, "tanh", (typed.Chain(REAL, call, (half, x), ("*",)),))
    return typed.Chain(REAL, call, (half, typed.Chain(REAL, call, (half, tanh), ("*",))), ("+",))
