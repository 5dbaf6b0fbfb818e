"""Linear matrix inequalities: an untrusted solver, and an exact test of positive definiteness."""

from collections.abc import Sequence

import numpy as np
from flint import fmpq, fmpq_mat

from progverify.domains.intervals import Array


def to_rational_matrix(matrix: Array) -> fmpq_mat:
    """The entries must be finite."""
    entries = [fmpq(*entry.as_integer_ratio()) for entry in matrix.ravel().tolist()]
    return fmpq_mat(*matrix.shape, entries)


def is_positive_definite(matrix: fmpq_mat) -> bool:
    """Whether each pivot of the LDL' factorization of a symmetric `matrix` is positive."""
    rows = [row[: index + 1] for index, row in enumerate(matrix.tolist())]
    for pivot_index, pivot_row in enumerate(rows):
        if not pivot_row[pivot_index] > 0:
            return False
        for row in rows[pivot_index + 1 :]:
            multiplier = row[pivot_index] / pivot_row[pivot_index]
            for column in range(pivot_index + 1, len(row)):
                row[column] -= multiplier * rows[column][pivot_index]
    return True


def maximize_last_variable(inequalities: Array, blocks: Sequence[Array]) -> Array | None:
    """Return the x with the greatest last entry, or None if Clarabel returns no finite x.

    With v = (1, *x), `inequalities @ v` must be non-negative and each `block @ v` positive
    semidefinite. The result may violate them, so a proof must check it.
    """
    import clarabel
    from scipy import sparse

    cones = [clarabel.NonnegativeConeT(len(inequalities))]
    parts = [sparse.csr_array(inequalities)]
    for block in blocks:
        rows, columns = np.tril_indices(len(block))
        weights = np.where(rows == columns, 1.0, np.sqrt(2))
        parts.append(sparse.csr_array(block[rows, columns] * weights[:, None]))
        cones.append(clarabel.PSDTriangleConeT(len(block)))
    constraints = sparse.vstack(parts, format="csc")
    if not np.isfinite(constraints.data).all():
        return None
    variable_count = constraints.shape[1] - 1
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.max_iter = False, 1, 40
    settings.chordal_decomposition_enable = False
    solver = clarabel.DefaultSolver(
        sparse.csc_array((variable_count, variable_count)),
        -np.eye(variable_count)[-1],
        -constraints[:, 1:],
        constraints[:, [0]].toarray()[:, 0],
        cones,
        settings,
    )
    solution = np.array(solver.solve().x)
    return solution if np.isfinite(solution).all() else None
