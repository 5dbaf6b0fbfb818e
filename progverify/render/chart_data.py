"""Computes the data to plot for a verdict on a controller. No verdict depends on it."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from progverify.check.certificates.subject import restore_problem
from progverify.check.evidence import FlowpipeProof, FlowpipeSegment
from progverify.check.plant.branch_and_bound import CellPartition
from progverify.check.plant.flowpipe import build_flowpipe, compute_initial_box
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.domains import intervals
from progverify.domains.floats import FLOAT64
from progverify.domains.intervals import Array
from progverify.model.monitor import Monitor, compile_monitor
from progverify.model.plant.obligations import ObligationBuilder, PlantObligation
from progverify.reference.expressions import EvaluationError, evaluate
from progverify.render.quantities import Quantity, extract_quantities
from progverify.results import QueryResult, Result, Witness
from progverify.syntax.events import select_event
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import CLOCK, Expr, PlantProblem

# The steps plotted for an unbounded property, and the timeout in seconds for one flowpipe.
_DEFAULT_STEP_COUNT, _FLOWPIPE_TIMEOUT = 100, 10.0
# Propagation stops when the bounds exceed the thresholds and their initial size by this factor.
_MAX_GROWTH_FACTOR = 10.0
_MAX_BRANCH_SPLITS, _MAX_PLOTTED_CELLS = 32, 1_024


@dataclass(frozen=True)
class Series:
    """`bounds` has a (minimum, maximum) row for each step. For a trace the two are equal."""

    name: str
    bounds: Array
    thresholds: list[float]


@dataclass(frozen=True)
class Chart:
    caption: str
    series: list[Series]
    # The steps that the property names.
    marked_steps: list[float]
    is_trace: bool


def build_chart(problem: PlantProblem, result: Result) -> Chart:
    """`result` is not about a probabilistic query. If it is about a bound, it must have a run."""
    for bound in problem.probability_bounds:
        if bound.name == result.property:
            return _build_property_chart(select_event(problem, bound.event), bound.name, result)
    if isinstance(result, QueryResult):
        return _build_query_chart(problem, result)
    return _build_property_chart(problem, result.property, result)


def _build_property_chart(problem: PlantProblem, name: str, result: Result) -> Chart:
    prop = next(prop for prop in problem.properties if prop.name == name)
    system, quantities = extract_quantities(problem, prop)
    marked_steps = [
        threshold
        for quantity in quantities
        if quantity.term is system.clock
        for threshold in quantity.thresholds
    ]
    quantities = [quantity for quantity in quantities if quantity.term is not system.clock]
    witness = result.counterexample or result.example
    if witness and witness.steps:
        caption = "a counterexample" if result.counterexample else "an example"
        if witness.loop is not None:
            caption += f", which repeats from step {witness.loop}"
        bounds = _evaluate_on_witness(problem, witness, [quantity.expr for quantity in quantities])
    else:
        obligation = ObligationBuilder(system).build_obligation(prop)
        caption, bounds = _compute_plot_enclosure(
            obligation, compile_monitor(prop), result, quantities
        )
    if problem.flow:
        caption += ", at the steps only"
    series = [
        Series(quantity.name, bounds[:, index], sorted(quantity.thresholds))
        for index, quantity in enumerate(quantities)
    ]
    if prop.bound is not None:
        marked_steps.append(prop.bound)
    return Chart(caption, series, marked_steps, bool(witness and witness.steps))


def _build_query_chart(problem: PlantProblem, result: QueryResult) -> Chart:
    """Plot the property that states the proved bound, or else only the query's operand."""
    witness = result.counterexample or result.example
    if certificate := result.certificate:
        derived_problem, _ = restore_problem(certificate.subject)
        assert isinstance(derived_problem, PlantProblem)
        chart = _build_property_chart(derived_problem, certificate.property, result)
        return replace(chart, caption="the most extreme run found") if witness else chart
    if not witness:
        return Chart("no run and no bound were found", [], [], is_trace=False)
    query = next(query for query in problem.queries if query.name == result.query)
    if query.property:
        return _build_property_chart(problem, query.property, result)
    bounds = _evaluate_on_witness(problem, witness, [query.operand])[:, 0]
    series = Series(format_expression(query.syntax.operand), bounds, [])
    return Chart("the most extreme run found", [series], [], is_trace=True)


