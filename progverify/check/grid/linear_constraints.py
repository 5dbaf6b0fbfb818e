"""A relational abstract domain: bounds on linear combinations of integer variables.

The variables are *atoms*, identified by ints. A combination is a sorted tuple of (atom,
coefficient). Projection is by Fourier-Motzkin elimination. Feasibility is decided by shortest paths
for difference constraints, and otherwise by Z3.
"""

import math
from collections.abc import Collection, Iterable
from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from typing import cast

import numpy as np

from progverify.check.smt_solver import SatResult, SmtSolver
from progverify.domains import smtlib

Rational = int | Fraction
# An integer, or an infinity.
Bound = int | float
LinearCombination = tuple[tuple[int, Rational], ...]
# A combination plus a constant.
LinearExpression = tuple[LinearCombination, Rational]
# Each key is normalized: its coefficients are coprime integers, and the first is positive.
LinearBounds = dict[LinearCombination, tuple[Bound, Bound]]
FrozenBounds = frozenset[tuple[LinearCombination, tuple[Bound, Bound]]]
# For each atom: a new atom, and the value of the new atom minus the old one.
AtomRenaming = dict[int, tuple[int, Rational]]

UNBOUNDED = (-math.inf, math.inf)
# Elimination can grow coefficients without limit. A bound with a larger one than this is dropped.
_MAX_COEFFICIENT = 8
# `infer_bounds` ignores larger bounds, so that its float64 sums are exact.
_MAX_INFERRED_BOUND = 2**40


@lru_cache(maxsize=2**16)
def add_scaled(
    left: LinearCombination, right: LinearCombination, factor: Rational
) -> LinearCombination:
    """Return `left + factor*right`."""
    total = dict(left)
    for atom, coefficient in right:
        total[atom] = total.get(atom, 0) + factor * coefficient
    return tuple(sorted((atom, coefficient) for atom, coefficient in total.items() if coefficient))


