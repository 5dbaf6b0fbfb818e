"""The checks on history access and expression size, which apply after `def`s are inlined."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any

from progverify.errors import InputError, Position
from progverify.syntax import typed
from progverify.syntax.builder import make_nesting_error, make_operation_limit_error
from progverify.syntax.limits import MAX_HISTORY, MAX_NESTING, MAX_OPERATIONS, MAX_WEIGHTS
from progverify.syntax.typed import PID_HISTORY, Symbol, SymbolKind
from progverify.typecheck.scope import PROPERTY, ExpressionContext

# Matrix products, each with a delay in steps.
VisitedProducts = set[tuple[typed.MatrixProduct, int]]


def list_operands(expr: typed.Expr) -> list[tuple[typed.Expr, int]]:
    """Return the operands that `expr` evaluates, each with its delay in steps."""
    operands: tuple[typed.Expr, ...] = ()
    match expr:
        case typed.Literal() | typed.Read():
            return []
        case typed.Chain():
            operands = expr.operands
        case typed.Apply():
            operands = expr.arguments
        case typed.If():
            operands = (*(operand for arm in expr.arms for operand in arm), expr.otherwise)
        case typed.Power():
            operands = (expr.base,)
        case typed.InlinedCall():
            operands = (*expr.arguments, expr.body)
        case typed.Cell():
            operands = (expr.grid, expr.row, expr.column)
        case typed.Quantified():
            operands = (expr.body,)
        case typed.ProductRow():
            operands = (expr.product,)
        case typed.MatrixProduct():
            operands = expr.vector
        case typed.Prev():
            return [(expr.operand, expr.steps)]
        case typed.Pid():
            delayed_signals = [(expr.signal, lag) for lag in range(PID_HISTORY + 1)]
            return delayed_signals + [(operand, 0) for operand in (expr.target, *expr.gains)]
    return [(operand, 0) for operand in operands]


def walk_typed_expression(
    expr: typed.Expr, visited: VisitedProducts | None = None
) -> Iterator[tuple[typed.Expr, int, tuple[Symbol, ...]]]:
    """Yield each node with its total delay in steps and the indices that enclosing quantifiers
    bind.

    `expr` must have passed `LimitChecker.check_limits`. The vector of a product is skipped if it is
    in `visited`, to which it is then added.
    """
    visited = set() if visited is None else visited
    stack: list[tuple[typed.Expr, int, tuple[Symbol, ...]]] = [(expr, 0, ())]
    while stack:
        yield stack[-1]
        node, lag, bound_indices = stack.pop()
        if isinstance(node, typed.Quantified):
            bound_indices += node.indices
        elif isinstance(node, typed.MatrixProduct):
            if (node, lag) in visited:
                continue
            visited.add((node, lag))
        stack.extend(
            [(operand, lag + steps, bound_indices) for operand, steps in list_operands(node)]
        )


def iter_reads(
    expr: typed.Expr, is_delayed: bool | None = None, visited: VisitedProducts | None = None
) -> Iterator[typed.Read]:
    """Yield the reads of free symbols in `expr`, filtered by `is_delayed` unless that is None."""
    for node, lag, bound_indices in walk_typed_expression(expr, visited):
        if (
            isinstance(node, typed.Read)
            and is_delayed in (None, lag > 0)
            and node.symbol not in bound_indices
        ):
            yield node


def map_fields(node: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each field of a typed node or item of a tuple; keep any other `node`."""
    if isinstance(node, tuple):
        return tuple([function(item) for item in node])
    if isinstance(node, typed.MatrixProduct):
        return replace(node, vector=tuple([function(element) for element in node.vector]))
    if isinstance(node, typed.TypedNode):
        values = {field.name: function(getattr(node, field.name)) for field in fields(node)}
        return replace(node, **values)
    return node


def create_substitution(symbols: Mapping[Symbol, Symbol]) -> Callable[[Any], Any]:
    """Return a function that replaces `symbols` in a node that has passed `check_limits`."""

    @cache
    def substitute_in_product(product: typed.MatrixProduct) -> Any:
        return map_fields(product, substitute)

    def substitute(node: Any) -> Any:
        if isinstance(node, Symbol):
            return symbols.get(node, node)
        if isinstance(node, typed.MatrixProduct):
            return substitute_in_product(node)
        return map_fields(node, substitute)

    return substitute


class LimitChecker:
    def __init__(self) -> None:
        self.history_depth = 0
        self._operation_count = 0
        # Lets that have no history, because they depend on actions or next values.
        self._lets_without_history: set[Symbol] = set()
        self._products_with_history: VisitedProducts = set()
        self._weight_count = 0
        # The greatest depth at which each product has been checked, by its delay and context.
        self._product_depths: dict[tuple[typed.MatrixProduct, int, ExpressionContext], int] = {}

    def add_operations(self, operation_count: int, position: Position) -> None:
        self._operation_count += operation_count
        if self._operation_count > MAX_OPERATIONS:
            raise make_operation_limit_error(position)

    def add_product(self, product: typed.MatrixProduct) -> None:
        self.add_operations(len(product.rows) + len(product.vector), product.syntax.position)
        self._weight_count += len(product.rows) * len(product.vector)
        if self._weight_count > MAX_WEIGHTS:
            message = f"the matrix products have more than {MAX_WEIGHTS:,} weights in total"
            raise InputError(message, product.syntax.position)

    def register_let(self, binding: typed.Binding) -> None:
        reads = iter_reads(binding.value, visited=self._products_with_history)
        if any(self._lacks_history(read.symbol) for read in reads):
            self._lets_without_history.add(binding.symbol)
            self._products_with_history.clear()

    def _lacks_history(self, symbol: Symbol) -> bool:
        return (
            symbol.kind in (SymbolKind.ACTION, SymbolKind.NEXT)
            or symbol in self._lets_without_history
        )

    def check_limits(self, root: typed.Expr, context: ExpressionContext) -> None:
        stack = [(root, 0, 1)]
        while stack:
            expr, lag, depth = stack.pop()
            if depth > MAX_NESTING:
                raise make_nesting_error(root.syntax.position)
            if isinstance(expr, typed.MatrixProduct):
                if self._product_depths.get((expr, lag, context), 0) >= depth:
                    continue
                self._product_depths[expr, lag, context] = depth
            if lag:
                self._check_history_access(expr, lag, context)
            if operands := list_operands(expr):
                multiplication_count = abs(expr.exponent) if isinstance(expr, typed.Power) else 0
                self.add_operations(len(operands) + multiplication_count, root.syntax.position)
                stack.extend([(operand, lag + steps, depth + 1) for operand, steps in operands])

    def _check_history_access(self, expr: typed.Expr, lag: int, context: ExpressionContext) -> None:
        position = expr.syntax.position
        if not context.has_history:
            raise InputError(f"{context.description} cannot read earlier steps", position)
        if lag > MAX_HISTORY:
            raise InputError(f"this is delayed by more than {MAX_HISTORY:,} steps", position)
        if isinstance(expr, typed.Read):
            if self._lacks_history(expr.symbol) and context is not PROPERTY:
                raise InputError(
                    "only a property may take `prev` of an action, or of a value derived from one"
                    if expr.symbol.kind is not SymbolKind.NEXT
                    else "a next value has no history",
                    position,
                    "store the value in a `memory` in a policy, or in a `state` in a plant",
                )
            self.history_depth = max(self.history_depth, lag)
