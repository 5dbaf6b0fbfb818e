"""Embeds a controller in another, as statements that compute its actions without applying them."""

from dataclasses import replace
from typing import Any

from progverify.syntax import nodes, typed
from progverify.syntax.nodes import Expr
from progverify.syntax.traversal import transform_tree
from progverify.transforms.holes import build_numeral, fill_holes
from progverify.typecheck.loading import Policy, Spec
from progverify.typecheck.plant.problems import check_plant_problem


def build_shadow_policy(
    spec: Spec, controller: nodes.Controller, prefix: str
) -> tuple[list[nodes.ControllerStatement], dict[str, Expr]]:
    """Return the statements with `prefix` on each defined name, and each action's expression."""
    problem = check_plant_problem(spec, Policy("", fill_holes(controller)))
    actions = {action.symbol.name: action for action in problem.actions}
    action_bindings = [
        binding for binding in problem.policy.bindings if binding.symbol.name in actions
    ]
    vectors: dict[str, list[typed.Action]] = {}
    for name, action in actions.items():
        if (vector_name := nodes.split_element_name(name)[0]) != name:
            vectors.setdefault(vector_name, []).append(action)
    bare_target = nodes.split_element_name(action_bindings[-1].symbol.name)[0]
    statements = [
        nodes.Assignment(bare_target, statement.value)
        if isinstance(statement, nodes.BareExpression)
        else statement
        for statement in controller.statements
    ]
    variable_names = {statement.name for statement in statements}
    assigned_names = {line.name for line in statements if isinstance(line, nodes.Assignment)}

    def rename_variable(name: str) -> str | None:
        """An element of an action that is assigned by itself becomes a scalar."""
        array_name, index = nodes.split_element_name(name)
        if index is not None and name in assigned_names:
            return f"{prefix}{index}_{array_name}"
        return prefix + name if array_name in variable_names else None

    def rename_node(node: Any) -> Any:
        if isinstance(node, nodes.Assignment):
            value = (
                _clip_vector(node.value, vectors[node.name])
                if node.name in vectors
                else _clip_scalar(node.value, actions[node.name])
            )
            return nodes.Let(str(rename_variable(node.name)), value)
        if isinstance(node, nodes.Name) and node.name in vectors.keys() - variable_names:
            names = (action.symbol.name for action in vectors[node.name])
            return nodes.Array(tuple(rename_node(nodes.Name(name)) for name in names))
        if isinstance(node, nodes.Function):
            parameters = tuple(
                prefix + name if name in variable_names else name for name in node.parameters
            )
            node = replace(node, parameters=parameters)
        if isinstance(node, nodes.Call):
            return replace(node, name=prefix + node.name) if node.name in function_names else node
        new_name = rename_variable(getattr(node, "name", ""))
        return replace(node, name=new_name) if new_name else node

    function_names = {
        statement.name for statement in statements if isinstance(statement, nodes.Function)
    }
    variable_names -= function_names
    values = {
        binding.symbol.name: nodes.Name(new_name)
        if (new_name := rename_variable(binding.symbol.name))
        else _literal_to_syntax(binding.value)
        for binding in action_bindings
    }
    shadow_statements = [transform_tree(statement, after=rename_node) for statement in statements]
    return [
        replace(statement, name=prefix + statement.name)
        if isinstance(statement, nodes.Function)
        else statement
        for statement in shadow_statements
    ], values


def _clip_scalar(value: Expr, action: typed.Action) -> Expr:
    bounds = tuple(map(build_numeral, action.limits or ()))
    return nodes.Call("clip", (value, *bounds)) if bounds else value


def _clip_vector(value: Expr, elements: list[typed.Action]) -> Expr:
    """The result is a vector even if `value` is a scalar."""
    if limits := [action.limits for action in elements if action.limits]:
        bounds = (list(map(build_numeral, side)) for side in zip(*limits, strict=True))
        return nodes.Call("clip", (value, *map(nodes.build_array, bounds)))
    value_type = elements[0].symbol.type
    placeholder: Expr = nodes.Integer(0) if value_type.is_numeric else nodes.Boolean(False)
    if value_type.members:
        placeholder = nodes.Name(value_type.members[0])
    # An `if` broadcasts a value of any type to the shape of its other branch.
    return nodes.If(
        ((nodes.Boolean(True), value),), nodes.build_array([placeholder] * len(elements))
    )


def _literal_to_syntax(default: typed.Expr) -> Expr:
    assert isinstance(default, typed.Literal)
    if isinstance(default.value, str):
        return nodes.Name(default.value)
    return (
        nodes.Boolean(default.value)
        if isinstance(default.value, bool)
        else build_numeral(default.value)
    )
