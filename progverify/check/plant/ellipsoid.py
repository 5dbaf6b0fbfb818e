"""An ellipsoid of states, and how far one step can move them from its center.

The ellipsoid is cut into pieces. On each, a step maps z to F (1, z) plus noise, in coordinates z in
which the ellipsoid is the unit ball, and the S-procedure bounds the length of F (1, z). So
saturation is handled exactly, and a scheduled or uncertain gain by many narrow pieces.
"""

from dataclasses import dataclass

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.reachability.engine import AffineTable
from progverify.check.plant.s_procedure import BallImage
from progverify.check.plant.step_relaxation import (
    SUM_RELATIVE_ERROR,
    FormRows,
    LinearStep,
    StepRelaxer,
    fold_axis_generators,
    multiply_rows,
    normalize_rows,
    select_rows,
)
from progverify.domains import intervals
from progverify.domains.intervals import ROUND_UP_FACTOR, Array, Interval


def bound_length(rows: FormRows) -> float:
    """An upper bound on the Euclidean length of a vector of forms, or NaN."""
    columns = np.column_stack([rows[0], rows[1]])
    magnitudes = abs(columns).sum(1)
    square = abs(columns.T @ columns).sum() + SUM_RELATIVE_ERROR * (magnitudes @ magnitudes)
    return float(np.sqrt(square + 1e-280) + _bound_row_lengths(rows[2])) * ROUND_UP_FACTOR**2


def _bound_row_lengths(matrix: Array) -> Array:
    return np.sqrt((matrix * matrix).sum(-1) + 1e-280) * ROUND_UP_FACTOR


def _enclose_balls(centers: Array, radii: Array) -> Interval:
    bounds = intervals.round_outward(centers + intervals.OUTWARD_SIGNS * radii * ROUND_UP_FACTOR)
    return np.where(np.isfinite(bounds).all(0), bounds, intervals.UNBOUNDED)


@dataclass(frozen=True)
class RelaxedPiece:
    """`bounds` hold for the split terms on the piece, and `step` relies on them."""

    bounds: Interval
    step: LinearStep
    image: BallImage
    # The generators of the noise in the next z, and a bound on its length.
    noise: Array
    noise_length: float


