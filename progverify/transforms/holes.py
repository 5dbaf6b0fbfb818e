"""Controllers whose constants can be turned: trees with knobs in them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from progverify.syntax import nodes
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.machine_nodes import START, STOP, Machine, Target, Transition
from progverify.syntax.traversal import transform_tree, walk_nodes
from progverify.transforms.transitions import remove_dead_transitions

ControllerTree = nodes.Controller | Machine


@dataclass(frozen=True, slots=True)
class ValuedHole(nodes.Hole):
    """A hole with a value. `scale` is the size of a change that matters."""

    value: float = 0.0
    scale: float = 1.0
    low: float = -float(MAX_INTEGER)
    high: float = float(MAX_INTEGER)
    # In a repair: the number that stood here, and how it was written.
    original_value: float | None = None
    original_text: str = ""


@dataclass(frozen=True, slots=True)
class ShieldLet(nodes.Let):
    """A line of a shield."""


@dataclass(frozen=True, slots=True)
class ShieldAssignment(nodes.Assignment):
    """A line of a shield."""


def iter_mutable_nodes(tree: ControllerTree) -> Iterator[Any]:
    """Every node that is not in a shield."""
    return walk_nodes(
        tuple(x for x in tree.statements if not isinstance(x, ShieldLet | ShieldAssignment))
    )


def collect_holes(tree: Any) -> list[ValuedHole]:
    return [x for x in walk_nodes(tree) if isinstance(x, ValuedHole)]


def replace_holes(tree: ControllerTree, others: Sequence[nodes.Expr]) -> ControllerTree:
    """With these in the places of its knobs."""
    rest = iter(others)
    return transform_tree(tree, lambda x: next(rest) if isinstance(x, ValuedHole) else None)


def assign_hole_values(tree: ControllerTree, values: Iterable[float]) -> ControllerTree:
    pairs = zip(collect_holes(tree), values, strict=True)
    return replace_holes(tree, [replace(knob, value=float(value)) for knob, value in pairs])


def build_numeral(value: float, position: Any = nodes.NO_POSITION) -> nodes.Expr:
    size = abs(float(value))
    is_whole = size.is_integer() and size <= MAX_INTEGER
    literal = (
        nodes.Integer(int(size), position=position)
        if is_whole
        else nodes.Real(size, position=position)
    )
    return nodes.Unary("-", literal, position=position) if value < 0 else literal


def _hole_to_literal(knob: ValuedHole) -> nodes.Expr:
    if knob.value == knob.original_value and knob.original_text:
        return nodes.Real(knob.value, knob.original_text)
    return build_numeral(knob.value)


def _is_negation(expr: nodes.Expr) -> bool:
    return isinstance(expr, nodes.Unary) and expr.operator == "-"


def _prune_machine(machine: Machine) -> Machine:
    rows = [x for x in machine.statements if isinstance(x, Transition)]
    kept = {
        id(x)
        for name in {x.name for x in rows}
        for x in remove_dead_transitions([y for y in rows if y.name == name])
    }
    lines = [x for x in machine.statements if not isinstance(x, Transition) or id(x) in kept]
    has_start = any(isinstance(x, Transition) and x.name == START for x in lines)
    return Machine((*lines, *[Transition(START, (Target(STOP),))] * (not has_start)))


def _normalize_node(node: Any) -> Any:
    """`a + -2*x` becomes `a - 2*x`, and `--2` becomes `2`, which round just the same."""
    if isinstance(node, nodes.If):
        return nodes.build_conditional(node.arms, node.otherwise)
    if _is_negation(node) and _is_negation(node.operand):
        return nodes.get_subexpressions(node.operand)[0]
    if isinstance(node, Machine):
        return _prune_machine(node)
    if not (isinstance(node, nodes.Chain) and node.operators[0] in "+-"):
        return node
    operands, operators = list(node.operands), list(node.operators)
    for place, term in enumerate(node.operands[1:]):
        is_product = isinstance(term, nodes.Chain) and term.operators[0] in "*/"
        first, *rest = nodes.get_subexpressions(term) if is_product else (term,)
        if _is_negation(first):
            size = nodes.get_subexpressions(first)[0]
            operands[place + 1] = (
                nodes.Chain((size, *rest), term.operators)
                if rest and isinstance(term, nodes.Chain)
                else size
            )
            operators[place] = "+" if operators[place] == "-" else "-"
    return nodes.Chain(tuple(operands), tuple(operators))


def fill_holes(tree: ControllerTree) -> ControllerTree:
    """With each knob as its number, and no row that those numbers keep from firing."""
    return transform_tree(
        tree, lambda x: _hole_to_literal(x) if isinstance(x, ValuedHole) else None, _normalize_node
    )


def replace_constants_with_holes(tree: ControllerTree, with_integers: bool) -> ControllerTree:
    """With a knob for each number, other than exponents, steps back and probabilities."""

    def knob(node: Any) -> Any:
        match node:
            case nodes.Integer() if not with_integers:
                return node
            case nodes.Integer(value) | nodes.Real(value):
                spelling = (node.spelling or repr(value)) if isinstance(node, nodes.Real) else ""
                return ValuedHole(
                    None,
                    float(value),
                    value or 1.0,
                    original_value=float(value),
                    original_text=spelling,
                    position=node.position,
                )
            case nodes.Power(base):
                return replace(node, base=transform_tree(base, knob))
            case nodes.Call(name, (first, *rest)) if name.lower() == "prev":
                return replace(node, arguments=(transform_tree(first, knob), *rest))
            case nodes.Call(name) if name.lower().startswith("obs"):
                return node
        return node if isinstance(node, Target) else None

    return transform_tree(tree, knob)


def compute_repair_distance(knobs: Sequence[ValuedHole], values: Any) -> Any:
    """How far a repair has gone, for each row of values: a tenth for each number that is changed, a
    half for each that is new, and each one's change as a share of its size.
    """
    changes = abs(values - [x.original_value or 0.0 for x in knobs]) / [x.scale for x in knobs]
    is_new = np.array([x.original_value is None for x in knobs], bool)
    return (changes + np.where(is_new, 0.5, 0.1 * (changes > 0))).sum(-1)
