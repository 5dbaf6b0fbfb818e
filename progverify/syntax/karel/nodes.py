"""The syntax trees of Karel programs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from progverify.errors import Position
from progverify.syntax.nodes import Node

ACTIONS = ("move", "turnLeft", "turnRight", "pickMarker", "putMarker")
PERCEPTIONS = ("frontIsClear", "leftIsClear", "rightIsClear", "markersPresent", "noMarkersPresent")
HOLE = "??"


@dataclass(frozen=True, slots=True)
class ActionCall(Node):
    """An action call. In a sketch, `??` is a hole for any sequence of statements."""

    name: str


@dataclass(frozen=True, slots=True)
class Condition(Node):
    """A perception, optionally negated. In a sketch, `??` is a hole for a condition.

    The name of a parameterised perception includes its argument: `front_object_type(lava)`.
    """

    name: str
    negated: bool = False
    argument_position: Position | None = field(
        default=None, compare=False, repr=False, kw_only=True
    )


@dataclass(frozen=True, slots=True)
class While(Node):
    condition: Condition
    body: Body


@dataclass(frozen=True, slots=True)
class If(Node):
    condition: Condition
    body: Body
    otherwise: Body | None = None


@dataclass(frozen=True, slots=True)
class Repeat(Node):
    times: int
    body: Body


Statement = ActionCall | While | If | Repeat
Body = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class Program(Node):
    body: Body


def join_perception_name(name: str, argument: str) -> str:
    return f"{name}({argument})"


def split_perception_name(name: str) -> tuple[str, str | None]:
    """Split `front(lava)` into `front` and `lava`. The argument of any other name is None."""
    declared_name, _, argument = name.removesuffix(")").partition("(")
    return declared_name, argument or None


def iter_calls(body: Body) -> Iterator[ActionCall | Condition]:
    """Yield every action call and condition in `body`, in source order."""
    stack = list(reversed(body))
    while stack:
        statement = stack.pop()
        if isinstance(statement, ActionCall):
            yield statement
            continue
        if not isinstance(statement, Repeat):
            yield statement.condition
        if isinstance(statement, If):
            stack += reversed(statement.otherwise or ())
        stack += reversed(statement.body)
