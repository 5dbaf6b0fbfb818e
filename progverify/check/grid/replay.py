"""Counterexample replay: runs a grid world in the reference semantics to decide a property."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import GridChoices
from progverify.check.grid.trace_recorder import TraceRecorder
from progverify.check.temporal_replay import TemporalReplay, create_temporal_replay, resolve_bound
from progverify.check.value_conversion import DisplayValue
from progverify.errors import InputError
from progverify.model.grid.obligations import GridObligation
from progverify.reference.expressions import EvaluationError
from progverify.reference.grid.choices import ScriptedChooser, ScriptMismatchError
from progverify.reference.grid.params import build_valuation, describe_valuation
from progverify.reference.grid.run import GridRun
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import CLOCK, Expr, Property


@dataclass(frozen=True)
class GridTrace:
    """If `loop` is set, the final state equals the state at that step, so the run is a lasso."""

    reason: str
    params: dict[str, DisplayValue]
    steps: list[dict[str, Any]]
    choices: GridChoices
    call_count: int
    loop: int | None = None
    # Whether the loop includes a choice that has more than one outcome.
    has_probabilistic_loop: bool = False
    # Whether the run is a witness of a `reachable` property, rather than a counterexample.
    is_example: bool = False

    @property
    def is_fault(self) -> bool:
        """A fault of a grid world is an error in the spec, so no trace shows one."""
        return False


def replay_grid_run(obligation: GridObligation, prop: Property, choices: GridChoices) -> GridTrace:
    """Replay `choices`. Raises `InputError` if the run has a fault, which is a spec error."""
    problem = obligation.problem
    if (valuation := build_valuation(problem.world, choices.params)) is None:
        raise EvidenceRejectedError("these params are not allowed")
    chooser = ScriptedChooser(choices.outcomes)
    recorder = TraceRecorder(problem, valuation)
    run = GridRun(problem, valuation, chooser, track_rewards=False)
    try:
        run.start()
        prop = resolve_bound(prop, run.state.evaluate_expression)
        temporal_replay = create_temporal_replay(prop)
        observer = _TemporalObserver(temporal_replay) if temporal_replay else _Observer(prop)
        # For each state: the calls, the step and the branching count at its latest visit.
        visited: dict[Hashable, tuple[int, int, int]] = {}
        loop, is_probabilistic = None, False
        while not (reason := observer.describe_violation(run)):
            state_key = _build_state_key(obligation, run)
            if state_key in visited:
                call_count, loop, branching_count = visited[state_key]
                is_probabilistic = branching_count != chooser.branching_count
                if reason := observer.describe_loop_violation(run, call_count, loop):
                    break
                if not is_probabilistic:
                    raise EvidenceRejectedError("the run repeats, and never decides the property")
                loop = None
            visited[state_key] = run.call_count, run.t, chooser.branching_count
            previous_values = dict(run.state.values)
            if action := run.execute_call():
                recorder.record_reference_step(previous_values, action)
    except ScriptMismatchError:
        raise EvidenceRejectedError("the choice outcomes do not match the run") from None
    except EvaluationError as fault:
        context = f"at step {run.t}, with {describe_valuation(problem.world, valuation)}"
        raise InputError(f"{fault.reason} {context}", fault.position) from None
    recorder.record_reference_step(run.state.values, None)
    consumed = GridChoices(choices.params, choices.outcomes[: chooser.consumed_count])
    is_example = prop.operator is TemporalOperator.REACHABLE
    return GridTrace(
        reason,
        recorder.params,
        recorder.steps,
        consumed,
        run.call_count,
        loop,
        is_probabilistic and loop is not None,
        is_example,
    )


class _Observer:
    """Decides a property that has no nested operator. It is shown each state of a run, in order."""

    def __init__(self, prop: Property) -> None:
        self.prop = prop
        # The number of calls before the latest state at which the recurring goal held.
        self._recurrence_call_count = -1

    def describe_violation(self, run: GridRun) -> str | None:
        goal = self.prop.goal if self.prop.operator is TemporalOperator.ALWAYS_EVENTUALLY else None
        if goal and run.state.evaluate_expression(goal):
            self._recurrence_call_count = run.call_count
        return _describe_violation(self.prop, run)

    def describe_loop_violation(self, run: GridRun, call_count: int, step: int) -> str | None:
        """The current state equals the one after `call_count` calls, at `step`."""
        is_invariant = self.prop.operator in (TemporalOperator.ALWAYS, TemporalOperator.REACHABLE)
        if is_invariant or self._recurrence_call_count >= call_count:
            return None
        return _describe_loop(step, run.t)


class _TemporalObserver:
    """Decides a settling, response or nested property, as `_Observer` does the others."""

    def __init__(self, replay: TemporalReplay) -> None:
        self.replay = replay
        self._step = 0
        # The violation if the run had ended at the latest state that has one, and the calls before.
        self._final_violation: tuple[str, int] = "", -1

    def describe_violation(self, run: GridRun) -> str | None:
        replay = self.replay
        # A formula reads each step in its last state, which is known only after the action.
        is_next_step, self._step = run.t > self._step, run.t
        if is_next_step and (violation := replay.find_violation(has_ended=False)):
            return violation.reason
        if is_next_step and replay.is_past_horizon:
            raise EvidenceRejectedError("the run meets the property")
        replay.record_state(run.t, run.state.evaluate_expression)
        if replay.reads_every_state and (violation := replay.find_violation(has_ended=False)):
            return violation.reason
        if violation := replay.find_violation(has_ended=True):
            self._final_violation = violation.reason, run.call_count
        if run.is_done and not violation:
            raise EvidenceRejectedError("the run ends, and does not break the property")
        return violation.reason if violation and run.is_done else None

    def describe_loop_violation(self, run: GridRun, call_count: int, step: int) -> str | None:
        reason, final_call_count = self._final_violation
        if step == run.t:
            has_violation = final_call_count >= call_count
            return f"{_describe_loop(step, step)}, so {reason}" if has_violation else None
        return self.replay.describe_loop_violation(step, call_count)


def _build_state_key(obligation: GridObligation, run: GridRun) -> Hashable:
    """Return everything that the rest of the run, and the property, can depend on."""
    values = run.state.values
    clock_limit = obligation.clock_limit
    # A run that repeats misses any deadline, so the clock counts only if something else reads it.
    depends_on_clock = obligation.reads_clock or (
        obligation.prop
        and obligation.prop.operator in (TemporalOperator.AT_STEP, TemporalOperator.FORMULA)
        and obligation.monitor.deadline is not None
    )
    clock = None
    if depends_on_clock:
        clock = run.t if clock_limit is None else min(run.t, clock_limit)
    snapshot = run.state.take_snapshot(
        symbol for symbol in obligation.state_symbols if symbol is not CLOCK
    )
    return run.control_state, values[obligation.problem.mode], clock, snapshot


def _describe_loop(loop: int, last_step: int) -> str:
    if loop == last_step:
        return f"from step {loop} the policy loops for ever and never acts"
    return f"the run repeats from step {loop} for ever, short of the goal"


def _describe_violation(prop: Property, run: GridRun) -> str | None:
    """Return why the current state decides the property, or None if it does not.

    Raises `EvidenceRejectedError` if the run can no longer violate the property.
    """
    operator = prop.operator
    step = run.t
    holds = run.state.evaluate_expression

    def describe_failure(condition: Expr) -> str:
        return f"`{format_expression(condition.syntax)}` fails at step {step}"

    is_past_bound = prop.bound is not None and step > prop.bound
    if operator is TemporalOperator.REACHABLE and prop.goal and holds(prop.goal):
        return f"the condition holds at step {step}"
    if operator is TemporalOperator.AT_STEP and prop.goal and step == prop.bound:
        if not holds(prop.goal):
            return describe_failure(prop.goal)
        raise EvidenceRejectedError("the run meets the property")
    if is_past_bound and operator is not TemporalOperator.ALWAYS:
        return f"the goal is not met by step {prop.bound}"
    requires_goal = operator in (
        TemporalOperator.EVENTUALLY,
        TemporalOperator.UNTIL,
        TemporalOperator.ALMOST_SURELY,
    )
    if is_past_bound or (requires_goal and prop.goal and holds(prop.goal)):
        raise EvidenceRejectedError("the run meets the property")
    if prop.hold and not holds(prop.hold):
        return describe_failure(prop.hold)
    if not run.is_done:
        return None
    if requires_goal or operator is TemporalOperator.AT_STEP:
        return f"{_describe_ending(run)} at step {step}, short of the goal"
    raise EvidenceRejectedError("the run ends, and does not break the property")


def _describe_ending(run: GridRun) -> str:
    problem, values = run.problem, run.state.values
    for symbol, description in (
        (problem.world.failed, "the task fails"),
        (problem.world.solved, "the task is solved"),
        (problem.stuck, f"no row for `{values[problem.mode]}` applies"),
    ):
        if values[symbol]:
            return description
    return "the run ends"
