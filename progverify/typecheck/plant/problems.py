"""Type-checks a plant's spec together with a policy, and builds the `PlantProblem`."""

from progverify.domains.exact import approximate_float
from progverify.errors import InputError, Position, suggest_name
from progverify.syntax import nodes, typed
from progverify.syntax.karel.nodes import Program
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.machine_nodes import Machine
from progverify.syntax.nodes import BOOL, REAL
from progverify.syntax.typed import Binding, Choice, PlantProblem, Symbol, SymbolKind
from progverify.typecheck import scope
from progverify.typecheck.array_values import group_elements
from progverify.typecheck.declarations import (
    check_with_int_inference,
    make_redeclaration_error,
)
from progverify.typecheck.loading import Policy, Spec, select_last_override
from progverify.typecheck.plant.controllers import ControllerChecker
from progverify.typecheck.plant.declarations import PlantDeclarations
from progverify.typecheck.plant.machines import MachineChecker
from progverify.typecheck.plant.simulator_lines import check_simulator
from progverify.typecheck.plant.statements import check_let, split_assignment
from progverify.typecheck.properties import check_probability_bounds, check_properties
from progverify.typecheck.queries import check_queries
from progverify.typecheck.scope import Scope


def check_plant_problem(spec: Spec, policy: Policy | None) -> PlantProblem:
    """Return the typed problem. `policy` may be None if every action has a default."""
    return _check_spec(spec, policy, environment_only=False)


def check_environment(spec: Spec) -> PlantProblem:
    """Check `spec` without a policy, and without its properties, which may read policy memory."""
    return _check_spec(spec, None, environment_only=True)


def _check_spec(spec: Spec, policy: Policy | None, environment_only: bool) -> PlantProblem:
    return check_with_int_inference(
        lambda int_params: _PlantSpecChecker(spec, int_params).build_problem(
            policy, environment_only
        )
    )


