"""The symbol table of a spec. Declarations are checked on demand, so they may be in any order."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from progverify.domains.exact import (
    ExactNumber,
    PrecisionError,
    approximate_float,
    compare,
    round_down,
    round_up,
    to_exact,
)
from progverify.errors import InputError, Position
from progverify.floating_point import use_default_mode
from progverify.reference.expressions import Value
from progverify.syntax import nodes, typed, world_nodes
from progverify.syntax.nodes import BOOL, INT, REAL, Type
from progverify.syntax.typed import CLOCK, Binding, Choice, Symbol, SymbolKind
from progverify.typecheck import scope
from progverify.typecheck.expression_limits import iter_reads
from progverify.typecheck.expressions import ExpressionChecker, describe_type, is_built_in
from progverify.typecheck.scope import Closure, Scope

Declaration = nodes.Variable | nodes.Sensor | nodes.Action | nodes.Constant | world_nodes.Grid
_RESERVED_NAMES = {"t": "the step number", "pi": "the constant"}
# Samples, and the wider ranges that falsification searches, then stay finite in float64.
_MAX_NORMAL_ARGUMENT = 1e200


class ParamUsedAsIntError(Exception):
    """The params `names` were inferred as reals but are used as ints; checking must restart."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


@use_default_mode()
def check_with_int_inference[Checked](check: Callable[[set[str]], Checked]) -> Checked:
    """Call `check` with a growing set of int params, until that set reaches a fixed point."""
    int_params: set[str] = set()
    while True:
        try:
            return check(int_params)
        except ParamUsedAsIntError as error:
            int_params |= error.names


@contextmanager
def forbid_int_inference(description: str, position: Position) -> Iterator[None]:
    """Raise `InputError` where int inference would narrow a param for every property."""
    try:
        yield
    except ParamUsedAsIntError as error:
        name = min(error.names)
        message = f"{description} cannot use the real param `{name}` as an int"
        hint = f"write `floor(...)`, or declare `param {name} in low..high`"
        raise InputError(message, position, hint) from None


def make_redeclaration_error(name: str, position: Position, earlier: Position) -> InputError:
    return InputError(f"`{name}` is already declared, at {earlier}", position)


