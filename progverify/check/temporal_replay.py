"""Decides a settling, response or nested property on a replayed run, in either family.

It reads the typed property directly, and shares no code with the monitors in `model`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from progverify.reference.expressions import EvaluationError, Value
from progverify.reference.formulas import FormulaTrace
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import CLOCK, Expr, Formula, Property, Temporal
from progverify.syntax.typed_formulas import compute_horizon, list_conditions
from progverify.typecheck.expression_limits import iter_reads, walk_typed_expression

# Evaluates an expression in the current state of a run.
Evaluator = Callable[[Expr], Value]


@dataclass(frozen=True)
class TemporalViolation:
    """If `condition` is set, it had to be true at one of `steps`, and is false at each."""

    reason: str
    condition: Expr | None = None
    steps: range = range(0)


def resolve_bound(prop: Property, evaluate: Evaluator) -> Property:
    """Return `prop` with the value that its bound has in one run."""
    if prop.variable_bound is None:
        return prop
    return replace(prop, bound=int(evaluate(prop.variable_bound)), variable_bound=None)


def _quote(formula: Formula) -> str:
    return f"`{format_expression(formula.syntax)}`"


class TemporalReplay(ABC):
    """Call `record_state` for each state. In a grid world a step may have several."""

    # Whether a violation in one state stands, although a later state has the same step.
    reads_every_state = False

    def __init__(self, prop: Property) -> None:
        self.prop = prop
        self.step = -1

    @property
    def is_past_horizon(self) -> bool:
        """Whether no later step can affect the property."""
        return False

    def extend_history_length(self, history_length: int | None) -> int | None:
        """Add the history that the conditions read. Return None if they read the step number."""
        conditions = list_conditions(self.prop)
        reads = (read for condition in conditions for read in iter_reads(condition))
        if history_length is None or any(read.symbol is CLOCK for read in reads):
            return None
        return history_length + max(
            lag for condition in conditions for _, lag, _ in walk_typed_expression(condition)
        )

    @abstractmethod
    def record_state(self, step: int, evaluate: Evaluator) -> None: ...

    @abstractmethod
    def find_violation(self, has_ended: bool) -> TemporalViolation | None:
        """Return a violation by the states so far. With `has_ended`, the last ends the run."""

    def describe_loop_violation(self, step: int, state_index: int | None = None) -> str | None:
        """Return why the run violates the property if it repeats for ever from `step`, or None.

        `state_index` counts the states before the loop, if that differs from `step`.
        """
        return None


class _SettlingReplay(TemporalReplay):
    reads_every_state = True
    _state_count = 0
    _is_settled = _is_defined = True
    # The index and the step of the latest state at which the goal did not hold.
    _last_failure = -1, -1

    def record_state(self, step: int, evaluate: Evaluator) -> None:
        self.prop = resolve_bound(self.prop, evaluate)
        assert self.prop.goal
        self.step = step
        try:
            self._is_settled, self._is_defined = bool(evaluate(self.prop.goal)), True
        except EvaluationError:  # The goal need not have a value before the run settles.
            self._is_settled = self._is_defined = False
        if not self._is_settled:
            self._last_failure = self._state_count, step
        self._state_count += 1

    def find_violation(self, has_ended: bool) -> TemporalViolation | None:
        bound, goal, step = self.prop.bound, self.prop.goal, self.step
        assert goal
        is_late = bound is not None and step >= bound
        if self._is_settled or not (has_ended or is_late):
            return None
        reason = f"the run ends at step {step}, before it has settled"
        if is_late:
            reason = f"{_quote(goal)} {'fails' if self._is_defined else 'has no value'}"
            reason += f" at step {step}"
        return TemporalViolation(reason, goal if self._is_defined else None, range(step, step + 1))

    def describe_loop_violation(self, step: int, state_index: int | None = None) -> str | None:
        assert self.prop.goal
        failure_index, failure_step = self._last_failure
        loop_index = step if state_index is None else state_index
        if self.prop.bound is not None or failure_index < loop_index:
            return None
        failure = f"{_quote(self.prop.goal)} fails at step {failure_step}"
        return f"the run repeats from step {step} for ever, and {failure}"


class _ResponseReplay(TemporalReplay):
    # The first step whose trigger has had no response: as of the previous step, and of this one.
    _earlier_request: int | None = None
    _request: int | None = None

    def record_state(self, step: int, evaluate: Evaluator) -> None:
        assert self.prop.trigger and self.prop.goal
        if step > self.step:
            self.step, self._earlier_request = step, self._request
        is_triggered, is_answered = evaluate(self.prop.trigger), evaluate(self.prop.goal)
        self._request = self._earlier_request
        if is_answered:
            self._request = None
        elif is_triggered and self._request is None:
            self._request = step

    def find_violation(self, has_ended: bool) -> TemporalViolation | None:
        if not has_ended or self._request is None:
            return None
        reason = f"the run ends at step {self.step}, {self._describe_request()}"
        return TemporalViolation(reason, self.prop.goal, range(self._request, self.step + 1))

    def describe_loop_violation(self, step: int, state_index: int | None = None) -> str | None:
        if self._earlier_request is None or self._earlier_request > step:
            return None
        self._request = self._earlier_request
        return f"the run repeats from step {step} for ever, {self._describe_request()}"

    def _describe_request(self) -> str:
        assert self.prop.trigger
        return f"with no response to {_quote(self.prop.trigger)} at step {self._request}"


class _FormulaReplay(TemporalReplay):
    def __init__(self, prop: Property, formula: Formula) -> None:
        super().__init__(prop)
        self._trace, self._horizon = FormulaTrace(formula), compute_horizon(formula)

    @property
    def is_past_horizon(self) -> bool:
        return isinstance(self._horizon, int) and self.step >= self._horizon

    def extend_history_length(self, history_length: int | None) -> None:
        """A finite run shows any violation, so no loop is needed."""

    def record_state(self, step: int, evaluate: Evaluator) -> None:
        self.step = step
        self._trace.record_step(step, evaluate)
        if isinstance(self._horizon, Expr):
            self._horizon = int(evaluate(self._horizon))

    def find_violation(self, has_ended: bool) -> TemporalViolation | None:
        violation = self._trace.find_violation(has_ended=False)
        prefix = ""
        if violation is None and has_ended:
            violation = self._trace.find_violation(has_ended=True)
            prefix = f"the run ends at step {self.step}, and "
        if violation is None:
            return None
        subformula, step = violation
        reason = f"{prefix}{_quote(subformula)} fails at step {step}"
        if isinstance(subformula, Expr):
            return TemporalViolation(reason, subformula, range(step, step + 1))
        if (
            isinstance(subformula, Temporal)
            and subformula.hold is None
            and isinstance(subformula.goal, Expr)
            and isinstance(subformula.bound, int)
        ):
            last_step = min(step + subformula.bound, self.step)
            return TemporalViolation(reason, subformula.goal, range(step, last_step + 1))
        return TemporalViolation(reason)


def create_temporal_replay(prop: Property) -> TemporalReplay | None:
    """Return None unless `prop` is a settling, response or nested property."""
    match prop.operator:
        case TemporalOperator.EVENTUALLY_ALWAYS:
            return _SettlingReplay(prop)
        case TemporalOperator.RESPONSE:
            return _ResponseReplay(prop)
        case TemporalOperator.FORMULA if prop.formula:
            return _FormulaReplay(prop, prop.formula)
    return None
