"""Flowpipe construction with zonotopes: up to a step bound, or into a recurrent box."""

import time
from collections.abc import Iterator

import numpy as np

from progverify.check.evidence import Box, FlowpipeProof, FlowpipeSegment
from progverify.check.plant.branch_and_bound import CellPartition
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.flowpipe import build_flowpipe
from progverify.check.plant.reachability.model import compile_reach_model
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.findings import ProvedFraction, SafeSteps
from progverify.prove.plant.cell_falsification import CornerSearch
from progverify.prove.plant.falsification import report_first_failure
from progverify.prove.plant.flowpipe_refinement import FlowpipeRefiner
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.cluster import rejoin_cluster

METHOD_NAME = "flowpipe"
MAX_STEPS = 20_000
BRIEF_WORK = 2**23
# The steps at which a candidate box is taken from the probe runs, and its inflation factor.
_BOX_CANDIDATE_STEPS = (8, 32, 128, 512, 2_048)
_BOX_INFLATION_FACTOR = 2.0
# The radius of a box round an arc of a limit cycle is at least this fraction of the cycle's extent.
_MIN_CYCLE_STEPS, _MIN_SECTION_RADIUS = 40, 0.02
_GAP_BISECTION_DEPTH, _GAP_GENERATOR_COUNT, _GAP_MAX_FORKS = 6, 32, 8
# The work that one candidate box gets before the next is added: about a quarter of a second.
_BOX_WORK = 2**27


def _create_bounded_refiner(checker: PlantChecker) -> FlowpipeRefiner:
    bound = checker.obligation.bound
    return FlowpipeRefiner(checker, None, None, MAX_STEPS if bound is None else bound)


def try_bounded_flowpipe(checker: PlantChecker, _: int, deadline: float) -> ReportStream:
    """`prove_bounded_flowpipe` on this thread, for about as long as it takes to start workers."""
    refiner = _create_bounded_refiner(checker)
    while not refiner.is_exhausted and refiner.work < BRIEF_WORK and time.monotonic() < deadline:
        if segment := refiner.check_and_refine(BRIEF_WORK - refiner.work):
            yield EvidenceReport(METHOD_NAME, checker.check_proof(FlowpipeProof(segment)))
            return


def prove_bounded_flowpipe(checker: PlantChecker, _: int) -> ReportStream:
    """Propagate the reach sets until every run stops or reaches the obligation's bound."""
    refiner, corner_search = _create_bounded_refiner(checker), CornerSearch(checker)
    with rejoin_cluster():
        while not refiner.is_exhausted:
            if segment := refiner.check_and_refine():
                yield EvidenceReport(METHOD_NAME, checker.check_proof(FlowpipeProof(segment)))
                return
            flowpipe = refiner.partition.flowpipe
            runs = corner_search.iter_failing_runs(flowpipe, refiner.failures, refiner.work)
            yield from report_first_failure(checker, runs)
            if refiner.last_safe_step >= 0:
                yield ProgressReport(METHOD_NAME, SafeSteps(refiner.last_safe_step))
            has_inputs = bool(checker.obligation.inputs)
            yield ProgressReport(METHOD_NAME, ProvedFraction(refiner.proved_fraction, has_inputs))


def compute_flowpipe_gap(obligation: PlantObligation, step_count: int) -> float:
    """Return how far a coarse flowpipe is from proving `step_count` steps safe, from 0 to 1."""
    segment = FlowpipeSegment(step_count, (), _GAP_MAX_FORKS, _GAP_GENERATOR_COUNT)
    flowpipe = build_flowpipe(obligation, compile_reach_model(obligation), segment, None, None)
    axes = [
        axis
        for axis, variable in enumerate(flowpipe.split_variables)
        if flowpipe.model.is_real[variable] and np.ptp(flowpipe.box[:, variable]) > 0
    ]
    levels = range(_GAP_BISECTION_DEPTH if axes else 0)
    splits = [(cell, axes[level % len(axes)]) for level in levels for cell in range(2**level)]
    sets = flowpipe.create_sets()
    results = [
        flowpipe.propagate_cell(sets, cell.bounds)
        for cell in CellPartition(flowpipe, splits).pending_cells
    ]
    failure_steps = [result.step for result in results if not result.is_safe]
    if not failure_steps:
        return 0.0
    safe_fraction = max(min(failure_steps) - 1, 0) / max(step_count, 1)
    return (3 * len(failure_steps) / len(results) + 1 - safe_fraction) / 4


