"""The syntax trees of a grid world's declarations and statements."""

from dataclasses import dataclass, field
from typing import Literal

from progverify.errors import Position
from progverify.syntax.nodes import (
    Block,
    Cell,
    Expr,
    IntegerRange,
    NamedStatement,
    Node,
    Sensor,
    Type,
)

CellMatrix = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class Grid(NamedStatement):
    """`value` is each cell's initial value in terms of `indices`, or the matrix from a map."""

    indices: tuple[str, ...]
    type: Type | None
    value: Expr | CellMatrix
    outside: Expr | None = None


@dataclass(frozen=True, slots=True)
class Layer(NamedStatement):
    """A derived grid for drawing. `value` is in terms of `indices` and the current state."""

    indices: tuple[str, ...]
    type: Type | None
    value: Expr


@dataclass(frozen=True, slots=True)
class PerceptionParameter(NamedStatement):
    type: Type


@dataclass(frozen=True, slots=True)
class Perception(Sensor):
    """A sensor that a Karel program can test."""

    parameter: PerceptionParameter | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Map(Node):
    rows: tuple[str, ...]
    # The position of each row's opening quote.
    row_positions: tuple[Position, ...] = field(default=(), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Draws(Node):
    """The scripted outcomes of an episode's first choices."""

    outcomes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Routine(NamedStatement):
    """A block of statements. For `start`, `name` is empty."""

    keyword: Literal["start", "action", "before", "after"]
    block: Block


@dataclass(frozen=True, slots=True)
class Store(Node):
    cell: Cell
    value: Expr


@dataclass(frozen=True, slots=True)
class Branch(Node):
    """An `else` or `else if` is a separate statement that follows its `if`."""

    keyword: Literal["if", "else if", "else", "while"]
    condition: Expr | None
    block: Block


@dataclass(frozen=True, slots=True)
class Binder(NamedStatement):
    """If `range` is None, the first of two binders ranges over rows and the second over columns."""

    range: IntegerRange | None


@dataclass(frozen=True, slots=True)
class Choose(Node):
    binders: tuple[Binder, ...]
    where: Expr | None


@dataclass(frozen=True, slots=True)
class ChooseCells(Node):
    """`choose count cells r, c where ...: store`. If `count` is None, any number of cells."""

    count: Expr | None
    indices: tuple[str, ...]
    where: Expr
    store: Store
