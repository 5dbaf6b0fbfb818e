"""Type-checks a controller against the declarations of a spec."""

from progverify.domains.exact import approximate_float
from progverify.domains.floats import FLOAT64
from progverify.errors import InputError, suggest_name
from progverify.reference.expressions import EvaluationError, evaluate
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import INT, REAL
from progverify.syntax.traversal import walk_nodes
from progverify.syntax.typed import Binding, Symbol, SymbolKind
from progverify.typecheck import scope
from progverify.typecheck.array_values import group_elements
from progverify.typecheck.declarations import make_redeclaration_error
from progverify.typecheck.expression_limits import iter_reads
from progverify.typecheck.plant.constants import check_constant_declaration
from progverify.typecheck.plant.declarations import PlantDeclarations, split_declaration
from progverify.typecheck.plant.statements import check_let, split_assignment
from progverify.typecheck.scope import Closure, Scope


class ControllerChecker:
    """Call `check_controller` once. `next_symbols` then has each memory's next-value symbol."""

    def __init__(self, declarations: PlantDeclarations) -> None:
        self.declarations = declarations
        self.type_checker = declarations.type_checker
        self.next_symbols: dict[Symbol, Symbol] = {}
        definitions = declarations.definitions.values()
        self._actions = {
            action.symbol.name: action for action in definitions if isinstance(action, typed.Action)
        }
        self._action_symbols = group_elements(
            {name: action.symbol for name, action in self._actions.items()}
        )
        self._sensors = set(declarations.get_sensor_names())
        self._holes = {
            symbol
            for symbol in declarations.definitions
            if symbol.name.startswith(typed.HOLE_PREFIX)
        }
        self._readable_symbols = {*declarations.get_observed_symbols(), *self._holes}
        self._names: dict[str, Symbol] = {}
        self._memories: dict[str, Symbol] = {}
        self._functions: dict[str, Closure] = {}
        self._updated: dict[str, Symbol] = {}
        self._assigned: dict[str, nodes.Node] = {}
        self._scope = Scope(
            scope.POLICY, self._names, self._functions, self._updated, self._readable_symbols
        )

    def check_controller(self, controller: nodes.Controller) -> typed.Policy:
        self._reject_reads_before_replacement(controller)
        memory, bindings = [], []
        for statement in controller.statements:
            match statement:
                case nodes.Function():
                    self._functions[statement.name] = self.declarations.build_closure(
                        statement, self._scope
                    )
                    self.declarations.check_closure_names(self._functions[statement.name])
                case nodes.Constant():
                    self._declare_local(
                        check_constant_declaration(statement, self.type_checker, self._scope)
                    )
                case nodes.Memory():
                    memory += self._check_memory(statement)
                case nodes.Let():
                    symbol, let_bindings = check_let(statement, self.type_checker, self._scope)
                    self._declare_local(symbol)
                    bindings += let_bindings
                case nodes.Update():
                    updates = split_assignment(
                        statement, self._memories, self.type_checker, self._scope
                    )
                    bindings += map(self._check_update, updates)
                case nodes.Assignment():
                    bindings += self._check_assignments(statement)
                case nodes.BareExpression():
                    name = self._find_implicit_action(statement)
                    bindings += self._check_assignments(
                        nodes.Assignment(name, statement.value, name_position=statement.position)
                    )
        defaults = []
        for name in self._actions:
            if name not in self._assigned:
                default = self.check_default(name)
                if default is None:
                    declared_name = nodes.split_element_name(name)[0]
                    hint = f"assign it, or give `action {declared_name}` a `default` in the spec"
                    raise InputError(
                        f"the policy never assigns `{name}`", controller.position, hint
                    )
                defaults.append(default)
        return typed.Policy(tuple(memory), (*defaults, *bindings))

    def _reject_reads_before_replacement(self, controller: nodes.Controller) -> None:
        """A name has one value in a controller, so that its printed text determines that value."""
        replaced_names = {
            statement.name
            for statement in controller.statements
            if isinstance(statement, nodes.Constant)
            and isinstance(self.declarations.nodes_by_name.get(statement.name), nodes.Constant)
        }
        for statement in controller.statements:
            if not replaced_names:
                return
            parameters = statement.parameters if isinstance(statement, nodes.Function) else ()
            for node in walk_nodes(statement):
                if isinstance(node, nodes.Name | nodes.Cell):
                    name = nodes.split_element_name(node.name)[0]
                    if name in replaced_names and name not in parameters:
                        message = f"the spec's `{name}` is read before this policy replaces it"
                        raise InputError(message, node.position, "rename the policy's `const`")
            if isinstance(statement, nodes.Constant):
                replaced_names.discard(statement.name)

    def check_guard(self, condition: nodes.Expr) -> typed.Expr:
        return self.type_checker.check_expression(condition, self._scope, nodes.BOOL)

    def check_default(self, name: str) -> Binding | None:
        declaration, action = self.declarations.scalar_declarations[name], self._actions[name]
        assert isinstance(declaration, nodes.Action)
        if declaration.default is None:
            return None
        value_type = action.symbol.type
        value = self.type_checker.check_constant(declaration.default, value_type)
        if value_type.is_numeric:
            value = approximate_float(value)
            low, high = action.limits or (-1e308, 1e308)
            if not low - abs(low) * 1e-15 <= value <= high + abs(high) * 1e-15:
                raise InputError(
                    f"this default is outside the range of `{name}`", declaration.default.position
                )
        return Binding(action.symbol, typed.Literal(value_type, declaration.default, value))

    def _find_implicit_action(self, statement: nodes.BareExpression) -> str:
        required_actions = [name for name in self._actions if self.check_default(name) is None]
        names = [nodes.split_element_name(name)[0] for name in required_actions or self._actions]
        if len(candidates := list(dict.fromkeys(names))) != 1:
            hint = (
                "write " + ", ".join(f"`{name} = ...`" for name in candidates)
                if candidates
                else None
            )
            message = f"a bare expression needs a spec with one action, not {len(candidates)}"
            raise InputError(message, statement.position, hint)
        return candidates[0]

    def _declare_local(self, symbol: Symbol) -> None:
        name = symbol.name
        if name in self._names:
            raise make_redeclaration_error(name, symbol.position, self._names[name].position)
        # A let or a const may shadow a name that the policy cannot read, and a const may shadow a
        # const. A memory may not, because properties can read it.
        declaration = self.declarations.nodes_by_name.get(name)
        if (
            symbol.kind is SymbolKind.MEMORY
            or not (name == "t" or declaration)
            or name in self._sensors
            or name in self._action_symbols
            or (isinstance(declaration, nodes.Constant) and symbol.kind is SymbolKind.LET)
        ):
            self.declarations.require_undeclared(name, symbol.position)
        self._names[name] = symbol

    def _check_memory(self, statement: nodes.Memory) -> list[Binding]:
        self.declarations.add_enumeration(statement.type, statement.name_position)
        constants = {
            name: symbol
            for name, symbol in self._names.items()
            if symbol.kind is SymbolKind.CONSTANT
        }
        initializer_scope = Scope(scope.MEMORY_INITIALIZER, constants, readable_symbols=self._holes)
        bindings = [
            self._check_scalar_memory(element, initializer_scope)
            for element in split_declaration(statement, self.type_checker, initializer_scope)
        ]
        self._memories |= group_elements(
            {binding.symbol.name: binding.symbol for binding in bindings}
        )
        self._declare_local(self._memories[statement.name])
        return bindings

    def _check_scalar_memory(self, statement: nodes.Memory, initializer_scope: Scope) -> Binding:
        value = self.type_checker.check_expression(
            statement.value, initializer_scope, statement.type
        )
        try:
            if not any(iter_reads(value)):
                evaluate(value, [{}], 0, FLOAT64)
        except EvaluationError as fault:
            raise InputError(fault.reason, fault.position) from None
        value_type = statement.type or (REAL if value.type == INT else value.type)
        symbol = Symbol(statement.name, SymbolKind.MEMORY, value_type, statement.name_position)
        self.next_symbols[symbol] = Symbol(
            f"{statement.name}'", SymbolKind.NEXT, value_type, statement.name_position
        )
        return Binding(symbol, value)

    def _record_assignment(self, target: str, statement: nodes.NamedStatement) -> None:
        if earlier := self._assigned.get(target):
            message = f"`{target}` is already assigned, on line {earlier.position.line}"
            raise InputError(message, statement.name_position)
        self._assigned[target] = statement

    def _check_update(self, statement: nodes.Update) -> Binding:
        memory = self._memories.get(statement.name)
        if memory not in self.next_symbols:
            hint = f"declare it above with `memory {statement.name} = ...`"
            raise InputError(
                f"`{statement.name}` is not a memory of this policy", statement.name_position, hint
            )
        next_symbol = self.next_symbols[memory]
        self._record_assignment(next_symbol.name, statement)
        value = self.type_checker.check_expression(statement.value, self._scope, next_symbol.type)
        self._updated[statement.name] = next_symbol
        return Binding(next_symbol, value)

    def _check_assignments(self, statement: nodes.Assignment) -> list[Binding]:
        elements = split_assignment(statement, self._action_symbols, self.type_checker, self._scope)
        return [self._check_assignment(element) for element in elements]

    def _check_assignment(self, statement: nodes.Assignment) -> Binding:
        if statement.name not in self._actions:
            hint = suggest_name(statement.name, self._actions) or "a new name needs `let`"
            if statement.name in self._memories:
                hint = f"write `{statement.name}' = ...` to update a memory"
            raise InputError(f"`{statement.name}` is not an action", statement.name_position, hint)
        self._record_assignment(statement.name, statement)
        symbol = self._actions[statement.name].symbol
        value = self.type_checker.check_expression(statement.value, self._scope, symbol.type)
        self._readable_symbols.add(symbol)
        return Binding(symbol, value)
