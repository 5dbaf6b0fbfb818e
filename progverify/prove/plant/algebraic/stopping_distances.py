"""Fits stopping distances: polynomials that cannot grow while an action is held at a limit.

For a linear guard g of the property, a linear program finds the g + q that sampled steps
decrease least, and never increase. q has a linear and a square term in each other state.
"""

from itertools import islice, product

import numpy as np
from flint import fmpq

from progverify.check.evidence import Monomial, Polynomial
from progverify.domains.exact import approximate_float, to_exact
from progverify.domains.intervals import Array
from progverify.prove.plant.algebraic.guards import scale_polynomial, split_constant
from progverify.prove.plant.algebraic.sampling import Sampler
from progverify.prove.plant.linear_program import (
    IncrementalLinearProgram,
    SolverError,
    call_in_solver_thread,
)

_SAMPLE_COUNT = 8_000
# The linear program has only the samples that an earlier solution violated, this many at a time.
_CUTS_PER_ROUND, _MAX_ROUNDS = 16, 40
_MAX_ACTION_COMBINATIONS = 4
# A step must decrease the polynomial by this fraction of the changes in the guard that the other
# states cause, which covers the states between the samples.
_MARGIN = 0.02
# The greatest distance, in multiples of the greatest change of the guard at one step.
_MAX_DISTANCE_RATIO, _TOLERANCE = 1e6, 1e-11
_COEFFICIENT_BITS = 16


def _sample_states(sampler: Sampler, states: Array) -> Array:
    """Sample a box around `states`, most densely near its faces, where clipping takes effect."""
    rng, shape = sampler.rng, (_SAMPLE_COUNT, states.shape[1])
    choices = [rng.random(shape), 10 ** rng.uniform(-4, 0, shape), np.zeros(shape)]
    fractions = np.choose(rng.integers(0, 3, shape), choices)
    fractions = np.where(rng.random(shape) < 0.6, fractions, 1 - fractions)
    limits = map(sampler.obligation.analysis.invariant_bounds.get_endpoints, sampler.coordinates)
    padding = np.ptp(states, axis=0) / 4
    box = [states.min(axis=0) - padding, states.max(axis=0) + padding]
    low, high = np.clip(box, *np.array(list(limits)).T)
    points = low + fractions * (high - low)
    return np.where([term.sort == "real" for term in sampler.coordinates], points, np.rint(points))


def _fit_distance(guard: Polynomial, before: Array, after: Array, size: int) -> Polynomial | None:
    weights = np.zeros(before.shape[1])
    for part in guard:
        weights[part.factors] = approximate_float(part.coefficient)
    others = [index for index in range(size) if not weights[index] and np.ptp(before[:, index])]
    changes = (after - before) @ weights
    if not others or not (changes > 0).any():
        return None
    monomials = [(index,) * degree for degree in (1, 2) for index in others]
    old, new = (
        np.array([points[:, factors].prod(axis=1) for factors in monomials]).T
        for points in (before, after)
    )
    gains = np.linalg.lstsq(np.c_[before[:, others], np.ones(len(before))], changes)[0][:-1]
    margins = _MARGIN * abs(before[:, others]) @ abs(gains)
    scales = abs(old).max(axis=0)
    limit = _MAX_DISTANCE_RATIO * changes.max()

    def solve_program() -> Array:
        program = IncrementalLinearProgram(np.outer([-limit, limit], np.ones(len(monomials))))
        normals, offsets = (new - old) / scales, -changes - margins
        # Each constraint is scaled, so that the solver's tolerance does not hide the small ones.
        norms = abs(normals).max(axis=1) + abs(offsets) / limit + 1e-300
        normals, offsets = normals / norms[:, None], offsets / norms
        for _ in range(_MAX_ROUNDS):
            program.maximize((new - old).mean(axis=0) / scales)
            excesses = normals @ program.get_solution() - offsets
            if excesses.max() <= _TOLERANCE * limit:
                return program.get_solution()
            for row in np.argsort(excesses)[-_CUTS_PER_ROUND:]:
                program.add_constraint(normals[row], offsets[row])
        raise SolverError("the cutting planes did not converge")

    try:
        solution = call_in_solver_thread(solve_program)
    except SolverError:
        return None
    if not solution[len(others) :].any() or abs(solution).max() >= limit:
        return None
    mantissas, exponents = np.frexp(solution / scales)
    coefficients = np.ldexp(
        np.rint(np.ldexp(mantissas, _COEFFICIENT_BITS)), exponents - _COEFFICIENT_BITS
    )
    parts = zip(map(to_exact, coefficients), monomials, strict=True)
    return (*guard, *(Monomial(value, factors) for value, factors in parts if value != fmpq(0)))


def fit_stopping_distances(
    sampler: Sampler, guards: list[Polynomial], states: Array
) -> list[Polynomial]:
    """`states` are reachable. Each result keeps the constant of its guard."""
    obligation, system = sampler.obligation, sampler.obligation.system
    size = len(obligation.state_terms)
    actions = [system.values[action.symbol] for action in system.problem.actions]
    actions = [term for term in actions if term in obligation.cone_of_influence]
    limits = list(map(obligation.analysis.invariant_bounds.get_endpoints, actions))
    if not (np.isfinite(limits).all() and (abs(states) < 1e12).all()):
        return []
    before = _sample_states(sampler, states)
    leaves = dict(zip(sampler.coordinates, before.T, strict=True))
    for term, choice in system.inputs.items():
        leaves[term] = sampler.sample_choice(choice, _SAMPLE_COUNT, corner_probability=1.0)
    linear_guards = [
        guard
        for guard in guards
        if all(
            part.factors < (size,) and len(part.factors) == 1 for part in split_constant(guard)[0]
        )
    ]
    distances = []
    for held_values in islice(product(*limits), _MAX_ACTION_COMBINATIONS):
        held = {term: np.array([value]) for term, value in zip(actions, held_values, strict=True)}
        values = sampler.evaluate_terms(leaves | held)
        after = sampler.stack_values(values, sampler.list_next_terms(), _SAMPLE_COUNT)
        for guard, sign in product(linear_guards if np.isfinite(after).all() else (), (1, -1)):
            variable_part, constant = split_constant(scale_polynomial(guard, sign))
            if distance := _fit_distance(variable_part, before, after, size):
                distances.append((*distance, Monomial(constant, ())))
    return distances
