"""Scopes, and the kinds of symbol that an expression may read in each context."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from progverify.syntax import nodes
from progverify.syntax.typed import Symbol, SymbolKind
from progverify.typecheck.array_values import Value


@dataclass(frozen=True)
class ExpressionContext:
    """A syntactic context of expressions, and the kinds of symbol that they may read."""

    description: str
    readable_kinds: frozenset[SymbolKind]
    hint: str | None = None
    has_history: bool = True


_PLANT_KINDS = frozenset(
    {SymbolKind.PARAM, SymbolKind.STATE, SymbolKind.INPUT, SymbolKind.SENSOR, SymbolKind.CLOCK}
)

CONSTANT = ExpressionContext(
    "a constant", frozenset({SymbolKind.PARAM}), "use only numbers and constant params", False
)
STEP_BOUND = ExpressionContext(
    "a step bound", frozenset({SymbolKind.PARAM}), "use only numbers and params", False
)
CONST_VALUE = ExpressionContext(
    "a `const`", frozenset(), "use only numbers and other consts", False
)
POLICY_CONST_VALUE = replace(CONST_VALUE, description="a policy's `const`")
PARAM = ExpressionContext("a param", frozenset({SymbolKind.PARAM}), has_history=False)
STATE_INITIALIZER = ExpressionContext(
    "a state's initial value", frozenset({SymbolKind.PARAM, SymbolKind.STATE}), has_history=False
)
ASSUMPTION = ExpressionContext(
    "an assumption",
    frozenset({SymbolKind.PARAM, SymbolKind.INPUT}),
    "assumptions may read only params, inputs and their history",
)
START_CONDITION = ExpressionContext(
    "`assume initially`",
    STATE_INITIALIZER.readable_kinds,
    "it may read only params and states",
    False,
)
SENSOR = ExpressionContext("a sensor", _PLANT_KINDS)
DYNAMICS = ExpressionContext("the plant", _PLANT_KINDS | {SymbolKind.ACTION, SymbolKind.LET})
PROPERTY = ExpressionContext("a property", _PLANT_KINDS | {SymbolKind.ACTION, SymbolKind.MEMORY})
POLICY = ExpressionContext(
    "a policy",
    frozenset({SymbolKind.SENSOR}),
    "a policy observes the plant through `sensor` declarations",
)
MEMORY_INITIALIZER = ExpressionContext(
    "a memory's initial value", frozenset(), "initialize it with a constant", False
)


@dataclass(frozen=True)
class Closure:
    """A `def`, with the local names and functions that it captures."""

    definition: nodes.Function
    names: Mapping[str, Symbol | Value]
    functions: Mapping[str, Closure]


@dataclass(frozen=True)
class Scope:
    context: ExpressionContext
    # Lets, memory and the arguments of a `def`, which shadow the spec's names.
    names: Mapping[str, Symbol | Value] = field(default_factory=dict)
    functions: Mapping[str, Closure] = field(default_factory=dict)
    # The next values that may be read, by the name of their state or memory.
    next_symbols: Mapping[str, Symbol] = field(default_factory=dict)
    # Symbols that may be read regardless of their kind.
    readable_symbols: frozenset[Symbol] | set[Symbol] = frozenset()
