"""The typed AST of a grid world and its policy."""

from dataclasses import dataclass
from fractions import Fraction

from progverify.errors import Position
from progverify.syntax import machine_nodes
from progverify.syntax.karel.nodes import Program
from progverify.syntax.limits import MAX_LOOP_ITERATIONS
from progverify.syntax.typed import Binding, Choice, Expr, ProbabilityBound, Property, Query, Symbol
from progverify.syntax.world_nodes import CellMatrix


@dataclass(frozen=True, slots=True)
class Store:
    """An assignment to a cell. It has no effect if the cell is outside the grid."""

    grid: Symbol
    row: Expr
    column: Expr
    value: Expr


@dataclass(frozen=True, slots=True)
class Conditional:
    """Executes the statements of the first arm whose condition holds."""

    arms: tuple[tuple[Expr, GridStatements], ...]


@dataclass(frozen=True, slots=True)
class Loop:
    condition: Expr
    body: GridStatements


@dataclass(frozen=True, slots=True)
class Choose:
    """Chooses values that satisfy `where` for `binders`, each within its inclusive bounds.

    An outcome is an index into the Cartesian product of the ranges; the last varies fastest.
    """

    binders: tuple[tuple[Symbol, Expr, Expr], ...]
    where: Expr
    position: Position


@dataclass(frozen=True, slots=True)
class ChooseCells:
    """Chooses `count` of the cells that satisfy `where`, and stores `value` in them.

    If `count` is None, each such cell is chosen with probability 1/2. The outcomes are the number
    of chosen cells, then the row-major index of each.
    """

    count: Expr | None
    indices: tuple[Symbol, Symbol]
    where: Expr
    grid: Symbol
    value: Expr
    position: Position


@dataclass(frozen=True, slots=True)
class AddReward:
    amount: Expr
    is_cost: bool


GridStatement = Binding | Store | Conditional | Loop | Choose | ChooseCells | AddReward
GridStatements = tuple[GridStatement, ...]

# The reward of an action that fails, which replaces its rewards and costs.
FAILURE_REWARD = -1.0
# The messages of the faults that statements can raise.
NO_OUTCOME_MESSAGE = "there is nothing to choose from"
LOOP_LIMIT_MESSAGE = f"this loop goes round more than {MAX_LOOP_ITERATIONS:,} times"


@dataclass(frozen=True, slots=True)
class Grid:
    symbol: Symbol
    indices: tuple[Symbol, Symbol]
    # An expression over the indices and the params, or the cell values of a map.
    initial: Expr | CellMatrix
    outside: int | bool | str


@dataclass(frozen=True, eq=False, slots=True)
class Layer:
    """A grid that is computed from the state for drawing. No run or proof reads it.

    `values` together label the cell at `indices`.
    """

    name: str
    indices: tuple[Symbol, Symbol]
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class GridWorld:
    """A run initializes the grids and executes `start`.

    Each action then executes `before`, its entry in `actions`, and `after`. Both `start` and
    `after` end by updating `solved`.
    """

    # In dependency order.
    params: tuple[Choice | Binding, ...]
    assumptions: tuple[Expr, ...]
    # Conditions on the params, each with the error message for its violation.
    requirements: tuple[tuple[Expr, str], ...]
    height: Symbol
    width: Symbol
    budget: Symbol | None
    # The declared states, and then `solved` and `failed`.
    states: tuple[Symbol, ...]
    solved: Symbol
    failed: Symbol
    grids: tuple[Grid, ...]
    start: GridStatements
    before: GridStatements
    actions: dict[str, GridStatements]
    after: GridStatements
    perceptions: tuple[Binding, ...]
    sensors: tuple[Binding, ...]
    is_solved: Expr
    is_done: Expr
    horizon: int | None
    scripted_outcomes: tuple[int, ...]
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True, slots=True)
class Transition:
    """`targets` are those with a positive probability. An outcome is an index into `targets`."""

    origin: str
    guard: Expr | None
    targets: tuple[tuple[str, Fraction], ...]
    syntax: machine_nodes.Transition


@dataclass(frozen=True, slots=True)
class TransitionTable:
    """A machine of Karel programs."""

    modes: dict[str, Program]
    transitions: tuple[Transition, ...]
    fuel: int | None

    @property
    def mode_names(self) -> tuple[str, ...]:
        """The values of `mode`."""
        return (machine_nodes.START, *self.modes, machine_nodes.STOP)


@dataclass(frozen=True, eq=False)
class GridProblem:
    """The statements of `world` also update the history states that `properties` read."""

    world: GridWorld
    policy: Program | TransitionTable
    mode: Symbol
    stuck: Symbol
    properties: tuple[Property, ...]
    # Each history state, bound to the expression whose previous value it stores.
    history_bindings: tuple[Binding, ...]
    queries: tuple[Query, ...] = ()
    probability_bounds: tuple[ProbabilityBound, ...] = ()
