"""Case splits on the values of terms, so that a step can be relaxed in each case separately."""

import math

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.step_relaxation import LinearStep, StepRelaxer
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.terms import Term, collect_subterms

# The operators that have no value for some arguments.
_PARTIAL_OPERATORS = ("div", "mod", "sqrt", "log", "tan")


def _is_total(term: Term) -> bool:
    if term.operator == "div":
        return term.arguments[1].operator == "const" and term.arguments[1].value != 0
    return term.operator not in _PARTIAL_OPERATORS


def classify_terms(terms: list[Term]) -> tuple[Array, Array]:
    """Return masks of the terms that always have a value, and of those that have one for a step.

    Nothing may be concluded from a term that has no value, as in a branch that is not taken. A term
    that varies during a flow may be in several cases at one step.
    """
    partial_terms: set[Term] = set()
    flow_terms: set[Term] = set()
    for term in collect_subterms(terms):
        if not _is_total(term) or not partial_terms.isdisjoint(term.arguments):
            partial_terms.add(term)
        if term.operator == "flow" or not flow_terms.isdisjoint(term.arguments):
            flow_terms.add(term)
    is_total = np.array([term not in partial_terms for term in terms], bool)
    return is_total, is_total & np.array([term not in flow_terms for term in terms], bool)


class CaseSplitter:
    """`terms` has the relaxer's terms, and then its other variables. Evidence indexes this list."""

    def __init__(self, relaxer: StepRelaxer) -> None:
        self.relaxer = relaxer
        self._other_indices = np.setdiff1d(range(len(relaxer.variables)), relaxer.state_indices)
        self.terms = relaxer.terms + [relaxer.variables[index] for index in self._other_indices]
        self.invariant_bounds = np.hstack(
            [relaxer.invariant_bounds, relaxer.variable_bounds[:, self._other_indices]]
        )
        self._is_total, self.is_splittable = classify_terms(self.terms)

    def split_bounds(self, bounds: Interval, index: int, value: float) -> tuple[Interval, Interval]:
        """Return the cases in which term `index` is at most `value`, and above it."""
        if not (0 <= index < len(self.terms) and self.is_splittable[index] and abs(value) < 2**52):
            raise EvidenceRejectedError("a split names a term or a value that cannot be split at")
        term, lower, upper = self.terms[index], bounds.copy(), bounds.copy()
        if term.sort != "real":
            value = math.floor(value)
            successor = value + 1.0
        else:
            successor = math.nextafter(value, math.inf) if term.is_rounded else value
        lower[1, index] = min(lower[1, index], value)
        upper[0, index] = max(upper[0, index], successor)
        return lower, upper

    def restrict_steps(self, bounds: Interval, steps: tuple[float, float]) -> Interval:
        """Return the case of `bounds` in which the step number is within `steps`."""
        is_clock = [term is self.relaxer.clock for term in self.terms]
        return np.where(is_clock, intervals.intersect(bounds, np.array(steps)[:, None]), bounds)

    def is_empty(self, bounds: Interval) -> bool:
        return bool(((bounds[0] > bounds[1]) & self.is_splittable).any())

    def narrow_bounds(self, bounds: Interval, derived_bounds: Interval) -> Interval:
        """Intersect `bounds` with `derived_bounds`, which are for the relaxer's terms."""
        count, narrowed = derived_bounds.shape[1], bounds.copy()
        narrowed[:, :count] = intervals.intersect(bounds[:, :count], derived_bounds)
        is_valid = self.is_splittable | (self._is_total & (narrowed[0] <= narrowed[1]))
        return np.where(is_valid & ~np.isnan(narrowed).any(0), narrowed, bounds)

    def relax_case(self, bounds: Interval) -> LinearStep:
        """Relax a step at which `terms` are within `bounds`."""
        relaxer = self.relaxer
        term_count, variable_bounds = len(relaxer.terms), relaxer.variable_bounds.copy()
        variable_bounds[:, self._other_indices] = bounds[:, term_count:]
        return relaxer.relax_step(
            bounds[:, :term_count], self._is_total[:term_count], variable_bounds
        )
