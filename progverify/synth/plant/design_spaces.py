"""Coordinates for the holes of a tree, in which a standard normal sample is a plausible design."""

from abc import ABC, abstractmethod

import numpy as np

from progverify.domains.intervals import Array
from progverify.transforms.holes import ControllerTree, collect_holes

# The decimal exponents of the magnitudes that are sampled for a hole with no range. For one with a
# range, magnitudes are sampled up to its largest, and over as many decades as this.
_UNBOUNDED_EXPONENTS, _BOUNDED_DECADES = (-2.5, 2.0), 5.0
# A hole's coordinate is logarithmic, but linear below these fractions of its value and its scale.
_LINEAR_VALUE_FRACTION, _LINEAR_SCALE_FRACTION = 0.5, 0.05
# A scale from a very wide range is reduced to this multiple of the value.
_MAX_SCALE_RATIO = 100.0
# The step of a hole's coordinate, as a fraction of its value and at most of its range.
_RELATIVE_STEP, _MAX_RANGE_STEP = 0.5, 0.25


class DesignSpace(ABC):
    tree: ControllerTree
    dimension: int

    @abstractmethod
    def compute_designs(self, points: Array) -> tuple[Array, Array]:
        """Return a row of hole values for each of `points`, and a penalty for each.

        The penalty estimates how hard the design is to prove, in units of log margin.
        """

    def sample_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return the points among which a search selects its start. The first is the origin."""
        return rng.standard_normal((count, self.dimension)) * (np.arange(count) > 0)[:, None]


class LocalSpace(DesignSpace):
    """The neighborhood of the hole values of `tree`. A value may change magnitude and sign."""

    def __init__(self, tree: ControllerTree) -> None:
        holes = collect_holes(tree)
        self.tree, self.dimension = tree, len(holes)
        self._bounds = np.array([[hole.low for hole in holes], [hole.high for hole in holes]])
        self._values = values = np.array([hole.value for hole in holes])
        scales = np.array(
            [min(hole.scale, _MAX_SCALE_RATIO * abs(hole.value) or hole.scale) for hole in holes]
        )
        self._linear_scales = np.hypot(
            _LINEAR_VALUE_FRACTION * values, _LINEAR_SCALE_FRACTION * scales
        )
        self._origin = np.arcsinh(values / self._linear_scales)
        relative_ranges = np.ptp(self._bounds, axis=0) / np.hypot(values, self._linear_scales)
        self._steps = np.minimum(_RELATIVE_STEP, _MAX_RANGE_STEP * relative_ranges)

    def compute_designs(self, points: Array) -> tuple[Array, Array]:
        # Coordinates are reflected at the bounds. Clipping would leave a plateau beyond each.
        low, high = np.arcsinh(self._bounds / self._linear_scales)
        offsets = np.mod(self._origin + self._steps * points - low, 2 * (high - low) + 1e-300)
        values = self._linear_scales * np.sinh(high - abs(offsets - (high - low)))
        return np.where(points == 0, self._values, values), np.zeros(len(points))


def sample_hole_values(tree: ControllerTree, count: int, rng: np.random.Generator) -> Array:
    """Sample `count` completions of a sketch, whose values may be of any order of magnitude."""
    # The gains of one loop usually have the same sign.
    shared_signs = np.where(rng.random(count) < 0.5, rng.choice((-1.0, 1.0), count), 0.0)
    is_uniform, columns = rng.random(count) < 0.5, []
    for hole in collect_holes(tree):
        signs = np.where(shared_signs, shared_signs, rng.choice((-1.0, 1.0), count))
        if not hole.bounds:
            columns.append(signs * 10 ** rng.uniform(*_UNBOUNDED_EXPONENTS, count))
            continue
        nearest_to_zero = min(max(0.0, hole.low), hole.high)
        is_upward = (hole.low >= 0) | ((signs > 0) & (hole.high > 0))
        extents = np.where(is_upward, hole.high, hole.low) - nearest_to_zero
        log_uniform = 10 ** rng.uniform(-_BOUNDED_DECADES, 0, count)
        fractions = np.where(is_uniform, rng.random(count), log_uniform)
        columns.append(nearest_to_zero + extents * fractions)
    return np.array(columns).T
