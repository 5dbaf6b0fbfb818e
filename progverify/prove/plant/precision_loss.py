"""Finds the state and the guard in which the reach sets of a closed loop lose their precision."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from progverify.check.evidence import FlowpipeSegment
from progverify.check.plant.flowpipe import build_flowpipe
from progverify.check.plant.reachability.model import compile_reach_model
from progverify.check.plant.reachability.transitions import SAFE
from progverify.domains import intervals
from progverify.domains.intervals import Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term
from progverify.prove.findings import Finding, PrecisionLoss, SafeSteps, UndecidedGuard
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.plant.source_terms import lower_again
from progverify.syntax import typed
from progverify.syntax.expression_printer import format_expression
from progverify.typecheck.expression_limits import walk_typed_expression

_MAX_STEPS, _GENERATOR_COUNT, _MAX_GUARDS = 1_000, 100, 200
# The steps between two reports of the steps that are safe so far.
_REPORT_INTERVAL = 100
# A state has lost precision if its bounds are this many times as wide as those of sampled runs.
_MIN_WIDTH_RATIO = 2.0


def _list_guards(obligation: PlantObligation) -> dict[Term, tuple[str, bool]]:
    """For each guard and action limit: its condition, its text, and whether it is a limit."""
    system, cone = obligation.system, set(obligation.cone_of_influence)
    problem, terms = system.problem, system.terms
    guards: dict[Term, tuple[str, bool]] = {}
    plant_bindings = (*problem.sensors, *problem.step)
    for bindings, in_policy in ((problem.policy.bindings, True), (plant_bindings, False)):
        conditions = (
            condition
            for binding in bindings
            for expr, _, _ in walk_typed_expression(binding.value)
            if isinstance(expr, typed.If)
            for condition, _ in expr.arms
        )
        for condition in islice(conditions, _MAX_GUARDS):
            if (term := lower_again(system, condition, in_policy)) in cone:
                guards[term] = format_expression(condition.syntax), False
    for action in problem.actions:
        clipped = system.values[action.symbol]
        if action.limits and clipped in cone and clipped.operator == "min":
            lower_clipped, high = clipped.arguments
            value, low = lower_clipped.arguments
            sides = (
                terms.make_comparison("lt", value, low),
                terms.make_comparison("lt", high, value),
            )
            guards[terms.disjoin(sides)] = action.symbol.name, True
    return guards


def _find_loosest_state(
    obligation: PlantObligation, bounds: Interval, step: int, seed: int
) -> PrecisionLoss | None:
    """`bounds` are those of the state terms at `step`."""
    system, problem = obligation.system, obligation.system.problem
    probes = iter_probe_bounds(obligation, obligation.state_terms, seed, cover_all_inputs=False)
    hulls = np.stack(list(map(intervals.reduce_hull, islice(probes, step + 1))), axis=1)
    if hulls.shape[1] <= step:
        return None
    widths, sampled_widths = np.ptp(bounds, axis=0), np.ptp(hulls[:, -1], axis=0)
    scales = np.ptp(intervals.reduce_hull(hulls), axis=0)
    excess = np.nan_to_num((widths - sampled_widths) / scales)
    names = {system.values[symbol]: symbol.name for symbol in problem.trace_columns}
    candidates = [
        index
        for index, term in enumerate(obligation.state_terms)
        if term in names
        and term.sort == "real"
        and widths[index] > _MIN_WIDTH_RATIO * sampled_widths[index]
        and excess[index] > 1e-6
    ]
    if not candidates:
        return None
    index = max(candidates, key=excess.__getitem__)
    (low, high), (sampled_low, sampled_high) = bounds[:, index], hulls[:, -1, index]
    return PrecisionLoss(
        system.registers[obligation.state_terms[index]].symbol.name,
        step,
        (float(low), float(high)),
        # Probe runs ignore the assumptions.
        None if problem.all_assumptions else (float(sampled_low), float(sampled_high)),
    )


def iter_precision_findings(obligation: PlantObligation, seed: int) -> Iterator[Finding]:
    """Propagate the initial box as one reach set until it fails. Call it in a worker process."""
    guards = _list_guards(obligation)
    segment = FlowpipeSegment(_MAX_STEPS, generator_count=_GENERATOR_COUNT)
    model = compile_reach_model(obligation, list(guards))
    flowpipe = build_flowpipe(obligation, model, segment, None, None)
    sets = flowpipe.create_sets()
    sets.load_boxes(flowpipe.box[:, None], is_first_step=True)
    undecided_counts, has_failed = np.zeros(len(guards), int), False
    while len(sets) and sets.step <= _MAX_STEPS and not has_failed:
        undecided_counts += np.ptp(sets.observe_terms(max_width=0).bounds[:, 0], axis=0) > 0
        has_failed = sets.advance_until(sets.step + 1) != SAFE
        if sets.step and (has_failed or (sets.step - 1) % _REPORT_INTERVAL == 0):
            yield SafeSteps(sets.step - 1)
    if not (has_failed and sets.step):
        return
    with np.errstate(all="ignore"):
        bounds = sets.get_bounds()[:, 0, : len(obligation.state_terms)]
        loss = _find_loosest_state(obligation, bounds, sets.step, seed)
    if loss:
        yield loss
    if undecided_counts.any():
        text, is_action_limit = list(guards.values())[undecided_counts.argmax()]
        yield UndecidedGuard(text, is_action_limit, int(undecided_counts.max()), sets.step + 1)
