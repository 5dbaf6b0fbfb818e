"""Translates a finite plant and its policy to one PRISM module, without enumerating its states.

A step is one transition if the labels read no input and no assumption constrains one. Otherwise it
is two: the first stores the inputs in variables. A random start takes one more transition.
"""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from flint import fmpq

from progverify.codegen.prism import UntranslatableError
from progverify.codegen.prism.expressions import ExpressionPrinter
from progverify.codegen.prism.integer_terms import IntegerLowering, join_balanced
from progverify.codegen.prism.model import NameTable, PrismModel, format_number
from progverify.codegen.prism.observations import ObservedPlant
from progverify.codegen.prism.ranges import compute_ranges
from progverify.codegen.prism.starts import list_initial_states
from progverify.domains.exact import ExactNumber
from progverify.model.plant.finite.choices import count_combinations
from progverify.model.plant.finite.draws import iter_draws, make_value, specialize_terms
from progverify.model.plant.finite.rewriting import substitute_terms
from progverify.model.terms import Term, collect_subterms

# The combinations of the start choices, and of the inputs, are each written out.
_MAX_DRAWS = 10_000
# A step with more combinations of inputs is two transitions, so that its update is written once.
_MAX_SUBSTITUTED_DRAWS = 256
# With at most this many combinations of actions, each has its own command.
_MAX_ACTION_CASES = 16


class _Update(NamedTuple):
    probability: ExactNumber
    assignments: Mapping[Term, Term]
    # The probability is multiplied by this.
    factor: Term | None = None


