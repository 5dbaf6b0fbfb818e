"""Flattens a machine whose modes are controllers into one controller.

`mode` and `stuck` become actions, which the transition table assigns first. Each binding of a mode
then takes effect only while that mode is active, except a `let` whose history is read, because
history advances at every step.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from progverify.domains.exact import to_exact
from progverify.errors import InputError
from progverify.syntax import nodes, typed
from progverify.syntax.karel.nodes import Program
from progverify.syntax.machine_nodes import START, STOP, TRANSITION_CHOICE_NAME, Fuel, Machine
from progverify.syntax.nodes import BOOL, REAL, TemporalOperator, Type
from progverify.syntax.typed import Binding, Choice, PlantProblem, Symbol, SymbolKind
from progverify.syntax.typed_formulas import map_conditions
from progverify.syntax.typed_logic import FALSE
from progverify.syntax.typed_world import Transition
from progverify.typecheck import machines
from progverify.typecheck.expression_limits import VisitedProducts, create_substitution, iter_reads
from progverify.typecheck.plant.controllers import ControllerChecker
from progverify.typecheck.plant.declarations import PlantDeclarations
from progverify.typecheck.plant.halting import HaltedStep
from progverify.typecheck.scope import PROPERTY

# The minimum width of a target's interval of that input, so that rounding cannot make it empty.
_MIN_INTERVAL_WIDTH = 2.0**-40


class MachineChecker:
    """Call `check_machine` once, and then `add_halting_semantics`."""

    def __init__(self, declarations: PlantDeclarations, machine: Machine) -> None:
        self.declarations, self.machine = declarations, machine
        self.next_symbols: dict[Symbol, Symbol] = {}
        # The machine's symbols that properties may read.
        self.names: dict[str, Symbol] = {}
        self._syntax = nodes.Name("the machine gives an action", position=machine.position)
        self._modes = machines.get_mode_policies(machine)
        mode_type = Type("mode", (START, *self._modes, STOP))
        self._mode = Symbol("mode", SymbolKind.ACTION, mode_type)
        self._stuck = Symbol("stuck", SymbolKind.ACTION, BOOL)
        self._previous_mode = Symbol("mode before", SymbolKind.MEMORY, mode_type)
        self._choice_input = Symbol(TRANSITION_CHOICE_NAME, SymbolKind.INPUT, REAL)
        self._is_random = False

    def _build_read(self, symbol: Symbol) -> typed.Expr:
        return typed.Read(symbol.type, self._syntax, symbol)

    def _build_literal(self, value_type: Type, value: float | bool | str) -> typed.Expr:
        return typed.Literal(value_type, self._syntax, value)

    def _build_chain(self, operator: str, *operands: typed.Expr) -> typed.Expr:
        return typed.Chain(BOOL, self._syntax, operands, (operator,) * (len(operands) - 1))

    def _build_mode_test(self, symbol: Symbol, mode: str) -> typed.Expr:
        return self._build_chain(
            "==", self._build_read(symbol), self._build_literal(symbol.type, mode)
        )

    def _build_conditional(
        self,
        value_type: Type,
        arms: Iterable[tuple[typed.Expr, typed.Expr]],
        otherwise: typed.Expr | None = None,
    ) -> typed.Expr:
        placeholder: float | bool | str
        if value_type.members:
            placeholder = value_type.members[0]
        else:
            placeholder = False if value_type == BOOL else 0
        otherwise = otherwise or self._build_literal(value_type, placeholder)
        return typed.If(value_type, self._syntax, tuple(arms), otherwise)

    def _build_target_mode(self, transition: Transition) -> typed.Expr:
        mode_type = self._mode.type
        cumulative_probabilities = accumulate(probability for _, probability in transition.targets)
        self._is_random |= len(transition.targets) > 1
        # The first target whose threshold exceeds the choice input is selected.
        arms: list[tuple[typed.Expr, typed.Expr]] = []
        threshold = 0.0
        for (name, _), cumulative in zip(transition.targets, cumulative_probabilities, strict=True):
            remaining_count = len(transition.targets) - len(arms)
            threshold = max(float(cumulative), threshold + _MIN_INTERVAL_WIDTH)
            threshold = min(threshold, 1 - _MIN_INTERVAL_WIDTH * remaining_count)
            is_selected = self._build_chain(
                "<", self._build_read(self._choice_input), self._build_literal(REAL, threshold)
            )
            arms.append((is_selected, self._build_literal(mode_type, name)))
        return self._build_conditional(mode_type, arms[:-1], arms[-1][1])

    def _build_dispatch(self) -> list[Binding]:
        guard_checker = ControllerChecker(self.declarations)
        transitions = machines.check_transitions(self.machine, guard_checker.check_guard)
        enabling_conditions = [
            self._build_mode_test(self._previous_mode, transition.origin)
            for transition in transitions
        ]
        enabling_conditions = [
            self._build_chain("and", condition, transition.guard) if transition.guard else condition
            for condition, transition in zip(enabling_conditions, transitions, strict=True)
        ]
        false_literal = self._build_literal(BOOL, False)
        true_literal = self._build_literal(BOOL, True)
        mode_type = self._mode.type
        self.next_symbols[self._previous_mode] = Symbol("mode before'", SymbolKind.NEXT, mode_type)
        return [
            Binding(
                self._stuck,
                self._build_conditional(
                    BOOL,
                    [(condition, false_literal) for condition in enabling_conditions],
                    true_literal,
                ),
            ),
            Binding(
                self._mode,
                self._build_conditional(
                    mode_type,
                    zip(
                        enabling_conditions, map(self._build_target_mode, transitions), strict=True
                    ),
                    self._build_read(self._previous_mode),
                ),
            ),
            Binding(self.next_symbols[self._previous_mode], self._build_read(self._mode)),
        ]

    def check_machine(self) -> typed.Policy:
        for statement in self.machine.statements:
            if isinstance(statement, Fuel):
                raise InputError(
                    "`fuel` counts Karel's calls; a controller runs for one step",
                    statement.position,
                )
        for name in ("mode", "stuck"):
            self.declarations.require_undeclared(name, self.machine.position)
        memory = [
            Binding(self._previous_mode, self._build_literal(self._previous_mode.type, START))
        ]
        bindings = self._build_dispatch()
        actions = {
            action.symbol: action
            for action in self.declarations.definitions.values()
            if isinstance(action, typed.Action)
        }
        action_arms: dict[Symbol, list[tuple[typed.Expr, typed.Expr]]] = {
            action: [] for action in actions
        }
        memories_by_name: dict[str, list[Symbol]] = {}
        for name, tree in self._modes.items():
            if isinstance(tree, Program):
                raise InputError(
                    "this is a Karel program, and the spec is not a grid world", tree.position
                )
            checker = ControllerChecker(self.declarations)
            mode_policy = checker.check_controller(tree)
            is_active = self._build_chain(
                "and",
                typed.Apply(BOOL, self._syntax, "not", (self._build_read(self._stuck),)),
                self._build_mode_test(self._mode, name),
            )
            substitution = {
                symbol: replace(symbol, name=f"{name}.{symbol.name}")
                for symbol in checker.next_symbols
            }
            substitution |= {action: replace(action, kind=SymbolKind.LET) for action in actions}
            self.next_symbols |= {
                substitution[symbol]: next_symbol
                for symbol, next_symbol in checker.next_symbols.items()
            }
            memory += [
                Binding(substitution[binding.symbol], binding.value)
                for binding in mode_policy.memory
            ]
            for symbol in checker.next_symbols:
                memories_by_name.setdefault(symbol.name, []).append(substitution[symbol])
            inactive_values = {
                next_symbol: self._build_read(substitution[symbol])
                for symbol, next_symbol in checker.next_symbols.items()
            }
            history_symbols = _find_history_symbols(mode_policy.bindings)
            substitute_symbols = create_substitution(substitution)
            for binding in mode_policy.bindings:
                symbol = binding.symbol
                value = substitute_symbols(binding.value)
                if symbol in actions:
                    action_arms[symbol].append((is_active, self._build_read(substitution[symbol])))
                    if limits := actions[symbol].limits:
                        bounds = [self._build_literal(symbol.type, bound) for bound in limits]
                        value = typed.Apply(symbol.type, value.syntax, "clip", (value, *bounds))
                if symbol not in history_symbols:
                    value = self._build_conditional(
                        symbol.type, [(is_active, value)], inactive_values.get(symbol)
                    )
                bindings.append(Binding(substitution.get(symbol, symbol), value))
        bindings += [
            Binding(symbol, self._build_conditional(symbol.type, arms))
            for symbol, arms in action_arms.items()
        ]
        self.names = {
            name: symbols[0] for name, symbols in memories_by_name.items() if len(symbols) == 1
        }
        self.names |= {"mode": self._mode, "stuck": self._stuck}
        for member in self._mode.type.members:
            self.declarations.enumerations.setdefault(member, [self._mode.type])
        return typed.Policy(tuple(memory), tuple(bindings))

    def add_halting_semantics(self, problem: PlantProblem) -> PlantProblem:
        """End the run when the machine is stuck or stopped; its actions then have no value."""
        halted = self._build_chain(
            "or", self._build_read(self._stuck), self._build_mode_test(self._mode, STOP)
        )
        has_action = typed.InlinedCall(
            BOOL,
            self._syntax,
            (),
            typed.If(
                BOOL,
                self._syntax,
                ((halted, self._build_literal(BOOL, False)),),
                self._build_literal(BOOL, True),
            ),
        )
        actions = {action.symbol for action in problem.actions}
        first_step, later_step = HaltedStep(actions, True), HaltedStep(actions, False)

        def guard_goal(goal: typed.Expr) -> typed.Expr:
            if not first_step.reads_action(goal):
                return goal
            when_halted = later_step.build_test(goal)
            if any(read.symbol in actions for read in iter_reads(goal, is_delayed=True)):
                at_start = [
                    (self._build_mode_test(self._previous_mode, START), first_step.build_test(goal))
                ]
                when_halted = self._build_conditional(BOOL, at_start, when_halted)
            guarded = self._build_chain("and", has_action, goal)
            if when_halted is not FALSE:
                guarded = self._build_chain(
                    "or", guarded, self._build_chain("and", halted, when_halted)
                )
            self.declarations.type_checker.limit_checker.check_limits(guarded, PROPERTY)
            return guarded

        def guard_formula(formula: typed.Formula) -> typed.Formula:
            """Halting violates an outermost `always`, and one that is only under `and`."""
            match formula:
                case typed.Junction(operator="and", operands=operands):
                    return replace(formula, operands=tuple(map(guard_formula, operands)))
                case typed.Temporal(operator=TemporalOperator.ALWAYS, hold=hold) if hold:
                    hold = typed.Junction(hold.syntax, "and", (has_action, hold))
                    return replace(formula, hold=hold)
            return formula

        def guard_property(prop: typed.Property) -> typed.Property:
            prop = replace(prop, unguarded=prop)
            if prop.formula:
                formula = guard_formula(map_conditions(prop.formula, guard_goal))
                return replace(prop, formula=formula)
            hold = prop.hold
            if hold or prop.trigger or prop.operator is TemporalOperator.ALWAYS_EVENTUALLY:
                hold = self._build_chain("and", has_action, hold) if hold else has_action
            return replace(prop, hold=hold, goal=guard_goal(prop.goal) if prop.goal else None)

        queries = tuple(
            replace(query, event=guard_property(query.event)) if query.event else query
            for query in problem.queries
        )
        probability_bounds = tuple(
            replace(bound, event=guard_property(bound.event))
            for bound in problem.probability_bounds
        )
        inputs = problem.inputs
        if self._is_random:
            inputs += (Choice(self._choice_input, to_exact(0), to_exact(1)),)
        return replace(
            problem,
            inputs=inputs,
            actions=(
                typed.Action(self._mode, None, is_mode=True),
                typed.Action(self._stuck, None),
                *problem.actions,
            ),
            done_conditions=(halted, *problem.done_conditions),
            properties=tuple(map(guard_property, problem.properties)),
            queries=queries,
            probability_bounds=probability_bounds,
        )


def _find_history_symbols(bindings: tuple[Binding, ...]) -> set[Symbol]:
    """Return the symbols whose history is read, and those that they depend on."""
    visited: VisitedProducts = set()
    history_symbols = {
        read.symbol for binding in bindings for read in iter_reads(binding.value, True, visited)
    }
    for binding in reversed(bindings):
        if binding.symbol in history_symbols:
            history_symbols |= {read.symbol for read in iter_reads(binding.value)}
    return history_symbols
