"""Enumerates the combinations of some choices, as substitutions with probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from flint import fmpq

from progverify.domains import exact
from progverify.domains.exact import ExactNumber
from progverify.model.plant.finite.choices import FiniteChoice
from progverify.model.plant.finite.rewriting import substitute_terms
from progverify.model.terms import Term, TermFactory


class Draw(NamedTuple):
    probability: ExactNumber
    # The constant that each variable has.
    values: dict[Term, Term]


def make_value(terms: TermFactory, variable: Term, value: int | fmpq) -> Term:
    return terms.make_constant(bool(value) if variable.sort == "bool" else value)


def iter_draws(terms: TermFactory, choices: Mapping[Term, FiniteChoice]) -> Iterator[Draw]:
    alternatives = [
        [
            (choice.get_probability(index), make_value(terms, term, value))
            for index, value in enumerate(choice.values)
        ]
        for term, choice in choices.items()
    ]
    for combination in product(*alternatives):
        yield Draw(
            reduce(exact.mul, (probability for probability, _ in combination), fmpq(1)),
            dict(zip(choices, (value for _, value in combination), strict=True)),
        )


def specialize_terms(
    terms: TermFactory, choices: Mapping[Term, FiniteChoice], roots: Sequence[Term]
) -> dict[tuple[Term, ...], Draw]:
    """Substitute each draw in `roots`. Draws with the same results are merged into the first."""
    cases: dict[tuple[Term, ...], Draw] = {}
    for draw in iter_draws(terms, choices):
        results = tuple(map(substitute_terms(terms, draw.values), roots))
        probability, values = cases.get(results, (exact.ZERO, draw.values))
        cases[results] = Draw(exact.add(probability, draw.probability), values)
    return cases
