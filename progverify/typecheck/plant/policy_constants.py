"""Copies into a policy the constants of a spec that it reads, so that its text has their values."""

from dataclasses import replace
from functools import partial
from typing import Any

from progverify.syntax import nodes, typed
from progverify.syntax.machine_nodes import Mode, Transition
from progverify.syntax.traversal import transform_tree, walk_nodes
from progverify.typecheck.array_values import ArrayValue, ConstantSymbol, Value
from progverify.typecheck.declarations import check_with_int_inference
from progverify.typecheck.loading import Spec
from progverify.typecheck.plant.declarations import PlantDeclarations


def embed_constants[Tree](spec: Spec, tree: Tree) -> Tree:
    """Return an equivalent policy, which declares the float64 value of each constant that it reads.

    A guard or a bare expression can have no declarations, so it has the values in place of names.
    """
    constants = {line.name: line for line in spec.lines if isinstance(line, nodes.Constant)}
    if constants.keys().isdisjoint(_list_read_names(tree)):
        return tree
    declarations = check_with_int_inference(partial(PlantDeclarations, spec.lines))

    def build_value(name: str) -> nodes.Expr:
        symbol = declarations.resolve_symbol(name, constants[name].position)
        assert isinstance(symbol, ConstantSymbol)
        return _build_literal(symbol.rounded_value)

    def inline_value(node: Any) -> Any:
        if isinstance(node, nodes.Cell) and node.name in constants:
            return nodes.Index(build_value(node.name), (node.row, node.column))
        if isinstance(node, nodes.Name):
            name, index = nodes.split_element_name(node.name)
            if name in constants:
                value = build_value(name)
                return value if index is None else nodes.Index(value, (nodes.Integer(index),))
        return node

    def declare_values(block: Any) -> Any:
        if isinstance(block.statements[0], nodes.BareExpression):
            return transform_tree(block, after=inline_value)
        names = set(_list_read_names(block))
        names -= {line.name for line in block.statements if isinstance(line, nodes.Constant)}
        lines = [nodes.Constant(name, build_value(name)) for name in constants if name in names]
        return replace(block, statements=(*lines, *block.statements))

    def embed_in_node(node: Any) -> Any:
        if isinstance(node, Transition):
            return transform_tree(node, after=inline_value)
        if isinstance(node, Mode) and node.block:
            return replace(node, block=declare_values(node.block))
        return declare_values(node) if isinstance(node, nodes.Controller) else None

    return transform_tree(tree, embed_in_node)


def _list_read_names(tree: object) -> list[str]:
    reads = (node for node in walk_nodes(tree) if isinstance(node, nodes.Name | nodes.Cell))
    return [nodes.split_element_name(node.name)[0] for node in reads]


def _build_literal(value: Value) -> nodes.Expr:
    if isinstance(value, ArrayValue):
        if isinstance(value.contents[0], float):
            convert = int if value.type == nodes.INT else float
            return nodes.build_numeric_row([repr(convert(number)) for number in value.contents])
        return nodes.build_array([_build_literal(item) for item in value.items])
    if isinstance(value, typed.Apply):
        return nodes.Unary("-", _build_literal(value.arguments[0]))
    assert isinstance(value, typed.Literal) and isinstance(value.value, int | float)
    if value.type == nodes.BOOL:
        return nodes.Boolean(bool(value.value))
    magnitude = abs(value.value)
    numeral = (
        nodes.Integer(int(magnitude)) if value.type == nodes.INT else nodes.Real(float(magnitude))
    )
    return nodes.Unary("-", numeral) if value.value < 0 else numeral