def _evaluate_on_witness(problem: PlantProblem, witness: Witness, exprs: list[Expr]) -> Array:
    frames = [
        {symbol: values.get(symbol.name) for symbol in problem.displayed_symbols} | {CLOCK: t}
        for t, values in enumerate(witness.params | step for step in witness.steps)
    ]
    bounds = np.full((len(frames), len(exprs), 2), np.nan)
    for t, index in np.ndindex(len(frames), len(exprs)):
        # A step that has a fault lacks some of its values.
        with suppress(EvaluationError, ArithmeticError, KeyError, TypeError, ValueError):
            bounds[t, index] = evaluate(exprs[index], frames, t, FLOAT64)
    return bounds


def _compute_plot_enclosure(
    obligation: PlantObligation, monitor: Monitor, result: Result, quantities: list[Quantity]
) -> tuple[str, Array]:
    runs_description = "the runs, each until its goal" if obligation.must_stop else "every run"
    proof = result.certificate.evidence[0].evidence if result.certificate else None
    invariant_bounds = np.array(
        [
            obligation.analysis.invariant_bounds.get_endpoints(quantity.term)
            for quantity in quantities
        ]
    ).reshape(-1, 2)
    segment = FlowpipeSegment(
        _DEFAULT_STEP_COUNT if obligation.bound is None else obligation.bound,
        max_forks=_MAX_BRANCH_SPLITS,
    )
    caption = f"a plain enclosure of {runs_description} (not a proof)"
    if isinstance(proof, FlowpipeProof):
        segment, caption = proof.initial, f"the proof's enclosure of {runs_description}"
        if proof.box is not None:
            # The proof's flowpipe ends when the runs enter its recurrent box, possibly at step 0.
            segment = replace(segment, max_steps=_DEFAULT_STEP_COUNT)
            caption += ", and past its box"
    elif proof and monitor.is_safety and any(quantity.is_bounded for quantity in quantities):
        invariant_bounds[:, 0] = np.maximum(
            invariant_bounds[:, 0], [quantity.lower_bound for quantity in quantities]
        )
        invariant_bounds[:, 1] = np.minimum(
            invariant_bounds[:, 1], [quantity.upper_bound for quantity in quantities]
        )
        caption = f"a plain enclosure of {runs_description}, cut to the proved bounds"
    bounds = _compute_step_bounds(obligation, segment, quantities, invariant_bounds)
    if len(bounds) == 0:
        caption = "the bounds alone: no finite enclosure was found"
    return caption, bounds


def _compute_step_bounds(
    obligation: PlantObligation,
    segment: FlowpipeSegment,
    quantities: list[Quantity],
    invariant_bounds: Array,
) -> Array:
    """The bounds of each quantity at each step, intersected with `invariant_bounds`."""
    deadline = time.monotonic() + _FLOWPIPE_TIMEOUT
    terms = [quantity.term for quantity in quantities]
    # The cells cover the variables of the obligation, and any others that the quantities read.
    variables, own_variables = list_variables(obligation, terms), list_variables(obligation)
    flowpipe = build_flowpipe(obligation, compile_reach_model(obligation), segment, None, None)
    cells = CellPartition(flowpipe, segment.splits[: _MAX_PLOTTED_CELLS - 1]).pending_cells
    boxes = compute_initial_box(obligation, variables)[0][:, None].repeat(len(cells), 1)
    boxes[:, :, list(map(variables.index, own_variables))] = np.stack(
        [cell.bounds for cell in cells], 1
    )
    model = compile_reach_model(obligation, terms, is_checked=False)
    max_forks = min(segment.max_forks * len(cells), _MAX_PLOTTED_CELLS * 4)
    sets = ReachSets(model, segment.generator_count, max_forks, len(cells))
    sets.load_boxes(boxes, is_first_step=True)
    scale = max(
        [abs(limit) for quantity in quantities for limit in quantity.thresholds], default=0.0
    )
    rows: list[Array] = []
    while len(sets) and sets.step <= segment.max_steps and time.monotonic() < deadline:
        hull = intervals.reduce_hull(sets.observe_terms(max_width=0).bounds)
        row = intervals.intersect(hull, invariant_bounds.T).T
        size = np.abs(row).max(initial=0.0)
        if not math.isfinite(size):
            break
        rows.append(row)
        if scale and size > _MAX_GROWTH_FACTOR * max(scale, np.abs(rows[0]).max()):
            break
        sets.advance_until(sets.step + 1)
    return np.array(rows).reshape(len(rows), len(quantities), 2)
