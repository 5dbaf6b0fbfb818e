"""Polynomials that the dynamics conserve, or that are 0 on sampled runs, from null spaces."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from flint import fmpq, fmpq_mat

from progverify.check.evidence import Monomial, Polynomial
from progverify.check.plant.algebraic.flows import list_flow_equations
from progverify.domains.exact import approximate_float
from progverify.domains.intervals import Array
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term
from progverify.prove.plant.algebraic.guards import combine_polynomials
from progverify.prove.plant.algebraic.sampling import (
    RATIONAL_OPERATORS,
    Sampler,
    Valuation,
    list_step_terms,
)

Factors = tuple[int, ...]

_MAX_DEGREE = 4
_MAX_MONOMIAL_COUNT = 70
# There are this many more samples than monomials, so that few relations hold by coincidence.
_EXTRA_SAMPLE_COUNT = 20
# A relation with longer coefficients or more monomials than this is an artifact of the samples.
_MAX_EQUALITY_LENGTH = 8
_MAX_COEFFICIENT_BITS = 400
_MAX_ASCENT_STEPS, _MIN_EIGENVALUE_RATIO = 100, 1e-3


def _list_monomials(terms: list[Term], max_degree: int) -> list[Factors]:
    """Return the monomials by increasing degree, up to the greatest whose count is in the limit."""
    indices = range(len(terms))
    while max_degree > 2 and math.comb(len(indices) + max_degree, max_degree) > _MAX_MONOMIAL_COUNT:
        max_degree -= 1
    return [
        factors
        for degree in range(max_degree + 1)
        for factors in combinations_with_replacement(indices, degree)
        if all(terms[index].sort != "bool" or factors.count(index) == 1 for index in factors)
    ]


def _evaluate_monomials(monomials: list[Factors], points: Array) -> Array:
    ones = np.full(len(points), fmpq(1))
    return np.array([math.prod(points.T[list(factors)], start=ones) for factors in monomials]).T


def _compute_null_space(
    monomials: list[Factors], rows: Array, is_implied: Callable[[Factors, list[Factors]], bool]
) -> list[Polynomial]:
    """Return the combinations of `monomials` that are 0 in each row.

    One is omitted if `is_implied` of its leading monomial and of those of the earlier ones.
    """
    echelon, rank = fmpq_mat(rows.tolist()).rref()
    pivots: list[int] = []
    leaders: list[Factors] = []
    polynomials = []
    for column, factors in enumerate(monomials):
        if len(pivots) < rank and echelon[len(pivots), column] != 0:
            pivots.append(column)
            continue
        polynomial = (
            Monomial(fmpq(1), factors),
            *(
                Monomial(-echelon[row, column], monomials[pivot])
                for row, pivot in enumerate(pivots)
                if echelon[row, column] != 0
            ),
        )
        is_short = all(
            part.coefficient.height_bits() <= _MAX_COEFFICIENT_BITS for part in polynomial
        )
        if is_short and not is_implied(factors, leaders):
            polynomials.append(polynomial)
            leaders.append(factors)
    return polynomials


def _is_multiple(factors: Factors, leaders: list[Factors]) -> bool:
    return any(Counter(leader) <= Counter(factors) for leader in leaders)


def _is_product(factors: Factors, leaders: list[Factors]) -> bool:
    return not factors or any(
        _is_product(tuple((Counter(factors) - Counter(leader)).elements()), leaders)
        for leader in leaders
        if Counter(leader) <= Counter(factors)
    )


def find_run_equalities(obligation: PlantObligation, seed: int) -> list[Polynomial]:
    """Return polynomials that are 0 at every step of some sampled runs."""
    sampler = Sampler(obligation, seed, is_exact=True)
    indices = list(range(len(obligation.state_terms)))
    is_integral = all(term.sort != "real" for term in obligation.state_terms)
    monomials = _list_monomials(obligation.state_terms, _MAX_DEGREE if is_integral else 2)
    sample_count = len(monomials) + _EXTRA_SAMPLE_COUNT
    runs = sampler.sample_runs(run_count=32, step_count=40, corner_probability=0.1)
    points = list(dict.fromkeys(tuple(point[indices]) for point in runs.list_states()))
    if not points:
        return []
    monomials = [
        factors
        for factors in monomials
        if len(factors) <= 1 or math.comb(len(indices) + len(factors), len(factors)) < len(points)
    ]
    selected = np.array(points)[sampler.rng.permutation(len(points))[: 2 * sample_count]]
    equalities = _compute_null_space(
        monomials, _evaluate_monomials(monomials, selected), _is_multiple
    )
    return [
        item
        for item in equalities
        if len(item[0].factors) <= 1 or len(item) <= _MAX_EQUALITY_LENGTH
    ]


def _sample_leaves(sampler: Sampler, states: Array, count: int) -> Valuation:
    """Sample inputs, and states in a box that is larger than that around `states`."""
    obligation = sampler.obligation
    leaves = {}
    for term, samples in zip(sampler.coordinates, np.clip(states, -1e6, 1e6).T, strict=True):
        low, high = obligation.analysis.invariant_bounds.get_endpoints(term)
        low, high = np.clip([np.floor(samples.min()) - 16, np.ceil(samples.max()) + 16], low, high)
        numbers = low + (high - low) * sampler.rng.integers(0, 257, count) / 256
        leaves[term] = sampler.convert_numbers(numbers if term.sort == "real" else np.rint(numbers))
    for term, choice in obligation.system.inputs.items():
        leaves[term] = sampler.sample_choice(choice, count, corner_probability=0.0)
    return leaves


def find_conserved_quantities(
    obligation: PlantObligation, states: Array, seed: int
) -> list[Polynomial]:
    """Return polynomials that no step changes. For a flow they include energies with damping."""
    sampler = Sampler(obligation, seed, is_exact=True)
    monomials = _list_monomials(obligation.state_terms, _MAX_DEGREE)[1:]
    if list_flow_equations(obligation):
        return _select_quantities(
            _find_first_integrals(sampler, states, monomials), len(obligation.state_terms)
        )
    count = len(monomials) + _EXTRA_SAMPLE_COUNT
    values = sampler.evaluate_terms(_sample_leaves(sampler, states, count))
    before, after = (
        _evaluate_monomials(monomials, sampler.stack_values(values, terms, count))
        for terms in (sampler.coordinates, sampler.list_next_terms())
    )
    quantities = _compute_null_space(monomials, after - before, _is_product)
    return _select_quantities(quantities, len(obligation.state_terms))


def _select_quantities(quantities: list[Polynomial], dimension: int) -> list[Polynomial]:
    """Keep as many as can be independent, and a positive definite combination of the quadratics."""
    quadratics = [quantity for quantity in quantities if len(quantity[0].factors) == 2]
    quantities = quantities[: max(dimension - 1, 1)]
    if len(quadratics) < 2 or any(
        max(part.factors) >= dimension for item in quadratics for part in item
    ):
        return quantities
    matrices = np.zeros((len(quadratics), dimension, dimension))
    for matrix, quadratic in zip(matrices, quadratics, strict=True):
        for part in quadratic:
            if len(part.factors) == 2:
                matrix[part.factors] = approximate_float(part.coefficient)
    matrices += matrices.transpose(0, 2, 1)
    # The projection of the identity is a start for a subgradient ascent on the least eigenvalue.
    columns = matrices.reshape(len(quadratics), -1).T
    target = np.eye(dimension)
    for _ in range(_MAX_ASCENT_STEPS):
        weights = np.linalg.lstsq(columns, target.ravel())[0]
        eigenvalues, vectors = np.linalg.eigh(np.tensordot(weights, matrices, 1))
        if eigenvalues[0] > _MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
            rounded = [fmpq(round(weight), 1024) for weight in 1024 * weights / abs(weights).max()]
            return [combine_polynomials(quadratics, rounded), *quantities]
        target += np.outer(vectors[:, 0], vectors[:, 0])
    return quantities


def _find_first_integrals(
    sampler: Sampler, states: Array, monomials: list[Factors]
) -> list[Polynomial]:
    """Return the first integrals of the flow, or else of the flow without its damping."""
    obligation, coordinates = sampler.obligation, sampler.coordinates
    size = len(coordinates)
    equations = list_flow_equations(obligation)
    arguments = {
        term.arguments[0] for term in list_step_terms(obligation) if term.operator in ("sin", "cos")
    }
    angles = [
        coordinates.index(state) for state, (value, _) in equations.items() if value in arguments
    ]
    weights = [
        (),
        *((index,) for index, term in enumerate(coordinates) if term in obligation.system.params),
    ]
    trigonometric = [
        (*weight, function * size + angle)
        for weight in weights
        for angle in angles
        for function in (1, 2)
    ]
    monomials = trigonometric + monomials
    count = len(monomials) + _EXTRA_SAMPLE_COUNT
    leaves = _sample_leaves(sampler, states, count)
    values = sampler.evaluate_terms(leaves)
    points = sampler.stack_values(values, coordinates, count)
    sines, cosines = (RATIONAL_OPERATORS[name](points) for name in ("sin", "cos"))
    points = np.hstack([points, sines, cosines])

    def evaluate_rate(state: Term, overrides: dict[Term, Array]) -> Array:
        """Override the states only within the flow, so that the actions keep their values."""
        during = {equations[other][0]: overrides.get(other, leaves[other]) for other in equations}
        rate = equations[state][1]
        return sampler.evaluate_terms(leaves | during, [rate])[rate]

    rates = {state: evaluate_rate(state, {}) for state in equations}
    # Damping is the part of a state's rate that is odd in that state, or else any part that reads
    # a state which has such a part.
    even_rates = {
        state: (rate + evaluate_rate(state, {state: -leaves[state]})) / fmpq(2)
        for state, rate in rates.items()
    }
    at_rest = {
        state: 0 * leaves[state] for state in rates if (even_rates[state] != rates[state]).any()
    }
    rest_rates = rates | {state: evaluate_rate(state, at_rest) for state in at_rest}
    for field in (rates, even_rates, rest_rates) if at_rest else (rates,):
        velocities = sampler.stack_values(
            {term: field.get(term, np.zeros(1, int)) for term in coordinates}, coordinates, count
        )
        velocities = np.hstack([velocities, cosines * velocities, -sines * velocities])
        derivatives = [
            sum(
                math.prod(
                    points.T[[*factors[:index], *factors[index + 1 :]]], start=velocities[:, factor]
                )
                for index, factor in enumerate(factors)
            )
            for factors in monomials
        ]
        integrals = _compute_null_space(monomials, np.array(derivatives).T, _is_product)
        if any(len(integral) > 1 for integral in integrals):
            return integrals
    return []
