"""The untyped AST of specs and controllers. Equality ignores source positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from progverify.errors import Position, Source
from progverify.syntax.limits import MAX_INTEGER

NO_POSITION = Position(Source("<generated>", ""), 0)


@dataclass(frozen=True, slots=True)
class Type:
    """`real`, `int`, `bool`, or an enumeration whose values are `members`."""

    name: str
    members: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.name in ("real", "int")

    def __str__(self) -> str:
        return "{" + ", ".join(self.members) + "}" if self.members else self.name


REAL, INT, BOOL = Type("real"), Type("int"), Type("bool")


@dataclass(frozen=True, slots=True)
class Node:
    position: Position = field(default=NO_POSITION, compare=False, repr=False, kw_only=True)


# Expressions


@dataclass(frozen=True, slots=True)
class Integer(Node):
    value: int


@dataclass(frozen=True, slots=True)
class Real(Node):
    """A literal, never negative. `spelling` lets `fmt` keep `0.40` and `1e6` as they were typed."""

    value: float
    spelling: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Boolean(Node):
    value: bool


@dataclass(frozen=True, slots=True)
class Name(Node):
    """A name, or one element of it at a literal index: `x[0]`."""

    name: str


@dataclass(frozen=True, slots=True)
class Primed(Node):
    """`x'`, the next value of a state or memory."""

    name: str


@dataclass(frozen=True, slots=True)
class Hole(Node):
    """`??` in a sketch."""

    bounds: Interval | None = None


@dataclass(frozen=True, slots=True)
class Unary(Node):
    operator: str
    operand: Expr


@dataclass(frozen=True, slots=True)
class Chain(Node):
    """Two or more operands joined by operators of one precedence: `a - b + c`, `0 <= x < 1`."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Power(Node):
    base: Expr
    exponent: Expr


@dataclass(frozen=True, slots=True)
class Call(Node):
    name: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class If(Node):
    """`if`, any number of `else if`, and `else`. `otherwise` is never itself an `If`."""

    arms: tuple[tuple[Expr, Expr], ...]
    otherwise: Expr


@dataclass(frozen=True, slots=True)
class Cell(Node):
    """`name[row, column]`."""

    name: str
    row: Expr
    column: Expr


@dataclass(frozen=True, slots=True)
class Quantified(Node):
    """`all(r, c: body)`, `any(...)` or `count(...)`, over the cells."""

    name: str
    indices: tuple[str, ...]
    body: Expr


@dataclass(frozen=True, slots=True)
class Array(Node):
    """`[a, b, c]`. A matrix is an array of its rows."""

    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class NumericRow(Node):
    """An array of signed numerals, as one leaf. `text` has their spellings, joined by `, `."""

    text: str
    values: tuple[float, ...] = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Index(Node):
    """`array[index]` or `array[row, column]`, unless it is a `Name` or a `Cell`."""

    array: Expr
    indices: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Load(Node):
    """`load("path")`. Loading a spec or a policy replaces it by the array in that file."""

    path: str


class TemporalOperator(StrEnum):
    """The temporal operator of a property. Each value is its syntax, without the step bound."""

    ALWAYS = "always {hold}"
    EVENTUALLY = "eventually {goal}"
    UNTIL = "{hold} until {goal}"
    AT_STEP = "{goal} at step"
    ALMOST_SURELY = "eventually {goal} almost surely"
    ALWAYS_EVENTUALLY = "always eventually {goal}"
    REACHABLE = "reachable {goal}"
    TERMINATES = "terminates"
    EVENTUALLY_ALWAYS = "eventually always {goal}"
    # A boolean combination of temporal operators. A typed property with nested ones has it too.
    FORMULA = "{hold}"
    # Only a typed property has this. Its syntax is an `always`.
    RESPONSE = "always ({trigger} implies eventually {goal})"


@dataclass(frozen=True, slots=True)
class Temporal(Node):
    """`always`, `eventually` or `until`, nested in a property."""

    operator: TemporalOperator
    hold: Expr | None
    goal: Expr | None
    bound: Expr | None


Expr = (
    Integer
    | Real
    | Boolean
    | Name
    | Primed
    | Hole
    | Unary
    | Chain
    | Power
    | Call
    | If
    | Cell
    | Quantified
    | Array
    | NumericRow
    | Index
    | Load
    | Temporal
)

RELATIONS = ("<", "<=", ">", ">=", "==", "!=")


