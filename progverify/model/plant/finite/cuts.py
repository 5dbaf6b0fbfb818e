"""Finds the points at which a real choice must be cut, so that its cells behave uniformly.

A term is continuous if its value varies with a real choice. Where such a term is compared or
rounded to an integer, the points at which the outcome changes are propagated back to the choice.
So two values of a choice that no cut separates give every other term the same value.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from flint import fmpq

from progverify.domains.exact import round_down, round_to_nearest, round_up, to_exact
from progverify.model.plant.finite import NotFiniteError
from progverify.model.plant.finite.choices import Cut, is_continuous
from progverify.model.plant.finite.value_sets import (
    MAX_VALUE_COUNT,
    ValueAnalysis,
    get_choice,
    list_copied_terms,
    propagate_forward,
)
from progverify.model.terms import COMPARISONS, Term

_DISCRETIZING_OPERATORS = (*COMPARISONS, "floor", "round", "sign")
# Each pass follows a value through one more register. A state that is computed from its own
# continuous value gets new cuts in every pass.
_MAX_PASSES = 8
_MAX_CUT_COUNT = 2 * MAX_VALUE_COUNT


def _negate_cut(cut: Cut) -> Cut:
    return Cut(-cut.value, not cut.is_above)


def _invert_rounding(cut: Cut) -> Cut:
    """Return the cut that separates the numbers whose nearest float64s `cut` separates."""
    if cut.is_above:
        lower = round_down(cut.value)
        upper = math.nextafter(lower, math.inf)
    else:
        upper = round_up(cut.value)
        lower = math.nextafter(upper, -math.inf)
    # IEEE 754 rounds as if infinity were the next power of two.
    neighbors = [
        fmpq(2) ** 1024 * int(math.copysign(1, end)) if math.isinf(end) else to_exact(end)
        for end in (lower, upper)
    ]
    midpoint = sum(neighbors) / 2
    return Cut(midpoint, round_to_nearest(midpoint) == lower)


def _invert_operation(operator: str, cut: Cut, other: fmpq, is_first: bool) -> Iterator[Cut]:
    """Yield the preimage of `cut` for one operand, the first if `is_first`, given the `other`."""
    if operator == "sub" and not is_first:
        yield _negate_cut(Cut(cut.value - other, cut.is_above))
    elif operator in ("add", "sub"):
        yield Cut(cut.value - other if operator == "add" else cut.value + other, cut.is_above)
    elif other != 0:
        value = cut.value / other if operator == "mul" else cut.value * other
        yield Cut(value, cut.is_above == (other > 0))


class CutAnalysis:
    """`cuts` has the cuts of each continuous term among `terms`.

    Raises `NotFiniteError` unless finitely many cuts determine the values of `roots`.
    """

    def __init__(self, values: ValueAnalysis, terms: list[Term], roots: Collection[Term]) -> None:
        self._values, self._system = values, values.system
        self._choice_terms = [
            term
            for term in terms
            if (choice := get_choice(self._system, term)) and is_continuous(choice)
        ]
        self._terms = terms
        self.continuous_terms = self._collect_dependents(self._choice_terms)
        self.cuts: dict[Term, set[Cut]] = defaultdict(set)
        for root in roots:
            if root in self.continuous_terms:
                raise self._create_error(root)
        consumers = [
            term
            for term in reversed(terms)
            if term in self.continuous_terms
            or (term.operator != "after" and not self.continuous_terms.isdisjoint(term.arguments))
        ]
        for _ in range(_MAX_PASSES):
            extended_terms = [operand for term in consumers for operand in self._add_cuts(term)]
            if not extended_terms:
                return
        raise self._create_error(extended_terms[0])

    def _collect_dependents(self, choice_terms: Iterable[Term]) -> set[Term]:
        numeric_terms = [
            term
            for term in self._terms
            if term.sort != "bool" and term.operator not in _DISCRETIZING_OPERATORS
        ]
        return propagate_forward(
            choice_terms,
            numeric_terms,
            lambda term: list_copied_terms(self._system, term) or term.arguments,
        )

    def _create_error(
        self, term: Term, usage: str = "is not only compared with a few values"
    ) -> NotFiniteError:
        source = next(
            choice_term
            for choice_term in self._choice_terms
            if term in self._collect_dependents([choice_term])
        )
        choice = get_choice(self._system, source)
        is_normal = choice is not None and choice.distribution is not None
        domain = "has a `normal` distribution" if is_normal else "is any real number in a range"
        return NotFiniteError(f"`{source.value}` {domain}, and {usage}")

    def _add_cuts(self, term: Term) -> Iterator[Term]:
        """Propagate the cuts of `term` to its operands. Yield each operand that gets new ones."""
        for operand, cuts in self._iter_preimages(term):
            if operand in self.continuous_terms and not self.cuts[operand].issuperset(cuts):
                self.cuts[operand].update(cuts)
                if len(self.cuts[operand]) > _MAX_CUT_COUNT:
                    raise self._create_error(operand)
                yield operand

    def _iter_preimages(self, term: Term) -> Iterator[tuple[Term, list[Cut]]]:
        operator, cuts = term.operator, list(self.cuts[term])
        if term.is_rounded:
            cuts = list(map(_invert_rounding, cuts))
        copied_terms = list_copied_terms(self._system, term)
        # `min` and `max` return one of their operands, so they keep each cell's values in it.
        if copied_terms or operator in ("var", "read", "min", "max"):
            yield from ((operand, cuts) for operand in copied_terms or term.arguments)
            return
        operand = next(item for item in term.arguments if item in self.continuous_terms)
        is_first = operand is term.arguments[0]
        match operator:
            case "neg" | "abs":
                yield operand, [*map(_negate_cut, cuts), *(cuts if operator == "abs" else ())]
            case "sign":
                yield operand, [Cut(fmpq(0), False), Cut(fmpq(0), True)]
            case "floor":
                yield operand, [Cut(value, False) for value in self._get_values(term, operand)]
            case "round":
                # A half rounds to its even neighbour.
                values = self._get_values(term, operand)
                yield operand, [Cut(value - fmpq(1, 2), value.p % 2 == 1) for value in values]
            case "lt" | "le" | "eq":
                sides = (False, True) if operator == "eq" else ((operator == "le") == is_first,)
                values = self._get_values(term.arguments[is_first], operand)
                yield operand, [Cut(value, side) for value in values for side in sides]
            case "add" | "sub" | "mul" | "div" if is_first or operator != "div":
                values = self._get_values(term.arguments[is_first], operand)
                if len(values) * len(cuts) > _MAX_CUT_COUNT:
                    raise self._create_error(operand)
                preimages = [
                    preimage
                    for cut in cuts
                    for value in values
                    for preimage in _invert_operation(operator, cut, value, is_first)
                ]
                yield operand, preimages
            case _:
                raise self._create_error(operand)

    def _get_values(self, term: Term, operand: Term) -> frozenset[fmpq]:
        """Return the values of `term`, which the cuts of the continuous `operand` depend on."""
        if term in self.continuous_terms:
            raise self._create_error(operand)
        if (values := self._values.get_values(term)) is None:
            usage = "is used with a term that may be irrational or have too many values"
            raise self._create_error(operand, usage)
        return values
