"""Extends `AstBuilder` with the rules of grid worlds and machines."""

from lark import Token

from progverify.errors import InputError
from progverify.syntax import machine_nodes, nodes, world_nodes
from progverify.syntax.builder import AstBuilder
from progverify.syntax.karel.nodes import Program
from progverify.syntax.lark_parser import (
    CURRENT_SOURCE,
    RuleChildren,
    get_name_positions,
    get_token_position,
)


class GridAstBuilder(AstBuilder):
    # world.lark

    indices = AstBuilder.parameters
    outside = where = AstBuilder._get_only_child
    orders = AstBuilder._build_block
    payment = AstBuilder.clause

    def grid(self, children: RuleChildren) -> world_nodes.Grid:
        keyword, name, *rest = children
        return world_nodes.Grid(name.value, *rest, **get_name_positions(keyword, name))

    def layer(self, children: RuleChildren) -> world_nodes.Layer:
        keyword, name, *rest = children
        return world_nodes.Layer(name.value, *rest, **get_name_positions(keyword, name))

    def perception(self, children: RuleChildren) -> world_nodes.Perception:
        keyword, name, parameter, value = children
        return world_nodes.Perception(
            name.value, value, parameter=parameter, **get_name_positions(keyword, name)
        )

    def perception_parameter(self, children: RuleChildren) -> world_nodes.PerceptionParameter:
        name, enum_type = children
        return world_nodes.PerceptionParameter(
            name.value, enum_type, **get_name_positions(name, name)
        )

    def solved(self, children: RuleChildren) -> nodes.Clause:
        return nodes.Clause("solved when", children[2], position=get_token_position(children[0]))

    def fail(self, children: RuleChildren) -> nodes.Clause:
        return nodes.Clause("fail when", children[2], position=get_token_position(children[0]))

    def map(self, children: RuleChildren) -> world_nodes.Map:
        rows = [token for token in children if token.type == "STRING"]
        row_positions = tuple(get_token_position(row) for row in rows)
        return world_nodes.Map(
            tuple(row[1:-1] for row in rows),
            position=get_token_position(children[0]),
            row_positions=row_positions,
        )

    def draws(self, children: RuleChildren) -> world_nodes.Draws:
        outcomes = tuple(
            self._parse_integer(token) for token in children if token.type == "INTEGER"
        )
        return world_nodes.Draws(outcomes, position=get_token_position(children[0]))

    def _parse_integer(self, token: Token) -> int:
        if not isinstance(number := self.integer([token]), nodes.Integer):
            raise InputError("this is more than 2^53", get_token_position(token))
        return number.value

    def routine(self, children: RuleChildren) -> world_nodes.Routine:
        keyword, name, block = children[0], children[-2], children[-1]
        text = "" if name is keyword else name.value
        return world_nodes.Routine(
            text, keyword.lower(), block, **get_name_positions(keyword, name)
        )

    def store(self, children: RuleChildren) -> world_nodes.Store:
        return world_nodes.Store(
            self.cell(children[:3]), children[3], position=get_token_position(children[0])
        )

    def branch(self, children: RuleChildren) -> world_nodes.Branch:
        keywords: RuleChildren = [
            " ".join(child.lower() for child in children if isinstance(child, Token))
        ]
        condition = None if isinstance(children[-2], Token) else children[-2]
        return world_nodes.Branch(
            keywords[0], condition, children[-1], position=get_token_position(children[0])
        )

    def choose(self, children: RuleChildren) -> world_nodes.Choose:
        return world_nodes.Choose(
            tuple(children[1:-1:2]), children[-1], position=get_token_position(children[0])
        )

    def binder(self, children: RuleChildren) -> world_nodes.Binder:
        name, *bounds = children
        value_range = None if bounds[0] is None else self.whole_range(bounds)
        return world_nodes.Binder(name.value, value_range, **get_name_positions(name, name))

    def scatter(self, children: RuleChildren) -> world_nodes.ChooseCells:
        keyword, count, _, row, _, column, where, _, store = children
        indices = self.parameters([row, column])
        return world_nodes.ChooseCells(
            count, indices, where, store, position=get_token_position(keyword)
        )

    # machine.lark

    def machine(self, children: RuleChildren) -> machine_nodes.Machine:
        return machine_nodes.Machine(tuple(children), position=children[0].position)

    def fuel(self, children: RuleChildren) -> machine_nodes.Fuel:
        return machine_nodes.Fuel(
            self._parse_integer(children[1]), position=get_token_position(children[0])
        )

    def mode(self, children: RuleChildren) -> machine_nodes.Mode:
        keyword, name, *rest = children
        if len(rest) == 1:
            return machine_nodes.Mode(
                name.value,
                None,
                rest[0][1:-1],
                path_position=get_token_position(rest[0]),
                **get_name_positions(keyword, name),
            )
        return machine_nodes.Mode(
            name.value, self._build_policy_block(rest), **get_name_positions(keyword, name)
        )

    def row(self, children: RuleChildren) -> machine_nodes.Transition:
        origin, targets, guard = children
        return machine_nodes.Transition(
            origin.value, targets, guard, **get_name_positions(origin, origin)
        )

    def even(self, children: RuleChildren) -> tuple[machine_nodes.Target, ...]:
        return self.weighted([child for name in children for child in (name, None)])

    def weighted(self, children: RuleChildren) -> tuple[machine_nodes.Target, ...]:
        pairs = zip(children[::2], children[1::2], strict=True)
        return tuple(
            machine_nodes.Target(name.value, probability, **get_name_positions(name, name))
            for name, probability in pairs
        )

    def program(self, children: RuleChildren) -> Program:
        from progverify.syntax.karel.parser import parse_karel_source

        return parse_karel_source(CURRENT_SOURCE.get(), children[0].start_pos, children[0].end_pos)
