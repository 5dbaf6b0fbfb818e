"""Copies terms to another factory, replacing leaves and folding constants."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from progverify.domains.intervals import FLOAT64_MAX
from progverify.domains.operators import OPERATORS
from progverify.model.plant.faults import build_fault_condition, create_domain_error_rule
from progverify.model.plant.interval_analysis import TermBounds
from progverify.model.terms import COMPARISONS, Term, TermFactory, evaluate_memoized

# Numbers of at least this magnitude round to infinity.
_FLOAT64_OVERFLOW = 2**1024 - 2**970


class TermRewriter:
    """`rewrite_leaf` gives the replacement of a `var` or a `prev`, as a term of `terms`."""

    def __init__(
        self,
        terms: TermFactory,
        rewrite_leaf: Callable[[Term], Term],
        replacements: Mapping[Term, Term] | None = None,
    ) -> None:
        self.terms, self._rewrite_leaf = terms, rewrite_leaf
        self._results = dict(replacements or {})

    def rewrite_term(self, root: Term) -> Term:
        return evaluate_memoized(root, self._results, lambda term: term.arguments, self._rebuild)

    def _rebuild(self, term: Term) -> Term:
        terms, operator = self.terms, term.operator
        arguments = [self._results[argument] for argument in term.arguments]
        if operator in OPERATORS:
            return terms.apply_operator(operator, *arguments, in_policy=term.is_rounded)
        if operator == "lt" and (overflow := self._build_overflow_test(*arguments)):
            return overflow
        if operator in (*COMPARISONS, "iff"):
            return terms.make_comparison(operator, *arguments)
        match operator:
            case "const":
                return terms.make_constant(term.value)
            case "read":
                return terms.make_read(*arguments)
            case "not":
                return terms.negate(*arguments)
            case "and":
                return terms.conjoin(arguments)
            case "or":
                return terms.disjoin(arguments)
            case "ite":
                return terms.make_ite(*arguments)
            case "after":
                return terms.make_sequence(*arguments)
            case "dot":
                return terms.make_dot(term.value, arguments, term.is_rounded)
        return self._rewrite_leaf(term)

    def _build_overflow_test(self, limit: Term, operand: Term) -> Term | None:
        """Restate `FLOAT64_MAX < operand` in exact arithmetic, as `operand` has no value then."""
        terms, is_negated = self.terms, operand.operator == "neg"
        rounded = operand.arguments[0] if is_negated else operand
        if limit is not terms.make_constant(FLOAT64_MAX) or not rounded.is_rounded:
            return None
        if rounded.operator == "read":
            value = rounded.arguments[0]
        elif rounded.operator in ("add", "sub", "mul", "div", "square"):
            value = terms.apply_operator(rounded.operator, *rounded.arguments)
        else:
            return None
        signed_value = terms.apply_operator("neg", value) if is_negated else value
        return terms.make_comparison("le", terms.make_constant(_FLOAT64_OVERFLOW), signed_value)


def substitute_terms(
    terms: TermFactory, replacements: Mapping[Term, Term]
) -> Callable[[Term], Term]:
    """Return a function that makes `replacements` in a term of `terms`."""
    return TermRewriter(terms, lambda leaf: leaf, replacements).rewrite_term


def build_undefined_condition(terms: TermFactory, roots: Iterable[Term]) -> Term:
    """A term that is true iff evaluating one of `roots` divides by zero or leaves a domain."""
    rule = create_domain_error_rule(terms, TermBounds(np.empty((2, 0))))
    return build_fault_condition(terms, roots, rule)


def build_defined_condition(terms: TermFactory, condition: Term) -> Term:
    """A term that is true iff `condition` has a value, and that value is true."""
    return terms.conjoin([terms.negate(build_undefined_condition(terms, [condition])), condition])
