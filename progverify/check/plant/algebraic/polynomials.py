"""The SMT encoding of polynomials in the state.

With n terms in `list_coordinates`, factor i of a monomial is coordinate i, factor n + i is its
sine, and factor 2n + i is its cosine. A boolean coordinate is 0 or 1.
"""

from collections.abc import Iterable, Sequence

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Clause, Inequality, Polynomial
from progverify.check.plant.algebraic.encoding import ONE, PolynomialEncoding
from progverify.check.plant.algebraic.polynomial_solver import ZERO
from progverify.domains.smtlib import (
    SmtLinearTerm,
    format_and,
    format_or,
)
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term

MAX_DEGREE = 8


def list_coordinates(obligation: PlantObligation) -> list[Term]:
    """`state_terms`, and then the step number if it is not one of them."""
    return list(dict.fromkeys([*obligation.state_terms, obligation.system.clock]))


def validate_polynomials(obligation: PlantObligation, polynomials: Iterable[Polynomial]) -> None:
    factor_count = 3 * len(list_coordinates(obligation))
    for polynomial in polynomials:
        for monomial in polynomial:
            if not isinstance(monomial.coefficient, fmpq):
                raise EvidenceRejectedError("a coefficient of a polynomial is not rational")
            if len(monomial.factors) > MAX_DEGREE:
                raise EvidenceRejectedError(f"a polynomial has a degree above {MAX_DEGREE}")
            if not all(0 <= factor < factor_count for factor in monomial.factors):
                raise EvidenceRejectedError("a polynomial has a factor that is not in the state")


class EncodedState:
    """A state whose coordinates are the values of `terms` at `step`. They are encoded lazily."""

    def __init__(self, encoding: PolynomialEncoding, terms: Sequence[Term], step: int) -> None:
        self.encoding = encoding
        self.terms = terms
        self.step = step
        self._monomials: dict[tuple[int, ...], SmtLinearTerm] = {(): ONE}

    def encode_monomial(self, factors: tuple[int, ...]) -> SmtLinearTerm:
        if factors not in self._monomials:
            solver = self.encoding.solver
            function, index = divmod(factors[0], len(self.terms))
            if len(factors) > 1:
                parts = self.encode_monomial(factors[:1]), self.encode_monomial(factors[1:])
                value = solver.promote_error(solver.multiply_terms(*parts))
            elif function:
                operator = "sin" if function == 1 else "cos"
                value = self.encoding.encode_trigonometric(operator, self.encode_monomial((index,)))
            else:
                value = self.encoding.encode_number(self.terms[index], self.step)
            self._monomials[factors] = value
        return self._monomials[factors]

    def encode_polynomial(self, polynomial: Polynomial) -> SmtLinearTerm:
        summands = (
            self.encode_monomial(monomial.factors).scale_by(monomial.coefficient)
            for monomial in polynomial
        )
        return sum(summands, ZERO)

    def encode_lie_derivative(
        self, polynomial: Polynomial, rates: dict[int, SmtLinearTerm]
    ) -> SmtLinearTerm:
        """The time derivative of `polynomial`. A coordinate that is not in `rates` is constant."""
        count = len(self.terms)
        result = ZERO
        for monomial in polynomial:
            factors = monomial.factors
            for position, factor in enumerate(factors):
                function, index = divmod(factor, count)
                if index not in rates:
                    continue
                outer_factors = ((), (2 * count + index,), (count + index,))[function]
                others = factors[:position] + factors[position + 1 :] + outer_factors
                product = self.encoding.solver.multiply_terms(
                    self.encode_monomial(others), rates[index]
                )
                sign = -1 if function == 2 else 1
                result += product.scale_by(sign * monomial.coefficient)
        return result

    def format_inequality(self, inequality: Inequality) -> str:
        return self.encoding.solver.format_relation(
            "<" if inequality.is_strict else "<=",
            ZERO,
            self.encode_polynomial(inequality.polynomial),
        )

    def format_clause(self, clause: Iterable[Inequality]) -> str:
        return format_or(map(self.format_inequality, clause))

    def format_clauses(self, clauses: Iterable[Clause]) -> str:
        return format_and(map(self.format_clause, clauses))
