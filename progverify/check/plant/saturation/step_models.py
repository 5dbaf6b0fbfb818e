"""One step as affine forms of its states, its inputs and the results of its clips."""

from dataclasses import dataclass, replace

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.case_splitting import classify_terms
from progverify.check.plant.step_relaxation import (
    FormRows,
    StepRelaxer,
    list_switches,
    normalize_rows,
    select_rows,
)
from progverify.domains import intervals
from progverify.domains.exact import to_exact
from progverify.domains.intervals import ROUND_UP_FACTOR, Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Choice, Symbol, SymbolKind

MAX_VARIABLES = 256
_MAX_LIMIT = 2.0**64


@dataclass(frozen=True)
class Clip:
    """`result` is `operand`, limited to the range from `floor` to `ceiling`."""

    result: Term
    operand: Term
    floor: float
    ceiling: float


def list_clips(obligation: PlantObligation) -> list[Clip]:
    """Return the clips with constant limits that have one value at each step, operands first."""
    clips = []
    for result in list_switches(obligation):
        inner = result.arguments[0]
        if {result.operator, inner.operator} == {"min", "max"}:
            limits = [term.arguments[1] for term in (inner, result)]
            floor, ceiling = (
                term.value for term in limits[:: 1 if inner.operator == "max" else -1]
            )
            is_constant = all(term.operator == "const" for term in limits)
            if is_constant and type(floor) is type(ceiling) is float:
                clips.append(Clip(result, inner.arguments[0], floor, ceiling))
    is_splittable = classify_terms([clip.operand for clip in clips])[1]
    return [
        clip
        for clip, is_valid in zip(clips, is_splittable, strict=True)
        if is_valid and -_MAX_LIMIT < clip.floor < clip.ceiling - 1 / _MAX_LIMIT < _MAX_LIMIT
    ]


def _round_up_to_power_of_two(values: Array) -> Array:
    return np.ldexp(1.0, np.frexp(values)[1])


@dataclass(frozen=True)
class StepModel:
    """Forms over the variables of `dual_bounds`. After step 0 a state's is scale*(x - center)."""

    center: Array
    scale: Array
    next_state: FormRows
    next_bounds: Interval
    # In the units of the clips' variables.
    operands: FormRows
    operand_bounds: Interval
    # For each substep, a form of each of `StepModeler.relaxer.terms`.
    outputs: list[FormRows]


class StepModeler:
    """The result of each clip is an input of `relaxer`, whose forms so ignore the operand."""

    def __init__(self, obligation: PlantObligation) -> None:
        self.clips, system = list_clips(obligation), obligation.system
        symbol = Symbol("clip", SymbolKind.INPUT, REAL)
        inputs = system.inputs | {
            clip.result: Choice(symbol, to_exact(clip.floor), to_exact(clip.ceiling))
            for clip in self.clips
        }
        obligation = replace(obligation, system=replace(system, inputs=inputs))
        operands = [clip.operand for clip in self.clips]
        self.relaxer = relaxer = StepRelaxer(obligation, extra_terms=operands)
        if len(relaxer.variables) > MAX_VARIABLES:
            raise EvidenceRejectedError(f"a step has more than {MAX_VARIABLES} variables")
        self._clock_indices = [
            index for index, term in enumerate(relaxer.variables) if term is system.clock
        ]
        self._operand_indices = np.array(list(map(relaxer.observed_terms.index, operands)), int)
        self._clip_indices = [relaxer.variables.index(clip.result) for clip in self.clips]
        leading = [*relaxer.state_indices, *self._clip_indices]
        self._columns = [*leading, *np.setdiff1d(range(len(relaxer.variables)), leading)]
        limits = np.array([[clip.floor, clip.ceiling] for clip in self.clips]).reshape(-1, 2)
        # The variable of a clip is its result divided by its unit, which is exact.
        self.units = _round_up_to_power_of_two(abs(limits).max(1, initial=0.0))
        self.limits = limits / self.units[:, None]

    def _create_box(self, state_bounds: Interval | None, steps: tuple[float, float]) -> Interval:
        if state_bounds is None:
            return self.relaxer.initial_box
        if not (np.isfinite(state_bounds).all() and (state_bounds[0] <= state_bounds[1]).all()):
            raise EvidenceRejectedError("the states are not shown to be bounded")
        box = self.relaxer.variable_bounds.copy()
        box[:, self.relaxer.state_indices] = state_bounds
        box[:, self._clock_indices] = np.array(steps)[:, None]
        return box

    def may_fail(
        self, state_bounds: Interval | None, steps: tuple[float, float], bounds: Interval
    ) -> bool:
        """Whether a step may fail if the relaxer's terms are within `bounds`."""
        self.relaxer.load_step(self._create_box(state_bounds, steps), bounds, state_bounds is None)
        return self.relaxer.may_fail()

    def model_step(self, state_bounds: Interval | None, steps: tuple[float, float]) -> StepModel:
        """Model step 0 if `state_bounds` is None, and else the `steps` that are within them."""
        relaxer, box = self.relaxer, self._create_box(state_bounds, steps)
        states, (centers, radii) = relaxer.state_indices, intervals.to_midpoint_radius(box)
        if state_bounds is not None:
            min_radii = 1e-9 * (abs(centers[states]) + 1e-9)
            radii[states] = _round_up_to_power_of_two(np.maximum(radii[states], min_radii))
        centers[self._clip_indices], radii[self._clip_indices] = 0.0, self.units
        bounds = np.tile(intervals.UNBOUNDED, len(relaxer.terms))
        relaxer.load_step(box, bounds, state_bounds is None, (centers, radii, 0 * centers))
        table = relaxer.observe_substeps()

        def select_forms(substep: int, indices: Array) -> FormRows:
            constants, coefficients, errors = select_rows(table, substep, indices, len(radii))
            errors = (errors + abs(coefficients[:, len(radii) :]).sum(1)) * ROUND_UP_FACTOR
            return constants, coefficients[:, self._columns], errors

        operands = select_forms(0, self._operand_indices)
        term_indices = np.arange(len(relaxer.terms))
        return StepModel(
            center=centers[states],
            scale=1 / radii[states],
            next_state=select_forms(0, relaxer.next_indices),
            next_bounds=table.bounds[:, 0, relaxer.next_indices],
            operands=normalize_rows(operands, 0 * self.units, 1 / self.units),
            operand_bounds=intervals.round_outward(
                table.bounds[:, 0, self._operand_indices] / self.units
            ),
            outputs=[select_forms(substep, term_indices) for substep in range(len(table.centers))],
        )