def build_conditional(
    arms: tuple[tuple[Expr, Expr], ...], otherwise: Expr, position: Position = NO_POSITION
) -> If:
    """Build an `If`. If `otherwise` is itself an `If`, its arms are appended to `arms`."""
    if isinstance(otherwise, If):
        return If(arms + otherwise.arms, otherwise.otherwise, position=position)
    return If(arms, otherwise, position=position)


def format_element_name(name: str, index: int) -> str:
    return f"{name}[{index}]"


def split_element_name(name: str) -> tuple[str, int | None]:
    """Split `x[0]` into `x` and 0. The index of any other name is None."""
    if not name.endswith("]"):
        return name, None
    array_name, _, index = name[:-1].rpartition("[")
    return array_name, int(index)


def build_numeric_row(spellings: Sequence[str], position: Position = NO_POSITION) -> NumericRow:
    return NumericRow(", ".join(spellings), tuple(map(float, spellings)), position=position)


def split_numeric_row(row: NumericRow) -> tuple[Expr, ...]:
    """Return a node for each numeral of `row`."""
    items: list[Expr] = []
    for spelling, value in zip(row.text.split(", "), row.values, strict=True):
        digits, position = spelling.removeprefix("-"), row.position
        numeral: Expr = Real(abs(value), digits, position=position)
        if digits.isdecimal() and abs(value) <= MAX_INTEGER:
            numeral = Integer(int(abs(value)), position=position)
        items.append(numeral if digits == spelling else Unary("-", numeral, position=position))
    return tuple(items)


def _get_numeral_spelling(expr: Expr) -> str | None:
    match expr:
        case Integer(value):
            return str(value)
        case Real(value, spelling):
            return spelling or repr(value)
        case Unary("-", Integer() | Real() as operand):
            return f"-{_get_numeral_spelling(operand)}"
    return None


def build_array(items: Sequence[Expr], position: Position = NO_POSITION) -> Array | NumericRow:
    """Build the node that the parser gives for an array of `items`."""
    spellings = [spelling for item in items if (spelling := _get_numeral_spelling(item))]
    if len(spellings) == len(items):
        return build_numeric_row(spellings, position)
    return Array(tuple(items), position=position)


def get_subexpressions(expr: Expr) -> tuple[Expr, ...]:
    """Return the direct children of `expr`."""
    match expr:
        case Chain(operands):
            return operands
        case Unary(_, operand):
            return (operand,)
        case Call(_, arguments):
            return arguments
        case If(arms, otherwise):
            return (*(child for arm in arms for child in arm), otherwise)
        case Power(base, exponent):
            return base, exponent
        case Hole(Interval(low, high)):
            return low, high
        case Cell(_, row, column):
            return row, column
        case Quantified(_, _, body):
            return (body,)
        case Array(items):
            return items
        case Index(array, indices):
            return array, *indices
        case Temporal(_, hold, goal, bound):
            return tuple(filter(None, (hold, goal, bound)))
    return ()