def prove_recurrent_box(checker: PlantChecker, seed: int) -> ReportStream:
    """Search for a box with a flowpipe back into it, and then one into it from the initial set.

    Later boxes are smaller and seldom need splitting, so all are tried unsplit before any is split.
    """
    boxes: Iterator[Box] | None = _iter_candidate_boxes(checker.obligation, seed)
    # For each box: its current refiner, and the segment that returns to the box once it is found.
    attempts: dict[Box, tuple[FlowpipeRefiner, FlowpipeSegment | None]] = {}
    last_safe_step = -1
    while boxes or attempts:
        if boxes and all(
            refiner.work > _BOX_WORK if return_segment else refiner.has_failed_unsplit
            for refiner, return_segment in attempts.values()
        ):
            with np.errstate(all="ignore"):
                box = next(boxes, None)
            if box is None:
                boxes = None
            else:
                attempts.setdefault(box, (FlowpipeRefiner(checker, box, box, MAX_STEPS), None))
            continue
        box = min(attempts, key=lambda box: _compute_scheduling_cost(*attempts[box]))
        refiner, return_segment = attempts[box]
        segment = refiner.check_and_refine()
        if segment and return_segment:
            yield EvidenceReport(
                METHOD_NAME, checker.check_proof(FlowpipeProof(segment, box, return_segment))
            )
            return
        if segment:
            attempts[box] = FlowpipeRefiner(checker, None, box, MAX_STEPS), segment
        elif refiner.is_exhausted:
            del attempts[box]
        last_safe_step = max(last_safe_step, refiner.last_safe_step if return_segment else -1)
        progress = SafeSteps(last_safe_step) if last_safe_step >= 0 else "no box was found"
        yield ProgressReport("return to a box", progress)


def _compute_scheduling_cost(
    refiner: FlowpipeRefiner, return_segment: FlowpipeSegment | None
) -> float:
    """The lowest cost runs next. A box with a `return_segment` gets more time than others."""
    if return_segment:
        return refiner.work / 8
    return refiner.work + (_BOX_WORK if refiner.has_failed_unsplit else 0)


def _iter_candidate_boxes(obligation: PlantObligation, seed: int) -> Iterator[Box]:
    """Yield inflated interval hulls of the probe runs at successively later steps."""
    ranges = np.hstack(
        [
            np.empty((2, 0)),
            *(
                obligation.analysis.invariant_bounds.get_interval(term)
                for term in obligation.state_terms
            ),
        ]
    )
    is_clock = np.array(
        [term is obligation.system.clock for term in obligation.state_terms], dtype=bool
    )
    is_discrete = np.array([term.sort != "real" for term in obligation.state_terms], dtype=bool)
    is_param = np.array(
        [term in obligation.system.params for term in obligation.state_terms], dtype=bool
    )
    if (np.isfinite(ranges).all(0) | is_clock | is_param).all():
        yield _to_box(ranges)
    accumulated_hull: Interval | None = None
    first_run: list[Array] = []
    probes = iter_probe_bounds(obligation, obligation.state_terms, seed, cover_all_inputs=True)
    for step, bounds in enumerate(probes):
        first_run.append(bounds[:, 0].mean(0))
        candidate_step = next(candidate for candidate in _BOX_CANDIDATE_STEPS if candidate >= step)
        if step >= candidate_step // 2:
            hull = intervals.reduce_hull(bounds)
            accumulated_hull = (
                hull if accumulated_hull is None else intervals.compute_hull(accumulated_hull, hull)
            )
        if step == candidate_step and accumulated_hull is not None:
            if not np.isfinite(accumulated_hull).all():
                return
            center, radius = (
                accumulated_hull.mean(0),
                (accumulated_hull[1] - accumulated_hull[0]) / 2,
            )
            radius = _BOX_INFLATION_FACTOR * radius + 1e-6 * abs(center) + 1e-9
            boxes = [np.array([center - radius, center + radius])]
            is_moving = ~(is_discrete | is_param)
            if (section := _find_cycle_section(np.array(first_run)[:, is_moving])) is not None:
                boxes.insert(0, boxes[0].copy())
                boxes[0][:, is_moving] = section
            for box in boxes:
                box = np.where(is_param, ranges, np.where(is_discrete, accumulated_hull, box))
                box = np.where(is_clock, np.array([[step], [np.inf]]), box)
                yield _to_box(intervals.intersect(box, ranges))
            accumulated_hull = None
        if step == _BOX_CANDIDATE_STEPS[-1]:
            return


def _find_cycle_section(run: Array) -> Interval | None:
    """If `run` is on a limit cycle, return a box round a short arc of it that no run steps over."""
    earlier, later = run[len(run) // 3 : 2 * len(run) // 3], run[2 * len(run) // 3 :]
    extents = np.ptp(later, axis=0)
    is_periodic = abs(np.ptp(earlier, axis=0) - extents) <= 0.1 * extents
    if len(later) < _MIN_CYCLE_STEPS or not (is_periodic.all() and extents.any()):
        return None
    extents = np.maximum(extents, 0.01 * extents.max())
    strides = abs(np.diff(later, axis=0) / extents).max(1)
    index = int(np.argmin(strides))
    center = later[index : index + 2].mean(0)
    return center + intervals.OUTWARD_SIGNS * extents * max(strides[index], _MIN_SECTION_RADIUS)


def _to_box(bounds: Interval) -> Box:
    return tuple((low, high) for low, high in bounds.T.tolist())
