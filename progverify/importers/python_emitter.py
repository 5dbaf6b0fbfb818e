"""Emits the `let` statements of a Python policy, and merges the values of its branches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from progverify.errors import InputError, suggest_name
from progverify.importers.definitions import Definitions
from progverify.importers.python_values import (
    Kind,
    Symbolic,
    Value,
    describe_value,
    is_boolean,
    is_enum_reading,
    is_string,
    join_conditions,
    make_type_error,
    may_be_boolean,
    negate_condition,
    to_expression,
    to_number,
)
from progverify.importers.target import ImportTarget, build_conditional, build_operator_chain
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.transforms.holes import build_numeral

# Syntax nodes that are read or emitted, after loops are unrolled and calls are inlined.
MAX_STEP_COUNT = 200_000


class StepLimitError(InputError):
    """A function has more than `MAX_STEP_COUNT` steps."""


class Emitter:
    """`path` has the conditions under which the code that is being translated runs."""

    def __init__(self, target: ImportTarget) -> None:
        self.definitions = Definitions(target)
        self.values_by_name: dict[str, Expr] = {}
        self.path: list[Expr] = []
        self.step_count = 0
        self.has_power = False
        self._labels = [
            member for symbol in target.problem.displayed_symbols for member in symbol.type.members
        ]

    def count_steps(self, count: int = 1) -> None:
        self.step_count += count
        if self.step_count > MAX_STEP_COUNT:
            raise StepLimitError(
                f"this has more than {MAX_STEP_COUNT:,} operations, "
                "after loops are unrolled and calls are inlined"
            )

    def count_nodes(self, expr: Expr) -> None:
        for _ in nodes.walk_expression(expr):
            self.count_steps()

    def extend_path(self, condition: bool | Symbolic) -> None:
        if isinstance(condition, Symbolic):
            self.path.append(condition.expr)

    @contextmanager
    def assume_condition(self, condition: bool | Symbolic = True) -> Iterator[None]:
        """Extend `path` by `condition`. On exit, that and any later extension is removed."""
        length = len(self.path)
        self.extend_path(condition)
        try:
            yield
        finally:
            del self.path[length:]

    def bind_value(self, name: str, value: Value) -> Value:
        """`value`, with each compound expression replaced by a `let`, so that reuse is cheap."""
        self.count_steps()
        if isinstance(value, tuple):
            return tuple([self.bind_value(name, item) for item in value])
        if isinstance(value, dict):
            return {key: self.bind_value(name, item) for key, item in value.items()}
        if not isinstance(value, Symbolic) or isinstance(value.expr, nodes.Name):
            return value
        self.count_nodes(value.expr)
        variable = self.definitions.add_let(name, value.expr)
        self.values_by_name[variable.name] = value.expr
        return replace(value, expr=variable)

    def bind_partial(self, name: str, expr: Expr) -> Symbolic:
        """A `let` for `expr`, which may fault. It is evaluated exactly when Python evaluates it."""
        if self.path:
            expr = nodes.If(((build_operator_chain("and", self.path), expr),), build_numeral(0))
        return self.bind_value(name, Symbolic(expr, Kind.NUMBER))

    def to_label(self, value: Value) -> Symbolic:
        """A string, as a value of one of the spec's enumerations."""
        if isinstance(value, Symbolic) and value.kind is Kind.STRING:
            return value
        if not isinstance(value, str):
            raise make_type_error("a string", value)
        if value not in self._labels:
            message = f"{describe_value(value)} is not an enum value of the spec"
            raise InputError(message, hint=suggest_name(value[:40], self._labels))
        return Symbolic(nodes.Name(value), Kind.STRING, frozenset([value]))

    def select_value(self, condition: Symbolic, first: Value, second: Value) -> Value:
        """The value that is `first` if `condition` holds, and otherwise `second`."""
        self.count_steps()
        if first is second:
            return first
        if isinstance(first, tuple | dict):
            return self._select_items(self.bind_value("condition", condition), first, second)
        if is_boolean(first) and is_boolean(second):
            return _select_boolean(condition, first, second)
        kind, labels = Kind.NUMBER, frozenset[str]()
        has_boolean_origin = False
        if is_string(first) or is_string(second) or all(map(is_enum_reading, (first, second))):
            first, second = self.to_label(first), self.to_label(second)
            kind, labels = Kind.STRING, first.labels | second.labels
        else:
            numbers = to_number(first), to_number(second)
            has_boolean_origin = may_be_boolean((first, second))
            first, second = numbers
        expr = build_conditional(condition.expr, to_expression(first), to_expression(second))
        return Symbolic(expr, kind, labels, has_boolean_origin=has_boolean_origin)

    def _select_items(self, condition: Symbolic, first: Value, second: Value) -> Value:
        if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
            return {key: self.select_value(condition, first[key], second[key]) for key in first}
        if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
            pairs = zip(first, second, strict=True)
            return tuple([self.select_value(condition, *pair) for pair in pairs])
        raise InputError(
            f"one branch gives {describe_value(first)}, and the other {describe_value(second)}",
            hint="both must have the same length, or the same keys",
        )


def _select_boolean(condition: Symbolic, first: Value, second: Value) -> Value:
    if second is False:
        return join_conditions(condition, "and", first)
    if first is True:
        return join_conditions(condition, "or", second)
    if first is False:
        return join_conditions(negate_condition(condition), "and", second)
    expr = build_conditional(condition.expr, to_expression(first), to_expression(second))
    return Symbolic(expr, Kind.BOOLEAN)
