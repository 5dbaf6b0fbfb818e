"""Upper bounds on many small linear programs over one polyhedron within the cube [-1, 1]^n.

Only `_bound_by_duality` is relied on. It is sound for any multipliers, so the rounding errors of
the dual simplex method that chooses them cost only precision.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.intrinsics import jit_function, jit_inline, to_int64
from progverify.jit.uncompiled import select_kernel

# The error of a sum of up to 2^10 products is at most this fraction of the sum of their magnitudes.
SUM_RELATIVE_ERROR = 2.0**-40
# Far exceeds the underflow errors of such a sum.
UNDERFLOW_ERROR = 2.0**-400
# A vertex may violate a constraint by this much. Constraints are searched in float32.
FEASIBILITY_TOLERANCE = 1e-6
_TOLERANCE, _MIN_PIVOT, _PIVOTS_PER_DIMENSION = 1e-9, 1e-7, 30
_COLUMN_MASK = 2**12 - 1


class _Program(NamedTuple):
    dimension: int
    # A column for each constraint. The first n are the axes, and the next n their negations.
    normals: Array
    offsets: Array
    # Copies in float32, and scratch space for each constraint, as float32 and as the same bits.
    rough_normals: Array
    rough_offsets: Array
    excesses: Array
    excess_bits: Array
    # Scratch space for two vectors.
    multipliers: Array
    weights: Array


@jit_inline
def _bound_by_duality(
    program: _Program, objective: Array, constant: float, basis: Array, multipliers: Array
) -> float:
    """For y >= 0, c*x + constant <= y*b + |c - y*A|_1 + constant. The result may be NaN."""
    bound, magnitude = constant, abs(constant)
    for index in range(program.dimension):
        term = max(multipliers[index], 0.0) * program.offsets[basis[index]]
        bound += term
        magnitude += abs(term)
    for axis in range(program.dimension):
        residual = objective[axis]
        magnitude += abs(residual)
        for index in range(program.dimension):
            term = max(multipliers[index], 0.0) * program.normals[axis, basis[index]]
            residual -= term
            magnitude += abs(term)
        bound += abs(residual)
    return bound + (magnitude * SUM_RELATIVE_ERROR + UNDERFLOW_ERROR)


@jit_inline
def _is_separating(program: _Program, basis: Array, entering: int) -> bool:
    """Whether `basis` shows that every point violates the constraint `entering` (Farkas)."""
    for index in range(program.dimension):
        program.multipliers[index] = -program.weights[index]
    for axis in range(program.dimension):
        program.weights[axis] = -program.normals[axis, entering]
    offset = program.offsets[entering]
    return _bound_by_duality(program, program.weights, offset, basis, program.multipliers) < 0


@jit_inline
def _compute_multipliers(program: _Program, objective: Array, basis: Array, inverse: Array) -> bool:
    """Express `objective` in `basis`, and return whether that is accurate and dual feasible."""
    is_valid = True
    for index in range(program.dimension):
        multiplier = 0.0
        for axis in range(program.dimension):
            multiplier += objective[axis] * inverse[index, axis]
        program.multipliers[index] = multiplier
        is_valid &= multiplier > -_MIN_PIVOT
    for axis in range(program.dimension):
        residual = objective[axis]
        for index in range(program.dimension):
            residual -= program.multipliers[index] * program.normals[axis, basis[index]]
        is_valid &= abs(residual) < _TOLERANCE
    return is_valid


@jit_inline
def _find_entering(program: _Program, basis: Array, inverse: Array) -> int:
    """Return the constraint that the vertex of `basis` violates most, or -1."""
    excesses, normals = program.excesses, program.rough_normals
    for column in range(len(excesses)):
        excesses[column] = -program.rough_offsets[column]
    for axis in range(program.dimension):
        coordinate = 0.0
        for index in range(program.dimension):
            coordinate += inverse[index, axis] * program.offsets[basis[index]]
        factor = np.float32(coordinate)
        for column in range(len(excesses)):
            excesses[column] += factor * normals[axis, column]
    # Positive floats are ordered as their bits are, and an integer maximum is vectorized.
    best = np.int32(0)
    for column in range(len(excesses)):
        key = np.int32(program.excess_bits[column] & ~_COLUMN_MASK | column)
        best = key if key > best else best
    column = int(best & _COLUMN_MASK)
    return column if excesses[column] > 0 else -1


@jit_inline
def _pivot_basis(program: _Program, basis: Array, inverse: Array, entering: int) -> bool:
    """Exchange a constraint for `entering`, by the ratio test. Return False if none qualifies."""
    multipliers, weights = program.multipliers, program.weights
    leaving, min_ratio = -1, math.inf
    for index in range(program.dimension):
        weight = 0.0
        for axis in range(program.dimension):
            weight += program.normals[axis, entering] * inverse[index, axis]
        weights[index] = weight
        # Among ties, the tolerance selects the greatest pivot.
        if weight > _MIN_PIVOT and (multipliers[index] + _TOLERANCE / 1024) / weight < min_ratio:
            leaving, min_ratio = index, (multipliers[index] + _TOLERANCE / 1024) / weight
    if leaving < 0:
        return False
    multipliers[leaving] /= weights[leaving]
    for axis in range(program.dimension):
        inverse[leaving, axis] /= weights[leaving]
    for index in range(program.dimension):
        if index != leaving:
            multipliers[index] -= weights[index] * multipliers[leaving]
            for axis in range(program.dimension):
                inverse[index, axis] -= weights[index] * inverse[leaving, axis]
    basis[leaving] = entering
    return True


@jit_inline
def _solve_programs(program: _Program, arguments: tuple[Array, ...]) -> bool:
    objectives, constants, bases, inverses, maxima = arguments
    dimension, multipliers = program.dimension, program.multipliers
    for column in range(len(program.offsets)):
        program.rough_offsets[column] = program.offsets[column] + FEASIBILITY_TOLERANCE
    for row in range(len(objectives)):
        objective, basis, inverse = objectives[row], bases[row], inverses[row]
        if not _compute_multipliers(program, objective, basis, inverse):
            for index in range(dimension):
                is_negative = objective[index] < 0
                basis[index] = index + dimension * is_negative
                multipliers[index] = abs(objective[index])
                for axis in range(dimension):
                    inverse[index, axis] = (axis == index) * (-1.0 if is_negative else 1.0)
        for _ in range(_PIVOTS_PER_DIMENSION * dimension):
            estimate = constants[row] + _TOLERANCE / 2**14
            for index in range(dimension):
                estimate += multipliers[index] * program.offsets[basis[index]]
            entering = -1 if estimate < maxima[row] else _find_entering(program, basis, inverse)
            if entering < 0:
                break
            if not _pivot_basis(program, basis, inverse, entering):
                if _is_separating(program, basis, entering):
                    return False
                _compute_multipliers(program, objective, basis, inverse)
                break
        bound = _bound_by_duality(program, objective, constants[row], basis, multipliers)
        maxima[row] = max(maxima[row], bound) if abs(bound) < math.inf else math.inf
    return True


@jit_function
def _raise_maxima(workspace: tuple[Array, ...], arguments: tuple[Array, ...]) -> bool:
    """`_solve_programs`, whose loops are unrolled for the commonest dimensions."""
    dimension = len(workspace[0])
    if dimension == 3:
        return _solve_programs(_Program(to_int64(3), *workspace), arguments)
    if dimension == 4:
        return _solve_programs(_Program(to_int64(4), *workspace), arguments)
    return _solve_programs(_Program(dimension, *workspace), arguments)


class LinearPrograms:
    """Maximizes each `objectives[i] @ x + constants[i]`, for changing offsets of the constraints.

    `normals` has a row for each constraint, and starts with `create_axis_normals`. Each program
    starts from its previous basis.
    """

    def __init__(self, normals: Array, objectives: Array, constants: Array) -> None:
        columns, (rough_offsets, excesses) = normals.T.copy(), np.empty((2, len(normals)), "f4")
        vectors = np.empty((2, len(columns)))
        self._matrix = columns
        self._workspace = (
            columns.astype("f4"),
            rough_offsets,
            excesses,
            excesses.view("i4"),
            *vectors,
        )
        self.set_objectives(objectives, constants)

    def set_objectives(self, objectives: Array, constants: Array) -> None:
        self._objectives, self._constants = objectives, constants
        self._bases = np.zeros(objectives.shape, np.int64)
        self._inverses = np.full((*objectives.shape, objectives.shape[1]), np.nan)

    def fork(self) -> LinearPrograms:
        """Return the same programs, whose bases start as these and then change separately."""
        programs = copy.copy(self)
        programs._bases, programs._inverses = self._bases.copy(), self._inverses.copy()
        return programs

    def get_multipliers(self, row: int) -> tuple[Array, Array]:
        """Return the constraints of a program's last basis, and their multipliers."""
        return self._bases[row], self._inverses[row] @ self._objectives[row]

    def raise_maxima(self, offsets: Array, maxima: Array) -> Array | None:
        """Return upper bounds that are at least `maxima`, or None if no point is feasible.

        They hold for every x in [-1, 1]^n with `normals @ x <= offsets`.
        """
        assert len(offsets) == self._matrix.shape[1]
        assert len(maxima) == len(self._objectives)
        maxima, workspace = maxima.copy(), (self._matrix, offsets, *self._workspace)
        arguments = self._objectives, self._constants, self._bases, self._inverses, maxima
        with np.errstate(all="ignore"):
            may_be_feasible = select_kernel(_raise_maxima)(workspace, arguments)
        return maxima if may_be_feasible else None


def create_axis_normals(dimension: int) -> Array:
    """Return the rows that every list of normals starts with."""
    return np.vstack([np.eye(dimension), -np.eye(dimension)])


def is_empty(normals: Array, offsets: Array) -> bool:
    """Whether it is shown that no x in [-1, 1]^n has `normals @ x <= offsets`."""
    programs = LinearPrograms(normals, np.ones((1, normals.shape[1])), np.zeros(1))
    return programs.raise_maxima(offsets, np.array([-np.inf])) is None


def load_simplex_kernel() -> None:
    """Load the kernel from the cache, or compile it, which takes seconds and has no timeout."""
    is_empty(create_axis_normals(1), np.ones(2))
