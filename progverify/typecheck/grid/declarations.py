"""The symbol table of a grid world."""

from collections.abc import Sequence
from dataclasses import replace

from progverify.errors import InputError
from progverify.reference.expressions import Value
from progverify.syntax import nodes, typed, typed_world, world_nodes
from progverify.syntax.karel.nodes import split_perception_name
from progverify.syntax.nodes import BOOL, INT, REAL, Type
from progverify.syntax.typed import Binding, Choice, Symbol, SymbolKind
from progverify.typecheck import scope
from progverify.typecheck.declarations import Declaration, Declarations, make_redeclaration_error
from progverify.typecheck.expressions import describe_type, is_built_in
from progverify.typecheck.grid.expressions import GRID_INITIALIZER, STATEMENT, GridExpressionChecker
from progverify.typecheck.grid.perceptions import expand_perception
from progverify.typecheck.scope import Scope

_GRID_RESERVED_NAMES = {
    "solved": "set by `solved when`",
    "failed": "set by `fail when`",
    "stuck": "set by a machine",
    "mode": "set by a machine",
    "action": "the name of the action in a trace",
}


def _bind_argument(sensor: nodes.Sensor) -> dict[str, typed.Expr]:
    """Map the parameter of an expanded perception to its value. Other sensors have none."""
    if not isinstance(sensor, world_nodes.Perception) or sensor.parameter is None:
        return {}
    parameter, value = sensor.parameter, split_perception_name(sensor.name)[1]
    syntax = nodes.Name(parameter.name, position=parameter.position)
    return {parameter.name: typed.Literal(parameter.type, syntax, value)}


class GridDeclarations(Declarations):
    """A later grid or perception overrides an earlier one of the same name."""

    type_checker: GridExpressionChecker

    def __init__(self, statements: Sequence[nodes.Node], int_params: set[str]) -> None:
        latest: dict[object, nodes.Node] = {}
        for statement in statements:
            key: object = id(statement)
            if isinstance(statement, world_nodes.Grid | world_nodes.Perception):
                key = type(statement), statement.name
            earlier = latest.get(key)
            if isinstance(statement, world_nodes.Grid) and isinstance(earlier, world_nodes.Grid):
                statement = replace(
                    statement,
                    type=statement.type or earlier.type,
                    outside=statement.outside or earlier.outside,
                )
            latest[key] = statement
        self.grids: dict[Symbol, typed_world.Grid] = {}
        expanded: list[nodes.Node] = []
        parameterised: dict[str, world_nodes.Perception] = {}
        for statement in latest.values():
            if isinstance(statement, world_nodes.Perception) and statement.parameter:
                parameterised[statement.name] = statement
                expanded += expand_perception(statement)
            else:
                expanded.append(statement)
        super().__init__(expanded, int_params, _GRID_RESERVED_NAMES)
        self.type_checker = GridExpressionChecker(self)
        for perception in parameterised.values():
            self._declare_parameterised_perception(perception)
        self.solved = self.define_built_in("solved", SymbolKind.STATE, BOOL)
        self.failed = self.define_built_in("failed", SymbolKind.STATE, BOOL)

    def _declare_parameterised_perception(self, perception: world_nodes.Perception) -> None:
        name, position, parameter = perception.name, perception.name_position, perception.parameter
        assert parameter is not None
        self.require_undeclared(name, position)
        if is_built_in(name):
            raise InputError(f"`{name}` is a built-in function; choose another name", position)
        if name in self.functions:
            raise make_redeclaration_error(
                name, position, self.functions[name].definition.name_position
            )
        self.reserved_names[name] = "a perception"
        self.type_checker.parameter_types[name] = parameter.type
        self.type_checker.contextual_types.add(parameter.type)
        # A value that another enumeration has keeps that type, so it does not become ambiguous.
        for value in parameter.type.members:
            if value not in self.enumerations:
                self.require_undeclared(value, parameter.position)
                self.enumerations[value] = [parameter.type]

    def define_built_in(self, name: str, kind: SymbolKind, value_type: Type) -> Symbol:
        """Create and register the symbol of the built-in `name`."""
        self._symbols[name] = Symbol(name, kind, value_type)
        return self._symbols[name]

    def get_sensor_names(self) -> list[str]:
        return []

    def _define_symbol(self, declaration: Declaration) -> Choice | Binding | typed.Action:
        if isinstance(declaration, world_nodes.Grid):
            return self._define_grid(declaration)
        if isinstance(declaration, nodes.Sensor):
            assert declaration.value is not None
            expected_type = BOOL if isinstance(declaration, world_nodes.Perception) else None
            value = self.type_checker.check_expression(
                declaration.value, Scope(STATEMENT, _bind_argument(declaration)), expected_type
            )
            symbol = self._make_discrete_symbol(declaration, SymbolKind.SENSOR, value.type)
            self.type_checker.sensors[symbol] = value
            return Binding(symbol, value)
        assert isinstance(declaration, nodes.Variable)
        if declaration.kind == "param":
            return super()._define_symbol(declaration)
        if isinstance(declaration.value, nodes.Expr):
            value = self.type_checker.check_expression(
                declaration.value, Scope(scope.STATE_INITIALIZER), declaration.type
            )
            return Binding(
                self._make_discrete_symbol(
                    declaration, SymbolKind.STATE, declaration.type or value.type
                ),
                value,
            )
        if declaration.value is None:
            return self._build_choice(declaration, SymbolKind.STATE)
        return Choice(
            self._make_discrete_symbol(declaration, SymbolKind.STATE, declaration.type or INT),
            None,
            None,
        )

    def _make_discrete_symbol(
        self, declaration: nodes.NamedStatement, kind: SymbolKind, value_type: Type
    ) -> Symbol:
        if value_type == REAL:
            message = (
                f"in a grid world a {kind} is an int, a bool or an enum value,"
                f" not {describe_type(REAL)}"
            )
            raise InputError(message, declaration.name_position)
        return Symbol(declaration.name, kind, value_type, declaration.name_position)

    def _define_grid(self, declaration: world_nodes.Grid) -> Choice:
        indices, cell_scope = self.type_checker.bind_cell_indices(
            declaration.indices, Scope(GRID_INITIALIZER)
        )
        initial: typed.Expr | world_nodes.CellMatrix
        if isinstance(declaration.value, tuple):
            initial, cell_type = declaration.value, declaration.type or INT
        else:
            initial = self.type_checker.check_expression(
                declaration.value, cell_scope, declaration.type
            )
            cell_type = declaration.type or initial.type
        outside: Value
        if cell_type.members:
            outside = cell_type.members[0]
        elif cell_type == BOOL:
            outside = False
        else:
            outside = 0
        symbol = self._make_discrete_symbol(declaration, SymbolKind.GRID, cell_type)
        if declaration.outside:
            outside = self.type_checker.check_constant(declaration.outside, cell_type)
        outside = int(outside) if cell_type == INT else outside
        self.grids[symbol] = typed_world.Grid(symbol, indices, initial, outside)
        return Choice(symbol, None, None)
