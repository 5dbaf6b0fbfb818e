"""The S-procedure: bounds the length of an affine function on a ball that is cut by slabs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from flint import fmpq_mat

from progverify.check.plant.semidefinite import (
    is_positive_definite,
    maximize_last_variable,
    to_rational_matrix,
)
from progverify.domains.intervals import Array

# Numerical estimates are widened by this much, so that the exact check accepts them.
_SLACK = 1e-9


def _square_matrix(matrix: Array) -> fmpq_mat:
    """The exact product of the transpose of `matrix` and `matrix`."""
    rational = to_rational_matrix(matrix)
    return rational.transpose() * rational


def build_slab_forms(slabs: Array) -> Array:
    """The symmetric matrix of the product of each slab's two functions, along the last axis."""
    products = np.einsum("si,sj->ijs", slabs[:, 0], slabs[:, 1])
    return products + products.swapaxes(0, 1)


@dataclass(frozen=True)
class BallImage:
    """The vectors `matrix @ v`, for each v = (1, *z) in a set.

    In that set z has a length of at most 1, and `slabs @ v` is non-negative. Each of `slabs` has
    two rows. The slabs are used only if the vectors may be longer than `radius` without them.
    """

    matrix: Array
    slabs: Array
    radius: float

    @cached_property
    def _search_result(self) -> tuple[float, float, Array | None]:
        """A gain and an offset as in `bound_growth`, and multipliers for the ball and each slab."""
        if not (np.isfinite(self.matrix).all() and np.isfinite(self.slabs).all()):
            return 0.0, np.inf, None
        gain = float(np.linalg.norm(self.matrix[:, 1:], 2)) + _SLACK
        offset = float(np.linalg.norm(self.matrix[:, 0])) + _SLACK
        if gain + offset < self.radius:
            return gain, offset, None
        # The variables are the multipliers and the negated square of the length.
        size = self.matrix.shape[1]
        corner = np.diag(np.eye(size)[0])
        block = np.dstack(
            [
                -self.matrix.T @ self.matrix - 100 * _SLACK * np.eye(size),
                np.eye(size) - 2 * corner,
                -build_slab_forms(self.slabs),
                -corner,
            ]
        )
        inequalities = np.eye(len(self.slabs) + 3)[1:]
        inequalities[-1] *= -1
        if (solution := maximize_last_variable(inequalities, [block])) is None:
            return gain, offset, None
        return 0.0, float(np.sqrt(abs(solution[-1]))), np.maximum(solution[:-1], 0.0)

    def estimate_excess(self) -> float:
        """How much longer than `radius` a vector may be. It proves nothing."""
        gain, offset, _ = self._search_result
        return float(np.nan_to_num(gain + offset - self.radius, nan=np.inf))

    def bound_growth(self) -> tuple[float, float]:
        """Return a gain and an offset for which no vector is longer than gain*|z| + offset.

        They are checked in exact arithmetic. If that fails, the offset is infinite.
        """
        gain, offset, multipliers = self._search_result
        if not gain + offset < np.inf:
            return 0.0, np.inf
        if multipliers is None:
            constants, slopes = np.hsplit(self.matrix, [1])
            forms = [
                _square_matrix(np.array([[offset]])) - _square_matrix(constants),
                _square_matrix(gain * np.eye(slopes.shape[1])) - _square_matrix(slopes),
            ]
        else:
            forms = [self._build_certificate_form(offset, multipliers)]
        return (gain, offset) if all(map(is_positive_definite, forms)) else (0.0, np.inf)

    def _build_certificate_form(self, length: float, multipliers: Array) -> fmpq_mat:
        """Return length^2 - |matrix @ v|^2 as a quadratic form in v, less some non-negative ones.

        Those are the multiples of 1 - |z|^2 and of the product of each slab's functions.
        """
        size = self.matrix.shape[1]
        form = _square_matrix(length * np.eye(1, size)) - _square_matrix(self.matrix)
        form -= to_rational_matrix(np.diag([multipliers[0]] + [-multipliers[0]] * (size - 1)))
        if len(self.slabs):
            lower, upper = map(to_rational_matrix, self.slabs.swapaxes(0, 1))
            products = lower.transpose() * to_rational_matrix(np.diag(multipliers[1:])) * upper
            form -= products + products.transpose()
        return form