class _PlantSpecChecker:
    def __init__(self, spec: Spec, int_params: set[str]) -> None:
        self.spec = spec
        self.declarations = PlantDeclarations(spec.lines, int_params)
        self.type_checker = self.declarations.type_checker
        self.states = {
            definition.symbol.name: definition.symbol
            for definition in self._get_definitions(SymbolKind.STATE)
        }
        self.next_symbols = {
            name: Symbol(f"{name}'", SymbolKind.NEXT, state.type, state.position)
            for name, state in self.states.items()
        }

    def _get_definitions(self, *kinds: SymbolKind) -> list[Choice | Binding | typed.Action]:
        definitions = self.declarations.definitions
        return [
            definition
            for kind in kinds
            for symbol, definition in definitions.items()
            if symbol.kind is kind
        ]

    def _find_clauses(self, keyword: str) -> list[nodes.Clause]:
        return [
            statement
            for statement in self.spec.lines
            if isinstance(statement, nodes.Clause) and statement.keyword == keyword
        ]

    def _find_last_clause(self, keyword: str) -> nodes.Expr | None:
        last = select_last_override([*self._find_clauses(keyword)])
        return last.value if isinstance(last, nodes.Clause) else None

    def _check_conditions(
        self, keyword: str, context: scope.ExpressionContext
    ) -> tuple[typed.Expr, ...]:
        return tuple(
            self.type_checker.check_expression(clause.value, Scope(context), BOOL)
            for clause in self._find_clauses(keyword)
        )

    def _check_start_conditions(self) -> tuple[typed.Expr, ...]:
        declarations = self.declarations
        names = {*declarations.nodes_by_name, *declarations.functions, *declarations.enumerations}
        for clause in self._find_clauses("assume initially") if "initially" in names else ():
            message = "this is ambiguous, because the spec declares the name `initially`"
            raise InputError(message, clause.position, "rename it")
        return self._check_conditions("assume initially", scope.START_CONDITION)

    def build_problem(self, policy: Policy | None, environment_only: bool) -> PlantProblem:
        for closure in self.declarations.functions.values():
            self.declarations.check_closure_names(closure)
        for clause in self._find_clauses("require"):
            if not self.type_checker.check_constant(clause.value, BOOL):
                raise InputError("the params do not meet this requirement", clause.value.position)
        assumptions = self._check_conditions("assume", scope.ASSUMPTION)
        start_conditions = self._check_start_conditions()
        step, flow = self._check_dynamics()
        done_conditions = self._check_conditions("done when", scope.DYNAMICS)
        reward, horizon = self._find_last_clause("reward"), self._find_last_clause("horizon")
        reward_scope = Scope(scope.DYNAMICS, next_symbols=self.next_symbols)
        typed_reward = (
            self.type_checker.check_expression(reward, reward_scope, REAL) if reward else None
        )
        horizon_steps = (
            self.type_checker.check_integer_constant(horizon, 0, MAX_INTEGER) if horizon else None
        )

        controller = ControllerChecker(self.declarations)
        actions = tuple(
            action
            for action in self._get_definitions(SymbolKind.ACTION)
            if isinstance(action, typed.Action)
        )
        required_actions = [
            action.symbol
            for action in actions
            if controller.check_default(action.symbol.name) is None
        ]
        tree = policy.tree if policy else nodes.Controller(())
        machine = None
        typed_policy = typed.Policy((), ())
        memory_next_symbols = controller.next_symbols
        policy_names = {}
        if isinstance(tree, Program):
            raise InputError(
                "this is a Karel program, and the spec is not a grid world", tree.position
            )
        if isinstance(tree, Machine):
            machine = MachineChecker(self.declarations, tree)
            typed_policy = machine.check_machine()
            memory_next_symbols = machine.next_symbols
            policy_names = machine.names
        elif not environment_only:
            if policy is None and required_actions:
                hint = "add `policy { ... }` to the spec, or pass one with --policy"
                raise InputError(
                    f"there is no policy to assign `{required_actions[0].name}`",
                    required_actions[0].position,
                    hint,
                )
            typed_policy = controller.check_controller(tree)
            policy_names = {binding.symbol.name: binding.symbol for binding in typed_policy.memory}
        statements = () if environment_only else self.spec.lines
        property_scope = Scope(scope.PROPERTY, group_elements(policy_names))
        properties = check_properties(statements, self.type_checker, property_scope)
        queries = check_queries(statements, self.type_checker, property_scope)
        bounds = check_probability_bounds(statements, self.type_checker, property_scope)
        for query in queries if typed_reward is None else ():
            if query.kind is nodes.QueryKind.EXPECTED_RETURN:
                message = "`expected return` needs a reward, and the spec declares none"
                raise InputError(message, query.syntax.position, "add `reward EXPRESSION`")
        start = self._get_definitions(SymbolKind.PARAM, SymbolKind.STATE)
        problem = PlantProblem(
            start=tuple(
                definition for definition in start if isinstance(definition, Choice | Binding)
            ),
            inputs=tuple(
                definition
                for definition in self._get_definitions(SymbolKind.INPUT)
                if isinstance(definition, Choice)
            ),
            assumptions=assumptions,
            start_conditions=start_conditions,
            sensors=tuple(
                definition
                for definition in self._get_definitions(SymbolKind.SENSOR)
                if isinstance(definition, Binding)
            ),
            actions=actions,
            policy=typed_policy,
            done_conditions=done_conditions,
            step=step,
            flow=flow,
            next_symbols={
                self.states[name]: next_symbol for name, next_symbol in self.next_symbols.items()
            }
            | memory_next_symbols,
            reward=typed_reward,
            horizon=horizon_steps,
            properties=properties,
            queries=queries,
            probability_bounds=bounds,
            history_depth=self.type_checker.limit_checker.history_depth,
            observed_symbols=tuple(self.declarations.get_observed_symbols()),
            simulator=check_simulator(self.spec.lines, self.declarations, assumptions),
        )
        return machine.add_halting_semantics(problem) if machine else problem

    def _check_dynamics(self) -> tuple[tuple[Binding, ...], typed.Flow | None]:
        blocks = [
            statement for statement in self.spec.lines if isinstance(statement, nodes.Dynamics)
        ]
        if len(blocks) > 1:
            message = f"the plant already has a `step` or a `flow`, at {blocks[0].position}"
            raise InputError(message, blocks[1].position)
        if not blocks:
            return (), None
        bindings = self._check_equations(blocks[0])
        period = blocks[0].period
        if period is None:
            return bindings, None
        if not 0 < approximate_float(self.type_checker.check_constant(period, REAL)) < float("inf"):
            raise InputError("a flow's period must be positive", period.position)
        return (), typed.Flow(
            self.type_checker.check_expression(period, Scope(scope.CONSTANT)), bindings
        )

    def _check_equations(self, dynamics: nodes.Dynamics) -> tuple[Binding, ...]:
        lets: dict[str, Symbol] = {}
        assignment_positions: dict[str, Position] = {}
        updated_names = {
            statement.name
            for statement in dynamics.block.statements
            if isinstance(statement, nodes.Update)
        }
        readable_next_symbols = {
            name: symbol
            for name, symbol in self.next_symbols.items()
            if updated_names.isdisjoint((name, nodes.split_element_name(name)[0]))
        }
        block_scope = Scope(
            scope.DYNAMICS, lets, next_symbols={} if dynamics.period else readable_next_symbols
        )

        def check_equation(statement: nodes.Update | nodes.Derivative) -> Binding:
            name, position = statement.name, statement.name_position
            if name not in self.states:
                raise InputError(
                    f"`{name}` is not a state", position, suggest_name(name, self.states)
                )
            if name in assignment_positions:
                raise InputError(
                    f"`{name}` already has an equation, on line {assignment_positions[name].line}",
                    position,
                )
            assignment_positions[name] = position
            state = self.states[name]
            if dynamics.period and state.type != REAL:
                raise InputError(f"`{name}` is not a real, so it has no derivative", position)
            value = self.type_checker.check_expression(statement.value, block_scope, state.type)
            readable_next_symbols[name] = self.next_symbols[name]
            return Binding(state if dynamics.period else readable_next_symbols[name], value)

        targets = group_elements(self.states)
        bindings: list[Binding] = []
        for statement in dynamics.block.statements:
            if isinstance(statement, nodes.Let):
                name, position = statement.name, statement.name_position
                if name in lets:
                    raise make_redeclaration_error(name, position, lets[name].position)
                self.declarations.require_undeclared(name, position)
                lets[name], let_bindings = check_let(statement, self.type_checker, block_scope)
                bindings += let_bindings
            else:
                assert isinstance(statement, nodes.Update | nodes.Derivative)
                equations = split_assignment(statement, targets, self.type_checker, block_scope)
                bindings += map(check_equation, equations)
        return tuple(bindings)