@lru_cache(maxsize=2**16)
def normalize_inequality(
    combination: LinearCombination, constant: Rational, is_strict: bool = False
) -> tuple[LinearCombination, Bound, Bound]:
    """Rewrite `combination + constant <= 0`, or `< 0` if `is_strict`, as (key, low, high)."""
    scale = math.lcm(*(coefficient.denominator for _, coefficient in combination))
    factor = math.gcd(*(int(coefficient * scale) for _, coefficient in combination))
    limit = -constant * scale
    # `factor` times an integer is at most `limit`, or less than it if `is_strict`.
    maximum = -(-limit // factor) - 1 if is_strict else limit // factor
    sign = 1 if combination[0][1] > 0 else -1
    key = tuple(
        (atom, sign * int(coefficient * scale) // factor) for atom, coefficient in combination
    )
    return (key, -math.inf, maximum) if sign > 0 else (key, -maximum, math.inf)


def tighten_bounds(bounds: LinearBounds, key: LinearCombination, low: Bound, high: Bound) -> None:
    current = bounds.get(key, UNBOUNDED)
    bounds[key] = max(current[0], low), min(current[1], high)


def _to_inequalities(
    items: Iterable[tuple[LinearCombination, tuple[Bound, Bound]]],
) -> list[LinearExpression]:
    """Convert bounds to expressions that are each at most 0."""
    expressions: list[LinearExpression] = []
    for key, (low, high) in items:
        if high < math.inf:
            expressions.append((key, -cast(int, high)))
        if low > -math.inf:
            expressions.append((add_scaled((), key, -1), cast(int, low)))
    return expressions


def _add_inequalities(
    expressions: Iterable[LinearExpression], bounds: LinearBounds
) -> LinearBounds:
    for combination, constant in expressions:
        if combination:
            key, low, high = normalize_inequality(combination, constant)
            if all(-_MAX_COEFFICIENT <= coefficient <= _MAX_COEFFICIENT for _, coefficient in key):
                tighten_bounds(bounds, key, low, high)
    return bounds


def eliminate_atom(bounds: LinearBounds, atom: int) -> LinearBounds:
    """Project `atom` out of `bounds` by Fourier-Motzkin elimination."""
    containing = {key: interval for key, interval in bounds.items() if atom in dict(key)}
    weighted = [
        (dict(expression[0])[atom], expression)
        for expression in _to_inequalities(containing.items())
    ]
    sums = (
        (
            add_scaled(add_scaled((), upper[0], -negative), lower[0], positive),
            positive * lower[1] - negative * upper[1],
        )
        for positive, upper in weighted
        for negative, lower in weighted
        if positive > 0 > negative
    )
    return _add_inequalities(
        sums, {key: interval for key, interval in bounds.items() if key not in containing}
    )


def rename_atoms(expression: LinearExpression, renaming: AtomRenaming) -> LinearExpression:
    combination, constant = expression
    renamed = tuple(sorted((renaming[atom][0], coefficient) for atom, coefficient in combination))
    return renamed, constant - sum(
        coefficient * renaming[atom][1] for atom, coefficient in combination
    )


def rename_bounds(bounds: LinearBounds, renaming: AtomRenaming) -> LinearBounds:
    changed_atoms = {atom for atom, replacement in renaming.items() if replacement != (atom, 0)}
    unchanged, changed = {}, []
    for key, interval in bounds.items():
        if (difference := get_difference(key)) and changed_atoms.isdisjoint(difference):
            unchanged[key] = interval
        else:
            changed.append((key, interval))
    renamed = (rename_atoms(expression, renaming) for expression in _to_inequalities(changed))
    return _add_inequalities(renamed, unchanged)


@lru_cache(maxsize=2**16)
def _has_any_atom(key: LinearCombination, atoms: frozenset[int]) -> bool:
    return any(atom in atoms for atom, _ in key)


def widen_bounds(
    bounds: LinearBounds, mutable_atoms: frozenset[int], threshold: int
) -> LinearBounds:
    """Widening: relax the bounds beyond +-`threshold` of each key that has a mutable atom."""
    result = {}
    for key, (low, high) in bounds.items():
        if _has_any_atom(key, mutable_atoms):
            low = -math.inf if low < -threshold else min(low, threshold)
            high = math.inf if high > threshold else max(high, -threshold)
        if (low, high) != UNBOUNDED:
            result[key] = low, high
    return result


@lru_cache(maxsize=2**16)
def get_difference(key: LinearCombination) -> tuple[int, int | None] | None:
    """Return (x, y) if `key` is `x - y`, or (x, None) if it is `x`."""
    match key:
        case ((first, 1),):
            return first, None
        case ((first, 1), (second, -1)):
            return first, second
    return None


def infer_bounds(bounds: LinearBounds, keys: Collection[LinearCombination]) -> LinearBounds:
    """Add to `bounds` what their difference constraints imply for `keys`, by Floyd-Warshall."""
    differences = {key: pair for key in {*bounds, *keys} if (pair := get_difference(key))}
    atoms = {atom for pair in differences.values() for atom in pair}
    indices = {atom: index for index, atom in enumerate(atoms)}
    # `maxima[x, y]` is an upper bound on x - y. Every finite one is an integer below 2^53.
    maxima = np.full((len(atoms), len(atoms)), math.inf)
    for key, (first, second) in differences.items():
        low, high = bounds.get(key, UNBOUNDED)
        x, y = indices[first], indices[second]
        maxima[x, y] = high if abs(high) <= _MAX_INFERRED_BOUND else math.inf
        maxima[y, x] = -low if abs(low) <= _MAX_INFERRED_BOUND else math.inf
    for middle in range(len(atoms)):
        np.minimum(maxima, maxima[:, middle, None] + maxima[middle], out=maxima)
    if (maxima.diagonal() < 0).any():  # No values satisfy `bounds`.
        return bounds
    rows = maxima.tolist()
    result = dict(bounds)
    for key, (first, second) in differences.items():
        x, y = indices[first], indices[second]
        low, high = bounds.get(key, UNBOUNDED)
        if -rows[y][x] > low:
            low = -int(rows[y][x])
        if rows[x][y] < high:
            high = int(rows[x][y])
        if (low, high) != UNBOUNDED:
            result[key] = low, high
    return result


def _decide_differences(bounds: LinearBounds) -> bool | None:
    """Whether `bounds` are satisfiable, by Bellman-Ford on those of the form `x` or `x - y`.

    Return None if those are satisfiable, but their solution violates one of the other bounds.
    """
    # Each edge (x, y, weight) means y <= x + weight. The vertex None stands for 0.
    edges: list[tuple[int | None, int | None, Bound]] = []
    other_keys = []
    values: dict[int | None, Bound] = {None: 0}
    for key, (low, high) in bounds.items():
        if difference := get_difference(key):
            first, second = difference
            values[first] = values[second] = 0
            if high != math.inf:
                edges.append((second, first, high))
            if low != -math.inf:
                edges.append((first, second, -low))
        else:
            other_keys.append(key)
            values |= {atom: 0 for atom, _ in key}
    for _ in range(len(values)):
        is_stable = True
        for source, target, weight in edges:
            if values[source] + weight < values[target]:
                values[target], is_stable = values[source] + weight, False
        if is_stable:
            for key in other_keys:
                low, high = bounds[key]
                value = sum(factor * (values[atom] - values[None]) for atom, factor in key)
                if not low <= value <= high:
                    return None
            return True
    return False  # There is a negative cycle.


class FeasibilitySolver:
    """Decides whether bounds are satisfiable. Returning True is always sound."""

    def __init__(self) -> None:
        self._solver: SmtSolver | None = None
        self._atom_variables: dict[int, smtlib.SmtLinearTerm] = {}
        self._result_cache: dict[FrozenBounds, bool] = {}
        # Each path through a routine repeats the queries on its common prefix with the last.
        self._decide_bounds = lru_cache(maxsize=2**12)(self._decide_uncached)

    def is_feasible(
        self, bounds: LinearBounds, key: LinearCombination, low: Bound, high: Bound
    ) -> bool:
        """Whether `bounds` are satisfiable with the interval from `low` to `high` for `key`."""
        return self._decide_bounds(tuple((bounds | {key: (low, high)}).items()))

    def _decide_uncached(
        self, items: Iterable[tuple[LinearCombination, tuple[Bound, Bound]]]
    ) -> bool:
        bounds = dict(items)
        if (result := _decide_differences(bounds)) is not None:
            return result
        # Z3 gets the other constraints, and the projection of the differences onto their atoms.
        other_keys = [key for key in bounds if not get_difference(key)]
        atoms = sorted({atom for key in other_keys for atom, _ in key})
        keys: list[LinearCombination] = [((atom, 1),) for atom in atoms]
        keys += [((first, 1), (second, -1)) for first, second in combinations(atoms, 2)]
        inferred = infer_bounds(bounds, keys)
        projected = {key: inferred[key] for key in keys + other_keys if key in inferred}
        cache_key = frozenset(projected.items())
        if cache_key not in self._result_cache:
            self._result_cache[cache_key] = self._query_solver(projected, set(atoms))
        return self._result_cache[cache_key]

    def _query_solver(self, bounds: LinearBounds, atoms: set[int]) -> bool:
        solver = self._solver = self._solver or SmtSolver()
        for atom in atoms - self._atom_variables.keys():
            self._atom_variables[atom] = solver.declare_number(is_integer=True)
        solver.commands.append("(push)")
        for key, interval in bounds.items():
            summands = (
                self._atom_variables[atom].scale_by(smtlib.make_constant(coefficient).constant)
                for atom, coefficient in key
            )
            solver.assert_bounds(sum(summands, smtlib.make_constant(0)), *interval)
        result = solver.check_sat()
        solver.commands.append("(pop)")
        return result is not SatResult.UNSAT
