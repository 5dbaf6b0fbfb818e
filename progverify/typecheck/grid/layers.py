"""Type-checks the `layer` declarations of a grid world, which only drawing reads."""

from collections.abc import Iterable

from progverify.errors import InputError
from progverify.syntax import nodes, typed_world, world_nodes
from progverify.typecheck.grid.expressions import STATEMENT, GridExpressionChecker
from progverify.typecheck.scope import Scope


def check_layers(
    statements: Iterable[nodes.Node], type_checker: GridExpressionChecker
) -> tuple[typed_world.Layer, ...]:
    """Return the layers in drawing order. A later layer replaces an earlier one of its name."""
    declarations = {node.name: node for node in statements if isinstance(node, world_nodes.Layer)}
    return tuple(_check_layer(layer, type_checker) for layer in declarations.values())


def _check_layer(
    layer: world_nodes.Layer, type_checker: GridExpressionChecker
) -> typed_world.Layer:
    indices, scope = type_checker.bind_cell_indices(layer.indices, Scope(STATEMENT))
    elements = layer.value.items if isinstance(layer.value, nodes.Array) else (layer.value,)
    if layer.type and len(elements) > 1:
        raise InputError("a layer that is a list cannot have a type", layer.name_position)
    if layer.type and layer.type.members:
        type_checker.contextual_types.add(layer.type)
    values = tuple(type_checker.check_expression(item, scope, layer.type) for item in elements)
    if nodes.REAL in (layer.type, *(value.type for value in values)):
        message = "a layer is an int, a bool or an enum value, not a real"
        raise InputError(message, layer.name_position)
    return typed_world.Layer(layer.name, indices, values)
