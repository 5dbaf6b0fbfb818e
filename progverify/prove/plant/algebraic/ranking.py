"""Counterexample-guided synthesis of lexicographic ranking functions from a list of components."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
from flint import fmpq, fmpq_mat

from progverify.check.evidence import Clause, Monomial, Polynomial
from progverify.check.plant.algebraic.step_queries import MIN_DECREASE, StepQueries
from progverify.check.smt_solver import SatResult
from progverify.domains.exact import ExactNumber
from progverify.domains.intervals import Array
from progverify.prove.plant.algebraic.guards import combine_polynomials, scale_polynomial
from progverify.prove.plant.algebraic.houdini import LEMMA_ROUNDS
from progverify.prove.plant.algebraic.templates import TemplateGenerator

# A component is a combination of features, plus either 0 or this. So any lower bound will do.
_LARGE_OFFSET = 2**64
# For each tier of components, the magnitudes of their nonzero weights.
_WEIGHT_TIERS = (
    [(1,)],
    [(1,), (1, 1)],
    [
        (1,),
        (1, 1),
        *(pair for ratio in (2, 4, 16, 256) for pair in ((1, ratio), (ratio, 1))),
        (1, 1, 1),
    ],
)
_MAX_TIER_SIZE = 4_000
_MAX_COMPONENT_COUNT = 5
_MAX_CANDIDATES_PER_TIER = 40

Ranking = tuple[Polynomial, ...]


class _RankingLearner:
    """Proposes rankings that decrease on every transition that it was given."""

    def __init__(self, features: list[Polynomial], tier: Sequence[tuple[int, ...]]) -> None:
        self._features = [*features, (Monomial(fmpq(_LARGE_OFFSET), ()),)]
        self._weights = []
        for magnitudes in tier:
            for indices, signs, has_offset in product(
                combinations(range(len(features)), len(magnitudes)),
                product((1, -1), repeat=len(magnitudes)),
                (1, 0),
            ):
                row = [0] * len(features) + [has_offset]
                for index, sign, magnitude in zip(indices, signs, magnitudes, strict=True):
                    row[index] = sign * magnitude
                self._weights.append(row)
        del self._weights[_MAX_TIER_SIZE:]
        self._matrix = fmpq_mat(self._weights)
        # A row for each transition, and a column for each component.
        self._decreases: list[Array] = []
        self._is_nonincreasing: list[Array] = []

    def add_transition(self, values: list[ExactNumber]) -> None:
        """`values` are those of the features before the transition, and then after it."""
        count = len(values) // 2
        before, after = (
            np.array((self._matrix * fmpq_mat(count + 1, 1, [*point, _LARGE_OFFSET])).entries())
            for point in (values[:count], values[count:])
        )
        self._decreases.append((before >= 0) & (after + MIN_DECREASE <= before))
        self._is_nonincreasing.append((after <= before) | (after < 0))

    def propose_ranking(self) -> Ranking | None:
        """Greedily choose the component that ranks the most transitions, and increases on none."""
        decreases, is_nonincreasing = np.array(self._decreases), np.array(self._is_nonincreasing)
        ranking: list[Polynomial] = []
        while len(decreases):
            counts = decreases.sum(axis=0) * is_nonincreasing.all(axis=0)
            if not counts.any() or len(ranking) == _MAX_COMPONENT_COUNT:
                return None
            best = counts.argmax()
            ranking.append(combine_polynomials(self._features, self._weights[best]))
            is_unranked = ~decreases[:, best]
            decreases, is_nonincreasing = decreases[is_unranked], is_nonincreasing[is_unranked]
        return tuple(ranking)


def _iter_candidates(
    queries: StepQueries, clauses: list[Clause], features: list[Polynomial], tier_count: int
) -> Iterator[Ranking | None]:
    observed = [
        state.encode_polynomial(feature)
        for state in (queries.current, queries.successor)
        for feature in features
    ]
    transitions: list[list[ExactNumber]] = []
    for tier in _WEIGHT_TIERS[:tier_count] if features else ():
        learner = _RankingLearner(features, tier)
        for transition in transitions:
            learner.add_transition(transition)
        for _ in range(_MAX_CANDIDATES_PER_TIER):
            if (ranking := learner.propose_ranking()) is None:
                break
            formula = queries.format_unranked(clauses, ranking)
            result = queries.encoding.check_formula(formula, LEMMA_ROUNDS)
            yield ranking if result is SatResult.UNSAT else None
            if result is not SatResult.SAT:
                return
            transitions.append(queries.solver.get_numeric_values(observed))
            learner.add_transition(transitions[-1])


def iter_ranking_attempts(
    generator: TemplateGenerator, queries: StepQueries, clauses: list[Clause]
) -> Iterator[Ranking | None]:
    """Yield each candidate that ranks the steps from the inductive `clauses`, or else None."""
    features = list(dict.fromkeys([*generator.units, *generator.guards]))
    if queries.rates:
        # The rank of a flow is the distance to a guard, or else it reads only what the flow holds.
        for guard in filter(queries.is_flowing, generator.guards):
            for ranking in ((guard,), (scale_polynomial(guard, -1),)):
                formula = queries.format_unranked(clauses, ranking)
                result = queries.encoding.check_formula(formula, LEMMA_ROUNDS)
                yield ranking if result is SatResult.UNSAT else None
        held = [feature for feature in features if not queries.is_flowing(feature)]
        yield from _iter_candidates(queries, clauses, held, tier_count=2)
        return
    yield from _iter_candidates(queries, clauses, features, len(_WEIGHT_TIERS))
    # A square measures the distance from 0, and a product with a mode gives that mode its own rank.
    modes, indices = generator.list_mode_ranges(), range(len(generator.units))
    pairs = {(index, index) for index in indices if index not in modes}
    pairs |= {(min(pair), max(pair)) for pair in product(modes, indices) if pair[0] != pair[1]}
    features += [(Monomial(fmpq(1), factors),) for factors in sorted(pairs)]
    yield from _iter_candidates(queries, clauses, features, tier_count=2)
