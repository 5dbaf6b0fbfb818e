"""Converts between `prev` and the state variables that store its values in a grid world."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from progverify.syntax import nodes, typed
from progverify.syntax.typed import CLOCK, Binding, Expr, Symbol, SymbolKind
from progverify.syntax.typed_world import GridWorld
from progverify.typecheck.expression_limits import iter_reads, map_fields


def declare_history(bindings: list[Binding], value: Expr, steps: int, syntax: nodes.Expr) -> Expr:
    """Append `steps` history states to `bindings`, and return a read of the oldest one."""
    for _ in range(steps):
        symbol = Symbol(f"prev.{len(bindings)}", SymbolKind.STATE, value.type, syntax.position)
        bindings.append(Binding(symbol, value))
        value = typed.Read(symbol.type, syntax, symbol)
    return value


def add_history_updates(world: GridWorld, bindings: Sequence[Binding]) -> GridWorld:
    """Return `world` with the statements that initialize and shift the states in `bindings`."""
    return replace(
        world, start=(*world.start, *bindings), before=(*reversed(bindings), *world.before)
    )


def expand_clock_history(expr: Expr, bindings: Sequence[Binding]) -> Expr:
    """Return `expr` with a `Prev` node for each state in `bindings` that depends on the clock.

    The result shares subexpressions, so as a tree it may be exponentially larger than `expr`.
    """
    expansions: dict[Symbol, tuple[Expr, int]] = {}

    def expand_read(node: Expr) -> Expr:
        if isinstance(node, typed.Read) and node.symbol in expansions:
            return typed.Prev(node.type, node.syntax, *expansions[node.symbol])
        return node

    for binding in bindings:
        value = binding.value
        if isinstance(value, typed.Read) and value.symbol in expansions:
            operand, steps = expansions[value.symbol]
            expansions[binding.symbol] = operand, steps + 1
        elif any(read.symbol is CLOCK or read.symbol in expansions for read in iter_reads(value)):
            expansions[binding.symbol] = _rewrite_nodes(value, expand_read), 1
    result: Expr = _rewrite_nodes(expr, expand_read) if expansions else expr
    return result


def eliminate_history(expr: Expr, bindings: list[Binding]) -> Expr:
    """Return `expr` with each `Prev` node replaced by a read of a new state in `bindings`."""

    def eliminate_prev(node: Expr) -> Expr:
        if isinstance(node, typed.Prev):
            return declare_history(bindings, node.operand, node.steps, node.syntax)
        return node

    result: Expr = _rewrite_nodes(expr, eliminate_prev)
    return result


def _rewrite_nodes(node: Any, rewrite: Callable[[Expr], Expr]) -> Any:
    """Apply `rewrite` to every subexpression of `node`, operands first."""
    node = map_fields(node, lambda child: _rewrite_nodes(child, rewrite))
    return rewrite(node) if isinstance(node, Expr) else node
