"""The syntax trees of machines."""

from dataclasses import dataclass, field

from progverify.errors import Position
from progverify.syntax.nodes import NO_POSITION, Block, Expr, NamedStatement, Node

START, STOP = "start", "stop"
# A plant's input that selects the target of a probabilistic transition. No identifier equals it.
TRANSITION_CHOICE_NAME = "the table's draw"


@dataclass(frozen=True, slots=True)
class Fuel(Node):
    calls: int


@dataclass(frozen=True, slots=True)
class Mode(NamedStatement):
    """A mode, whose policy is in `block` or else in the file `path`."""

    block: Block | None
    path: str | None = None
    path_position: Position = field(default=NO_POSITION, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Target(NamedStatement):
    """A target mode. If `probability` is None, the transition's targets are equally likely."""

    probability: Expr | None = None


@dataclass(frozen=True, slots=True)
class Transition(NamedStatement):
    """`name` is the source mode."""

    targets: tuple[Target, ...]
    guard: Expr | None = None


@dataclass(frozen=True, slots=True)
class Machine(Node):
    statements: tuple[Fuel | Mode | Transition, ...]
