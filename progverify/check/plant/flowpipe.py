"""Flowpipe construction: propagates one cell of states as zonotopes, and checks each step."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Box, FlowpipeSegment
from progverify.check.plant.reachability.engine import AffineTable, FailedComparison, ReachSets
from progverify.check.plant.reachability.model import ReachModel, list_variables
from progverify.check.plant.reachability.transitions import MUST_FAIL, SAFE
from progverify.domains import intervals
from progverify.domains.intervals import Array
from progverify.model.plant.interval_analysis import enclose_choice
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term
from progverify.syntax.typed import Choice

# Reach sets that are unchanged for this many steps, or for half of those taken, have stalled.
_MAX_STALLED_STEPS = 64
# The kernel returns to Python after this much work, so that limits and signals take effect.
_MAX_WORK_PER_CALL = 2**20


def convert_box_to_array(terms: list[Term], box: Box) -> Array:
    bounds = np.array(box, dtype=float).reshape(-1, 2).T
    is_valid = (bounds[0] <= bounds[1]) & (bounds[0] < np.inf) & (bounds[1] > -np.inf)
    if len(box) != len(terms) or not is_valid.all():
        raise EvidenceRejectedError("the box does not give each variable an interval")
    is_boolean = np.array([term.sort == "bool" for term in terms], dtype=bool)
    if not np.isin(bounds[:, is_boolean], (0.0, 1.0)).all():
        raise EvidenceRejectedError("the box gives a boolean a bound that is not 0 or 1")
    return bounds


def compute_initial_box(
    obligation: PlantObligation, variables: list[Term], origin: Box | None = None
) -> tuple[Array, list[int]]:
    """Return the bounds of `variables` at step 0 or in `origin`, and the indices of the free ones.

    The kernels compute the others from their initial terms, and their bounds here are 0.
    """
    system = obligation.system
    box, free_indices = np.zeros((2, len(variables))), []
    if origin is not None:
        box[:, : len(origin)] = convert_box_to_array(obligation.state_terms, origin)
        free_indices = list(range(len(origin)))
    for index, term in enumerate(variables[len(free_indices) :], len(free_indices)):
        register = system.registers.get(term)
        choice = register.initial_value if register else system.inputs.get(term)
        if isinstance(choice, Choice):
            box[:, [index]] = enclose_choice(choice)
            free_indices.append(index)
    return box, free_indices


class SafeRegion(Protocol):
    def contains_sets(self, variables: AffineTable, elapsed_steps: int) -> bool:
        """Whether each reach set is in the region, `elapsed_steps` after its first step."""


@dataclass(frozen=True)
class Handover:
    """A run that is in `region` at `first_step` or later satisfies the obligation from there on."""

    region: SafeRegion
    first_step: int


@dataclass(frozen=True)
class SearchLimits:
    """When a search gives up on a cell. It also does if the reach sets have stalled."""

    max_work: float = math.inf
    # The limit on `ReachSets.compute_residuals`, beyond which the flowpipe has diverged.
    max_residual: float = math.inf


@dataclass(frozen=True)
class CellResult:
    is_safe: bool
    # No run from the cell violates the obligation before this step.
    step: int
    work: int
    peak_set_count: int
    # In a search, the greatest residual that was seen.
    residual: float
    # Whether every run in some reach set violates it at `step`.
    must_fail: bool = False
    comparison: FailedComparison | None = None


@dataclass(frozen=True)
class Flowpipe:
    """The problem of following `box` until each run stops, or is in `target` or `handover`.

    It can be pickled.
    """

    model: ReachModel
    box: Array
    # The variable that each dimension of a split names.
    split_variables: list[int]
    is_first_step: bool
    final_step: int | None
    target: Array | None
    needs_goal: bool
    max_steps: int
    max_forks: int
    generator_count: int
    handover: Handover | None = None

    def create_sets(self) -> ReachSets:
        sets = ReachSets(self.model, self.generator_count, self.max_forks)
        sets.set_goal(self.final_step, self.target, self.needs_goal)
        return sets

    def propagate_cell(
        self, sets: ReachSets, cell: Array, limits: SearchLimits | None = None
    ) -> CellResult:
        """Check every run from `cell`, of shape (2, variables). If `limits` end this, it fails."""
        sets.load_boxes(cell[:, None], self.is_first_step)
        initial_work, result, residual = sets.work, SAFE, 0.0
        may_stall = limits is not None and self.final_step is None
        next_stall_check = _MAX_STALLED_STEPS // 2 if may_stall else self.max_steps + 1
        next_handover = self.handover.first_step if self.handover else self.max_steps + 1
        previous_hull, is_handed_over = None, False
        while len(sets) and result == SAFE and sets.step <= self.max_steps:
            result = sets.advance_until(
                min(next_stall_check, next_handover, self.max_steps + 1), _MAX_WORK_PER_CALL
            )
            if self.handover and result == SAFE and len(sets) and sets.step == next_handover:
                elapsed_steps = sets.step - self.handover.first_step
                region = self.handover.region
                if is_handed_over := region.contains_sets(sets.get_variables(), elapsed_steps):
                    break
                next_handover += 1 + next_handover // 4
            if limits is None or not len(sets):
                continue
            residual = max(residual, sets.compute_residuals().max(initial=0.0))
            if residual > limits.max_residual or sets.work - initial_work >= limits.max_work:
                break
            if sets.step == next_stall_check:
                hull = intervals.reduce_hull(sets.get_bounds())[:, self.model.is_dynamic]
                if previous_hull is not None and _is_unchanged(hull, previous_hull):
                    break
                previous_hull, next_stall_check = hull, 2 * next_stall_check
        is_safe = result == SAFE and (is_handed_over or not len(sets))
        comparison = None if result == SAFE else sets.get_failed_comparison()
        return CellResult(
            is_safe,
            sets.step,
            sets.work - initial_work,
            sets.peak_set_count,
            residual,
            result == MUST_FAIL,
            comparison,
        )


def _is_unchanged(hull: intervals.Interval, previous: intervals.Interval) -> bool:
    with np.errstate(all="ignore"):
        return not (abs(hull - previous) > 0.02 * (hull[1] - hull[0])).any()


def build_flowpipe(
    obligation: PlantObligation,
    model: ReachModel,
    segment: FlowpipeSegment,
    origin: Box | None,
    target: Box | None,
) -> Flowpipe:
    """Start from the initial states, or from `origin`. `model` is that of `obligation`.

    With a `target` the obligation's bound is ignored, because steps are not counted from the start.
    """
    if segment.generator_count < 4:
        raise EvidenceRejectedError("the number of generators is out of range")
    box, free_indices = compute_initial_box(obligation, list_variables(obligation), origin)
    return Flowpipe(
        model=model,
        box=box,
        split_variables=free_indices,
        is_first_step=origin is None,
        final_step=obligation.bound if target is None else None,
        target=None if target is None else convert_box_to_array(obligation.state_terms, target),
        # A run that returns to the box must have met the recurring condition since it left.
        needs_goal=origin is not None and obligation.recurrence_goal is not None,
        max_steps=segment.max_steps,
        max_forks=segment.max_forks,
        generator_count=segment.generator_count,
    )
