"""The conditions under which evaluating a term faults: division by zero, domain error, overflow."""

import math
from collections.abc import Callable, Iterable
from functools import cache

from progverify.domains.intervals import FLOAT64_MAX
from progverify.domains.operators import FLOAT32_OVERFLOW
from progverify.model.plant.interval_analysis import TermBounds
from progverify.model.terms import Term, TermFactory, collect_subterms

# Maps an operation with fault-free arguments to its fault condition, or to None if it cannot fault.
FaultRule = Callable[[Term], Term | None]
# exp(710) is 2.2e308, which is a fifth more than the largest float64.
_EXP_OVERFLOW = 710.0
# A `dot` cannot overflow while its exact sum of magnitudes is below 2 to this power: rounding
# increases a sum of n terms by a factor of at most (1 + 2^-53)^n.
_SAFE_DOT_EXPONENT = 1020
# Rows whose weights sum to less than 2 to this power share one overflow condition.
_SHARED_WEIGHT_EXPONENT = 64


def build_fault_condition(terms: TermFactory, roots: Iterable[Term], rule: FaultRule) -> Term:
    """A term that is true iff evaluating one of `roots` reaches a fault according to `rule`."""
    roots = list(roots)
    faults: dict[Term, Term] = {}
    no_fault = terms.false

    @cache
    def build_vector_fault(vector: tuple[Term, ...]) -> Term:
        return terms.disjoin(dict.fromkeys(faults.get(element, no_fault) for element in vector))

    for term in collect_subterms(roots):
        if not term.arguments:
            continue
        if term.operator == "dot":
            argument_faults = [build_vector_fault(term.arguments)]
        else:
            argument_faults = [faults.get(argument, no_fault) for argument in term.arguments]
        operation_fault = rule(term)
        if operation_fault is None and all(fault is no_fault for fault in argument_faults):
            continue
        guard = term.arguments[0]
        if term.operator == "ite" and argument_faults[1] is not argument_faults[2]:
            argument_faults = [
                argument_faults[0],
                terms.make_ite(guard, argument_faults[1], argument_faults[2]),
            ]
        elif term.operator in ("and", "or") and argument_faults[1] is not no_fault:
            evaluates_second = guard if term.operator == "and" else terms.negate(guard)
            argument_faults = [
                argument_faults[0],
                terms.conjoin([evaluates_second, argument_faults[1]]),
            ]
        faults[term] = terms.disjoin(dict.fromkeys([*argument_faults, operation_fault or no_fault]))
    return terms.disjoin(dict.fromkeys(faults.get(root, no_fault) for root in roots))


def create_domain_error_rule(terms: TermFactory, bounds: TermBounds) -> FaultRule:
    """The rule for divisions by zero and domain errors that `bounds` do not exclude."""
    zero = terms.make_constant(0)

    def build_condition(term: Term) -> Term | None:
        operator, argument = term.operator, term.arguments[-1]
        if operator in ("div", "mod"):
            low, high = bounds.get_endpoints(argument)
            return None if low > 0 or high < 0 else terms.make_comparison("eq", argument, zero)
        if operator == "sqrt" and not bounds.get_endpoints(argument)[0] >= 0:
            return terms.make_comparison("lt", argument, zero)
        if operator == "log" and not bounds.get_endpoints(argument)[0] > 0:
            return terms.make_comparison("le", argument, zero)
        # No float64 is a pole, so only the plant can reach one.
        if (
            operator == "tan"
            and not term.is_rounded
            and not bounds.get_magnitude(term) <= FLOAT64_MAX
        ):
            return terms.make_comparison("eq", terms.apply_operator("cos", argument), zero)
        return None

    return build_condition


def _compute_safe_magnitude(weights: tuple[float, ...]) -> float:
    """A magnitude of the arguments up to which a `dot` with `weights` cannot overflow."""
    weight_exponent = math.frexp(max(map(abs, weights)))[1] + len(weights).bit_length()
    return math.ldexp(1.0, _SAFE_DOT_EXPONENT - max(weight_exponent, _SHARED_WEIGHT_EXPONENT))


def create_overflow_rule(terms: TermFactory, bounds: TermBounds) -> FaultRule:
    """The rule for overflows that `bounds`, from an interval analysis, do not exclude.

    For a `dot` the condition is necessary but not sufficient: some argument is huge. Finite bounds
    on a `dot` also exclude an overflow of its partial sums (`intervals.multiply_matrix`).
    """

    @cache
    def build_exceeds(vector: tuple[Term, ...], limit: float) -> Term:
        return terms.disjoin(
            terms.make_comparison(
                "lt", terms.make_constant(limit), terms.apply_operator("abs", element)
            )
            for element in vector
            if not bounds.get_magnitude(element) <= limit
        )

    def build_condition(term: Term) -> Term | None:
        if term.is_rounded and not bounds.get_magnitude(term) <= FLOAT64_MAX:
            if term.operator == "dot":
                return build_exceeds(term.arguments, _compute_safe_magnitude(term.value))
            return terms.make_comparison(
                "lt", terms.make_constant(FLOAT64_MAX), terms.apply_operator("abs", term)
            )
        if (
            term.operator == "float32"
            and not bounds.get_magnitude(term.arguments[0]) < FLOAT32_OVERFLOW
        ):
            magnitude = terms.apply_operator("abs", term.arguments[0])
            return terms.make_comparison("le", terms.make_constant(FLOAT32_OVERFLOW), magnitude)
        return None

    return build_condition


def create_certain_overflow_rule(terms: TermFactory, bounds: TermBounds) -> FaultRule:
    """A rule that gives a sufficient condition for each overflow that `bounds` do not exclude.

    The operands are scaled, because an interval cannot show that a value exceeds `FLOAT64_MAX`.
    """

    def scale_term(term: Term, exponent: int) -> Term:
        return terms.apply_operator("mul", terms.make_constant(2.0**exponent), term)

    def build_at_least(term: Term, exponent: int) -> Term:
        return terms.make_comparison(
            "le", terms.make_constant(2.0**exponent), terms.apply_operator("abs", term)
        )

    def build_condition(term: Term) -> Term | None:
        if not term.is_rounded or bounds.get_magnitude(term) <= FLOAT64_MAX:
            return None
        first, last = term.arguments[0], term.arguments[-1]
        match term.operator:
            case "read":
                return build_at_least(scale_term(first, -1), 1023)
            case "add" | "sub":
                return build_at_least(
                    terms.apply_operator(
                        term.operator, scale_term(first, -1), scale_term(last, -1)
                    ),
                    1023,
                )
            case "square":
                return build_at_least(first, 512)
            case "mul":
                return build_at_least(
                    terms.apply_operator("mul", scale_term(first, -512), scale_term(last, -512)), 0
                )
            case "exp":
                return terms.make_comparison("le", terms.make_constant(_EXP_OVERFLOW), first)
        return None

    return build_condition
