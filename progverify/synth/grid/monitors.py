"""Runtime monitoring: adds monitor states to a grid world, for the compiled runner to update.

The monitors only guide the search. They are updated in the initial state and after each action, and
at no other point.
"""

from dataclasses import replace

from progverify.model.grid.monitor_state import add_monitor_state
from progverify.model.monitor import (
    Monitor,
    Status,
    StatusCase,
    build_status_expression,
    compile_monitor,
)
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import INT
from progverify.syntax.typed import Binding, ProbabilityBound, Symbol, SymbolKind
from progverify.syntax.typed_logic import (
    TRUE,
    build_comparison,
    build_integer,
    conjoin,
    disjoin,
    negate,
)
from progverify.syntax.typed_world import GridProblem, GridWorld
from progverify.synth.grid.compiled import evaluation
from progverify.typecheck.expression_limits import iter_reads
from progverify.typecheck.grid.statements import build_read

# `always eventually P` counts as violated after this many steps without P.
_MAX_RECURRENCE_STEPS = 2_000
_PLACEHOLDER_SYNTAX = nodes.Integer(0)


def _select_requirement(monitor: Monitor) -> int:
    if monitor.is_negated:
        return evaluation.MAY_REACH
    if monitor.must_terminate:
        return evaluation.MUST_TERMINATE
    return evaluation.MUST_REACH if monitor.goal else evaluation.MUST_HOLD


def _list_episode_cases(monitor: Monitor, wait_counter: Symbol) -> list[StatusCase]:
    """The status cases for a finite episode. `wait` counts the steps since the last recurrence."""
    if monitor.recurrence:
        return [(build_comparison(wait_counter, ">", _MAX_RECURRENCE_STEPS), Status.VIOLATED)]
    if monitor.is_negated and monitor.invariant:
        return [(negate(monitor.invariant), Status.SATISFIED)]
    return replace(monitor, final=None).list_status_cases()


def _latch_status(status: Symbol, cases: list[StatusCase]) -> Binding:
    keep_decided = (build_comparison(status, "!=", Status.PENDING), build_read(status))
    return Binding(
        status, typed.If(INT, _PLACEHOLDER_SYNTAX, (keep_decided,), build_status_expression(cases))
    )


def _build_event_bindings(bound: ProbabilityBound, monitor: Monitor) -> tuple[Binding, Binding]:
    """Return the event's status, and one that is SATISFIED if ending now would favor `bound`.

    A world cannot tell that a program has ended, so any run counts as favoring `terminates`.
    """
    status, success = (
        Symbol(f"{bound.name}.{suffix}", SymbolKind.STATE, INT) for suffix in ("status", "success")
    )
    has_event = build_comparison(status, "==", Status.SATISFIED)
    if not monitor.goal:
        is_unviolated = build_comparison(status, "!=", Status.VIOLATED)
        is_final = disjoin([has_event, monitor.final]) if monitor.final else TRUE
        has_event = conjoin([is_unviolated, is_final])
    is_success = has_event if bound.comparison.startswith(">") else negate(has_event)
    success_case = TRUE if monitor.must_terminate else is_success, Status.SATISFIED
    cases = replace(monitor, final=None, recurrence=None).list_status_cases()
    return _latch_status(status, cases), Binding(success, build_status_expression([success_case]))


def add_monitors(problem: GridProblem) -> tuple[GridWorld, list[tuple[int, Symbol]]]:
    """Instrument the grid world so that a run terminates when it violates a property.

    Returns it with one (requirement, status symbol) pair for each monitor. Those of the probability
    bounds come last, and never terminate a run.
    """
    world, requirements = problem.world, []
    states, monitor_bindings, done_conditions = list[Symbol](), list[Binding](), [world.is_done]
    for prop in problem.properties:
        world, monitor, signals = add_monitor_state(world, compile_monitor(prop))
        monitor_bindings += signals
        if monitor.final:
            # This status is not latched, so only its value at the end of an episode counts.
            final_status = Symbol(f"{prop.name}.final", SymbolKind.STATE, INT)
            is_final = build_status_expression([(monitor.final, Status.SATISFIED)])
            monitor_bindings.append(Binding(final_status, is_final))
            states.append(final_status)
            # A response may be pending where an episode is truncated, but a run must have settled.
            final_requirement = evaluation.MUST_END_WITH if signals else evaluation.MUST_REACH
            requirements.append((final_requirement, final_status))
        requirement = _select_requirement(monitor)
        if prop.hold and any(read.symbol is problem.stuck for read in iter_reads(prop.hold)):
            requirements.append((evaluation.MUST_NOT_DEADLOCK, world.solved))
        status, wait_counter = (
            Symbol(f"{prop.name}.{suffix}", SymbolKind.STATE, INT) for suffix in ("status", "wait")
        )
        cases = _list_episode_cases(monitor, wait_counter)
        # The most common property, `eventually solved`, needs no state and so no recompilation.
        if not monitor.final and all(
            isinstance(condition, typed.Read) and condition.symbol is world.solved
            for condition, _ in cases
        ):
            requirements.append((requirement, world.solved))
            continue
        if monitor.recurrence:
            incremented = typed.Chain(
                INT, _PLACEHOLDER_SYNTAX, (build_read(wait_counter), build_integer(1)), ("+",)
            )
            reset = (monitor.recurrence, build_integer(0))
            monitor_bindings.append(
                Binding(wait_counter, typed.If(INT, _PLACEHOLDER_SYNTAX, (reset,), incremented))
            )
            states.append(wait_counter)
        monitor_bindings.append(_latch_status(status, cases))
        states.append(status)
        done_conditions.append(build_comparison(status, "==", Status.VIOLATED))
        requirements.append((requirement, status))
    for bound in problem.probability_bounds:
        world, monitor, signals = add_monitor_state(world, compile_monitor(bound.event))
        event_status, success = _build_event_bindings(bound, monitor)
        monitor_bindings += [*signals, event_status, success]
        states += [event_status.symbol, success.symbol]
        requirements.append((evaluation.MAY_REACH, success.symbol))
    if states:
        world = replace(
            world,
            states=(*states, problem.mode, *world.states),
            start=(*world.start, *monitor_bindings),
            after=(*world.after, *monitor_bindings),
            is_done=disjoin(done_conditions),
        )
    return world, requirements
