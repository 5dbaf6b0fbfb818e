"""Samples steps and runs of an obligation, many at once, in float64 or in rationals.

The samples only suggest candidates, so rounding in the policy and faults are ignored.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from flint import fmpq

from progverify.check.plant.algebraic.flows import (
    evaluate_series,
    get_polynomial_flow,
    list_flow_equations,
)
from progverify.check.plant.algebraic.polynomials import list_coordinates
from progverify.domains.exact import approximate_float, to_exact
from progverify.domains.intervals import Array
from progverify.model.plant.obligations import PlantObligation
from progverify.model.plant.transition_system import ExactFlow
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.model.terms import Term, collect_subterms, evaluate_memoized
from progverify.syntax.typed import Choice

# An array for each term, with an element for each sample. A boolean is the number 0 or 1.
Valuation = dict[Term, Array]
type _Operators = dict[str, Callable[..., Any]]

# A run in rationals ends once one of them has more bits than this.
_MAX_BITS = 1_000
_SUBSTEP_COUNT = 4

_to_rationals = np.frompyfunc(to_exact, 1, 1)
_floor_rationals = np.frompyfunc(lambda value: fmpq(to_exact(value).floor()), 1, 1)


def _divide(a: Array, b: Array) -> Array:
    return a / np.where(b == 0, b + 1, b)


_COMMON_OPERATORS: _Operators = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **dict.fromkeys(("read", "float32", "after"), lambda *arguments: arguments[-1]),
    "lt": lambda a, b: (a < b) * 1,
    "le": lambda a, b: (a <= b) * 1,
    "eq": lambda a, b: (a == b) * 1,
    "iff": lambda a, b: (a == b) * 1,
    "not": lambda a: 1 - a,
    "and": np.minimum,
    "or": np.maximum,
    "min": np.minimum,
    "max": np.maximum,
    "ite": lambda condition, a, b: np.where(condition != 0, a, b),
    "square": lambda a: a * a,
    "sign": lambda a: (a > 0) * 1 - (a < 0) * 1,
}
_FLOAT_OPERATORS: _Operators = {
    **_COMMON_OPERATORS,
    **{
        name: getattr(np, name)
        for name in ("floor", "round", "mod", "sqrt", "exp", "log", "tanh", "sin", "cos", "tan")
    },
    "div": _divide,
    "atan": np.atan,
    "atan2": np.atan2,
    "pi": lambda: np.array([np.pi]),
}
# An irrational function is replaced by a rational one that has no algebraic relation in common
# with the others, except that sin^2 + cos^2 = 1.
RATIONAL_OPERATORS: _Operators = {
    **_COMMON_OPERATORS,
    **{
        name: lambda *arguments, shift=shift: 1 / (_to_rationals(sum(arguments)) ** 2 + shift)
        for shift, name in enumerate(("sqrt", "exp", "log", "tanh", "tan", "atan", "atan2"), 2)
    },
    "sin": lambda a: 2 * _to_rationals(a) / (1 + a * a),
    "cos": lambda a: (1 - a * a) / _to_rationals(1 + a * a),
    "div": lambda a, b: _divide(_to_rationals(a), b),
    "floor": _floor_rationals,
    "round": lambda a: _floor_rationals(a + fmpq(1, 2)),
    "mod": lambda a, b: a - b * _floor_rationals(_divide(_to_rationals(a), b)),
    "pi": lambda: _to_rationals(np.array([np.pi])),
}


@dataclass(frozen=True)
class SampledRuns:
    """Each array has the axes (step, run). `states` and `inputs` have a third, for their terms."""

    states: Array
    inputs: Array
    # Whether the run has this step; whether it goes on from there without having met its goal.
    is_reached: Array
    is_pending: Array
    has_violation: bool
    # The value of each start choice in each run.
    starts: dict[str, Array]

    def list_states(self) -> Array:
        """Return a row for each state that was reached, in the order of the steps."""
        return self.states[self.is_reached]


def list_step_terms(obligation: PlantObligation) -> list[Term]:
    """The cone of influence, with the rates of a flow."""
    rates = [rate for _, rate in list_flow_equations(obligation).values()]
    return collect_subterms([*obligation.cone_of_influence, *rates])


class Sampler:
    def __init__(self, obligation: PlantObligation, seed: int, is_exact: bool = False) -> None:
        self.obligation = obligation
        self.coordinates = list_coordinates(obligation)
        self.rng = np.random.default_rng(seed)
        self._is_exact = is_exact
        self._operators = RATIONAL_OPERATORS if is_exact else _FLOAT_OPERATORS
        system = obligation.system
        roots = [*obligation.cone_of_influence, obligation.start_condition, system.clock]
        self._terms = system.compute_cone_of_influence(roots)
        self._step_order = collect_subterms(self._terms)
        self._equations = list_flow_equations(obligation)
        self._polynomial_flow = get_polynomial_flow(system)
        self._constants = {
            term: self.convert_numbers(np.array([to_exact(term.value)]))
            for term in (*self._terms, *list_step_terms(obligation))
            if term.operator == "const"
        }

    def convert_numbers(self, numbers: Array) -> Array:
        if self._is_exact:
            return _to_rationals(numbers)
        if numbers.dtype == object:
            return np.array(list(map(approximate_float, numbers)))
        return numbers

    def _evaluate_flow_term(self, term: Term, values: Valuation) -> Array:
        """Unless the flow is polynomial its states stay, until `_integrate_flow` moves them."""
        kind, index = term.value
        if kind == "escapes":
            return np.zeros(1, int)
        arguments = [values[argument] for argument in term.arguments]
        if not (flow := self._polynomial_flow):
            return arguments[index]
        period = self._apply_operator(flow.taylor.period, values)
        series = evaluate_series(flow, index, arguments, self._apply_operator)
        return reduce(lambda total, coefficient: total * period + coefficient, reversed(series))

    def _apply_operator(self, term: Term, values: Valuation) -> Array:
        if term.operator == "flow":
            return self._evaluate_flow_term(term, values)
        if term.operator == "const":
            return self.convert_numbers(np.array([to_exact(term.value)]))
        arguments = [values[argument] for argument in term.arguments]
        if term.operator == "dot":
            weights = self.convert_numbers(np.array(term.value))
            return np.stack(np.broadcast_arrays(*arguments), axis=1) @ weights
        return self._operators[term.operator](*arguments)

    def evaluate_terms(self, leaves: Valuation, roots: list[Term] | None = None) -> Valuation:
        """Return the values of `roots`, or of all terms. A leaf that has no value is 0."""
        values = self._constants | leaves
        with np.errstate(all="ignore"):
            for term in self._step_order if roots is None else collect_subterms(roots):
                if term not in values:
                    is_leaf = term.operator in ("var", "prev")
                    values[term] = (
                        np.zeros(1, int) if is_leaf else self._apply_operator(term, values)
                    )
        return values

    def sample_choice(self, choice: Choice, count: int, corner_probability: float = 0.5) -> Array:
        low, high = compute_sampling_bounds(choice)
        # Short binary fractions keep rationals small.
        fractions = self.rng.integers(0, 257, count) / 256
        fractions = np.where(
            self.rng.random(count) < corner_probability, fractions > 0.5, fractions
        )
        numbers = np.clip(low * (1 - fractions) + high * fractions, low, high)
        is_real = choice.symbol.type.name == "real"
        return self.convert_numbers(numbers if is_real else np.rint(numbers))

    def _evaluate_first_step(self, choices: Valuation) -> Valuation:
        system = self.obligation.system

        def get_dependencies(term: Term) -> tuple[Term, ...]:
            return system.get_leaf_sources(term)[:1] or term.arguments

        def compute_value(term: Term) -> Array:
            if system.is_state_term(term):
                return values[get_dependencies(term)[0]]
            return self._apply_operator(term, values)

        values = self._constants | choices
        with np.errstate(all="ignore"):
            for term in self._terms:
                evaluate_memoized(term, values, get_dependencies, compute_value)
        return values

    def stack_values(self, values: Valuation, terms: list[Term], count: int) -> Array:
        """Return a row for each of `count` samples, and a column for each of `terms`."""
        table = np.empty((count, len(terms)), dtype=object if self._is_exact else float)
        for column, term in enumerate(terms):
            table[:, column] = values[term]
        return _to_rationals(table) if self._is_exact else table

    def list_next_terms(self) -> list[Term]:
        return [self.obligation.system.get_next_term(term) for term in self.coordinates]

    def _integrate_flow(self, values: Valuation) -> Valuation:
        """Return the states at the end of the period, by the classical Runge-Kutta method."""
        flow = self.obligation.system.flow
        assert isinstance(flow, ExactFlow)
        during, rates = zip(*self._equations.values(), strict=True)
        order = [term for term in collect_subterms(rates) if term.operator != "flow"]
        moving = set(during)
        for term in order:
            if not moving.isdisjoint(term.arguments):
                moving.add(term)
        order = [term for term in order if term in moving]
        values = self.evaluate_terms(values, list(rates))
        count = max(len(value) for value in values.values())

        def compute_rates(states: Array) -> Array:
            values.update(zip(during, states.T, strict=True))
            for term in order:
                values[term] = self._apply_operator(term, values)
            return self.stack_values(values, list(rates), count)

        period = flow.taylor.period
        step = (
            approximate_float(to_exact(period.value)) if period.operator == "const" else 0.0
        ) / _SUBSTEP_COUNT
        states = self.stack_values(values, list(self._equations), count)
        with np.errstate(all="ignore"):
            for _ in range(_SUBSTEP_COUNT):
                first = compute_rates(states)
                second = compute_rates(states + step / 2 * first)
                third = compute_rates(states + step / 2 * second)
                fourth = compute_rates(states + step * third)
                states = states + step / 6 * (first + 2 * second + 2 * third + fourth)
        return dict(zip(self._equations, states.T, strict=True))

    def iter_steps(self, run_count: int, corner_probability: float = 0.5) -> Iterator[Valuation]:
        """Yield the values at each step. The first half of the runs hold their inputs constant."""
        system = self.obligation.system
        choices = dict(system.inputs)
        for term, register in system.registers.items():
            if isinstance(register.initial_value, Choice):
                choices[term] = register.initial_value
        values = self._evaluate_first_step(
            {
                term: self.sample_choice(choice, run_count, corner_probability)
                for term, choice in choices.items()
            }
        )
        change_probabilities = np.resize([0.02, 0.1, 0.5, 1.0], run_count)
        change_probabilities[: run_count // 2] = 0.0
        next_terms = {
            term: system.get_next_term(term) for term in self._terms if system.is_state_term(term)
        }
        while True:
            yield values
            leaves = {term: values[next_term] for term, next_term in next_terms.items()}
            if self._equations:
                leaves |= self._integrate_flow(values)
            for term, choice in system.inputs.items():
                is_changed = self.rng.random(run_count) < change_probabilities
                new_values = self.sample_choice(choice, run_count, corner_probability)
                leaves[term] = np.where(is_changed, new_values, values[term])
            values = self.evaluate_terms(leaves)

    def sample_runs(
        self, run_count: int, step_count: int, corner_probability: float = 0.5
    ) -> SampledRuns:
        obligation, system = self.obligation, self.obligation.system
        if obligation.bound is not None:
            step_count = min(step_count, obligation.bound + 1)
        conditions = [
            obligation.assumption,
            obligation.stop_condition,
            obligation.recurrence_goal or obligation.stop_condition,
        ]
        states, inputs, is_reached, is_pending = [], [], [], []
        has_violation = False
        for step, values in enumerate(self.iter_steps(run_count, corner_probability)):
            if step == 0:
                is_running = np.broadcast_to(values[obligation.start_condition] != 0, run_count)
                starts = {
                    register.symbol.name: values[term]
                    for term, register in system.registers.items()
                    if isinstance(register.initial_value, Choice)
                }
            is_allowed, stops, meets_goal = (values[term] != 0 for term in conditions)
            states.append(self.stack_values(values, self.coordinates, run_count))
            is_running = is_running & is_allowed & (states[-1] == states[-1]).all(axis=1)
            has_violation |= bool(
                (is_running & (values[obligation.get_violation_at(step)] != 0)).any()
            )
            inputs.append(self.stack_values(values, list(system.inputs), run_count))
            is_reached.append(is_running)
            is_running = is_running & ~stops
            is_pending.append(is_running & ~meets_goal)
            if step + 1 == step_count or not is_running.any() or self._is_too_long(states[-1]):
                break
        arrays = map(np.array, (states, inputs, is_reached, is_pending))
        return SampledRuns(*arrays, has_violation, starts)  # type: ignore[call-arg,arg-type]

    def list_successors(self, points: Array, step_count: int) -> Array:
        """Return the states that follow `points`: rows of coordinates, and then inputs to hold."""
        obligation = self.obligation
        leaves, next_terms = [*self.coordinates, *obligation.inputs], self.list_next_terms()
        successors = []
        for _ in range(step_count):
            values = self.evaluate_terms(dict(zip(leaves, points.T, strict=True)))
            continues = (values[obligation.assumption] != 0) & (
                values[obligation.stop_condition] == 0
            )
            if obligation.bound is not None:
                continues = continues & (values[obligation.system.clock] < obligation.bound)
            points = self.stack_values(values, [*next_terms, *obligation.inputs], len(points))[
                np.broadcast_to(continues, len(points))
            ]
            successors.append(points[:, : len(next_terms)])
            if not len(points):
                break
        return np.vstack(successors)

    def _is_too_long(self, states: Array) -> bool:
        return self._is_exact and any(value.height_bits() > _MAX_BITS for value in states.flat)
