"""Piecewise affine abstraction: within a box, the step is one of finitely many affine maps.

A state is `center + radius * x`, and all results are in the coordinates x, within [-1, 1]^n. The
reachability kernels evaluate the step for each outcome of each comparison, extremum and `sign`.
Inputs, rounding and linearization errors become noise in the maps and slack in the guards.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Box
from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.polyhedra.simplex import UNDERFLOW_ERROR, create_axis_normals, is_empty
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.engine import AffineTable, ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.check.plant.reachability.transitions import (
    ASSUMPTION,
    FINAL_VIOLATION,
    SAFE,
    STOP,
    VIOLATION,
)
from progverify.domains import intervals
from progverify.domains.intervals import ROUND_UP_FACTOR, Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term

MAX_DIMENSION = 12
# The regions that one enumeration may evaluate, including those that it splits further.
_MAX_REGIONS = 8_192
_GENERATOR_COUNT = 16
# Covers a few roundings of each entry of a form, as a fraction of the entries' total magnitude.
_ROUNDING_ERROR = 2.0**-48


@dataclass(frozen=True)
class AffineMap:
    """Maps x to `matrix @ x + shift + noise @ w`, for some w with entries in [-1, 1]."""

    matrix: Array
    shift: Array
    noise: Array


@dataclass(frozen=True)
class Region:
    """The steps from the box on which each node in `outcomes` and `operand_bounds` is within them.

    Their states satisfy `normals @ x <= offsets`, whose first rows are the axis normals.
    """

    normals: Array
    offsets: Array
    outcomes: dict[int, tuple[float, float]]
    operand_bounds: dict[int, tuple[float, float]]


@dataclass(frozen=True)
class Piece:
    region: Region
    step: AffineMap
    # Pieces with the same dynamics share a mode. Any numbering is sound.
    mode: int


def list_coordinate_terms(obligation: PlantObligation) -> list[Term]:
    """Return the state terms that can change. The others count as inputs, within their bounds."""
    system = obligation.system
    return [term for term in obligation.state_terms if system.get_next_term(term) is not term]


class PiecewiseAbstraction:
    """`box` has an interval for each term of `list_coordinate_terms`."""

    @np.errstate(all="ignore")
    def __init__(self, obligation: PlantObligation, box: Box) -> None:
        terms, variables = list_coordinate_terms(obligation), list_variables(obligation)
        self.dimension = len(terms)
        if not 0 < self.dimension <= MAX_DIMENSION:
            raise EvidenceRejectedError(f"polyhedra need 1 to {MAX_DIMENSION} state variables")
        self.center, self.radius = intervals.to_midpoint_radius(
            np.array(box, float).reshape(-1, 2).T
        )
        is_moderate = (self.radius > 2.0**-200) & (abs(self.center) + self.radius < 2.0**200)
        if len(box) != self.dimension or not is_moderate.all():
            raise EvidenceRejectedError("the box does not give each variable a finite interval")
        self._unsafe_regions: dict[bool, list[Region]] = {}
        # The variable, and so the generator, of each coordinate.
        self._indices = np.array([variables.index(term) for term in terms])
        self._model = compile_reach_model(obligation, terms, expands_extrema=True)
        self._sets = ReachSets(self._model, _GENERATOR_COUNT)
        # Its bounds on the inputs apply at every step.
        self._variable_box, _ = compute_initial_box(obligation, variables)
        self._sets.load_boxes(self._variable_box[:, None], is_first_step=True)
        # The initial states are the image of any point.
        self.initial_set = self._to_affine_map(self._sets.observe_terms(), reads_state=False)
        for index, term in enumerate(obligation.state_terms):
            self._variable_box[:, [index]] = obligation.analysis.invariant_bounds.get_interval(term)
        cube = intervals.round_outward(self.center + intervals.OUTWARD_SIGNS * self.radius)
        is_numeric = self._model.is_numeric[self._indices]
        self._variable_box[:, self._indices] = np.where(is_numeric, cube, [[0.0], [1.0]])
        centers, radii = intervals.to_midpoint_radius(self._variable_box)
        centers[self._indices[is_numeric]] = self.center[is_numeric]
        radii[self._indices[is_numeric]] = self.radius[is_numeric]
        self._balls = centers, radii, np.zeros_like(radii)

    def _select_generators(self, table: AffineTable) -> tuple[Array, Array]:
        """Return the coefficients of the coordinates in `table`, and those of other generators."""
        coefficients = np.pad(table.coefficients[0], [(0, 0), (0, self._variable_box.shape[1])])
        others = np.delete(coefficients, self._indices, axis=1)
        return coefficients[:, self._indices], others[:, others.any(0)]

    def _to_affine_map(self, table: AffineTable, reads_state: bool) -> AffineMap:
        """Enclose the coordinates of the states in `table`."""
        # The form of an assumed boolean says less than its bounds.
        low, high = table.bounds[:, 0]
        is_point = (low == high) & np.isfinite(low)
        matrix, noise = (
            np.where(is_point[:, None], 0.0, part) / self.radius[:, None]
            for part in self._select_generators(table)
        )
        shift = (np.where(is_point, low, table.centers[0]) - self.center) / self.radius
        errors = np.where(is_point, 0.0, table.errors[0]) / self.radius
        magnitudes = abs(shift) + abs(matrix).sum(1) + abs(noise).sum(1)
        errors += magnitudes * _ROUNDING_ERROR + UNDERFLOW_ERROR
        if not reads_state:
            matrix, noise = np.zeros_like(matrix), np.hstack([matrix, noise])
        return AffineMap(matrix, shift, np.hstack([noise, np.diag(errors * ROUND_UP_FACTOR)]))

    def _load_region(self, region: Region) -> None:
        self._sets.assume_node_bounds(region.outcomes | region.operand_bounds)
        self._sets.load_boxes(self._variable_box[:, None], False, self._balls)

    def _enclose_difference(self, table: AffineTable) -> tuple[Array, float, float]:
        """Return a, b and e such that row 0 of `table` minus row 1 is within e of a @ x + b."""
        slopes, noise = (left - right for left, right in self._select_generators(table))
        shift = table.centers[0, 0] - table.centers[0, 1]
        rounding = (abs(shift) + abs(slopes).sum()) * _ROUNDING_ERROR
        return slopes, shift, (abs(noise).sum() + table.errors.sum() + rounding) * ROUND_UP_FACTOR

    def _split_region(self, region: Region, atom: int) -> Iterator[Region]:
        """Yield parts that cover the loaded `region`, each with one outcome of `atom`."""
        tape = self._model.tape
        opcode, flags, first, count = tape.nodes[atom, : op.FIRST_NUMBER].tolist()
        operands = tape.arguments[first : first + count]
        # Each case is an outcome, and the least and greatest difference of the operands in it.
        if opcode in (op.ITE, op.FORWARD):
            # A boolean variable, which is compared with 0. Its row is its last operand.
            selector = self._indices == operands[-1] - op.FIRST_VARIABLE
            slopes, shift = self.radius * selector, (self.center * selector).sum()
            error = 0.0 if selector.any() else math.inf
            cases, table = [(0.0, -math.inf, 0.0), (1.0, 1.0, math.inf)], None
        else:
            table = self._sets.observe_nodes(operands)
            slopes, shift, error = self._enclose_difference(table)
            # Distinct integers differ by at least 1.
            gap = 1.0 if flags & op.COMPARES_INTEGERS else 0.0
            cases = {
                op.LT: [(1.0, -math.inf, -gap), (0.0, 0.0, math.inf)],
                op.LE: [(1.0, -math.inf, 0.0), (0.0, gap, math.inf)],
                op.EQ: [(0.0, -math.inf, -gap), (1.0, 0.0, 0.0), (0.0, gap, math.inf)],
            }[opcode]
        for outcome, low, high in cases:
            part = replace(region, outcomes=region.outcomes | {atom: (outcome, outcome)})
            part = _constrain_region(part, slopes, high - shift, error)
            part = _constrain_region(part, -slopes, shift - low, error)
            if table is not None:
                part = _narrow_operands(part, operands, table.bounds[:, 0], low, high)
            if not is_empty(part.normals, part.offsets):
                yield part

    def _iter_regions(self, roots: Array, is_irrelevant: Callable[[], bool]) -> Iterator[Region]:
        """Yield regions, each while it is loaded, that decide the atoms which `roots` read.

        They cover the box, apart from loaded regions for which `is_irrelevant` returned True.
        """
        pending = [Region(create_axis_normals(self.dimension), np.ones(2 * self.dimension), {}, {})]
        for _ in range(_MAX_REGIONS):
            if not pending:
                return
            self._load_region(region := pending.pop())
            if is_irrelevant():
                continue
            self._load_region(region)
            atom = self._sets.find_undecided_atom(roots)
            if atom is None:
                yield region
            else:
                pending += self._split_region(region, atom)
        raise EvidenceRejectedError(f"the guards divide the box into over {_MAX_REGIONS:,} regions")

    @cached_property
    @np.errstate(all="ignore")
    def pieces(self) -> list[Piece]:
        """Each step from the box that a run continues after is in some piece."""
        sets, conditions = self._sets, self._model.roots[[ASSUMPTION, STOP]]
        next_nodes = self._model.next_nodes[op.FIRST_VARIABLE + self._indices]

        def has_no_successor() -> bool:
            assumption, stop = sets.observe_nodes(conditions).bounds[:, 0].T
            return bool(assumption[1] == 0 or stop[0] == 1)

        pieces: list[Piece] = []
        modes: dict[bytes, int] = {}
        for region in self._iter_regions(np.append(conditions, next_nodes), has_no_successor):
            step = self._to_affine_map(sets.observe_nodes(next_nodes), reads_state=True)
            # Without the operands' bounds, the same dynamics are linearized identically.
            self._load_region(replace(region, operand_bounds={}))
            dynamics = self._to_affine_map(sets.observe_nodes(next_nodes), reads_state=True)
            key = np.append(dynamics.matrix, dynamics.shift).tobytes()
            pieces.append(Piece(region, step, modes.setdefault(key, len(modes))))
        return pieces

    @np.errstate(all="ignore")
    def get_unsafe_regions(self, is_final_step: bool) -> list[Region]:
        """Each step from the box that violates the obligation is in some region."""
        if is_final_step not in self._unsafe_regions:
            self._sets.set_goal(0 if is_final_step else None, None, False)
            violation = self._model.roots[[FINAL_VIOLATION if is_final_step else VIOLATION]]
            regions = self._iter_regions(violation, lambda: self._sets.advance_until(1) == SAFE)
            self._unsafe_regions[is_final_step] = list(regions)
        return self._unsafe_regions[is_final_step]


def _constrain_region(region: Region, slopes: Array, limit: float, error: float) -> Region:
    """Add `slopes @ x <= limit + error`, where `limit` may have been rounded once."""
    scale = abs(slopes).sum() + abs(limit) + error + UNDERFLOW_ERROR
    if not scale < math.inf:
        return region
    # After the division, the entries' magnitudes sum to about 1.
    offset = (limit + error) / scale + _ROUNDING_ERROR
    normals = np.vstack([region.normals, slopes / scale])
    return replace(region, normals=normals, offsets=np.append(region.offsets, offset))


def _narrow_operands(
    region: Region, operands: Array, bounds: Interval, low: float, high: float
) -> Region:
    """Bound two `operands` in `bounds`, given that their difference is from `low` to `high`."""
    left, right = bounds[:, :1], bounds[:, 1:]
    difference = np.array([[low], [high]])
    narrowed = intervals.intersect(
        bounds, np.hstack([intervals.add(right, difference), intervals.sub(left, difference)])
    )
    updates = dict(zip(operands.tolist(), map(tuple, narrowed.T.tolist()), strict=True))
    return replace(region, operand_bounds=region.operand_bounds | updates)