class Ellipsoid:
    """The x = center + shape @ z / zoom for which z is no longer than 1. It can be pickled."""

    @np.errstate(all="ignore")
    def __init__(
        self, relaxer: StepRelaxer, variables: Array, center: Array, shape: Array, zoom: float = 1.0
    ) -> None:
        """`variables` gives the index of each entry of x among the numeric states."""
        self.variables, self.center, self.shape = variables, center, shape / zoom
        self._shape_errors = abs(self.shape).sum(1) * 2.0**-51 + 1e-300
        self._zooms = np.full(len(center), zoom)
        self._rows = relaxer.state_indices[variables]
        try:
            self._inverse = np.linalg.inv(shape)
        except np.linalg.LinAlgError:
            raise EvidenceRejectedError("the shape of the ellipsoid is singular") from None
        _, product, errors = multiply_rows(self._inverse, (0 * center, shape, 0 * center))
        defect = (abs(product - np.eye(len(shape))).sum() + errors.sum()) * ROUND_UP_FACTOR
        if not defect < 0.5:
            raise EvidenceRejectedError("the shape of the ellipsoid is nearly singular")
        # `_convert_to_ball` gives a vector that is at least this many times as long as z.
        self._max_length = 1 - defect - 2.0**-50

    def _convert_to_ball(self, rows: FormRows) -> FormRows:
        """Enclose `zoom * _inverse @ (x - center)`, which is about z, given forms of x."""
        constants, coefficients, errors = normalize_rows(rows, self.center, self._zooms)
        coefficients = np.hstack([coefficients, np.diag(errors)])
        return multiply_rows(self._inverse, (constants, coefficients, 0 * errors))

    @np.errstate(all="ignore")
    def contains_sets(self, variables: AffineTable, radius: float) -> bool:
        """Whether z is no longer than `radius` in each reach set."""
        return all(
            bound_length(self._convert_to_ball(select_rows(variables, index, self._rows)))
            <= radius * self._max_length / ROUND_UP_FACTOR
            for index in range(len(variables.centers))
        )

    def substitute_coordinates(self, step: LinearStep, rows: FormRows) -> FormRows:
        """Rewrite forms of `step` so that their first generators are z, and the others noise."""
        variables = self.variables
        states = self.center, self.shape, self._shape_errors
        coordinates = normalize_rows(states, step.center[variables], step.scale[variables])
        shifts, slopes, errors = multiply_rows(rows[1][:, variables], coordinates)
        constants = rows[0] + shifts
        errors = (errors + rows[2] + abs(constants) * 2.0**-52) * ROUND_UP_FACTOR
        return constants, np.hstack([slopes, np.delete(rows[1], variables, axis=1)]), errors

    def linearize_outputs(self, step: LinearStep) -> FormRows:
        """The outputs as functions of z, with all their noise in the errors."""
        constants, coefficients, errors = self.substitute_coordinates(step, step.outputs)
        slopes, noise = np.hsplit(coefficients, [len(self.variables)])
        return constants, slopes, (errors + abs(noise).sum(1)) * ROUND_UP_FACTOR

    def _derive_bounds(self, step: LinearStep) -> Interval:
        constants, slopes, errors = self.linearize_outputs(step)
        return step.collect_bounds(_enclose_balls(constants, _bound_row_lengths(slopes) + errors))

    @np.errstate(all="ignore")
    def relax_piece(self, splitter: CaseSplitter, cuts: Interval) -> RelaxedPiece | None:
        """Relax a step from where the split terms are within `cuts`, or return None if nowhere."""
        dimension, bounds = len(self.variables), splitter.invariant_bounds.copy()
        extents = _enclose_balls(self.center, _bound_row_lengths(self.shape) + self._shape_errors)
        bounds[:, self.variables] = intervals.intersect(bounds[:, self.variables], extents)
        bounds = intervals.intersect(bounds, cuts)
        if splitter.is_empty(bounds):
            return None
        # The first relaxation bounds the terms over the ellipsoid, which is smaller than its box.
        bounds = splitter.narrow_bounds(bounds, self._derive_bounds(splitter.relax_case(bounds)))
        if splitter.is_empty(bounds):
            return None
        step = splitter.relax_case(bounds)
        is_cut = np.isfinite(cuts).any(0)[step.output_indices]
        constants, slopes, errors = (part[is_cut] for part in self.linearize_outputs(step))
        low, high = bounds[:, step.output_indices[is_cut]]
        # Each slab is a pair of affine functions of z that are non-negative on the piece.
        gaps = np.array([constants - low, high - constants])
        gaps = gaps + (errors + (abs(gaps) + errors) * 2.0**-50)
        slabs = np.concatenate([gaps[:, :, None], np.array([slopes, -slopes])], 2).swapaxes(0, 1)
        constants, coefficients, errors = (part[self.variables] for part in step.next_state)
        next_rows = self.substitute_coordinates(step, (constants, coefficients, errors))
        constants, coefficients, errors = self._convert_to_ball(
            fold_axis_generators(next_rows, dimension)
        )
        slopes, noise = np.hsplit(coefficients, [dimension])
        noise_length = bound_length((0 * constants, noise, errors))
        matrix = np.column_stack([constants, slopes])
        image = BallImage(matrix, slabs[np.isfinite(slabs).all((1, 2))], 1 - noise_length)
        return RelaxedPiece(bounds, step, image, noise, noise_length)

    def bound_growth(self, piece: RelaxedPiece) -> tuple[float, float]:
        """After a step from `piece`, z is no longer than gain*|z| + offset. Return those two."""
        gain, offset = piece.image.bound_growth()
        factor = ROUND_UP_FACTOR / self._max_length
        return gain * factor, (offset + piece.noise_length) * factor
