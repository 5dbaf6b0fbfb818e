"""Checks a peak-to-peak (L1-norm) bound: that assumed bounds on some terms are inductive.

While the bounds hold, one step is linear plus bounded noise. In coordinates e that put the box
within [-1, 1], e' = A e + b + noise, and each bounded term is w e + d + noise. So at step t the
term is w A^j times the e of j steps before, plus the noise of the steps between. It is within its
bounds if that is so with j = t and e the initial state, for every t below K; and, for every later
t, with j = K and e anywhere in the box. Strong induction on t, and on the order of the terms within
a step, then covers every step. K is at most the proof's `step_count`.

The rows w A^j are computed in float64. Their residual multiplies an e of magnitude at most
1, so it counts as additional noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PeakBoundUnion, PeakToPeakBound
from progverify.check.plant.flowpipe import convert_box_to_array
from progverify.check.plant.reachability.engine import AffineTable
from progverify.check.plant.step_relaxation import (
    SUM_RELATIVE_ERROR,
    FormRows,
    LinearStep,
    StepRelaxer,
    fold_axis_generators,
    is_within_bounds,
    normalize_rows,
    select_rows,
)
from progverify.domains import intervals
from progverify.domains.intervals import ROUND_UP_FACTOR, Array, Interval
from progverify.model.plant.obligations import PlantObligation

MAX_STEPS, MAX_CASES = 20_000, 256
# The rows w A^j are processed in blocks of about this many float64 entries (256 KiB).
_BLOCK_ENTRIES, _MAX_BLOCK_LENGTH = 2**15, 256
# The sum ends early once every row has decayed to this fraction of its initial norm.
_NEGLIGIBLE_DECAY = 2.0**-16


@dataclass(frozen=True)
class PeakAnalysis:
    """`derived_bounds` has an interval for each term, which holds if the assumed bounds do."""

    derived_bounds: Interval
    may_fail: bool

    def is_within(self, bounds: Interval) -> bool:
        return is_within_bounds(self.derived_bounds, bounds)


@dataclass(frozen=True)
class PeakRegion:
    """The states from which the terms stay within `bounds` for ever. `step` assumes `bounds`."""

    bounds: Interval
    step: LinearStep
    step_count: int
    state_indices: Array

    @np.errstate(all="ignore")
    def analyze_runs(self, initial_state: FormRows) -> PeakAnalysis:
        """Derive bounds for the runs that start in the zonotope `initial_state`."""
        step, dimension = self.step, len(self.state_indices)
        output_bounds = _bound_outputs(
            step.outputs,
            fold_axis_generators(
                normalize_rows(step.next_state, step.center, step.scale), dimension
            ),
            fold_axis_generators(normalize_rows(initial_state, step.center, step.scale), 0),
            dimension,
            self.step_count,
        )
        return PeakAnalysis(step.collect_bounds(output_bounds), step.may_fail)

    def _contains_zonotope(self, rows: FormRows) -> bool:
        return self.analyze_runs(rows).is_within(self.bounds)

    def contains_sets(self, variables: AffineTable) -> bool:
        hull = intervals.reduce_hull(variables.bounds[:, :, self.state_indices])
        if not is_within_bounds(hull, self.bounds[:, : len(self.state_indices)]):
            return False
        center, radius = intervals.to_midpoint_radius(hull)
        return self._contains_zonotope((center, np.zeros((len(center), 0)), radius)) or all(
            self._contains_zonotope(select_rows(variables, index, self.state_indices))
            for index in range(len(variables.centers))
        )


@dataclass(frozen=True)
class PeakRegionUnion:
    regions: list[PeakRegion]

    def contains_sets(self, variables: AffineTable, elapsed_steps: int) -> bool:
        return any(region.contains_sets(variables) for region in self.regions)


def assume_peak_bounds(relaxer: StepRelaxer, bounds: Interval, step_count: int) -> PeakRegion:
    if not 0 < step_count <= MAX_STEPS:
        raise EvidenceRejectedError(f"a peak bound needs 1 to {MAX_STEPS:,} steps")
    # A term with no assumed bounds needs no derived ones.
    step = relaxer.relax_step(bounds, np.isfinite(bounds).any(0))
    return PeakRegion(bounds, step, step_count, relaxer.state_indices)


def _check_peak_region(relaxer: StepRelaxer, proof: PeakToPeakBound) -> PeakRegion:
    bounds = convert_box_to_array(relaxer.terms, proof.bounds)
    region = assume_peak_bounds(relaxer, bounds, proof.step_count)
    if region.step.may_fail:
        raise EvidenceRejectedError("a failure is not ruled out within the bounds")
    return region


def check_peak_bound_union(relaxer: StepRelaxer, proof: PeakBoundUnion) -> PeakRegionUnion:
    """Return regions from which no run fails."""
    if len(proof.cases) > MAX_CASES:
        raise EvidenceRejectedError(f"there are more than {MAX_CASES} peak bounds")
    regions = [_check_peak_region(relaxer, case) for case in proof.cases]
    for region in regions:
        # `contains_sets` tests the bounds of each param, which then never changes.
        region.step.direct_bounds[:, relaxer.is_param] = region.bounds[:, relaxer.is_param]
    return PeakRegionUnion(regions)


def check_peak_to_peak_bound(obligation: PlantObligation, proof: PeakToPeakBound) -> None:
    relaxer = StepRelaxer(obligation)
    region = _check_peak_region(relaxer, proof)
    if not region.analyze_runs(relaxer.initial_state).is_within(region.bounds):
        raise EvidenceRejectedError("the bounds are not shown to be inductive")


class PeakAnalyzer(StepRelaxer):
    """Derives bounds on `terms` from assumed ones, for the runs from `initial_state`."""

    def compute_peak_bounds(self, bounds: Interval, step_count: int) -> PeakAnalysis:
        return assume_peak_bounds(self, bounds, step_count).analyze_runs(self.initial_state)


def _iter_row_blocks(
    first: Array, matrix: Array, count: int, block_length: int
) -> Iterator[tuple[Array, Array]]:
    """Yield about `first @ matrix^j` for each j below `count`, stacked `block_length` at a time.

    With each row comes the L1 distance from its float64 product with `matrix` to the next row.
    """
    powers = [matrix]
    while 2 ** len(powers) < block_length:
        powers.append(powers[-1] @ powers[-1])
    current = first
    for offset in range(0, count, block_length):
        length, block = min(block_length, count - offset), current
        for power in powers:
            block = np.concatenate([block, block[: length * len(first) - len(block)] @ power])
        products = block @ matrix
        current = products[-len(first) :]
        defects = abs(np.concatenate([block[len(first) :], current]) - products).sum(1)
        yield block.reshape(length, *first.shape), defects.reshape(length, -1) * ROUND_UP_FACTOR


def _apply_rows(rows: Array, table: FormRows, first_noise: int) -> tuple[Array, Array]:
    """Return the center and radius of each w A^j times `table`, from column `first_noise` on."""
    constants, coefficients, errors = table
    magnitudes = abs(constants) + abs(coefficients).sum(1) + errors
    shape, rows = rows.shape[:2], rows.reshape(-1, rows.shape[2])
    radius = abs(rows @ coefficients[:, first_noise:]).sum(1)
    radius = radius + abs(rows) @ (errors + SUM_RELATIVE_ERROR * magnitudes)
    # Each rounding may also underflow.
    radius = radius * ROUND_UP_FACTOR + 1e-280 * (1 + magnitudes.sum())
    return (rows @ constants).reshape(shape), radius.reshape(shape)


def _bound_outputs(
    outputs: FormRows,
    next_state: FormRows,
    initial_state: FormRows,
    dimension: int,
    step_count: int,
) -> Interval:
    """Bound `outputs` at every step, from up to `step_count` steps of the impulse response."""
    matrix = np.ascontiguousarray(next_state[1][:, :dimension])
    entries_per_step = len(outputs[0]) * max(next_state[1].shape[1], initial_state[1].shape[1])
    block_length = min(max(_BLOCK_ENTRIES // entries_per_step, 1), _MAX_BLOCK_LENGTH)
    blocks = []
    negligible_norms = _NEGLIGIBLE_DECAY * abs(outputs[1][:, :dimension]).sum(1)
    first_rows = outputs[1][:, :dimension]
    for rows, defects in _iter_row_blocks(first_rows, matrix, step_count + 1, block_length):
        shift, noise_radius = _apply_rows(rows, next_state, dimension)
        blocks.append((shift, noise_radius + defects, *_apply_rows(rows, initial_state, 0)))
        last_rows = rows[-1]
        if len(blocks) > 1 and (abs(last_rows).sum(1) <= negligible_norms).all():
            break
    shifts, noise_radii, initial_centers, initial_radii = map(
        np.concatenate, zip(*blocks, strict=True)
    )
    shifts, noise_radii = shifts[:-1], noise_radii[:-1]
    output_noise = abs(outputs[1][:, dimension:]).sum(1) + outputs[2]
    centers = np.cumsum([outputs[0], *shifts], axis=0)
    radii = np.cumsum([output_noise, *noise_radii], axis=0) + SUM_RELATIVE_ERROR * np.cumsum(
        abs(np.array([outputs[0], *shifts])), axis=0
    )
    initial_centers[-1], initial_radii[-1] = 0.0, abs(last_rows).sum(1)
    centers, radii = centers + initial_centers, (radii + initial_radii) * ROUND_UP_FACTOR**2
    radii = radii + 2.0**-50 * (abs(centers) + abs(initial_centers) + radii)
    derived_bounds = np.array([(centers - radii).min(0), (centers + radii).max(0)])
    return np.where(np.isfinite(derived_bounds).all(0), derived_bounds, intervals.UNBOUNDED)
