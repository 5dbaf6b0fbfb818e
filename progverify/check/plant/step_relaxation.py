"""Linear relaxation of one step: within assumed bounds, it is affine plus bounded noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.engine import AffineTable, ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.check.plant.reachability.transitions import SAFE
from progverify.domains import intervals
from progverify.domains.intervals import ROUND_UP_FACTOR, Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term, collect_subterms

MAX_STATE_DIMENSION = 500
# The error of a sum of up to 2^20 products is at most this fraction of the sum of their magnitudes.
SUM_RELATIVE_ERROR = 2.0**-32
_GENERATOR_COUNT = 64

# The constants, the generator coefficients and the error bounds of some affine forms.
FormRows = tuple[Array, Array, Array]


def list_numeric_states(obligation: PlantObligation) -> list[Term]:
    """Return the numeric state terms, without the step number."""
    clock = obligation.system.clock
    return [term for term in obligation.state_terms if term.sort != "bool" and term is not clock]


def list_switches(obligation: PlantObligation) -> list[Term]:
    """Return the comparisons and extrema in a step or in the violation."""
    roots = [obligation.violation, *map(obligation.system.get_next_term, obligation.state_terms)]
    # Fault conditions are created after the interval analysis, and need no bounds of their own.
    analyzed_count = obligation.analysis.invariant_bounds.table.shape[1]
    return [
        term
        for term in collect_subterms(roots)
        if term.operator in ("lt", "le", "min", "max", "abs") and term.index < analyzed_count
    ]


def collect_bounded_terms(obligation: PlantObligation) -> list[Term]:
    """Return the numeric states, then the operands of each switch. Evidence indexes this list."""
    operands = (operand for switch in list_switches(obligation) for operand in switch.arguments)
    compared = [operand for operand in operands if operand.arguments]
    return list(dict.fromkeys(list_numeric_states(obligation) + compared))


def is_within_bounds(inner: Interval, outer: Interval) -> bool:
    """False if any bound is NaN."""
    return bool(((outer[0] <= inner[0]) & (inner[1] <= outer[1])).all())


def select_rows(
    table: AffineTable, first_indices: Array | int, indices: Array, min_width: int = 0
) -> FormRows:
    """Return some forms of a `table` with two dimensions, with at least `min_width` generators."""
    coefficients = table.coefficients[first_indices, indices]
    padding = np.zeros((len(coefficients), max(min_width - coefficients.shape[1], 0)))
    coefficients = np.hstack([coefficients, padding])
    return table.centers[first_indices, indices], coefficients, table.errors[first_indices, indices]


def normalize_rows(rows: FormRows, center: Array, scale: Array) -> FormRows:
    """Enclose each scale*(value - center). No entry is rounded more than twice."""
    constants, coefficients = (rows[0] - center) * scale, rows[1] * scale[:, None]
    magnitudes = abs(constants) + abs(coefficients).sum(1)
    errors = (rows[2] * scale + magnitudes * 2.0**-51 + 1e-300) * ROUND_UP_FACTOR
    return constants, coefficients, errors


def multiply_rows(matrix: Array, rows: FormRows) -> FormRows:
    """Enclose `matrix` times the vector of forms."""
    constants, coefficients, errors = rows
    magnitudes = abs(constants) + abs(coefficients).sum(1) + errors
    errors = abs(matrix) @ (errors + SUM_RELATIVE_ERROR * magnitudes)
    return matrix @ constants, matrix @ coefficients, (errors + 1e-280) * ROUND_UP_FACTOR


def fold_axis_generators(rows: FormRows, first_noise: int) -> FormRows:
    """Move each noise generator that only one form has to its error, which loses no precision."""
    constants, coefficients, errors = rows
    is_folded = np.count_nonzero(coefficients, axis=0) <= 1
    is_folded[:first_noise] = False
    errors = (errors + abs(coefficients[:, is_folded]).sum(1)) * ROUND_UP_FACTOR
    return constants, coefficients[:, ~is_folded], errors


@dataclass(frozen=True)
class LinearStep:
    """Holds at each step at which the bounded terms are within the assumed bounds.

    The first generators of each form are e = scale*(states - center), which are within [-1, 1]. The
    others are noise, which `outputs` and `next_state` number separately. The form of a bounded term
    relies only on the bounds of the states and of its own subterms.
    """

    center: Array
    scale: Array
    # Forms of the bounded terms with `output_indices`, of which the states are the first. A term
    # that varies during a flow has a form for each substep.
    outputs: FormRows
    output_indices: Array
    next_state: FormRows
    # For each bounded term, an interval that relies on the same bounds as its form.
    direct_bounds: Interval
    may_fail: bool

    def collect_bounds(self, output_bounds: Interval) -> Interval:
        """Return an interval for each bounded term, given one for each of `outputs`."""
        bounds = np.tile(intervals.UNBOUNDED, self.direct_bounds.shape[1])
        bounds[:, self.output_indices] = -intervals.UNBOUNDED
        np.minimum.at(bounds[0], self.output_indices, output_bounds[0])
        np.maximum.at(bounds[1], self.output_indices, output_bounds[1])
        return intervals.intersect(bounds, self.direct_bounds)


class StepRelaxer:
    """Relaxes the steps from `first_step` on. `terms` is the result of `collect_bounded_terms`."""

    def __init__(
        self, obligation: PlantObligation, first_step: int = 0, extra_terms: Sequence[Term] = ()
    ) -> None:
        """`extra_terms`, from the cone of influence, are observed too."""
        system = obligation.system
        self.clock = system.clock
        self.terms = collect_bounded_terms(obligation)
        self.is_param = np.array([term in system.params for term in self.terms], bool)
        states = list_numeric_states(obligation)
        self.dimension = len(states)
        if not 0 < self.dimension <= MAX_STATE_DIMENSION:
            raise EvidenceRejectedError(
                f"a linear relaxation needs 1 to {MAX_STATE_DIMENSION} numeric state variables"
            )
        next_terms = list(map(system.get_next_term, states))
        self.observed_terms = observed_terms = list(
            dict.fromkeys([*self.terms, *next_terms, *extra_terms])
        )
        observed_indices = {term: index for index, term in enumerate(observed_terms)}
        self.next_indices = np.array([observed_indices[term] for term in next_terms])
        model = compile_reach_model(obligation, observed_terms)
        self.variables = list_variables(obligation)
        variable_indices = {term: index for index, term in enumerate(self.variables)}
        # The index of each numeric state among the variables of a reach set.
        self.state_indices = np.array([variable_indices[term] for term in states])
        flags = model.tape.nodes[model.observed_nodes[: len(self.terms)], op.FLAGS]
        self.is_intersample = flags & op.IS_INTERSAMPLE > 0
        self._sets = ReachSets(model, _GENERATOR_COUNT)
        self.initial_box, _ = compute_initial_box(obligation, self.variables)
        self._sets.load_boxes(self.initial_box[:, None], is_first_step=True)
        self.initial_state = select_rows(self._sets.observe_terms(), 0, np.arange(self.dimension))
        # Bounds on `variables` at every step, except for the numeric states.
        self.variable_bounds = self.initial_box.copy()
        self.variable_bounds[:, : model.state_count] = [[0.0], [1.0]]
        if system.clock in variable_indices:
            self.variable_bounds[:, variable_indices[system.clock]] = first_step, np.inf
        self._assumed_bounds = np.tile(intervals.UNBOUNDED, len(observed_terms))
        self.invariant_bounds = np.hstack(
            [obligation.analysis.invariant_bounds.get_interval(term) for term in self.terms]
        )

    def load_step(
        self,
        box: Interval,
        bounds: Interval,
        is_first_step: bool,
        balls: tuple[Array, Array, Array] | None = None,
    ) -> None:
        """Assume `box` on `variables` and `bounds` on `terms`. See `ReachSets.load_boxes`."""
        self._assumed_bounds[:, : len(self.terms)] = bounds
        self._sets.assume_bounds(self._assumed_bounds)
        self._sets.load_boxes(box[:, None], is_first_step, balls)

    def observe_substeps(self) -> AffineTable:
        """The forms of `observed_terms` in the loaded step."""
        return self._sets.observe_substeps()

    def may_fail(self) -> bool:
        """Whether the loaded step may violate the obligation. This unloads it."""
        return self._sets.advance_until(1) != SAFE

    @np.errstate(all="ignore")
    def relax_step(
        self, bounds: Interval, is_output: Array, variable_bounds: Interval | None = None
    ) -> LinearStep:
        """Assume `bounds` on `terms`, and `variable_bounds` on the variables that are not in those.

        `is_output` selects the terms that get a form, besides the states.
        """
        dimension, states = self.dimension, self.state_indices
        if not np.isfinite(bounds[:, :dimension]).all():
            raise EvidenceRejectedError("a linear relaxation needs finite bounds on the states")
        box = (self.variable_bounds if variable_bounds is None else variable_bounds).copy()
        box[:, states] = bounds[:, :dimension]
        centers, radii = intervals.to_midpoint_radius(box)
        center = centers[states]
        radius = radii[states] = np.maximum(radii[states], 1e-9 * (abs(center) + 1e-9))
        # Each e is exactly scale*(value - center). These errors allow for the rounding of `scale`.
        scale, errors = 1 / radius, np.zeros_like(radii)
        errors[states] = radius * 2.0**-51
        self.load_step(box, bounds, False, (centers, radii, errors))
        table, may_fail = self.observe_substeps(), self.may_fail()

        def move_states_first(rows: FormRows) -> FormRows:
            others = np.delete(rows[1], states, axis=1)
            return rows[0], np.hstack([rows[1][:, states], others[:, others.any(0)]]), rows[2]

        is_output = is_output | (np.arange(len(self.terms)) < dimension)
        is_first_substep = np.arange(len(table.centers))[:, None] == 0
        substeps, indices = np.nonzero(is_output & (is_first_substep | self.is_intersample))
        outputs = move_states_first(select_rows(table, substeps, indices, len(radii)))
        # The kernels may simplify a state by its own assumed bounds, which would be circular here.
        outputs[0][:dimension], outputs[2][:dimension] = center, errors[states]
        outputs[1][:dimension] = np.eye(dimension, outputs[1].shape[1]) * radius[:, None]
        next_state = move_states_first(select_rows(table, 0, self.next_indices, len(radii)))
        direct_bounds = intervals.reduce_hull(table.bounds)[:, : len(self.terms)]
        direct_bounds[:, :dimension] = intervals.UNBOUNDED
        direct_bounds = intervals.intersect(direct_bounds, self.invariant_bounds)
        return LinearStep(center, scale, outputs, indices, next_state, direct_bounds, may_fail)
