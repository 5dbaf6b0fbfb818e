"""Static analysis of the values of terms: which are integers, and which have only a few."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product

from flint import fmpq

from progverify.domains.exact import EXACT, PrecisionError, to_exact
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import OPERATORS, ArithmeticFaultError, Rounding
from progverify.model.plant.finite.choices import is_continuous
from progverify.model.plant.interval_analysis import TermBounds
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import Term
from progverify.syntax.typed import Choice

# A term with more values than this has too many.
MAX_VALUE_COUNT = 4_096
# The nesting of arithmetic that the analysis follows.
_MAX_DEPTH = 32


def get_choice(system: TransitionSystem, term: Term) -> Choice | None:
    """Return the choice that gives an input its values, or a register its initial value."""
    source = system.registers[term].initial_value if term in system.registers else None
    return source if isinstance(source, Choice) else system.inputs.get(term)


def list_copied_terms(system: TransitionSystem, term: Term) -> tuple[Term, ...]:
    """Return the terms whose values `term` takes unchanged, at this step or a later one."""
    if term.operator in ("ite", "after"):
        return term.arguments[1:]
    return (term.value[0],) if term.operator == "prev" else system.get_leaf_sources(term)


def propagate_forward(
    seeds: Iterable[Term], terms: Iterable[Term], list_sources: Callable[[Term], Iterable[Term]]
) -> set[Term]:
    """Return the least set that has `seeds`, and each of `terms` that has a source in it."""
    consumers = defaultdict(list)
    for term in terms:
        for source in list_sources(term):
            consumers[source].append(term)
    stack = list(seeds)
    reached = set(stack)
    while stack:
        added = set(consumers[stack.pop()]) - reached
        reached |= added
        stack += added
    return reached


def apply_concretely(term: Term, operands: Iterable[object]) -> object:
    """Apply the numeric operation or the comparison of `term` to exact numbers.

    Raises `ArithmeticFaultError`, or `PrecisionError` if the result is not determined.
    """
    if not term.is_rounded:
        return EXACT.operators[term.operator](*operands)
    floats = list(map(FLOAT64.convert, operands))
    if term.operator == "read":
        return to_exact(floats[0])
    if OPERATORS[term.operator].rounding is Rounding.LIBRARY:
        raise PrecisionError
    return to_exact(FLOAT64.operators[term.operator](*floats))


class ValueAnalysis:
    """`terms` must include the sources of each of their leaves."""

    def __init__(self, system: TransitionSystem, bounds: TermBounds, terms: list[Term]) -> None:
        self.system, self.bounds = system, bounds
        self._value_sets: dict[Term, frozenset[fmpq] | None] = {}
        real_terms = [term for term in terms if term.sort == "real"]
        self._fractional_terms = propagate_forward(
            filter(self._may_create_fraction, real_terms),
            real_terms,
            lambda term: list_copied_terms(system, term) or term.arguments,
        )

    def _may_create_fraction(self, term: Term) -> bool:
        if choice := get_choice(self.system, term):
            return is_continuous(choice) or choice.low.q != 1
        if term.operator in OPERATORS:
            return OPERATORS[term.operator].result_type == "real"
        return term.operator != "read" and not list_copied_terms(self.system, term)

    def is_integer(self, term: Term) -> bool:
        """Whether `term` is an integer at every step, although its sort may be real."""
        return term.sort != "bool" and term not in self._fractional_terms

    def get_values(self, term: Term, depth: int = 0) -> frozenset[fmpq] | None:
        """Return a superset of the values of a numeric `term`, or None if there may be many."""
        if term not in self._value_sets:
            # A term that depends on itself through arithmetic gets only this result.
            self._value_sets[term] = integers = self._list_integers(term)
            values = self._collect_values(term, depth) if depth < _MAX_DEPTH else None
            if values is not None:
                self._value_sets[term] = values if integers is None else values & integers
        return self._value_sets[term]

    def _list_integers(self, term: Term) -> frozenset[fmpq] | None:
        low, high = self.bounds.get_endpoints(term)
        if not (self.is_integer(term) and high - low < MAX_VALUE_COUNT):
            return None
        return frozenset(map(fmpq, range(int(low), int(high) + 1)))

    def _collect_values(self, root: Term, depth: int) -> frozenset[fmpq] | None:
        values: set[fmpq] = set()
        sources, visited = [root], {root}
        for term in sources:
            copied_terms = list_copied_terms(self.system, term)
            sources += [source for source in dict.fromkeys(copied_terms) if source not in visited]
            visited.update(copied_terms)
            if choice := get_choice(self.system, term):
                is_point = choice.symbol.type.name == "real" and not is_continuous(choice)
                added = frozenset([choice.low]) if is_point else self._list_integers(term)
            elif copied_terms:
                continue
            elif term is root:
                added = self._compute_values(term, depth)
            else:
                added = self.get_values(term, depth + 1)
            if added is None or len(values := values | added) > MAX_VALUE_COUNT:
                return None
        return frozenset(values)

    def _compute_values(self, term: Term, depth: int) -> frozenset[fmpq] | None:
        if term.operator == "const":
            return frozenset([to_exact(term.value)])
        if term.operator not in OPERATORS and term.operator != "read":
            return None
        operand_sets, combination_count = [], 1
        for argument in term.arguments:
            operands = self.get_values(argument, depth + 1)
            if operands is None:
                return None
            operand_sets.append(operands)
            combination_count *= len(operands)
        if combination_count > MAX_VALUE_COUNT:
            return None
        results = []
        try:
            for combination in product(*operand_sets):
                with suppress(ArithmeticFaultError):
                    results.append(apply_concretely(term, combination))
        except PrecisionError:
            return None
        return frozenset(results) if all(isinstance(item, fmpq) for item in results) else None
