"""Arrays during type checking. Each is split into scalars, so the typed tree has none of these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from progverify.errors import InputError
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import INT, REAL, Type

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class ArrayValue(typed.TypedNode):
    """A vector of scalars, or a matrix of row vectors. `type` is that of its elements."""

    # The elements of a vector of constants may be floats, so that a weight needs no node.
    contents: tuple[Any, ...] = field(repr=False)

    @cached_property
    def items(self) -> tuple[Value, ...]:
        if not isinstance(self.contents[0], float):
            return self.contents
        convert = int if self.type == INT else float
        return tuple(
            [typed.Literal(self.type, self.syntax, convert(number)) for number in self.contents]
        )

    @cached_property
    def numbers(self) -> tuple[Any, ...] | None:
        """Its floats, or a tuple of them for each row, if every element is a float64 constant."""
        if isinstance(self.contents[0], float):
            return self.contents
        numbers = tuple([get_numbers(item) for item in self.contents])
        return None if None in numbers else numbers


Value = typed.Expr | ArrayValue


@dataclass(frozen=True, eq=False, slots=True)
class ArraySymbol(typed.Symbol):
    """The name of an array, whose `elements` are named `x[0]`, `x[1]` and so on."""

    elements: tuple[typed.Symbol, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class ConstantSymbol(typed.Symbol):
    """A `const`. The plant reads its exact value, and a policy reads the nearest float64."""

    exact_value: Value = field(kw_only=True)
    rounded_value: Value = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class CheckedValue(nodes.Name):
    """Syntax for a value that is already typed, such as one element of an assigned array."""

    value: Value


def wrap_value(value: Value, syntax: nodes.Expr) -> CheckedValue:
    return CheckedValue("", value, position=syntax.position)


def get_numbers(value: Value) -> Any:
    """Return `value` as a float or as tuples of floats, or None unless it is a float64 constant."""
    match value:
        case ArrayValue():
            return value.numbers
        case typed.Literal(value=int() | float() as number) if value.type.is_numeric:
            return float(number)
        case typed.Apply(function="neg", arguments=(typed.Literal() as operand,)):
            return None if (number := get_numbers(operand)) is None else -number
    return None


def get_shape(value: Value) -> Shape:
    if not isinstance(value, ArrayValue):
        return ()
    return len(value.contents), *get_shape(value.contents[0])


def describe_shape(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]} by {shape[1]} matrix"
    return f"a vector of size {shape[0]}" if shape else "a scalar"


def make_shape_error(
    expected: str, value: Value, syntax: nodes.Expr, hint: str | None = None
) -> InputError:
    message = f"expected {expected}, but this is {describe_shape(get_shape(value))}"
    return InputError(message, syntax.position, hint)


def require_scalar(value: Value, syntax: nodes.Expr) -> typed.Expr:
    if isinstance(value, ArrayValue):
        hint = "select an element, as in `x[0]`, or reduce it, as in `max(abs(x))`"
        raise make_shape_error("a scalar", value, syntax, hint)
    return value


def join_types(values: Sequence[Value]) -> Type:
    """The common type of `values`, which are all numeric or all have one type."""
    if not values[0].type.is_numeric:
        return values[0].type
    return INT if all(value.type.name == "int" for value in values) else REAL


def build_array_value(items: Sequence[Value], syntax: nodes.Expr) -> ArrayValue:
    return ArrayValue(join_types(items), syntax, tuple(items))


def list_elements(value: Value) -> list[typed.Expr]:
    """The scalars of `value`, row by row."""
    if not isinstance(value, ArrayValue):
        return [value]
    return [element for item in value.items for element in list_elements(item)]


def map_elements(
    build: Callable[[Sequence[Any]], typed.Expr], operands: Sequence[Value], syntax: nodes.Expr
) -> Value:
    """Apply `build` to the operands' elements at each index. A scalar operand is broadcast."""
    arrays = [operand for operand in operands if isinstance(operand, ArrayValue)]
    if not arrays:
        return build(operands)
    shape = get_shape(arrays[0])
    for array in arrays:
        if get_shape(array) != shape:
            raise make_shape_error(f"a scalar or {describe_shape(shape)}", array, array.syntax)
    columns = [
        operand.items if isinstance(operand, ArrayValue) else (operand,) * shape[0]
        for operand in operands
    ]
    items = [map_elements(build, row, syntax) for row in zip(*columns, strict=True)]
    return build_array_value(items, syntax)


def split_vector(value: Value, size: int, syntax: nodes.Expr) -> list[CheckedValue]:
    """The syntax for each of the `size` elements of `value`. A scalar is broadcast."""
    if get_shape(value) not in ((), (size,)):
        raise make_shape_error(f"a scalar or {describe_shape((size,))}", value, syntax)
    items = value.items if isinstance(value, ArrayValue) else (value,) * size
    return [wrap_value(item, syntax) for item in items]


def group_elements(symbols: dict[str, typed.Symbol]) -> dict[str, typed.Symbol]:
    """Return `symbols`, and an `ArraySymbol` for each array whose elements it has by name."""
    arrays: dict[str, list[typed.Symbol]] = {}
    for name, symbol in symbols.items():
        array_name, index = nodes.split_element_name(name)
        if index is not None and index == len(arrays.get(array_name, ())):
            arrays.setdefault(array_name, []).append(symbol)
    return {name: build_array_symbol(name, group) for name, group in arrays.items()} | symbols


def build_array_symbol(name: str, elements: Sequence[typed.Symbol]) -> ArraySymbol:
    first = elements[0]
    return ArraySymbol(name, first.kind, first.type, first.position, tuple(elements))
