"""Lowers a typed plant problem to a transition system."""

from collections.abc import Iterable

from progverify.domains.exact import EXACT
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import NumberDomain
from progverify.model.expressions import ExpressionLowering
from progverify.model.monitor import compile_monitor
from progverify.model.monitor_circuit import MonitorCircuit
from progverify.model.plant.taylor import TaylorExpansion
from progverify.model.plant.transition_system import (
    ExactFlow,
    Register,
    SimulatedFlow,
    TransitionSystem,
    UntilFormula,
)
from progverify.model.terms import Sort, Term, get_sort
from progverify.syntax import typed
from progverify.syntax.typed import CLOCK, Binding, Choice, PlantProblem, Symbol, SymbolKind


def lower_exact(problem: PlantProblem) -> TransitionSystem:
    """The system for proofs: an exact plant, with fixed params as constants."""
    return _PlantLowering(problem, EXACT).build_system()


def lower_simulated(problem: PlantProblem) -> TransitionSystem:
    """The system for simulation: a float64 plant, whose terms do not depend on param values."""
    return _PlantLowering(problem, FLOAT64).build_system()


class _PlantLowering(ExpressionLowering):
    def __init__(self, problem: PlantProblem, plant_domain: NumberDomain) -> None:
        super().__init__(plant_domain)
        self.problem = problem
        self.initial_values: dict[Symbol, Choice | Term] = {}
        self.action_terms: dict[Term, Term] = {}
        self._intersample_values: dict[Symbol, Term] = {}

    def _declare_variable(self, symbol: Symbol) -> Term:
        # A simulation has float64 for every number, so its terms ignore a param's type.
        is_float_param = (
            self.terms.plant_domain is FLOAT64
            and symbol.kind is SymbolKind.PARAM
            and symbol.type.is_numeric
        )
        sort: Sort = "real" if is_float_param else get_sort(symbol.type)
        self.values[symbol] = self.terms.make_variable(symbol.name, sort)
        return self.values[symbol]

    def _declare_register(self, declaration: Choice | Binding, in_policy: bool = False) -> None:
        initial_value = (
            declaration
            if isinstance(declaration, Choice)
            else self.lower_expression(declaration.value, in_policy)
        )
        may_fold = declaration.symbol.kind is SymbolKind.PARAM and self.terms.plant_domain is EXACT
        if may_fold and isinstance(initial_value, Term) and initial_value.operator == "const":
            self.values[declaration.symbol] = initial_value
        else:
            self.initial_values[declaration.symbol] = initial_value
            self._declare_variable(declaration.symbol)

    def _lower_bindings(
        self, bindings: Iterable[Binding], in_policy: bool = False
    ) -> tuple[Term, ...]:
        limits = {action.symbol: action.limits for action in self.problem.actions}
        terms = []
        for binding in bindings:
            term = self.lower_expression(binding.value, in_policy and not binding.is_exact)
            if clip_bounds := limits.get(binding.symbol):
                term = self._lower_clip(term, *map(self.terms.make_constant, clip_bounds))
            self.values[binding.symbol] = term
            terms.append(term)
        return tuple(terms)

    def build_system(self) -> TransitionSystem:
        problem, terms, values = self.problem, self.terms, self.values
        clock = self._declare_variable(CLOCK)
        self.initial_values[CLOCK] = terms.make_constant(0)
        for declaration in problem.start:
            self._declare_register(declaration)
        for hole in problem.holes:
            self._declare_variable(hole)
        inputs = {self._declare_variable(choice.symbol): choice for choice in problem.inputs}
        assumption = terms.conjoin([self.lower_expression(expr) for expr in problem.assumptions])
        start_condition = terms.conjoin(map(self.lower_expression, problem.start_conditions))
        sensor_terms = self._lower_bindings(problem.sensors)
        for memory in problem.policy.memory:
            self._declare_register(memory, in_policy=True)
        values.update(
            {next_symbol: values[symbol] for symbol, next_symbol in problem.next_symbols.items()}
        )
        policy_terms = self._lower_bindings(problem.policy.bindings, in_policy=True)
        if terms.plant_domain is FLOAT64:
            # The plant sees actions as variables, so that its code is the same for every policy.
            self._declare_action_variables()
        done = terms.disjoin([self.lower_expression(expr) for expr in problem.done_conditions])
        update_terms = self._lower_bindings(problem.step)
        flow: SimulatedFlow | ExactFlow | None = None
        if problem.flow:
            update_terms = self._lower_bindings(
                binding
                for binding in problem.flow.bindings
                if binding.symbol.kind is SymbolKind.LET
            )
            if terms.plant_domain is EXACT:
                flow = self._lower_exact_flow(problem.flow)
            else:
                flow = self._lower_simulated_flow(problem.flow)
        next_values = {
            symbol: values[next_symbol] for symbol, next_symbol in problem.next_symbols.items()
        }
        next_values[CLOCK] = terms.apply_operator("add", clock, terms.make_constant(1))
        registers = {
            values[symbol]: Register(symbol, initial_value, next_values.get(symbol, values[symbol]))
            for symbol, initial_value in self.initial_values.items()
        }
        reward = self.lower_expression(problem.reward) if problem.reward else terms.make_constant(0)
        formulas = {
            prop.name: self._lower_property(prop, done, clock) for prop in problem.properties
        }
        if terms.plant_domain is EXACT:
            for formula in formulas.values():
                registers |= formula.registers
        return TransitionSystem(
            problem=problem,
            terms=terms,
            registers=registers,
            inputs=inputs,
            assumption=assumption,
            start_condition=start_condition,
            sensor_terms=sensor_terms,
            policy_terms=(*self.recorded_reads, *policy_terms),
            done=done,
            update_terms=update_terms,
            flow=flow,
            reward=reward,
            formulas=formulas,
            values=values,
            clock=clock,
            action_terms=self.action_terms,
        )

    def _lower_simulated_flow(self, flow: typed.Flow) -> SimulatedFlow:
        equations = [
            binding for binding in flow.bindings if binding.symbol.kind is SymbolKind.STATE
        ]
        derivatives = {
            self.values[binding.symbol]: self.lower_expression(binding.value)
            for binding in equations
        }
        for equation in equations:
            self._declare_variable(self.problem.next_symbols[equation.symbol])
        return SimulatedFlow(self.lower_expression(flow.period), derivatives)

    def _lower_exact_flow(self, flow: typed.Flow) -> ExactFlow | None:
        terms = self.terms
        equations = [
            binding for binding in flow.bindings if binding.symbol.kind is SymbolKind.STATE
        ]
        states = [equation.symbol for equation in equations]
        if not states:
            return None

        def lower_derivatives(state_values: list[Term]) -> list[Term]:
            """Sensors and lets follow `state_values`. Actions, inputs and history are held."""
            self.flow_values = dict(zip(states, state_values, strict=True))
            let_bindings = [binding for binding in flow.bindings if binding not in equations]
            for binding in (*self.problem.sensors, *let_bindings):
                self.flow_values[binding.symbol] = self.lower_expression(binding.value)
            return [self.lower_expression(equation.value) for equation in equations]

        placeholders = [terms.make_variable(f"{state.name}(s)", "real") for state in states]
        taylor = TaylorExpansion(
            dict(zip(placeholders, lower_derivatives(placeholders), strict=True)),
            self.lower_expression(flow.period),
        )
        arguments = (*(self.values[state] for state in states), *taylor.held_terms)
        for index, state in enumerate(states):
            self.values[self.problem.next_symbols[state]] = terms.make_uninterpreted(
                "flow", arguments, "real", ("end", index)
            )
        derivatives = lower_derivatives(
            [
                terms.make_uninterpreted("flow", arguments, "real", ("during", index))
                for index in range(len(states))
            ]
        )
        self._intersample_values = self.flow_values
        self.flow_values = {}
        escapes = terms.make_uninterpreted("flow", arguments, "bool", ("escapes", 0))
        return ExactFlow(taylor, (*self._intersample_values.values(), *derivatives), escapes)

    def _declare_action_variables(self) -> None:
        for action in self.problem.actions:
            computed = self.values[action.symbol]
            self.action_terms[self._declare_variable(action.symbol)] = computed

    def _lower_property(self, prop: typed.Property, done: Term, clock: Term) -> UntilFormula:
        terms, monitor = self.terms, compile_monitor(prop)
        conditions, registers = (
            self._lower_circuit(monitor.circuit) if monitor.circuit else ((), {})
        )
        # Certificates depend on the order in which these terms are created.
        hold = self.lower_expression(monitor.invariant) if monitor.invariant else terms.true
        goal = self.lower_expression(monitor.goal) if monitor.goal else None
        recurrence = self.lower_expression(monitor.recurrence) if monitor.recurrence else None
        if monitor.must_terminate:
            goal = done
        deadline = None
        if monitor.variable_deadline:
            deadline = self.lower_expression(monitor.variable_deadline)
            conditions = (*conditions, deadline)
            if goal:
                hold = terms.conjoin([terms.make_comparison("lt", clock, deadline), hold])
            else:
                hold = terms.disjoin([terms.make_comparison("lt", deadline, clock), hold])
        if goal and monitor.is_goal_at_deadline:
            goal_step = deadline or terms.make_constant(monitor.deadline)
            goal = terms.conjoin([terms.make_comparison("eq", clock, goal_step), goal])
        final = self.lower_expression(monitor.final) if monitor.final else None
        if final:
            hold = terms.conjoin([hold, terms.disjoin([terms.negate(done), final])])
        intersample_hold = None
        # Under a flow an invariant holds between steps too, but `reachable` and nested
        # operators read only the steps.
        is_sampled = monitor.is_negated or monitor.circuit is not None
        if self._intersample_values and monitor.invariant and not is_sampled:
            self.flow_values = self._intersample_values
            intersample_hold = self.lower_expression(monitor.invariant)
            self.flow_values = {}
        # `values` keeps only the symbols of the problem.
        for symbol in monitor.circuit.symbols if monitor.circuit else ():
            del self.values[symbol]
        return UntilFormula(
            hold, goal, recurrence, intersample_hold, final, deadline, conditions, registers
        )

    def _lower_circuit(
        self, circuit: MonitorCircuit
    ) -> tuple[tuple[Term, ...], dict[Term, Register]]:
        """Return the terms of the conditions and the registers of `circuit`."""
        for register in circuit.registers:
            self._declare_variable(register.symbol)
        conditions = self._lower_bindings(circuit.conditions)
        self._lower_bindings(circuit.signals)
        return conditions, {
            self.values[symbol]: Register(
                symbol, self.lower_expression(initial_value), self.lower_expression(next_value)
            )
            for symbol, initial_value, next_value in circuit.registers
        }