class Declarations:
    def __init__(
        self,
        statements: Iterable[nodes.Node],
        int_params: set[str],
        reserved_names: Mapping[str, str] | None = None,
    ) -> None:
        # The names that may not be declared, each with a description for error messages.
        self.reserved_names = {**_RESERVED_NAMES, **(reserved_names or {})}
        self.constants: dict[Symbol, Value] = {}
        self.enumerations: dict[str, list[Type]] = {}
        self.functions: dict[str, Closure] = {}
        self.type_checker = ExpressionChecker(self)
        # In the order of checking, which is a dependency order.
        self.definitions: dict[Symbol, Choice | Binding | typed.Action] = {}
        self.nodes_by_name: dict[str, Declaration] = {}
        self._overridden_params: list[nodes.Variable] = []
        self._symbols: dict[str, Symbol] = {"t": CLOCK}
        self._resolution_stack: list[str] = []
        self._int_params = int_params
        self._passthrough_sensors: list[nodes.Sensor] = []
        for statement in statements:
            if isinstance(statement, nodes.Function):
                self.functions[statement.name] = self.build_closure(
                    statement, Scope(scope.CONSTANT)
                )
            elif (
                isinstance(statement, nodes.Sensor)
                and statement.size is None
                and statement.value in (None, nodes.Name(statement.name))
            ):
                self._passthrough_sensors.append(statement)
            elif isinstance(statement, Declaration):
                self._add_declaration(statement)
        for statement in self.nodes_by_name.values():
            if not isinstance(statement, nodes.Sensor | nodes.Constant):
                self.add_enumeration(statement.type, statement.name_position)
        self._sensor_names = self._find_sensors(statements)

    def _add_declaration(self, declaration: Declaration) -> None:
        earlier = self.nodes_by_name.get(declaration.name)
        if _is_param(declaration) and _is_param(earlier):
            assert isinstance(declaration, nodes.Variable) and isinstance(earlier, nodes.Variable)
            self._overridden_params.append(earlier)
            declaration = replace(
                declaration,
                type=declaration.type or earlier.type,
                size=declaration.size or earlier.size,
            )
        else:
            self.require_undeclared(declaration.name, declaration.name_position)
        self.nodes_by_name[declaration.name] = declaration

    def require_undeclared(self, name: str, position: Position) -> None:
        if name in self.reserved_names:
            raise InputError(
                f"`{name}` is {self.reserved_names[name]}; choose another name", position
            )
        if name in self.nodes_by_name:
            raise make_redeclaration_error(name, position, self.nodes_by_name[name].name_position)
        if name in self.enumerations:
            raise InputError(
                f"`{name}` is already a value of {self.enumerations[name][0]}", position
            )

    def add_enumeration(self, enum_type: Type | None, position: Position) -> None:
        if enum_type is None:
            return
        for member in enum_type.members:
            if member not in self.enumerations:
                self.require_undeclared(member, position)
            if enum_type not in self.enumerations.setdefault(member, []):
                self.enumerations[member].append(enum_type)

    def build_closure(self, definition: nodes.Function, local_scope: Scope) -> Closure:
        name, position = definition.name, definition.name_position
        if is_built_in(name):
            raise InputError(f"`{name}` is a built-in function; choose another name", position)
        defined_functions = (
            local_scope.functions if local_scope.context is scope.POLICY else self.functions
        )
        if name in defined_functions:
            raise make_redeclaration_error(
                name, position, defined_functions[name].definition.name_position
            )
        # Calls are bound now, so that a later `def` of the same name cannot capture them.
        callee_names = {
            node.name
            for node, _ in nodes.walk_expression(definition.body)
            if isinstance(node, nodes.Call)
        }
        functions = {
            callee: local_scope.functions[callee]
            for callee in callee_names
            if callee in local_scope.functions
        }
        return Closure(definition, local_scope.names, functions)

    def check_closure_names(self, closure: Closure, extra_names: Iterable[str] = ()) -> None:
        """Reject unknown names and recursion in a `def`, even one that is never called."""
        definition = closure.definition
        local_names = {*definition.parameters, *extra_names}
        local_scope = Scope(scope.CONSTANT, functions=closure.functions)
        tables = (
            local_names,
            closure.names,
            self.nodes_by_name,
            self.enumerations,
            self.reserved_names,
        )
        for node, _ in nodes.walk_expression(definition.body):
            if isinstance(node, nodes.Quantified):
                local_names.update(node.indices)
            if isinstance(node, nodes.Name) and not any(
                nodes.split_element_name(node.name)[0] in table for table in tables
            ):
                raise self.type_checker.make_unknown_name_error(
                    node, [*local_names, *closure.names]
                )
            if isinstance(node, nodes.Call):
                if node.name == definition.name:
                    message = f"`{node.name}` calls itself, and a `def` cannot recurse"
                    raise InputError(message, node.position)
                self.type_checker.resolve_callee(node, local_scope)

    def _find_sensors(self, statements: Iterable[nodes.Node]) -> list[str]:
        for statement in self._passthrough_sensors:
            if not isinstance(self.nodes_by_name.get(statement.name), nodes.Variable):
                message = f"there is no param, state or input `{statement.name}` to expose"
                raise InputError(
                    message, statement.name_position, f"write `sensor {statement.name} = ...`"
                )
        sensors = list(
            dict.fromkeys(
                statement.name for statement in statements if isinstance(statement, nodes.Sensor)
            )
        )
        variables = [
            statement
            for statement in self.nodes_by_name.values()
            if isinstance(statement, nodes.Variable)
        ]
        return sensors or [statement.name for statement in variables if statement.kind != "param"]

    def get_names(self) -> Iterable[str]:
        return self.nodes_by_name

    def get_sensor_names(self) -> Iterable[str]:
        return self._sensor_names

    def get_exposed_symbols(self) -> list[Symbol]:
        """Return the variables that a `sensor` declaration exposes under their own names."""
        return [self._symbols[sensor.name] for sensor in self._passthrough_sensors]

    def narrow_to_int(self, symbols: Iterable[Symbol]) -> None:
        names = set()
        for symbol in symbols:
            declaration = self.nodes_by_name.get(symbol.name)
            if symbol.kind is SymbolKind.PARAM and symbol.type == REAL and declaration:
                assert isinstance(declaration, nodes.Variable)
                if declaration.type is None and isinstance(declaration.value, nodes.Interval):
                    names.add(symbol.name)
        if names:
            raise ParamUsedAsIntError(names)

    def resolve_symbol(self, name: str, position: Position) -> Symbol | None:
        if name in self._symbols or name not in self.nodes_by_name:
            return self._symbols.get(name)
        if name in self._resolution_stack:
            cycle = " -> ".join(
                [*self._resolution_stack[self._resolution_stack.index(name) :], name]
            )
            raise InputError(f"`{name}` is defined in terms of itself: {cycle}", position)
        self._resolution_stack.append(name)
        self._symbols[name] = self._declare_symbol(self.nodes_by_name[name])
        self._resolution_stack.pop()
        return self._symbols[name]

    def _declare_symbol(self, declaration: Declaration) -> Symbol:
        definition = self._define_symbol(declaration)
        self.definitions[definition.symbol] = definition
        return definition.symbol

    def _define_symbol(self, declaration: Declaration) -> Choice | Binding | typed.Action:
        if isinstance(declaration, nodes.Sensor):
            assert declaration.value is not None
            value = self.type_checker.check_expression(declaration.value, Scope(scope.SENSOR))
            return Binding(
                Symbol(declaration.name, SymbolKind.SENSOR, value.type, declaration.name_position),
                value,
            )
        if isinstance(declaration, nodes.Action):
            return self._build_action(declaration)
        assert isinstance(declaration, nodes.Variable)
        kind = SymbolKind(declaration.kind)
        if isinstance(declaration.value, nodes.Expr) and kind is not SymbolKind.INPUT:
            context = scope.PARAM if kind is SymbolKind.PARAM else scope.STATE_INITIALIZER
            value = self.type_checker.check_expression(
                declaration.value, Scope(context), declaration.type
            )
            # A param with an integer value stays an int, which is also valid as a real.
            inferred_type = REAL if value.type == INT and kind is SymbolKind.STATE else value.type
            symbol = Symbol(
                declaration.name, kind, declaration.type or inferred_type, declaration.name_position
            )
            if all(read.symbol in self.constants for read in iter_reads(value)):
                constant = self.type_checker.evaluate_constant(value)
                if kind is SymbolKind.PARAM:
                    self.constants[symbol] = constant
            return Binding(symbol, value)
        return self._build_choice(declaration, kind)

    def _build_choice(self, declaration: nodes.Variable, kind: SymbolKind) -> Choice:
        bounds = declaration.value
        is_int = isinstance(bounds, nodes.IntegerRange) or declaration.name in self._int_params
        symbol = Symbol(
            declaration.name,
            kind,
            declaration.type or (INT if is_int else REAL),
            declaration.name_position,
        )
        if isinstance(bounds, nodes.Range):
            low, high = self._evaluate_range(bounds, symbol)
            if high is None and kind is not SymbolKind.PARAM:
                raise InputError("only a param's range may be unbounded", bounds.position)
            return Choice(symbol, low, high)
        if isinstance(bounds, nodes.Normal):
            return Choice(symbol, None, None, self._evaluate_distribution(bounds, symbol))
        if bounds is not None or symbol.type.is_numeric:
            hint = f"write `{kind} {declaration.name} in [low, high]`"
            hint += "" if kind is SymbolKind.INPUT else f" or `{kind} {declaration.name} = value`"
            raise InputError(
                f"the {kind} `{declaration.name}` needs a range", declaration.name_position, hint
            )
        return Choice(
            symbol,
            to_exact(0),
            to_exact(1 if symbol.type == BOOL else len(symbol.type.members) - 1),
        )

    def _evaluate_distribution(
        self, syntax: nodes.Normal, symbol: Symbol
    ) -> typed.NormalDistribution:
        if symbol.type != REAL:
            message = f"`{symbol.name}` is {describe_type(symbol.type)}, so it cannot be `normal`"
            raise InputError(message, syntax.position, "declare a real input, and `round` it")
        mean = self.type_checker.check_constant(syntax.mean, REAL)
        standard_deviation = self.type_checker.check_constant(syntax.standard_deviation, REAL)
        if not approximate_float(standard_deviation) > 0:
            message = f"the standard deviation of `{symbol.name}` must be positive"
            raise InputError(message, syntax.standard_deviation.position)
        magnitude = max(abs(approximate_float(mean)), approximate_float(standard_deviation))
        if magnitude > _MAX_NORMAL_ARGUMENT:
            message = f"an argument of `normal` exceeds {_MAX_NORMAL_ARGUMENT:g} in magnitude"
            raise InputError(message, syntax.position)
        return typed.NormalDistribution(mean, standard_deviation)

    def _evaluate_range(
        self, bounds: nodes.Range, symbol: Symbol
    ) -> tuple[ExactNumber, ExactNumber | None]:
        if not symbol.type.is_numeric or (
            isinstance(bounds, nodes.IntegerRange) and symbol.type != INT
        ):
            message = f"`{symbol.name}` is {describe_type(symbol.type)}, and cannot have this range"
            raise InputError(message, bounds.position)
        low = self.type_checker.check_constant(bounds.low, symbol.type)
        if bounds.high is None:
            return low, None
        high = self.type_checker.check_constant(bounds.high, symbol.type)
        try:
            if max(abs(round_down(low)), abs(round_up(high))) == float("inf"):
                raise InputError("this range is too large for float64", bounds.position)
            if compare(low, high) > 0:
                message = f"the range of `{symbol.name}` is empty: its bounds are reversed"
                raise InputError(message, bounds.position)
        except PrecisionError:
            raise InputError(
                "the bounds of this range are too close to compare", bounds.position
            ) from None
        return low, high

    def _build_action(self, declaration: nodes.Action) -> typed.Action:
        value_type = declaration.type or (
            INT if isinstance(declaration.range, nodes.IntegerRange) else REAL
        )
        symbol = Symbol(declaration.name, SymbolKind.ACTION, value_type, declaration.name_position)
        if declaration.range is None:
            return typed.Action(symbol, None)
        low, high = self._evaluate_range(declaration.range, symbol)
        if high is None:
            raise InputError("only a param's range may be unbounded", declaration.range.position)
        # The policy clips in float64, so round the bounds inwards to keep the action in range.
        limits = round_up(low), round_down(high)
        if limits[0] > limits[1]:
            raise InputError("there is no float64 in this range", declaration.range.position)
        return typed.Action(symbol, limits)


def _is_param(declaration: Declaration | None) -> bool:
    return isinstance(declaration, nodes.Variable) and declaration.kind == "param"
