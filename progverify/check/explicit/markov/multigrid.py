"""Solves one large, slowly mixing component of a Markov chain. It is untrusted.

The method is GCR, a Krylov method. Its preconditioner is replaced by a more expensive one when it
converges slowly: Gauss-Seidel, then multigrid by pairwise aggregation, then sparse LU.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from progverify.check.explicit.markov.chain import MarkovChain
from progverify.check.explicit.markov.linear_solver import RELATIVE_PRECISION, Vector
from progverify.jit.intrinsics import jit_function, to_int64
from progverify.jit.uncompiled import select_kernel

_Matrix = Any  # sparse.csr_array
# Maps a residual to an approximate correction.
_Preconditioner = Callable[[Vector], Vector]

# GCR restarts after this many iterations. It stores two vectors for each.
_RESTART_LENGTH = 8
_MAX_RESTART_COUNT = 60
# A preconditioner is replaced if a restart leaves more than this fraction of the residual.
_MAX_SMOOTHER_REDUCTION, _MAX_MULTIGRID_REDUCTION = 0.1, 0.7
# A matrix is factored at once if a band solver would need at most about this many operations, or
# this many for each row.
_MAX_BAND_OPERATIONS, _MAX_ROW_OPERATIONS = 2e8, 1e3
_MIN_MIXING_BAND_FRACTION = 0.1
# Visits are estimated by this many sweeps. Runs start everywhere at this rate, so none is 0.
_VISIT_SWEEP_COUNT, _VISIT_SOURCE_RATE = 4, 0.1


class ComponentSolver:
    def __init__(self, chain: MarkovChain, nodes: NDArray[np.uint32]) -> None:
        """`nodes` ascend. That is the order of exploration, which keeps the bandwidth small."""
        self._nodes = nodes.astype(np.int64)
        self._matrix, self._exits = _extract_matrices(chain, self._nodes)
        self._preconditioners = _iter_preconditioners(self._matrix)
        self._preconditioner = next(self._preconditioners, None)

    def solve_component(self, constants: Vector, solution: Vector, tolerance: float) -> None:
        """Write the component's entries of `solution`, given those of its successors."""
        right_side = constants[self._nodes] + self._exits @ solution
        values, residual = np.zeros_like(right_side), right_side
        for _ in range(_MAX_RESTART_COUNT):
            if self._preconditioner is None:
                break
            precondition, max_reduction = self._preconditioner
            previous_norm = np.linalg.norm(residual)
            values += _iterate_krylov(self._matrix, precondition, residual, tolerance)
            residual = right_side - self._matrix @ values
            noise = 4 * RELATIVE_PRECISION * np.abs(values).max()
            if not np.abs(residual).max() > max(tolerance, noise):
                break
            if np.linalg.norm(residual) > max_reduction * previous_norm:
                if (replacement := next(self._preconditioners, None)) is None:
                    break
                self._preconditioner = replacement
        solution[self._nodes] = values


def _extract_matrices(chain: MarkovChain, nodes: NDArray[np.int64]) -> tuple[_Matrix, _Matrix]:
    """Return I - P within the component of `nodes`, and P from it to the other nodes."""
    graph, size = chain.graph, len(nodes)
    starts = graph.offsets[nodes]
    degrees = graph.offsets[nodes + 1] - starts
    rows = np.repeat(np.arange(size, dtype=np.int32), degrees)
    edges = np.arange(len(rows)) + (starts - (np.cumsum(degrees) - degrees))[rows]
    targets = graph.targets[edges]
    probabilities = graph.labels.probabilities[:, 1][graph.label_ids[edges]]
    probabilities[targets == nodes[rows]] = 0.0
    is_inner = chain.component_ids[targets] == chain.component_ids[nodes[0]]
    local_indices = np.empty(graph.node_count, np.int32)
    local_indices[nodes] = np.arange(size)
    inner = sparse.csr_array(
        (probabilities[is_inner], (rows[is_inner], local_indices[targets[is_inner]])), (size, size)
    )
    exits = sparse.csr_array(
        (probabilities[~is_inner], (rows[~is_inner], targets[~is_inner])), (size, graph.node_count)
    )
    return sparse.diags_array(np.bincount(rows, probabilities), format="csr") - inner, exits


