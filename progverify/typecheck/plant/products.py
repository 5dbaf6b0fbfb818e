"""Splits a matrix product `left @ right` into one sum for each element of the result."""

from dataclasses import replace

from progverify.errors import InputError
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import REAL
from progverify.typecheck.array_values import (
    ArrayValue,
    Value,
    build_array_value,
    describe_shape,
    get_shape,
    list_elements,
    make_shape_error,
)
from progverify.typecheck.expression_limits import LimitChecker


def build_sum(summands: list[typed.Expr], value_type: nodes.Type, syntax: nodes.Expr) -> typed.Expr:
    if len(summands) == 1:
        return replace(summands[0], syntax=syntax)
    return typed.Chain(value_type, syntax, tuple(summands), ("+",) * (len(summands) - 1))


def build_product(left: Value, right: Value, syntax: nodes.Expr, limits: LimitChecker) -> Value:
    """As in NumPy, a vector is a row on the left of `@` and a column on its right."""
    for operand in (left, right):
        if not isinstance(operand, ArrayValue):
            hint = "`*` multiplies by a scalar"
            raise make_shape_error("a vector or a matrix", operand, operand.syntax, hint)
    assert isinstance(left, ArrayValue) and isinstance(right, ArrayValue)
    left_shape, right_shape = get_shape(left), get_shape(right)
    if left_shape[-1] != right_shape[0]:
        raise InputError(
            f"cannot multiply {describe_shape(left_shape)} by {describe_shape(right_shape)}",
            right.syntax.position,
            f"the inner sizes of `@` must be equal, and are {left_shape[-1]} and {right_shape[0]}",
        )
    rows = left if len(left_shape) == 2 else build_array_value([left], syntax)
    columns = _transpose(right) if len(right_shape) == 2 else build_array_value([right], syntax)
    if rows.numbers:
        by_column = [_multiply_constant(rows, column, syntax, limits) for column in columns.items]
        products = [list(row) for row in zip(*by_column, strict=True)]
    elif columns.numbers:
        products = [_multiply_constant(columns, row, syntax, limits) for row in rows.items]
    else:
        operation_count = 2 * len(rows.items) * len(columns.items) * right_shape[0]
        limits.add_operations(operation_count, syntax.position)
        products = [
            [_multiply_vectors(row, column, syntax) for column in columns.items]
            for row in rows.items
        ]
    items = [
        build_array_value(row, syntax) if len(right_shape) == 2 else row[0] for row in products
    ]
    return build_array_value(items, syntax) if len(left_shape) == 2 else items[0]


def _transpose(matrix: ArrayValue) -> ArrayValue:
    rows = matrix.numbers or [list_elements(row) for row in matrix.items]
    columns = [ArrayValue(matrix.type, matrix.syntax, column) for column in zip(*rows, strict=True)]
    return build_array_value(columns, matrix.syntax)


def _multiply_constant(
    matrix: ArrayValue, vector: Value, syntax: nodes.Expr, limits: LimitChecker
) -> list[typed.Expr]:
    assert matrix.numbers
    product = typed.MatrixProduct(REAL, syntax, matrix.numbers, tuple(list_elements(vector)))
    limits.add_product(product)
    return [typed.ProductRow(REAL, syntax, product, index) for index in range(len(product.rows))]


def _multiply_vectors(row: Value, column: Value, syntax: nodes.Expr) -> typed.Expr:
    pairs = zip(list_elements(row), list_elements(column), strict=True)
    return build_sum([typed.Chain(REAL, syntax, pair, ("*",)) for pair in pairs], REAL, syntax)
