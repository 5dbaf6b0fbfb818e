"""Exact checks that a polynomial is nonnegative on a set, by Handelman certificates.

A certificate is a sum of products of the set's inequalities, with nonnegative coefficients. With
products of at most one factor, this is Farkas' lemma.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from flint import fmpq_mpoly_ctx

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Polynomial

# flint's `fmpq_mpoly` and `fmpq_mpoly_ctx`, which have no annotations.
ExactPolynomial = Any
PolynomialRing = Any
# The maximum degree of a step bound, and the maximum number of factors of a monomial in evidence.
MAX_DEGREE = 4


def get_polynomial_ring(variable_count: int) -> PolynomialRing:
    return fmpq_mpoly_ctx.get(("x", variable_count), "lex")


def expand_polynomial(
    polynomial: Polynomial, values: Sequence[ExactPolynomial], ring: PolynomialRing
) -> ExactPolynomial:
    """Return `polynomial` with `values[i]` in place of each factor `i`."""
    total = ring.constant(0)
    for monomial in polynomial:
        factors = monomial.factors
        if len(factors) > MAX_DEGREE or not all(0 <= index < len(values) for index in factors):
            raise EvidenceRejectedError(f"a monomial has the invalid factors {list(factors)}")
        total += monomial.coefficient * math.prod(values[index] for index in factors)
    return total


class SemialgebraicSet:
    """The points at which each of `equalities` is 0 and each of `inequalities` is at least 0."""

    def __init__(
        self,
        ring: PolynomialRing,
        equalities: Iterable[ExactPolynomial],
        inequalities: Iterable[ExactPolynomial],
    ) -> None:
        self.ring = ring
        self.equalities: list[ExactPolynomial] = []
        for equality in equalities:
            if reduced := self.reduce_polynomial(equality):
                self.equalities.append(reduced)
        self.inequalities = [self.reduce_polynomial(inequality) for inequality in inequalities]

    def reduce_polynomial(self, polynomial: ExactPolynomial) -> ExactPolynomial:
        """Subtract multiples of the equalities, which changes no value on the set.

        Linear equalities are in echelon form, so each of them eliminates one variable.
        """
        for equality in self.equalities:
            polynomial %= equality
        return polynomial

    def is_nonnegative(self, polynomial: ExactPolynomial, certificate: Polynomial) -> bool:
        """Whether `polynomial` equals `certificate`, whose factors index `inequalities`."""
        if any(monomial.coefficient < 0 for monomial in certificate):
            return False
        products = expand_polynomial(certificate, self.inequalities, self.ring)
        return not self.reduce_polynomial(polynomial - products)
