"""The typed AST of a spec and its policy.

Names are resolved to symbols, `def`s are inlined, alternative spellings from papers are normalized,
arrays are split into their elements, and every expression has a type. The reference semantics
interprets this tree, and the transition system is built from it.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, SupportsIndex

from progverify.errors import Position
from progverify.syntax import nodes
from progverify.syntax.nodes import QueryKind, TemporalOperator, Type

# PID sums the present error and this many earlier ones, as in PIRL and PROPEL.
PID_HISTORY = 4
# A sketch's holes become params whose names have this prefix, which no identifier can have.
HOLE_PREFIX = "??"

# flint's `fmpq` or `arb`, which have no annotations.
ExactBound = Any


class SymbolKind(StrEnum):
    CONSTANT = "const"
    PARAM = "param"
    STATE = "state"
    INPUT = "input"
    SENSOR = "sensor"
    ACTION = "action"
    MEMORY = "memory"
    LET = "let"
    NEXT = "next value"
    CLOCK = "step number"
    GRID = "grid"
    INDEX = "index"


@dataclass(frozen=True, eq=False, slots=True)
class Symbol:
    """A variable, which has a value at each step. Symbols compare by identity."""

    name: str
    kind: SymbolKind
    type: Type
    position: Position = field(default=nodes.NO_POSITION, repr=False)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """Pickle `CLOCK` by name, so that it is a singleton in every process."""
        return "CLOCK" if self is CLOCK else object.__reduce_ex__(self, protocol)


CLOCK = Symbol("t", SymbolKind.CLOCK, nodes.INT)


@dataclass(frozen=True, eq=False, slots=True)
class TypedNode:
    type: Type
    syntax: nodes.Expr = field(repr=False)


@dataclass(frozen=True, eq=False, slots=True)
class Literal(TypedNode):
    """A number, a boolean, or the name of an enum value. Only the plant has rational literals."""

    value: int | float | bool | str | ExactBound


@dataclass(frozen=True, eq=False, slots=True)
class Read(TypedNode):
    symbol: Symbol


@dataclass(frozen=True, eq=False, slots=True)
class Apply(TypedNode):
    """A built-in function, `neg`, `not` or `pi`. It evaluates all its arguments.

    The arguments of `interp` are its input, then each breakpoint, and then each value.
    """

    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Chain(TypedNode):
    """Operands joined by operators of one precedence."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Power(TypedNode):
    base: Expr
    exponent: int


@dataclass(frozen=True, eq=False, slots=True)
class If(TypedNode):
    arms: tuple[tuple[Expr, Expr], ...]
    otherwise: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Prev(TypedNode):
    operand: Expr
    steps: int


@dataclass(frozen=True, eq=False, slots=True)
class Pid(TypedNode):
    signal: Expr
    target: Expr
    gains: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class InlinedCall(TypedNode):
    """A call of a `def`. `arguments` are evaluated, then `body`, in which they are substituted."""

    arguments: tuple[Expr, ...]
    body: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Cell(TypedNode):
    grid: Read
    row: Expr
    column: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Quantified(TypedNode):
    """`all`, `any` or `count`. Each of `indices` ranges from 0 up to its param in `extent`,
    exclusive.
    """

    quantifier: str
    indices: tuple[Symbol, Symbol]
    extent: tuple[Symbol, Symbol]
    body: Expr


@dataclass(frozen=True, eq=False, slots=True)
class MatrixProduct(TypedNode):
    """A constant matrix times a vector. It occurs only in `ProductRow`s, which share it.

    A traversal must visit it once, or its cost is exponential in the depth of nested products.
    """

    rows: tuple[tuple[float, ...], ...] = field(repr=False)
    vector: tuple[Expr, ...] = field(repr=False)


@dataclass(frozen=True, eq=False, slots=True)
class ProductRow(TypedNode):
    """One element of `product`. It evaluates the whole vector, and sums from left to right."""

    product: MatrixProduct
    index: int


Expr = (
    Literal
    | Read
    | Apply
    | Chain
    | Power
    | If
    | Prev
    | Pid
    | InlinedCall
    | Cell
    | Quantified
    | MatrixProduct
    | ProductRow
)


@dataclass(frozen=True, slots=True)
class NormalDistribution:
    mean: ExactBound
    standard_deviation: ExactBound


@dataclass(frozen=True, slots=True)
class Choice:
    """A nondeterministic value in the closed interval from `low` to `high`.

    Booleans and enum values are encoded as indices from 0. `high` is None if there is no upper
    bound. A `normal` input is any real number, so both are None.
    """

    symbol: Symbol
    low: ExactBound
    high: ExactBound
    # How a run samples it. None means uniformly.
    distribution: NormalDistribution | None = None


@dataclass(frozen=True, slots=True)
class Binding:
    """The assignment of `value` to `symbol`."""

    symbol: Symbol
    value: Expr
    # In an abstraction of a policy: `value` is not rounded to float64.
    is_exact: bool = False


@dataclass(frozen=True, slots=True)
class Action:
    """`limits` are the float64 values that the action is clipped to."""

    symbol: Symbol
    limits: tuple[float, float] | None
    is_mode: bool = False


@dataclass(frozen=True, slots=True)
class Policy:
    """`bindings` assign lets, actions (defaults first) and next values, in order."""

    memory: tuple[Binding, ...]
    bindings: tuple[Binding, ...]


