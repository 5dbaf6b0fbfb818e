"""Counterexample replay: runs a plant in the reference semantics until it decides a property."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.plant.violations import (
    Violation,
    explain_violation,
    select_smallest_violation,
)
from progverify.check.temporal_replay import TemporalReplay, create_temporal_replay, resolve_bound
from progverify.check.value_conversion import DisplayValue, SpecValue, from_number, to_display_value
from progverify.domains.exact import (
    BALL_BITS,
    EXACT,
    ExactNumber,
    PrecisionError,
    compare,
    use_precision,
)
from progverify.domains.operators import NumberDomain
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.ode import COARSE_BITS
from progverify.reference.plant.run import PlantRun
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.nodes import REAL, TemporalOperator
from progverify.syntax.typed import Choice, Expr, PlantProblem, Property, Symbol, SymbolKind


@dataclass(frozen=True)
class PlantTrace:
    """A replayed run, up to the step that decides the property.

    If `loop` is set, the last step equals that step, so the run is a lasso. `choices` are the exact
    values that replay it; `steps` has the nearest float64s.
    """

    reason: str
    params: dict[str, DisplayValue]
    steps: list[dict[str, DisplayValue]]
    choices: PlantChoices
    margin: float | None = None
    loop: int | None = None
    # Whether the run is a witness of a `reachable` property, rather than a counterexample.
    is_example: bool = False
    is_fault: bool = False


def decode_choices(
    choices: list[Choice] | tuple[Choice, ...], numbers: Mapping[str, ExactNumber]
) -> dict[str, SpecValue]:
    """Check that `numbers` are in the ranges of `choices`, and convert them to spec values."""
    values: dict[str, SpecValue] = {}
    for choice in choices:
        name, value_type = choice.symbol.name, choice.symbol.type
        value = numbers.get(name)
        if (
            not isinstance(value, fmpq)
            or (choice.low is not None and compare(choice.low, value) > 0)
            or (choice.high is not None and compare(value, choice.high) > 0)
            or (value_type.name != "real" and value.q != 1)
        ):
            raise EvidenceRejectedError(f"`{name}` is not given a value in its range")
        values[name] = from_number(value, value_type)
    return values


def replay_plant_run(
    problem: PlantProblem,
    prop: Property,
    choices: PlantChoices,
    history_length: int | None,
    faults_only: bool,
    plant_domain: NumberDomain = EXACT,
    is_probable: bool = False,
) -> PlantTrace:
    """Return the trace of `choices`, or raise `EvidenceRejectedError` if it decides nothing.

    `history_length` is the number of earlier steps that a step depends on, or None if it depends on
    `t` itself. With `faults_only`, the property counts as already satisfied. The result is sound
    only if `plant_domain` is exact. `is_probable` is for `almost surely`: the caller has shown that
    the run has a positive probability, up to its end or to a loop that cannot lead to the goal.
    """
    precisions = [BALL_BITS // 16, BALL_BITS]
    for bits in [COARSE_BITS, *precisions] if problem.flow else precisions:
        with use_precision(bits), suppress(PrecisionError):
            return _Replayer(problem, prop, choices, history_length, is_probable).compute_trace(
                faults_only, plant_domain
            )
    raise EvidenceRejectedError("the run passes too near a boundary to be replayed")


class _Replayer:
    def __init__(
        self,
        problem: PlantProblem,
        prop: Property,
        choices: PlantChoices,
        history_length: int | None,
        is_probable: bool,
    ) -> None:
        self.problem = problem
        self.prop = prop
        self.choices = choices
        # Whether the invariant could not be evaluated at some time between steps.
        self.has_undecided_sample = False
        is_unbounded = prop.bound is None and prop.variable_bound is None
        self.history_length = history_length if is_unbounded else None
        self.temporal_replay = create_temporal_replay(prop)
        if self.temporal_replay:
            self.history_length = self.temporal_replay.extend_history_length(self.history_length)
        # Each step is identified by the first step that had the same values.
        self.first_step_by_values: dict[tuple[SpecValue, ...], int] = {}
        self.canonical_steps: list[int] = []
        self.first_step_by_window: dict[tuple[int, ...], int] = {}
        # "Almost surely" ignores runs of probability zero: those with one value of a real range, or
        # with one infinite sequence of random inputs.
        self.has_positive_probability = True
        if prop.operator is TemporalOperator.ALMOST_SURELY and not is_probable:
            free_choices = [
                choice
                for choice in (*problem.start_choices, *problem.inputs)
                if not _has_single_value(choice)
            ]
            self.has_positive_probability = all(
                choice.symbol.type != REAL and choice.high is not None for choice in free_choices
            )
            if any(choice.symbol.kind is SymbolKind.INPUT for choice in free_choices):
                self.history_length = None

    def compute_trace(self, faults_only: bool, plant_domain: NumberDomain) -> PlantTrace:
        # Once the run has met the property, only the policy's division and domain errors count.
        # A `reachable` has no last step: all such errors count, and an overflow only ends its run.
        is_reachability = self.prop.operator is TemporalOperator.REACHABLE
        is_monitoring = not faults_only or is_reachability
        in_policy = has_started = False
        frames: list[dict[Symbol, SpecValue]] = [{}]
        try:
            start = decode_choices(self.problem.start_choices, self.choices.start)
            run = self.run = PlantRun(self.problem, start, plant_domain)
            frames, has_started = run.frames, True
            for step, inputs in enumerate(self.choices.inputs):
                if step:
                    run.advance_step()
                    if (
                        is_monitoring
                        and not faults_only
                        and (violation_trace := self._find_intersample_violation())
                    ):
                        return violation_trace
                if not run.set_inputs(decode_choices(self.problem.inputs, inputs)):
                    raise EvidenceRejectedError(f"the inputs at step {step} break an assumption")
                run.read_sensors()
                in_policy = True
                run.run_policy()
                in_policy = False
                if is_monitoring:
                    result = self._evaluate_property(step)
                    if isinstance(result, PlantTrace) and not faults_only:
                        return result
                    is_monitoring = result is not True
                if run.is_done():
                    break
            else:
                if is_monitoring and self.choices.inputs:
                    run.advance_step()  # The last step's own equations may have a fault.
                    if not faults_only and (violation_trace := self._find_intersample_violation()):
                        return violation_trace
        except PrecisionError:
            is_checked = has_started and is_monitoring and not faults_only
            if is_checked and (partial := self._find_partial_violation()):
                return partial
            raise
        except EvaluationError as fault:
            if fault.is_overflow:
                refutes = is_monitoring and not is_reachability
            else:
                refutes = is_monitoring or in_policy
            if refutes:
                reason = f"{fault.reason} at step {len(frames) - 1}, in {fault.position}"
                return self._build_trace(reason, frames, is_fault=True)
        if self.has_undecided_sample:
            raise PrecisionError
        raise EvidenceRejectedError("the run does not break the property")

    def _evaluate_property(self, step: int) -> PlantTrace | bool:
        """Return a trace if `step` decides the property, or else whether it is now satisfied."""
        run = self.run
        prop = self.prop = resolve_bound(self.prop, run.evaluate_expression)
        operator = prop.operator
        if self.temporal_replay:
            return self._evaluate_temporal_property(self.temporal_replay, step)
        if operator is TemporalOperator.ALWAYS:
            assert prop.hold
            if not run.evaluate_expression(prop.hold):
                return self._build_violation_trace(explain_violation(prop.hold, run, step))
            return step == prop.bound
        if operator is TemporalOperator.TERMINATES:
            is_goal_met = run.is_done()
        else:
            assert prop.goal
            is_goal_met = (
                operator is not TemporalOperator.AT_STEP or step == prop.bound
            ) and run.evaluate_expression(prop.goal)
        if operator is TemporalOperator.REACHABLE:
            if not is_goal_met:
                return False
            return self._build_trace(
                f"the condition holds at step {step}", run.frames, is_example=True
            )
        if operator is TemporalOperator.ALWAYS_EVENTUALLY:
            if prop.hold and not run.evaluate_expression(prop.hold):
                return self._build_violation_trace(explain_violation(prop.hold, run, step))
            if is_goal_met:
                self.first_step_by_window.clear()
            return self._detect_lasso(step) or False
        if is_goal_met:
            return True
        if step == prop.bound:
            return self._build_unmet_goal_trace(f"the goal is not met by step {step}", step)
        if prop.hold and not run.evaluate_expression(prop.hold):
            return self._build_violation_trace(explain_violation(prop.hold, run, step))
        is_done = run.is_done()
        if not self.has_positive_probability:
            return False
        if is_done:
            return self._build_unmet_goal_trace(
                f"the run ends at step {step}, short of the goal", step
            )
        return self._detect_lasso(step) or False

    def _evaluate_temporal_property(self, replay: TemporalReplay, step: int) -> PlantTrace | bool:
        run, hold = self.run, self.prop.hold
        if hold and not run.evaluate_expression(hold):
            return self._build_violation_trace(explain_violation(hold, run, step))
        replay.record_state(step, run.evaluate_expression)
        if violation := replay.find_violation(run.is_done()):
            if violation.condition is None:
                return self._build_trace(violation.reason, run.frames)
            nearest = select_smallest_violation(
                [explain_violation(violation.condition, run, index) for index in violation.steps]
            )
            reason = f"{violation.reason}; `{nearest.condition}` fails{_format_margin(nearest)}"
            if violation.steps == range(step, step + 1) and not run.is_done():
                return self._build_violation_trace(nearest)
            return self._build_trace(reason, run.frames, margin=nearest.margin)
        if self.history_length is not None and (loop := self._find_loop_start(step)) < step:
            if loop_reason := replay.describe_loop_violation(loop):
                return self._build_trace(loop_reason, run.frames, loop=loop)
            self.first_step_by_window[self._get_window(step)] = step
        return replay.is_past_horizon

    def _get_intersample_invariant(self, step: int) -> Expr | None:
        """The condition that must hold between `step` and the next."""
        prop = self.prop
        if prop.operator is TemporalOperator.EVENTUALLY_ALWAYS and prop.bound is not None:
            return prop.goal if step >= prop.bound else None
        return prop.hold

    def _find_intersample_violation(self) -> PlantTrace | None:
        """Under a flow, the invariant must also hold between steps. Check it at sample times."""
        run, hold = self.run, self._get_intersample_invariant(self.run.t - 1)
        for sample_number, frame in enumerate(run.intermediate_frames if hold else (), 1):
            assert hold
            holds = True
            try:
                holds = run.evaluate_at_sample(hold, frame)
            except PrecisionError:  # Another sample may be decidable.
                self.has_undecided_sample = True
            if not holds:
                fraction = f"{sample_number}/{len(run.intermediate_frames) + 1}"
                reason = f"`{format_expression(hold.syntax)}` fails {fraction} of the way"
                reason += f" from step {run.t - 1} to the next"
                return self._build_trace(reason, run.frames)
        return None

    def _find_partial_violation(self) -> PlantTrace | None:
        """A flow that escapes, or whose rates switch, may violate the invariant before it does."""
        run, hold = self.run, self._get_intersample_invariant(self.run.t)
        with suppress(EvaluationError):
            for fraction, frame in run.partial_solution if hold else ():
                assert hold
                if not run.evaluate_in_partial_solution(hold, frame):
                    reason = f"`{format_expression(hold.syntax)}` fails {float(fraction):.6g}"
                    reason += f" of the way from step {run.t} to the next"
                    return self._build_trace(reason, run.frames)
        return None

    def _build_violation_trace(self, violation: Violation) -> PlantTrace:
        reason = f"`{violation.condition}` fails at step {self.run.t}{_format_margin(violation)}"
        return self._build_trace(reason, self.run.frames, margin=violation.margin)

    def _build_unmet_goal_trace(self, reason: str, last_step: int) -> PlantTrace:
        prop = self.prop
        if prop.goal is None or (
            prop.operator is TemporalOperator.AT_STEP and last_step != prop.bound
        ):
            return self._build_trace(reason, self.run.frames)
        steps = [last_step] if prop.operator is TemporalOperator.AT_STEP else range(last_step + 1)
        violations = [explain_violation(prop.goal, self.run, step) for step in steps]
        smallest = select_smallest_violation(violations)
        if prop.operator is TemporalOperator.AT_STEP:
            return self._build_violation_trace(smallest)
        reason += f"; at its nearest, step {violations.index(smallest)},"
        reason += f" `{smallest.condition}` fails{_format_margin(smallest)}"
        return self._build_trace(reason, self.run.frames, margin=smallest.margin)

    def _get_window(self, step: int) -> tuple[int, ...]:
        assert self.history_length is not None
        lags = range(self.history_length + 1)
        return tuple(self.canonical_steps[max(step - lag, 0)] for lag in lags)

    def _find_loop_start(self, step: int) -> int:
        """Record `step`. Return an earlier step with the same values and history, or else `step`.

        Two such steps have the same successors.
        """
        values = tuple(self.run.frames[step][symbol] for symbol in self.problem.trace_columns)
        is_exact = all(isinstance(value, fmpq | float | int | str) for value in values)
        self.canonical_steps.append(
            self.first_step_by_values.setdefault(values, step) if is_exact else step
        )
        return self.first_step_by_window.setdefault(self._get_window(step), step)

    def _detect_lasso(self, step: int) -> PlantTrace | None:
        if self.history_length is None or (loop_start := self._find_loop_start(step)) == step:
            return None
        return self._build_trace(
            f"the run repeats from step {loop_start} for ever, short of the goal",
            self.run.frames,
            loop=loop_start,
        )

    def _build_trace(
        self, reason: str, frames: list[dict[Symbol, SpecValue]], **fields: Any
    ) -> PlantTrace:
        first_frame = frames[0]
        params = {
            symbol.name: to_display_value(first_frame.get(symbol), symbol.type)
            for symbol in self.problem.get_symbols(SymbolKind.PARAM)
        }
        columns = self.problem.trace_columns
        steps = [
            {symbol.name: to_display_value(frame.get(symbol), symbol.type) for symbol in columns}
            for frame in frames
        ]
        choices = PlantChoices(self.choices.start, self.choices.inputs[: len(steps)])
        return PlantTrace(reason, params, steps, choices, **fields)


def _has_single_value(choice: Choice) -> bool:
    return choice.high is not None and compare(choice.low, choice.high) == 0


def _format_margin(violation: Violation) -> str:
    if violation.margin is None or violation.operand_values is None:
        return ""
    left, right = violation.operand_values
    return f" by {violation.margin:.4g} ({left:.6g} against {right:.6g})"
