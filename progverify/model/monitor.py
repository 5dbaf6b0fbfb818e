"""The meaning of the temporal operators, as a monitor that reads one step of a run at a time.

The replays in `check` and the oracles in `fuzz` implement the operators a second time, so that an
error here is detected. They must not import this module.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import assert_never

from progverify.model.monitor_circuit import MonitorCircuit, compile_formula, compile_response
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import BOOL, INT, TemporalOperator
from progverify.syntax.typed import CLOCK, Expr, Property
from progverify.syntax.typed_formulas import compute_horizon
from progverify.syntax.typed_logic import (
    TRUE,
    build_comparison,
    build_integer,
    conjoin,
    disjoin,
    negate,
)


class Status(IntEnum):
    """A monitor's output at one step. The first SATISFIED or VIOLATED decides the run."""

    PENDING = 0
    SATISFIED = 1
    VIOLATED = 2
    # Pending, and `Monitor.recurrence` is true at this step.
    RECURRING = 3
    # Pending, and `Monitor.final` is false at this step.
    UNFINISHED = 4


# A boolean expression, and the status at a step where it is true.
StatusCase = tuple[Expr, Status]


@dataclass(frozen=True)
class Monitor:
    """The requirements on one run. A field that is None requires nothing."""

    # Must be true at every step before the one that reaches `goal`, up to and including `deadline`.
    invariant: Expr | None = None
    # Must be true at some step up to and including `deadline`, before the run terminates.
    goal: Expr | None = None
    # Must be true at infinitely many steps of every infinite run.
    recurrence: Expr | None = None
    deadline: int | None = None
    # Whether `goal` counts only at step `deadline`.
    is_goal_at_deadline: bool = False
    must_terminate: bool = False
    # Whether the runs that miss `goal` are allowed if their total probability is zero.
    is_almost_sure: bool = False
    # Whether the monitor is of the property's negation: a run that violates it proves the property.
    is_negated: bool = False
    # Replaces `deadline` if that reads a ranged param.
    variable_deadline: Expr | None = None
    # Must be true at the step where a run ends, if that is not after `deadline`.
    final: Expr | None = None
    # Whether every infinite run must have `final` true from some step on.
    must_settle: bool = False
    # The signals and registers that the other fields read. With them, a flow is read only at steps.
    circuit: MonitorCircuit | None = None

    @property
    def has_deadline(self) -> bool:
        return self.deadline is not None or self.variable_deadline is not None

    @property
    def must_stop(self) -> bool:
        """Whether every run must be satisfied after finitely many steps."""
        return self.goal is not None or self.must_terminate

    @property
    def is_liveness(self) -> bool:
        """Whether an infinite run can be a violation although no step of it is VIOLATED."""
        return self.must_stop or self.recurrence is not None or self.must_settle

    @property
    def is_safety(self) -> bool:
        """Whether the property states only `invariant` and `final`, of every run."""
        return not self.is_liveness and not self.is_negated

    @property
    def constrains_every_run(self) -> bool:
        """Whether any single run that violates the monitor refutes the property."""
        return not self.is_almost_sure and not self.is_negated

    def list_status_cases(self) -> list[StatusCase]:
        """The first case that is true gives a step's status; if none is, the status is PENDING.

        Termination is not a case: a run that terminates before it reaches `goal` is a violation.
        """
        cases: list[StatusCase] = []
        deadline = self.variable_deadline or self.deadline
        if deadline is not None and self.is_goal_at_deadline:
            cases.append((build_comparison(CLOCK, "!=", deadline), Status.PENDING))
        elif deadline is not None:
            is_late = _build_negation(build_comparison(CLOCK, "<=", deadline))
            cases.append((is_late, Status.VIOLATED if self.must_stop else Status.SATISFIED))
        if self.goal is not None:
            cases.append((self.goal, Status.SATISFIED))
        if self.is_goal_at_deadline:
            cases.append((TRUE, Status.VIOLATED))
        if self.invariant is not None:
            cases.append((_build_negation(self.invariant), Status.VIOLATED))
        if self.final is not None:
            cases.append((_build_negation(self.final), Status.UNFINISHED))
        if self.recurrence is not None:
            cases.append((self.recurrence, Status.RECURRING))
        return cases


def compile_monitor(prop: Property) -> Monitor:
    """Return the monitor of `prop`. That of `reachable P` monitors `always not P`."""
    bounded = Monitor(deadline=prop.bound, variable_deadline=prop.variable_bound)
    match prop.operator:
        case TemporalOperator.ALWAYS:
            return replace(bounded, invariant=prop.hold)
        case TemporalOperator.EVENTUALLY:
            return replace(bounded, goal=prop.goal)
        case TemporalOperator.UNTIL:
            return replace(bounded, invariant=prop.hold, goal=prop.goal)
        case TemporalOperator.AT_STEP:
            return replace(bounded, goal=prop.goal, is_goal_at_deadline=True)
        case TemporalOperator.EVENTUALLY_ALWAYS:
            assert prop.goal is not None
            if (settling_step := prop.variable_bound or prop.bound) is None:
                return Monitor(invariant=prop.hold, final=prop.goal, must_settle=True)
            is_early = negate(build_comparison(CLOCK, ">=", settling_step))
            invariant = conjoin([prop.hold or TRUE, disjoin([is_early, prop.goal])])
            return Monitor(invariant=invariant, final=prop.goal)
        case TemporalOperator.RESPONSE:
            assert prop.trigger is not None and prop.goal is not None
            circuit = compile_response(prop.name, prop.trigger, prop.goal)
            return Monitor(
                prop.hold, recurrence=circuit.final, final=circuit.final, circuit=circuit
            )
        case TemporalOperator.FORMULA:
            assert prop.formula is not None
            circuit = compile_formula(prop.name, prop.formula)
            monitor = Monitor(circuit.invariant, final=circuit.final, circuit=circuit)
            if isinstance(horizon := compute_horizon(prop.formula), Expr):
                return replace(monitor, variable_deadline=horizon)
            return replace(monitor, deadline=horizon)
        case TemporalOperator.ALMOST_SURELY:
            return Monitor(goal=prop.goal, is_almost_sure=True)
        case TemporalOperator.ALWAYS_EVENTUALLY:
            # For a state machine in a plant, the type checker sets `hold` to "the machine acts".
            return Monitor(invariant=prop.hold, recurrence=prop.goal)
        case TemporalOperator.REACHABLE:
            assert prop.goal is not None
            return Monitor(invariant=_build_negation(prop.goal), is_negated=True)
        case TemporalOperator.TERMINATES:
            return Monitor(must_terminate=True)
        case _:
            assert_never(prop.operator)


def build_status_expression(cases: Iterable[StatusCase]) -> Expr:
    """An integer expression for the status of the first true case, or PENDING if there is none."""
    arms = tuple((condition, build_integer(status)) for condition, status in cases)
    pending = build_integer(Status.PENDING)
    return typed.If(INT, pending.syntax, arms, pending) if arms else pending


def _build_negation(condition: Expr) -> Expr:
    """Unlike `typed_logic.negate`, this keeps a double negation.

    So every term of `condition` is created. Certificates depend on the order of the terms.
    """
    return typed.Apply(BOOL, nodes.Unary("not", condition.syntax), "not", (condition,))
