"""The Taylor coefficients in time of a flow's solution, as terms in its state at that time."""

from collections.abc import Iterable
from functools import reduce

from flint import fmpq

from progverify.domains.exact import EXACT
from progverify.model.terms import COMPARISONS, Term, TermFactory, collect_subterms

# The degree of the polynomial. One more coefficient bounds the remainder.
TAYLOR_ORDER = 4


class TaylorExpansion:
    """Its terms form a separate DAG, whose variables are `states` and then `held_terms`.

    The coefficients are valid wherever each of `switching_conditions` is constant and no operation
    faults. Unless `is_smooth`, only the first-order coefficients, the derivatives, are valid.
    """

    def __init__(self, derivatives: dict[Term, Term], period: Term) -> None:
        self.terms = terms = TermFactory(EXACT)
        self.zero, self.one = terms.make_constant(0), terms.make_constant(1)
        self.states = [terms.make_variable(index, "real") for index in range(len(derivatives))]
        # Maps each term of the system that is constant during a period to its variable here.
        self.held_terms: dict[Term, Term] = {}
        self.switching_conditions: list[Term] = []
        self.is_smooth = True
        self._series: dict[Term, list[Term]] = {
            state: [variable] for state, variable in zip(derivatives, self.states, strict=True)
        }
        self._derivative_series: dict[Term, list[Term]] = {}
        time_varying = list(derivatives)
        for term in collect_subterms(derivatives.values()):
            if term not in derivatives and any(
                argument in self._series for argument in term.arguments
            ):
                self._series[term] = []
                time_varying.append(term)
        for k in range(TAYLOR_ORDER + 1):
            for term in time_varying[len(derivatives) :]:
                self._series[term].append(self._compute_coefficient(term, k))
            for state, derivative in derivatives.items():
                self._series[state].append(
                    self._scale_term(self._get_coefficient(derivative, k), fmpq(1, k + 1))
                )
        self.coefficients = [self._series[state] for state in derivatives]
        self.period = self._get_coefficient(period, 0)

    def _get_coefficient(self, term: Term, k: int) -> Term:
        if term in self._series:
            return self._series[term][k]
        if k:
            return self.zero
        if term.operator == "const":
            return self.terms.make_constant(term.value)
        return self.held_terms.setdefault(
            term, self.terms.make_variable(f"held {term.index}", term.sort)
        )

    def _add_terms(self, parts: Iterable[Term]) -> Term:
        summands = [part for part in parts if part is not self.zero]
        return (
            reduce(lambda a, b: self.terms.apply_operator("add", a, b), summands)
            if summands
            else self.zero
        )

    def _multiply(self, a: Term, b: Term) -> Term:
        if self.zero in (a, b):
            return self.zero
        a, b = sorted((a, b), key=lambda term: term.index)
        if a is self.one:
            return b
        if b is self.one:
            return a
        return self.terms.apply_operator("mul", a, b)

    def _scale_term(self, a: Term, factor: fmpq | int) -> Term:
        return self._multiply(self.terms.make_constant(factor), a)

    def _divide(self, a: Term, b: Term) -> Term:
        return self.zero if a is self.zero else self.terms.apply_operator("div", a, b)

    def _convolve_series(
        self, a: list[Term], b: list[Term], k: int, first: int = 0, last: int | None = None
    ) -> Term:
        """The sum of a[j]*b[k - j], for j from `first` to `last`."""
        return self._add_terms(
            self._multiply(a[j], b[k - j]) for j in range(first, (k if last is None else last) + 1)
        )

    def _apply_chain_rule(self, inner: list[Term], derivative_series: list[Term], k: int) -> Term:
        """Coefficient `k` of f(inner), from the first `k` coefficients of f'(inner)."""
        return self._add_terms(
            self._scale_term(self._multiply(inner[j], derivative_series[k - j]), fmpq(j, k))
            for j in range(1, k + 1)
        )

    def _compute_coefficient(self, term: Term, k: int) -> Term:
        terms, operator = self.terms, term.operator
        result_series = self._series[term]
        if operator == "dot":
            vector = [self._get_coefficient(argument, k) for argument in term.arguments]
            return terms.make_dot(term.value, vector)
        argument_series = [
            [self._get_coefficient(argument, j) for j in range(k + 1)]
            for argument in term.arguments
        ]
        if k == 0:
            value = terms.rebuild_term(term, tuple(series[0] for series in argument_series))
            if operator in COMPARISONS:
                self.switching_conditions.append(value)
            return value
        a, b = argument_series[0], argument_series[-1]
        match operator:
            case _ if term.sort == "bool":
                return self.zero
            case "add" | "sub":
                return self._add_terms(
                    [a[k], self._scale_term(b[k], 1 if operator == "add" else -1)]
                )
            case "neg" | "after":
                return self._scale_term(b[k], -1 if operator == "neg" else 1)
            case "mul" | "square":
                return self._convolve_series(a, b, k)
            case "div":
                return self._divide(
                    self._add_terms(
                        [a[k], self._scale_term(self._convolve_series(b, result_series, k, 1), -1)]
                    ),
                    b[0],
                )
            case "sqrt":
                numerator = self._add_terms(
                    [
                        a[k],
                        self._scale_term(
                            self._convolve_series(result_series, result_series, k, 1, k - 1), -1
                        ),
                    ]
                )
                return self._divide(numerator, self._scale_term(result_series[0], 2))
            case "exp":
                return self._apply_chain_rule(a, result_series, k)
            case "sin" | "cos" | "tan" | "tanh" | "log" | "atan":
                derivative_series = self._derivative_series.setdefault(term, [])
                derivative_series.append(
                    self._compute_derivative_coefficient(
                        operator, a, result_series, derivative_series
                    )
                )
                return self._apply_chain_rule(a, derivative_series, k)
            case "ite":
                return terms.make_ite(a[0], argument_series[1][k], b[k])
            case "abs" | "min" | "max":
                other = (
                    [self._scale_term(coefficient, -1) for coefficient in a]
                    if operator == "abs"
                    else b
                )
                is_less = terms.make_comparison("lt", a[0], other[0])
                self.switching_conditions.append(is_less)
                if operator == "min":
                    return terms.make_ite(is_less, a[k], other[k])
                return terms.make_ite(is_less, other[k], a[k])
        self.is_smooth = False
        return self.zero

    def _compute_derivative_coefficient(
        self, operator: str, a: list[Term], result_series: list[Term], derivative_series: list[Term]
    ) -> Term:
        """The next coefficient of `derivative_series`, the series of the derivative at `a`."""
        j = len(derivative_series)
        unit_coefficient = self.one if j == 0 else self.zero
        if operator in ("sin", "cos"):
            if j:
                return self._scale_term(self._apply_chain_rule(a, result_series, j), -1)
            other = self.terms.apply_operator("cos" if operator == "sin" else "sin", a[0])
            return self._scale_term(other, 1 if operator == "sin" else -1)
        if operator in ("tan", "tanh"):
            return self._add_terms(
                [
                    unit_coefficient,
                    self._scale_term(
                        self._convolve_series(result_series, result_series, j),
                        1 if operator == "tan" else -1,
                    ),
                ]
            )
        denominator = a
        if operator == "atan":
            squares = [self._convolve_series(a, a, i) for i in range(j + 1)]
            denominator = [self._add_terms([self.one, squares[0]]), *squares[1:]]
        return self._divide(
            self._add_terms(
                [
                    unit_coefficient,
                    self._scale_term(
                        self._convolve_series(denominator, derivative_series, j, 1), -1
                    ),
                ]
            ),
            denominator[0],
        )