def _iterate_krylov(
    matrix: _Matrix, precondition: _Preconditioner, residual: Vector, tolerance: float | None
) -> Vector:
    """Return the correction after one restart of GCR, which minimizes the residual.

    If `tolerance` is None, do two iterations that make the residual orthogonal to the correction
    instead. On a coarse level, a minimal residual would leave most of the smooth error.
    """
    correction, residual = np.zeros_like(residual), residual.copy()
    basis: list[tuple[Vector, Vector, Vector, float]] = []
    for _ in range(2 if tolerance is None else _RESTART_LENGTH):
        direction = precondition(residual)
        image = matrix @ direction
        for old_direction, old_image, old_test_vector, old_product in basis:
            factor = _compute_dot(image, old_test_vector) / old_product
            select_kernel(_add_multiples)(-factor, old_direction, direction, old_image, image, 1.0)
        test_vector = direction if tolerance is None else image
        product = _compute_dot(image, test_vector)
        if not 0 < product < np.inf:
            return correction if basis else direction
        basis.append((direction, image, test_vector, product))
        factor = _compute_dot(residual, test_vector) / product
        select_kernel(_add_multiples)(factor, direction, correction, image, residual, -1.0)
        if tolerance is not None and max(residual.max(), -residual.min()) <= tolerance:
            break
    return correction


def _compute_dot(a: Vector, b: Vector) -> float:
    """Unlike `a @ b`, this starts no BLAS threads."""
    return float(np.einsum("i,i", a, b))


def _iter_preconditioners(matrix: _Matrix) -> Iterator[tuple[_Preconditioner, float]]:
    """Yield each preconditioner, with the fraction of the residual that a restart may leave."""
    # SuperLU raises this for a matrix that is singular in float64.
    with suppress(RuntimeError):
        if not _has_narrow_band(matrix):
            size = matrix.shape[0]
            # A component with a wide band may mix fast. One aggregate then removes its slow mode.
            if _compute_bandwidth(matrix) > _MIN_MIXING_BAND_FRACTION * size:
                yield _build_cycle(matrix, np.zeros(size, np.int32)), _MAX_SMOOTHER_REDUCTION
            yield _build_multigrid(matrix), _MAX_MULTIGRID_REDUCTION
        yield _factor_matrix(matrix), _MAX_MULTIGRID_REDUCTION


def _compute_bandwidth(matrix: _Matrix) -> float:
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    return float(np.abs(matrix.indices - rows).max(initial=0))


def _has_narrow_band(matrix: _Matrix) -> bool:
    size = matrix.shape[0]
    operation_count = size * _compute_bandwidth(matrix) ** 2
    return operation_count <= max(_MAX_BAND_OPERATIONS, _MAX_ROW_OPERATIONS * size)


def _factor_matrix(matrix: _Matrix) -> _Preconditioner:
    # The matrix is diagonally dominant, so it needs no pivoting.
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve


def _build_multigrid(matrix: _Matrix) -> _Preconditioner:
    if _has_narrow_band(matrix):
        return _factor_matrix(matrix)
    # With equal weights, the cycle diverges on a chain that drifts towards some of its states.
    weights = _estimate_visit_counts(matrix)
    matrix = matrix.copy()
    matrix.data *= np.repeat(weights, np.diff(matrix.indptr))
    pairs = _compute_pairs(matrix)
    apply_cycle = _build_cycle(matrix, _compute_pairs(_aggregate_matrix(matrix, pairs))[pairs])
    return lambda residual: apply_cycle(weights * residual)


def _estimate_visit_counts(matrix: _Matrix) -> Vector:
    """Return positive row weights that are locally proportional to how often runs visit a row."""
    rows, counts = _prepare_sweeps(matrix.T.tocsr()), np.ones(matrix.shape[0])
    sources = _VISIT_SOURCE_RATE * matrix.diagonal()
    for sweep in range(_VISIT_SWEEP_COUNT):
        select_kernel(_sweep_rows)(*rows, sources, counts, sweep % 2 == 1)
    return counts


