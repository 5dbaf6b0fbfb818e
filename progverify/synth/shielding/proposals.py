"""Rewrites a controller so that it only proposes actions, as `let`s that a shield can read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from progverify.syntax import nodes, typed
from progverify.syntax.nodes import ControllerStatement, Expr, split_element_name
from progverify.syntax.traversal import transform_tree, walk_nodes
from progverify.syntax.typed import Action, PlantProblem
from progverify.transforms.holes import build_numeral
from progverify.typecheck.loading import Spec


class NameGenerator:
    """Creates names that are not used in `trees`, nor by an earlier call."""

    def __init__(self, trees: tuple[Any, ...]) -> None:
        self._used_names = set[str]()
        for node in walk_nodes(trees):
            if isinstance(node, nodes.NamedStatement):
                self._used_names.add(split_element_name(node.name)[0])
            if isinstance(declared_type := getattr(node, "type", None), nodes.Type):
                self._used_names.update(declared_type.members)

    def create_name(self, stem: str) -> str:
        name = stem.replace("[", "_").replace("]", "")
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name


@dataclass(frozen=True)
class Proposals:
    """After `statements`, `values` has the proposed value of each action, by the action's name."""

    statements: tuple[ControllerStatement, ...]
    values: Mapping[str, Expr]


def substitute_names[Tree](tree: Tree, values: Mapping[str, Expr]) -> Tree:
    """Replace each read of a name in `values`, except of a function's parameter."""

    def substitute_node(node: Any) -> Any:
        if isinstance(node, nodes.Function):
            free_values = {
                name: value
                for name, value in values.items()
                if split_element_name(name)[0] not in node.parameters
            }
            return replace(node, body=substitute_names(node.body, free_values))
        return values.get(node.name) if isinstance(node, nodes.Name) else None

    return transform_tree(tree, substitute_node)


def build_literal(value: float | bool | str) -> Expr:
    if isinstance(value, bool):
        return nodes.Boolean(value)
    return nodes.Name(value) if isinstance(value, str) else build_numeral(value)


def _build_vector(values: Iterable[float]) -> Expr:
    return nodes.build_array([build_numeral(value) for value in values])


def _clip_to_limits(value: Expr, actions: Sequence[Action], is_vector: bool) -> Expr:
    """The value that `actions` would take. For a vector, this also broadcasts a scalar."""
    if limits := [action.limits for action in actions if action.limits]:
        bounds = (
            map(_build_vector, zip(*limits, strict=True))
            if is_vector
            else map(build_numeral, limits[0])
        )
        return nodes.Call("clip", (value, *bounds))
    if is_vector and not isinstance(value, nodes.Array | nodes.NumericRow):
        if actions[0].symbol.type.is_numeric:
            return nodes.Chain((value, _build_vector([0] * len(actions))), ("+",))
        return nodes.Array((value,) * len(actions))
    return value


def _name_bare_expression(statement: ControllerStatement, spec: Spec) -> ControllerStatement:
    if not isinstance(statement, nodes.BareExpression):
        return statement
    declarations = [line for line in spec.lines if isinstance(line, nodes.Action)]
    required = [line for line in declarations if line.default is None] or declarations
    return nodes.Assignment(required[0].name, statement.value, position=statement.position)


def convert_to_proposals(
    spec: Spec, controller: nodes.Controller, problem: PlantProblem, names: NameGenerator
) -> Proposals:
    """`problem` is `controller` in `spec`. Where it reads an action, it reads its own proposal."""
    statements = [_name_bare_expression(statement, spec) for statement in controller.statements]
    values: dict[str, Expr] = {}
    for index, statement in enumerate(statements):
        if not isinstance(statement, nodes.Assignment):
            continue
        target, name = statement.name, names.create_name(f"proposed_{statement.name}")
        actions = [
            action
            for action in problem.actions
            if target in (action.symbol.name, split_element_name(action.symbol.name)[0])
        ]
        is_vector = actions[0].symbol.name != target
        value = _clip_to_limits(statement.value, actions, is_vector)
        statements[index] = nodes.Let(name, value, position=statement.position)
        for element, action in enumerate(actions):
            proposal = nodes.format_element_name(name, element) if is_vector else name
            values[action.symbol.name] = nodes.Name(proposal)
    for binding in problem.policy.bindings:
        if binding.symbol.kind is typed.SymbolKind.ACTION and binding.symbol.name not in values:
            assert isinstance(binding.value, typed.Literal), "an unassigned action has a default"
            values[binding.symbol.name] = build_literal(binding.value.value)
    vectors: dict[str, list[Expr]] = {}
    for action in problem.actions:
        if (vector_name := split_element_name(action.symbol.name)[0]) != action.symbol.name:
            vectors.setdefault(vector_name, []).append(values[action.symbol.name])
    reads = values | {name: nodes.build_array(items) for name, items in vectors.items()}
    return Proposals(substitute_names(tuple(statements), reads), values)
