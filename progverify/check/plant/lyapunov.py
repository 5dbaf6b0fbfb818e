"""Checks a quadratic Lyapunov function: runs descend through its level sets to an invariant one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import InvariantEllipsoid
from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.ellipsoid import Ellipsoid
from progverify.check.plant.reachability.engine import AffineTable
from progverify.check.plant.step_relaxation import StepRelaxer
from progverify.domains import intervals
from progverify.domains.intervals import ROUND_UP_FACTOR, Array, Interval

MAX_DIMENSION, MAX_PIECES, MAX_STAGES, MAX_STAGE_STEPS = 40, 4_096, 256, 10_000
_MAX_ZOOM = 2.0**64


@dataclass(frozen=True)
class EllipsoidRegion:
    """The states in `ellipsoid` that have a z no longer than `radii`, whose last entry persists."""

    ellipsoid: Ellipsoid
    radii: Sequence[float]

    def contains_sets(self, variables: AffineTable, elapsed_steps: int) -> bool:
        radius = self.radii[min(elapsed_steps, len(self.radii) - 1)]
        return self.ellipsoid.contains_sets(variables, radius)


@dataclass(frozen=True)
class GrowthBound:
    """A step from an ellipsoid takes z to at most the greatest of gains*|z| + offsets."""

    gains: Array
    offsets: Array
    may_fail: bool

    def bound_next_length(self, length: float) -> float:
        """The result may be NaN."""
        return float((self.gains * length + self.offsets).max(initial=0.0)) * ROUND_UP_FACTOR


def bound_growth(
    ellipsoid: Ellipsoid,
    splitter: CaseSplitter,
    piece_cuts: list[Interval],
    steps: tuple[float, float],
) -> GrowthBound:
    """Bound the steps whose numbers are within `steps`."""
    relaxed = (
        ellipsoid.relax_piece(splitter, splitter.restrict_steps(cuts, steps)) for cuts in piece_cuts
    )
    pieces = list(filter(None, relaxed))
    gains, offsets = np.reshape(list(map(ellipsoid.bound_growth, pieces)), (-1, 2)).T
    return GrowthBound(gains, offsets, any(piece.step.may_fail for piece in pieces))


def list_piece_cuts(
    splitter: CaseSplitter, splits: Iterable[tuple[int, int, float]]
) -> list[Interval]:
    """Return the bounds that define each piece. The pieces cover all values for any `splits`."""
    pieces = [np.tile(intervals.UNBOUNDED, len(splitter.terms))]
    for index, term_index, value in splits:
        if not 0 <= index < len(pieces) < MAX_PIECES:
            raise EvidenceRejectedError(
                f"a split names a piece that does not exist, or there are over {MAX_PIECES:,}"
            )
        pieces[index], upper_part = splitter.split_bounds(pieces[index], term_index, value)
        pieces.append(upper_part)
    return pieces


def _validate_ellipsoid(proof: InvariantEllipsoid, state_count: int) -> None:
    dimension = len(proof.variables)
    if not (
        0 < dimension <= MAX_DIMENSION
        and len(set(proof.variables) & set(range(state_count))) == dimension
        and {len(proof.center), len(proof.shape), *map(len, proof.shape)} == {dimension}
    ):
        raise EvidenceRejectedError(
            f"an ellipsoid needs 1 to {MAX_DIMENSION} distinct states, with a center and a shape"
        )
    if not (np.isfinite(proof.center).all() and np.isfinite(proof.shape).all()):
        raise EvidenceRejectedError("the ellipsoid is not finite")
    if len(proof.stages) > MAX_STAGES or not all(
        0 < step_count <= MAX_STAGE_STEPS and 1 <= zoom <= _MAX_ZOOM
        for step_count, zoom in proof.stages
    ):
        raise EvidenceRejectedError("the stages of the ellipsoid are out of range")


@np.errstate(all="ignore")
def check_invariant_ellipsoid(
    relaxer: StepRelaxer, proof: InvariantEllipsoid, first_step: int
) -> EllipsoidRegion:
    """The states outside the ellipsoid are within the bounds of the interval analysis."""
    _validate_ellipsoid(proof, relaxer.dimension)
    geometry = (
        np.array(proof.variables),
        np.array(proof.center, float),
        np.array(proof.shape, float),
    )
    splitter = CaseSplitter(relaxer)
    piece_cuts = list_piece_cuts(splitter, proof.splits)
    radii: list[float] = []
    zoom = 1.0
    # The last stage is for ever: one step from all of its ellipsoid ends within it.
    for index, (step_count, next_zoom) in enumerate([*proof.stages, (1, 0.0)]):
        step, is_last = first_step + len(radii), index == len(proof.stages)
        steps = step, math.inf if is_last else step + step_count - 1
        growth = bound_growth(Ellipsoid(relaxer, *geometry, zoom), splitter, piece_cuts, steps)
        if growth.may_fail:
            raise EvidenceRejectedError("a failure is not ruled out within the ellipsoid")
        length = 1.0
        for _ in range(step_count):
            radii.append(length / zoom / ROUND_UP_FACTOR)
            if not (length := growth.bound_next_length(length)) <= 1:
                raise EvidenceRejectedError("the ellipsoid is not shown to be invariant")
        if not length * (next_zoom / zoom) * ROUND_UP_FACTOR <= 1:
            raise EvidenceRejectedError("runs are not shown to reach the next ellipsoid in time")
        zoom = next_zoom
    return EllipsoidRegion(Ellipsoid(relaxer, *geometry), radii)