def _prepare_sweeps(matrix: _Matrix) -> tuple[Any, Any, Vector, Vector]:
    """Return the first four arguments of `_sweep_rows`."""
    return matrix.indptr, matrix.indices.astype(np.uint32), matrix.data, 1 / matrix.diagonal()


def _build_cycle(matrix: _Matrix, aggregates: NDArray[np.int32]) -> _Preconditioner:
    """Return a cycle that smooths, corrects each aggregate by a constant, and smooths again."""
    coarse_matrix = _aggregate_matrix(matrix, aggregates)
    solve_coarse = _build_multigrid(coarse_matrix)
    # Two Krylov iterations on each level keep the convergence independent of the number of levels.
    uses_krylov = 2.5 * coarse_matrix.nnz < matrix.nnz and not _has_narrow_band(coarse_matrix)
    rows = _prepare_sweeps(matrix)

    def apply_cycle(residual: Vector) -> Vector:
        correction = np.zeros_like(residual)
        select_kernel(_sweep_rows)(*rows, residual, correction, True)
        coarse_residual = np.bincount(aggregates, residual - matrix @ correction)
        if uses_krylov:
            coarse = _iterate_krylov(coarse_matrix, solve_coarse, coarse_residual, None)
        else:
            coarse = solve_coarse(coarse_residual)
        correction += coarse[aggregates]
        select_kernel(_sweep_rows)(*rows, residual, correction, False)
        return correction

    return apply_cycle


def _compute_pairs(matrix: _Matrix) -> NDArray[np.int32]:
    aggregates = np.full(matrix.shape[0], -1, np.int32)
    select_kernel(_match_rows)(matrix.indptr, matrix.indices, matrix.data, aggregates)
    return aggregates


def _aggregate_matrix(matrix: _Matrix, aggregates: NDArray[np.int32]) -> _Matrix:
    rows = np.repeat(aggregates, np.diff(matrix.indptr))
    size = int(aggregates.max()) + 1
    return sparse.csr_array((matrix.data, (rows, aggregates[matrix.indices])), (size, size))


@jit_function
def _match_rows(
    offsets: NDArray[np.int32],
    columns: NDArray[np.int32],
    entries: Vector,
    aggregates: NDArray[np.int32],
) -> None:
    """Pair each row with a free, strongly coupled neighbor, or add it to its strongest one's pair.

    So the number of aggregates is at most half the number of rows that have a neighbor.
    """
    count = to_int64(0)
    for row in range(len(aggregates)):
        if aggregates[row] >= 0:
            continue
        partner, best_strength = row, 0.0
        for index in range(offsets[row], offsets[row + 1]):
            column = to_int64(columns[index])
            strength = -entries[index] * (4.0 if aggregates[column] < 0 else 1.0)
            if column != row and strength > best_strength:
                partner, best_strength = column, strength
        if aggregates[partner] < 0:
            aggregates[partner] = count
            count += 1
        aggregates[row] = aggregates[partner]


@jit_function
def _sweep_rows(
    offsets: NDArray[np.int32],
    columns: NDArray[np.uint32],
    entries: Vector,
    inverse_diagonal: Vector,
    right_side: Vector,
    values: Vector,
    is_reversed: bool,
) -> None:
    """Apply one Gauss-Seidel sweep to `values`."""
    for position in range(len(values)):
        row = len(values) - 1 - position if is_reversed else position
        residual = right_side[row]
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            residual -= entries[index] * values[columns[index]]
        values[row] += residual * inverse_diagonal[row]


@jit_function
def _add_multiples(
    factor: float, a: Vector, a_total: Vector, b: Vector, b_total: Vector, b_sign: float
) -> None:
    for index in range(len(a)):
        a_total[index] += factor * a[index]
        b_total[index] += b_sign * factor * b[index]
