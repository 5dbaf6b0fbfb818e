"""Shows in exact arithmetic that a point is outside a zonotope, by a separating direction."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from flint import fmpq, fmpq_mat

from progverify.check.plant.reachability.engine import AffineTable
from progverify.domains.exact import (
    ExactNumber,
    approximate_float,
    get_rational_bounds,
    to_exact,
)
from progverify.domains.intervals import Array
from progverify.fuzz.oracle import Disagreement

# Candidate directions are facet normals of projections onto at most this many rows.
_MAX_PROJECTION_SIZE = 4
_NORMALS_PER_SIZE = 48


def _to_rational_matrix(values: Array) -> fmpq_mat:
    return fmpq_mat(*values.shape, list(map(to_exact, values.ravel().tolist())))


def _sample_facet_normals(generators: Array) -> Array:
    """Return directions that are each orthogonal to some columns of `generators`."""
    rng, (row_count, column_count) = np.random.default_rng(0), generators.shape
    normals = [np.empty((0, row_count))]
    for size in range(2, min(row_count, column_count + 1, _MAX_PROJECTION_SIZE) + 1):
        rows = rng.random((_NORMALS_PER_SIZE, row_count)).argsort()[:, :size]
        columns = rng.random((_NORMALS_PER_SIZE, column_count)).argsort()[:, : size - 1]
        null_vectors = np.linalg.svd(generators[rows[:, None], columns[:, :, None]]).Vh[:, -1]
        normals.append(np.zeros((_NORMALS_PER_SIZE, row_count)))
        np.put_along_axis(normals[-1], rows, null_vectors, axis=1)
    return np.vstack(normals)


class Zonotope:
    """Set `index` of `table`. The first `known_count` generators have known values at a point."""

    def __init__(self, table: AffineTable, index: int, known_count: int) -> None:
        self._bounds = table.bounds[:, index].T.tolist()
        centers, errors = table.centers[index], table.errors[index]
        # A row with an infinite error states only its bounds.
        self._rows = np.flatnonzero(errors != math.inf)
        coefficients = np.pad(table.coefficients[index, self._rows], [(0, 0), (0, known_count)])
        self._known_part = np.column_stack([centers[self._rows], coefficients[:, :known_count]])
        free_part = np.hstack([coefficients[:, known_count:], np.diag(errors[self._rows])])
        self._free_part = free_part[:, free_part.any(0)]
        is_finite = np.isfinite(self._known_part).all() and np.isfinite(free_part).all()
        if not (is_finite and (errors >= 0).all()) or np.isnan(self._bounds).any():
            raise Disagreement(f"an affine form is not finite, or has a negative error: {table}")

    @cached_property
    def _rational_parts(self) -> tuple[fmpq_mat, fmpq_mat, list[fmpq]]:
        """The known part, the free part, and the extent of each row of the free part."""
        free_part = _to_rational_matrix(self._free_part)
        extents = [sum(map(abs, row), fmpq(0)) for row in free_part.tolist()]
        return _to_rational_matrix(self._known_part), free_part, extents

    @cached_property
    def _directions(self) -> Array:
        """Candidate directions, scaled so that the free part extends about 1 along each."""
        scales = 1 / np.maximum(abs(self._free_part).sum(1), 1e-150)
        generators = self._free_part * scales[:, None]
        normals = _sample_facet_normals(generators)
        return normals * scales / (abs(normals @ generators).sum(1, keepdims=True) + 1e-15)

    def find_separation(self, noise: Sequence[fmpq], point: Sequence[ExactNumber]) -> str | None:
        """Say why `point` is outside, where the known generators are `noise`; None if it is not."""
        enclosures = list(map(get_rational_bounds, point))
        for row, ((low, high), bounds) in enumerate(zip(enclosures, self._bounds, strict=True)):
            is_above_low = bounds[0] == -math.inf or (
                bounds[0] < math.inf and to_exact(bounds[0]) <= high
            )
            is_below_high = bounds[1] == math.inf or (
                bounds[1] > -math.inf and low <= to_exact(bounds[1])
            )
            if not (is_above_low and is_below_high):
                return f"value {row} is outside the bounds {bounds}"
        known_part, free_part, extents = self._rational_parts
        centers = (known_part * fmpq_mat(len(noise) + 1, 1, [1, *noise])).entries()
        offsets, radii = [], []
        for row, center, extent in zip(self._rows.tolist(), centers, extents, strict=True):
            low, high = enclosures[row]
            offsets.append((low + high) / 2 - center)
            radii.append((high - low) / 2)
            if (excess := abs(offsets[-1]) - radii[-1] - extent) > 0:
                return f"value {row} is {approximate_float(excess):.3g} outside its affine form"
        if not len(self._directions):
            return None
        distances = abs(self._directions @ list(map(approximate_float, offsets)))
        direction = self._directions[np.argmax(distances)]
        weights = _to_rational_matrix(direction[None])
        excess = abs((weights * fmpq_mat(len(offsets), 1, offsets))[0, 0])
        excess -= sum(abs(w) * radius for w, radius in zip(weights.entries(), radii, strict=True))
        if excess > sum(map(abs, (weights * free_part).entries())):
            return f"they are outside the zonotope along {direction} of the values {self._rows}"
        return None


def split_zonotopes(table: AffineTable, known_count: int) -> list[Zonotope]:
    return [Zonotope(table, index, known_count) for index in range(len(table.centers))]


def assert_contained(
    description: str,
    zonotopes: Sequence[Zonotope],
    noise: Sequence[fmpq],
    point: Sequence[ExactNumber],
) -> None:
    """Raise `Disagreement` if every one of `zonotopes` is separated from `point`."""
    reasons = []
    for zonotope in zonotopes:
        if (reason := zonotope.find_separation(noise, point)) is None:
            return
        reasons.append(reason)
    raise Disagreement(
        f"{description} {list(map(approximate_float, point))} where the generators are "
        f"{list(map(approximate_float, noise))}, but {'; '.join(reasons[:4]) or 'no set is left'}"
    )