def walk_expression(expr: Expr) -> Iterator[tuple[Expr, int]]:
    """Yield every node of `expr` with its depth, which is 1 for the root."""
    stack = [(expr, 1)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        stack.extend([(child, depth + 1) for child in get_subexpressions(node)])


def has_temporal_operator(expr: Expr | None) -> bool:
    return expr is not None and any(isinstance(node, Temporal) for node, _ in walk_expression(expr))


# Ranges


@dataclass(frozen=True, slots=True)
class Interval(Node):
    """`[low, high]`."""

    low: Expr
    high: Expr


@dataclass(frozen=True, slots=True)
class IntegerRange(Node):
    """`low..high`, or `low..` with no upper bound."""

    low: Expr
    high: Expr | None


Range = Interval | IntegerRange


@dataclass(frozen=True, slots=True)
class Normal(Node):
    """`normal(mean, standard_deviation)`."""

    mean: Expr
    standard_deviation: Expr


# Statements


@dataclass(frozen=True, slots=True)
class NamedStatement(Node):
    """A statement that declares or assigns a name."""

    name: str
    name_position: Position = field(default=NO_POSITION, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class SizedStatement(NamedStatement):
    """A declaration that may give the size of a vector: `name[size]`."""

    size: Expr | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Constant(NamedStatement):
    value: Expr


@dataclass(frozen=True, slots=True)
class Function(NamedStatement):
    parameters: tuple[str, ...]
    body: Expr


@dataclass(frozen=True, slots=True)
class Let(NamedStatement):
    value: Expr


@dataclass(frozen=True, slots=True)
class Update(NamedStatement):
    """`name' = value`."""

    value: Expr


@dataclass(frozen=True, slots=True)
class Derivative(NamedStatement):
    """`der(name) = value`."""

    value: Expr


@dataclass(frozen=True, slots=True)
class Assignment(NamedStatement):
    """`action = value`."""

    value: Expr


@dataclass(frozen=True, slots=True)
class Memory(SizedStatement):
    type: Type | None
    value: Expr


@dataclass(frozen=True, slots=True)
class BareExpression(Node):
    """An expression that is the entire controller."""

    value: Expr


ControllerStatement = Function | Constant | Let | Update | Assignment | Memory | BareExpression


@dataclass(frozen=True, slots=True)
class Controller(Node):
    """A `.ctl` file, or the body of a `policy` block."""

    statements: tuple[ControllerStatement, ...]


@dataclass(frozen=True, slots=True)
class Use(Node):
    """`use "path"`, or `use name` for a bundled spec."""

    target: str
    is_bundled: bool
    target_position: Position = field(default=NO_POSITION, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Variable(SizedStatement):
    """A `param`, `state` or `input` declaration."""

    kind: Literal["param", "state", "input"]
    type: Type | None
    value: Expr | Range | Normal | None


@dataclass(frozen=True, slots=True)
class Simulator(Node):
    """`simulator "name"`: the source of the inputs when the spec is run."""

    name: str


@dataclass(frozen=True, slots=True)
class TextParam(NamedStatement):
    """`param name = "text"`, which only a simulator reads."""

    value: str


@dataclass(frozen=True, slots=True)
class Sensor(SizedStatement):
    """If `value` is None, it exposes the variable of the same name to the policy."""

    value: Expr | None


@dataclass(frozen=True, slots=True)
class Action(SizedStatement):
    type: Type | None
    range: Range | None
    default: Expr | None


@dataclass(frozen=True, slots=True)
class Block(Node):
    """Statements in braces. `end` is the position of the closing brace."""

    statements: tuple[Node, ...]
    end: Position = field(default=NO_POSITION, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Dynamics(Node):
    """A `step` block if `period` is None, or else a `flow` block."""

    period: Expr | None
    block: Block


@dataclass(frozen=True, slots=True)
class Clause(Node):
    """A keyword and one expression."""

    keyword: Literal[
        "assume",
        "assume initially",
        "require",
        "reward",
        "cost",
        "horizon",
        "done when",
        "solved when",
        "fail when",
    ]
    value: Expr


@dataclass(frozen=True, slots=True)
class PolicyFile(Node):
    path: str
    path_position: Position = field(default=NO_POSITION, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class PolicyBlock(Node):
    block: Block


@dataclass(frozen=True, slots=True)
class Property(NamedStatement):
    operator: TemporalOperator
    hold: Expr | None = None
    goal: Expr | None = None
    bound: Expr | None = None
    is_lemma: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class ProbabilityBound(NamedStatement):
    """`property name: probability (event) >= threshold`. `event` has the same name."""

    event: Property
    # `>=`, `>`, `<=` or `<`.
    comparison: str
    threshold: Expr


class QueryKind(StrEnum):
    """The quantity that a query asks for. Each value is its syntax, up to the first operand."""

    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    MAXIMUM_STEPS = "maximum steps until"
    LARGEST = "largest"
    PROBABILITY = "probability"
    EXPECTED_RETURN = "expected return"

    @property
    def is_probabilistic(self) -> bool:
        """Whether the quantity depends on the distribution of the choices."""
        return self in (QueryKind.PROBABILITY, QueryKind.EXPECTED_RETURN)


@dataclass(frozen=True, slots=True)
class Query(NamedStatement):
    @property
    def operand(self) -> Expr:
        """The quantity, the goal of `maximum steps until`, or the param of `largest`."""
        assert self.optional_operand is not None, f"a `{self.kind}` query has no operand"
        return self.optional_operand

    kind: QueryKind
    # None if `kind.is_probabilistic`.
    optional_operand: Expr | None = None
    # The N of `for N steps`.
    bound: Expr | None = None
    # For `largest`: the range that is searched, and the property that must hold.
    range: Range | None = None
    property: Name | None = None
    # For `probability`. It has the query's name.
    event: Property | None = None


# The statements that `verify` gives a result for. Their names share one namespace.
Requirement = Property | ProbabilityBound | Query


@dataclass(frozen=True, slots=True)
class Spec(Node):
    """One `.spec` file."""

    statements: tuple[Node, ...]
