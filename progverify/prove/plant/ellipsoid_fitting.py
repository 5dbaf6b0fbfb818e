"""The semidefinite program that reshapes an ellipsoid so that steps stay within it."""

from collections.abc import Sequence

import numpy as np

from progverify.check.plant.ellipsoid import RelaxedPiece
from progverify.check.plant.s_procedure import build_slab_forms
from progverify.check.plant.semidefinite import maximize_last_variable
from progverify.domains.intervals import Array

# One program shrinks an axis by at most this factor, as the relaxations get loose.
_MAX_SHRINK_FACTOR = 5.0


def _build_symmetric_basis(size: int) -> Array:
    """A basis of the symmetric matrices, along the last axis."""
    rows, columns = np.tril_indices(size)
    basis = np.zeros((size, size, len(rows)))
    basis[rows, columns, range(len(rows))] = basis[columns, rows, range(len(rows))] = 1.0
    return basis


def _bound_noise_by_ellipsoid(noise: Array) -> Array:
    """A matrix W for which trace(P W) is at least each v' P v with v in the zonotope `noise`."""
    lengths = np.linalg.norm(noise, axis=0) + 1e-300
    return (noise * (lengths.sum() / lengths)) @ noise.T


def fit_ellipsoid(
    pieces: Sequence[RelaxedPiece], decay: float, points: Array, limits: Array, extents: Array
) -> tuple[Array, float] | None:
    """Return P for the ellipsoid z' P z <= 1, and its margin, which is positive if it is valid.

    A step without noise must shrink it by the fraction `decay`, which the noise may use up. It
    contains each row of `points`. On it, no row of `limits` or `extents` times z exceeds 1; for
    `limits` and the steps the margin is maximized.
    """
    size = points.shape[1]
    basis = _build_symmetric_basis(size)
    slab_counts = [len(piece.image.slabs) for piece in pieces]
    # After the constant, the variables are P, a bound Q on its inverse, multipliers and the margin.
    count = basis.shape[2]
    width = 2 + 2 * count + sum(slab_counts)
    matrix, inverse = np.zeros((2, size, size, width))
    matrix[:, :, 1 : 1 + count] = inverse[:, :, 1 + count : 1 + 2 * count] = basis
    one, margin = np.eye(1, width)[0], np.eye(1, width, width - 1)[0]
    identity = np.eye(size)[:, :, None] * one
    blocks = [
        np.vstack([np.hstack([matrix, identity]), np.hstack([identity, inverse])]),
        _MAX_SHRINK_FACTOR**2 * identity - matrix,
    ]
    offset = 1 + 2 * count
    for piece, slab_count in zip(pieces, slab_counts, strict=True):
        step, noise = piece.image.matrix, _bound_noise_by_ellipsoid(piece.noise)
        block = -np.einsum("ia,ijv,jb->abv", step, matrix, step, optimize=True) / (1 - decay)
        block[1:, 1:] += (1 - decay) * matrix
        block[0, 0] += decay * one - np.tensordot(noise, matrix) / decay
        block[:, :, -1] -= decay * np.eye(size + 1)
        block[:, :, offset : offset + slab_count] = -build_slab_forms(piece.image.slabs)
        blocks.append(block / decay)
        offset += slab_count

    def evaluate_squares(rows: Array, form: Array) -> Array:
        return np.einsum("ki,ijv,kj->kv", rows, form, rows, optimize=True)

    inequalities = [
        one - evaluate_squares(points, matrix),
        one - margin - evaluate_squares(limits, inverse),
        one - evaluate_squares(extents, inverse),
        np.eye(width)[1 + 2 * count : -1],
        (one - margin)[None],
    ]
    if (solution := maximize_last_variable(np.vstack(inequalities), blocks)) is None:
        return None
    result = matrix @ np.append(1.0, solution)
    return (result, float(solution[-1])) if np.linalg.eigvalsh(result)[0] > 0 else None