@dataclass(frozen=True, slots=True)
class Flow:
    """An ODE. In `bindings`, the binding of a state gives its derivative."""

    period: Expr
    bindings: tuple[Binding, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Negation:
    syntax: nodes.Expr
    operand: Formula


@dataclass(frozen=True, eq=False, slots=True)
class Junction:
    """`operator` is `and` or `or`."""

    syntax: nodes.Expr
    operator: str
    operands: tuple[Formula, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Temporal:
    """`always hold`, `eventually goal` or `hold until goal`.

    `bound` is a constant or an expression over params. Only an outermost `always` may have none.
    """

    syntax: nodes.Expr
    operator: TemporalOperator
    hold: Formula | None
    goal: Formula | None
    bound: int | Expr | None


# An `Expr` here is a condition: a largest boolean subexpression that has no temporal operator.
Formula = Expr | Negation | Junction | Temporal


@dataclass(frozen=True, slots=True)
class Property:
    name: str
    operator: TemporalOperator
    hold: Expr | None
    goal: Expr | None
    bound: int | None
    syntax: nodes.Property
    # Replaces `bound` if that reads a ranged param. Its value is never negative.
    variable_bound: Expr | None = None
    # Only for the operator RESPONSE.
    trigger: Expr | None = None
    # Only for the operator FORMULA, which has no other operand and no bound.
    formula: Formula | None = None
    # With a machine of controllers: the property without the guards for a halted step.
    unguarded: Property | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Query:
    @property
    def operand(self) -> Expr:
        """The quantity, the goal of `maximum steps until`, or a read of the param of `largest`."""
        assert self.optional_operand is not None, f"a `{self.kind}` query has no operand"
        return self.optional_operand

    name: str
    kind: QueryKind
    # None if `kind.is_probabilistic`.
    optional_operand: Expr | None
    syntax: nodes.Query
    # The N of `for N steps`.
    bound: int | None = None
    # For `largest`: the bounds of the range that is searched, and the property that must hold.
    range: tuple[ExactBound, ExactBound] | None = None
    property: str | None = None
    # For `probability`. It has the query's name.
    event: Property | None = None


@dataclass(frozen=True, slots=True)
class ProbabilityBound:
    """The claim that the probability of `event` has the relation `comparison` to `threshold`."""

    name: str
    event: Property
    # `>=`, `>`, `<=` or `<`.
    comparison: str
    # An `fmpq` from 0 to 1.
    threshold: ExactBound
    syntax: nodes.ProbabilityBound


@dataclass(frozen=True, slots=True)
class Simulator:
    """`settings` has the name, value and source position of each constant param."""

    name: str
    constant_params: tuple[tuple[str, float | str, Position], ...]
    position: Position


@dataclass(frozen=True, eq=False)
class PlantProblem:
    """An environment, a policy for it, and the properties to decide."""

    # Params, then states, in dependency order.
    start: tuple[Choice | Binding, ...]
    inputs: tuple[Choice, ...]
    assumptions: tuple[Expr, ...]
    sensors: tuple[Binding, ...]
    actions: tuple[Action, ...]
    policy: Policy
    done_conditions: tuple[Expr, ...]
    step: tuple[Binding, ...]
    flow: Flow | None
    # The symbol of `x'` for each state and memory `x`.
    next_symbols: dict[Symbol, Symbol]
    reward: Expr | None
    horizon: int | None
    properties: tuple[Property, ...]
    # The maximum delay of any `prev`, in steps.
    history_depth: int
    # The symbols that a policy may read, in the order of the `sensor` declarations.
    observed_symbols: tuple[Symbol, ...]
    # In a sketch: constants of the policy whose values are given to the runner as data.
    holes: tuple[Symbol, ...] = ()
    # The source of the inputs in a run. A proof covers all inputs in their ranges.
    simulator: Simulator | None = None
    # The `assume initially` lines: a run starts only where each is defined and true.
    start_conditions: tuple[Expr, ...] = ()
    queries: tuple[Query, ...] = ()
    probability_bounds: tuple[ProbabilityBound, ...] = ()

    def get_symbols(self, *kinds: SymbolKind) -> list[Symbol]:
        """Return the declared symbols of `kinds`, grouped in the order of `kinds`."""
        groups = (self.start, self.inputs, self.sensors, self.policy.memory, self.actions)
        declared = [definition.symbol for group in groups for definition in group]
        return [symbol for kind in kinds for symbol in declared if symbol.kind is kind]

    @property
    def all_assumptions(self) -> tuple[Expr, ...]:
        """If this is not empty, it must be shown that some run exists."""
        return self.start_conditions + self.assumptions

    @property
    def spec_done_conditions(self) -> tuple[Expr, ...]:
        """The spec's `done` conditions. A machine puts its halting condition before them."""
        if any(action.is_mode for action in self.actions):
            return self.done_conditions[1:]
        return self.done_conditions

    @cached_property
    def start_choices(self) -> list[Choice]:
        return [definition for definition in self.start if isinstance(definition, Choice)]

    @cached_property
    def trace_columns(self) -> list[Symbol]:
        """The symbols that a trace records at each step."""
        return self.get_symbols(
            SymbolKind.STATE,
            SymbolKind.INPUT,
            SymbolKind.SENSOR,
            SymbolKind.MEMORY,
            SymbolKind.ACTION,
        )

    @cached_property
    def displayed_symbols(self) -> list[Symbol]:
        """The params, followed by `trace_columns`."""
        return self.get_symbols(SymbolKind.PARAM) + self.trace_columns