class SymbolicTranslator:
    """Raises `UntranslatableError` if PRISM cannot reproduce the plant exactly."""

    def __init__(self, plant: ObservedPlant) -> None:
        self._plant, self._system = plant, plant.system
        system, self._terms, self._names = plant.system, plant.system.terms, NameTable()
        terms = self._terms
        if (
            max(count_combinations(item.values()) for item in (system.start_choices, system.inputs))
            > _MAX_DRAWS
        ):
            raise UntranslatableError(f"its choices have more than {_MAX_DRAWS:,} combinations")
        self._ranges = compute_ranges(system, plant.halt_condition)
        self._term_names = {
            term: self._names.create_name(variable.name)
            for term, variable in system.variables.items()
        }
        self._starts = list_initial_states(system)
        self._initial_values = dict(self._starts[0].values)
        self._is_started = self._declare_flag("started") if len(self._starts) > 1 else terms.true
        # For each input: the variable that can store it, and the code of each value that has one.
        self._input_variables: dict[Term, tuple[Term, dict[Term, Term]]] = {}
        tables = dict(self._declare_inputs())
        self._lowering = IntegerLowering(terms, self._ranges, tables)
        lower = self._lowering.lower_exactly
        if lower(plant.possible_overflow) is not terms.false:
            raise UntranslatableError("the policy's `@` may overflow")
        self._labels = {name: lower(condition) for name, condition in plant.labels.items()}
        self._halt_condition = lower(plant.halt_condition)
        input_variables = {variable for variable, _ in self._input_variables.values()}
        self._stores_inputs = (
            system.assumption is not terms.true
            or not input_variables.isdisjoint(
                collect_subterms([self._halt_condition, *self._labels.values()])
            )
            or count_combinations(system.inputs.values()) > _MAX_SUBSTITUTED_DRAWS
        )
        self._has_inputs = self._declare_flag("drawn") if self._stores_inputs else terms.true
        for variable in () if self._stores_inputs else input_variables:
            del self._initial_values[variable]
        self._commands: list[tuple[Term, list[_Update]]] = []
        self._rewards: list[tuple[Term, ExactNumber, Term]] = []

    def _declare_variable(self, term: Term, name: str, low: int, high: int) -> Term:
        self._term_names[term], self._ranges[term] = self._names.create_name(name), (low, high)
        self._initial_values[term] = make_value(self._terms, term, low)
        return term

    def _declare_flag(self, name: str) -> Term:
        return self._declare_variable(self._terms.make_variable(name, "bool"), name, 0, 1)

    def _declare_inputs(self) -> Iterator[tuple[Term, dict[fmpq, Term]]]:
        """A real input is stored as the index of its cell. Yield the table of its values."""
        terms = self._terms
        for term, choice in self._system.inputs.items():
            name, values = choice.symbol.name, choice.values
            if isinstance(values, range):
                self._declare_variable(term, name, values[0], values[-1])
                self._input_variables[term] = term, {}
                continue
            index = terms.make_variable(f"cell {term.index}", "int")
            self._declare_variable(index, f"{name}_cell", 0, len(values) - 1)
            indices = {value: terms.make_constant(i) for i, value in enumerate(values)}
            codes = {terms.make_constant(value): code for value, code in indices.items()}
            self._input_variables[term] = index, codes
            yield term, {x: terms.make_comparison("eq", index, i) for x, i in indices.items()}

    def build_model(self) -> PrismModel:
        terms, halts = self._terms, self._halt_condition
        is_observed = terms.conjoin([self._is_started, self._has_inputs])
        self._name_formula(halts, "halted")
        if self._is_started is not terms.true:
            updates = [
                _Update(probability, values | {self._is_started: terms.true})
                for probability, values in self._starts
            ]
            self._commands.append((terms.negate(self._is_started), updates))
        if self._stores_inputs:
            self._add_input_command()
        self._add_step_commands(terms.conjoin([terms.negate(halts), is_observed]))
        self._commands.append((terms.conjoin([halts, is_observed]), [_Update(fmpq(1), {})]))
        labels = {name: terms.conjoin([test, is_observed]) for name, test in self._labels.items()}
        return self._print_model(labels)

    def _name_formula(self, term: Term, name: str) -> None:
        if term.arguments and term not in self._term_names:
            self._term_names[term] = self._names.create_name(name)

    def _add_input_command(self) -> None:
        """Constrained inputs are uniform, so a probability is divided by the allowed fraction."""
        terms, system = self._terms, self._system
        draws = list(iter_draws(terms, system.inputs))
        zero, one = terms.make_constant(0), terms.make_constant(1)
        indicators = [
            terms.make_ite(
                self._lowering.lower_exactly(substitute_terms(terms, values)(system.assumption)),
                one,
                zero,
            )
            for _, values in draws
        ]
        allowed_count = join_balanced(lambda a, b: terms.apply_operator("add", a, b), indicators)
        self._name_formula(allowed_count, "allowed_draws")
        updates = []
        for (probability, values), indicator in zip(draws, indicators, strict=True):
            assignments = {
                variable: codes.get(values[term], values[term])
                for term, (variable, codes) in self._input_variables.items()
            }
            weight = terms.apply_operator("mul", terms.make_constant(len(draws)), indicator)
            factor = terms.apply_operator("div", weight, allowed_count)
            if indicator is not zero:
                assignments[self._has_inputs] = terms.true
                updates.append(_Update(probability, assignments, None if factor is one else factor))
        guard = terms.conjoin([self._is_started, terms.negate(self._has_inputs)])
        self._commands.append((guard, updates))

    def _iter_action_cases(self) -> Iterator[tuple[Term, dict[Term, Term]]]:
        """Yield a guard for each combination of some actions' values, and those values."""
        terms, system, lowering = self._terms, self._system, self._lowering
        next_terms = collect_subterms(item.next_value for item in system.variables.values())
        cases: dict[Term, range] = {}
        for symbol, term in self._plant.actions.items():
            reads_input = any(item in system.inputs for item in collect_subterms([term]))
            if reads_input or not term.arguments or term not in next_terms:
                continue
            if (lowered := lowering.try_lower_exactly(term)) is None:
                continue
            self._name_formula(lowered, symbol.name)
            low, high = lowering.get_bounds(lowered)
            if (high - low + 1) * math.prod(map(len, cases.values())) <= _MAX_ACTION_CASES:
                cases[term] = range(math.ceil(low), math.floor(high) + 1)
        for row in product(*cases.values()):
            values = {term: make_value(terms, term, x) for term, x in zip(cases, row, strict=True)}
            # `make_comparison` would distribute each test over the branches of the policy.
            tests = [
                terms.make_uninterpreted(
                    "iff" if term.sort == "bool" else "eq",
                    (lowering.lower_exactly(term), value),
                    "bool",
                    None,
                )
                for term, value in values.items()
            ]
            yield terms.conjoin(tests), values

    def _add_step_commands(self, is_running: Term) -> None:
        terms, system, lowering = self._terms, self._system, self._lowering
        choices = {} if self._stores_inputs else system.inputs
        zero = terms.make_constant(0)
        roots = [
            self._plant.reward or zero,
            *(item.next_value for item in system.variables.values()),
        ]
        resets = {}
        if self._stores_inputs:
            stored = [self._has_inputs, *(item for item, _ in self._input_variables.values())]
            resets = {variable: self._initial_values[variable] for variable in stored}
        for action_guard, actions in self._iter_action_cases():
            guard = terms.conjoin([is_running, action_guard])
            action_roots = list(map(substitute_terms(terms, actions), roots))
            updates = []
            for results, (probability, _) in specialize_terms(terms, choices, action_roots).items():
                next_values = map(lowering.lower_exactly, results[1:])
                assignments = dict(zip(system.variables, next_values, strict=True))
                updates.append(_Update(probability, assignments | resets))
            self._commands.append((guard, updates))
            for (reward,), (probability, _) in specialize_terms(
                terms, choices, action_roots[:1]
            ).items():
                if (lowered := lowering.lower_approximately(reward)) is not zero:
                    self._rewards.append((guard, probability, lowered))

    def _print_model(self, labels: Mapping[str, Term]) -> PrismModel:
        commands = [item for item in self._commands if item[0] is not self._terms.false]
        roots = [*labels.values(), *self._initial_values.values()]
        roots += [term for guard, _, reward in self._rewards for term in (guard, reward)]
        for guard, updates in commands:
            roots += [guard, *(update.factor for update in updates if update.factor)]
            roots += [value for update in updates for value in update.assignments.values()]
        printer = ExpressionPrinter(roots, self._term_names, self._names)

        def format_product(probability: ExactNumber, factor: Term | None) -> str:
            text = format_number(probability)
            if factor is None:
                return text
            return (
                printer.format_term(factor)
                if text == "1"
                else f"{text}*{printer.format_factor(factor)}"
            )

        def format_update(update: _Update) -> tuple[str, str]:
            assignments = " & ".join(
                f"({self._term_names[variable]}'={printer.format_term(value)})"
                for variable, value in update.assignments.items()
                if value is not variable
            )
            return format_product(update.probability, update.factor), assignments or "true"

        stride = 1 + self._stores_inputs
        offset = (len(self._starts) > 1) + stride - 1
        transition_count = ("2*k" if self._stores_inputs else "k") + f" + {offset}" * bool(offset)
        return PrismModel(
            [f"Step k of a run is the state after {transition_count} transitions."],
            printer.formulas,
            [self._format_variable(term, printer) for term in self._initial_values],
            [
                (printer.format_term(guard), list(map(format_update, updates)))
                for guard, updates in commands
            ],
            {name: printer.format_term(condition) for name, condition in labels.items()},
            [
                (printer.format_term(guard), format_product(probability, reward))
                for guard, probability, reward in self._rewards
            ],
            self._plant.format_properties(lambda step: stride * step + offset),
        )

    def _format_variable(self, term: Term, printer: ExpressionPrinter) -> tuple[str, str]:
        low, high = self._ranges[term]
        # PRISM requires a range to have two values.
        domain = "bool" if term.sort == "bool" else f"[{low}..{max(high, low + 1)}]"
        initial_value = printer.format_term(self._initial_values[term])
        name, comment = self._term_names[term], ""
        if (variable := self._system.variables.get(term)) and variable.name != name:
            comment = json.dumps(variable.name)
        return f"{name} : {domain} init {initial_value}", comment
