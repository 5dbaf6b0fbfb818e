"""Decides a plant's property and, if it stays `unknown`, investigates why and selects advice."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from progverify.check.plant.replay import PlantTrace
from progverify.check.verdicts import Verdict
from progverify.floating_point import use_default_mode
from progverify.model.monitor import compile_monitor
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.findings import (
    Advice,
    AdviceKind,
    Diagnosis,
    Finding,
    PrecisionLoss,
    ProvedFraction,
    SafeSteps,
    SimulatedRuns,
    UnboundedStates,
    WeakerProperty,
)
from progverify.prove.plant.portfolio import PlantPortfolio
from progverify.prove.plant.property_bounds import iter_inequalities
from progverify.prove.plant.weaker_bounds import iter_weaker_properties
from progverify.prove.scheduler import Decision
from progverify.syntax import typed
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import CLOCK, Choice, Expr, PlantProblem, Property, SymbolKind
from progverify.typecheck.expression_limits import walk_typed_expression
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask

# The end of the timeout that is reserved for the investigation: this fraction, up to these seconds.
_RESERVED_FRACTION, _MAX_RESERVED_SECONDS = 0.1, 3.0
# With less time than this, nothing is investigated or reserved.
_MIN_RESERVED_SECONDS = 0.2
# Left for killing the workers of the investigation.
_SHUTDOWN_SECONDS = 0.05
# A simulated run with less margin than this, relative to the bound, suggests that it is too tight.
_THIN_MARGIN = 0.02


@use_default_mode()
def decide_and_diagnose(
    portfolio: PlantPortfolio, prop: Property, start_time: float
) -> Decision[PlantTrace]:
    """`portfolio.decide_property`, with the investigation inside the same timeout."""
    reserved_seconds = min(_RESERVED_FRACTION * portfolio.timeout, _MAX_RESERVED_SECONDS)
    if reserved_seconds < _MIN_RESERVED_SECONDS:
        reserved_seconds = 0.0
    decision = portfolio.decide_property(prop, start_time - reserved_seconds)
    if (diagnosis := decision.diagnosis) is None or diagnosis.side_goal:
        return decision
    obligation = portfolio.obligation_builder.build_obligation(prop)
    deadline = min(start_time + portfolio.timeout, time.monotonic() + _MAX_RESERVED_SECONDS)
    deadline -= _SHUTDOWN_SECONDS
    findings = diagnosis.findings
    if reserved_seconds:
        findings += _investigate(portfolio, obligation, prop, deadline)
    diagnosis = replace(diagnosis, findings=tuple(_adapt_findings(findings, obligation, prop)))
    advice = tuple(iter_advice(diagnosis, obligation, prop))
    return decision.replace_diagnosis(replace(diagnosis, advice=advice))


def _investigate(
    portfolio: PlantPortfolio, obligation: PlantObligation, prop: Property, deadline: float
) -> tuple[Finding, ...]:
    def decide(problem: PlantProblem, timeout: float) -> Verdict:
        start_time = time.monotonic()
        nested = PlantPortfolio(problem, timeout, portfolio.seed, portfolio.core_count)
        return nested.decide_property(problem.properties[0], start_time).judgement.verdict

    tasks: list[WorkerTask[Finding]] = [
        WorkerTask(partial(iter_weaker_properties, obligation.system, prop, deadline, decide))
    ]
    if not obligation.is_open_loop:
        from progverify.prove.plant.precision_loss import iter_precision_findings

        tasks.append(WorkerTask(partial(iter_precision_findings, obligation, portfolio.seed)))
    with ProcessGroup(tasks, deadline - time.monotonic(), portfolio.core_count) as process_group:
        return tuple(message for message in process_group if not isinstance(message, WorkerExit))


def _adapt_findings(
    findings: tuple[Finding, ...], obligation: PlantObligation, prop: Property
) -> Iterator[Finding]:
    """Methods report on `obligation`. Drop what would be trivial or misleading about `prop`."""
    monitor = compile_monitor(prop)
    for finding in findings:
        match finding:
            case SafeSteps() if monitor.invariant is None:
                pass
            case SafeSteps():
                yield replace(finding, is_reachability=monitor.is_negated)
            # The volume would include starts that the assumptions exclude.
            case ProvedFraction() if obligation.system.problem.all_assumptions:
                pass
            case ProvedFraction() | SimulatedRuns() if monitor.is_negated:
                pass
            case _:
                yield finding


def iter_advice(
    diagnosis: Diagnosis, obligation: PlantObligation, prop: Property
) -> Iterator[Advice]:
    system, monitor = obligation.system, compile_monitor(prop)
    if diagnosis.select_findings(UnboundedStates):
        # Neither margin nor a smaller start bounds a state that drifts.
        yield Advice(AdviceKind.CLIPPED_SENSOR)
        if monitor.is_safety and not monitor.has_deadline:
            yield Advice(AdviceKind.STEP_BOUND, "N")
        return
    if diagnosis.select_findings(WeakerProperty) or any(
        map(_has_thin_margin, diagnosis.select_findings(SimulatedRuns))
    ):
        yield Advice(AdviceKind.MORE_MARGIN)
    # A smaller set of runs cannot help to find one.
    if monitor.is_negated:
        return
    starts = [
        register.initial_value
        for register in map(system.registers.get, obligation.state_terms)
        if register
    ]
    if any(isinstance(start, Choice) and start.low != start.high for start in starts):
        yield Advice(AdviceKind.SMALLER_START)
    elif any(system.inputs[term].low != system.inputs[term].high for term in obligation.inputs):
        yield Advice(AdviceKind.NARROWER_INPUTS)
    if obligation.is_open_loop:
        return
    conditions = filter(None, (prop.hold, prop.goal))
    read_names = {read.symbol.name for condition in conditions for read in _iter_reads(condition)}
    for loss in diagnosis.select_findings(PrecisionLoss):
        if loss.state not in read_names:
            yield Advice(AdviceKind.LEMMA, loss.state)
    if not monitor.is_safety or monitor.final or monitor.circuit or prop.hold is None:
        return
    if not monitor.has_deadline:
        last_steps = (finding.last_step for finding in diagnosis.select_findings(SafeSteps))
        # A condition on `t` may make the steps that are known to be safe trivial.
        last_step = 0 if CLOCK.name in read_names else max(last_steps, default=0)
        yield Advice(AdviceKind.STEP_BOUND, str(last_step or "N"))
    if not prop.variable_bound and (formula := _suggest_query(prop, prop.hold)):
        yield Advice(AdviceKind.QUERY, formula)


def _has_thin_margin(runs: SimulatedRuns) -> bool:
    if (nearest := runs.nearest) is None:
        return runs.has_unconfirmed_failure
    return abs(nearest.left - nearest.right) <= _THIN_MARGIN * abs(nearest.right)


def _iter_reads(root: Expr) -> Iterator[typed.Read]:
    return (expr for expr, _, _ in walk_typed_expression(root) if isinstance(expr, typed.Read))


def _suggest_query(prop: Property, hold: Expr) -> str | None:
    """If `hold` only compares one quantity with a fixed limit, return the query for its extreme."""
    match list(iter_inequalities(hold)):
        case [inequality] if not inequality.premises and all(
            read.symbol.kind is SymbolKind.PARAM for read in _iter_reads(inequality.right)
        ):
            kind = "maximum" if "<" in inequality.relation else "minimum"
            horizon = "" if prop.bound is None else f" for {prop.bound} steps"
            return f"{kind} {format_expression(inequality.left.syntax)}{horizon}"
    return None
