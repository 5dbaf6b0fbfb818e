"""Executes a Karel program or a machine in a grid world, one call at a time."""

import copy
from collections.abc import Hashable

from progverify.reference.grid.choices import Chooser
from progverify.reference.grid.params import ParamValuation
from progverify.reference.grid.state import GridWorldState
from progverify.syntax.karel.nodes import ActionCall, Body, If, Repeat, While
from progverify.syntax.machine_nodes import START, STOP
from progverify.syntax.typed_world import GridProblem, Transition, TransitionTable


class GridRun:
    """Call `start`, then `execute_call` until `is_done`. Both may raise `EvaluationError`."""

    def __init__(
        self,
        problem: GridProblem,
        valuation: ParamValuation,
        chooser: Chooser,
        track_rewards: bool = True,
    ) -> None:
        self.problem = problem
        self.state = GridWorldState(problem.world, valuation, chooser, track_rewards)
        self.transition_table = (
            problem.policy if isinstance(problem.policy, TransitionTable) else None
        )
        self.call_count = self.t = 0
        self.state.values |= {problem.mode: START, problem.stuck: False}
        # The stack of remaining statements, each with its number of completed iterations.
        self._continuation: list[tuple[ActionCall | While | If | Repeat, int]] = []
        self._fuel: int | None = None
        # The statement that the last call executed, or the transition that it selected.
        self.last_executed: ActionCall | While | If | Transition | None = None
        self._actions = {name.lower(): name for name in problem.world.actions}
        self._perceptions = {
            perception.symbol.name.lower(): perception.value
            for perception in problem.world.perceptions
        }

    def __copy__(self) -> GridRun:
        """Return a run that continues independently from the current state."""
        clone = GridRun.__new__(GridRun)
        vars(clone).update(
            vars(self), state=copy.copy(self.state), _continuation=list(self._continuation)
        )
        clone.state.values = dict(self.state.values)
        return clone

    def start(self) -> None:
        self.state.initialize()
        if not isinstance(self.problem.policy, TransitionTable):
            self._push_body(self.problem.policy.body)

    @property
    def has_halted(self) -> bool:
        if not self.transition_table:
            return not self._continuation
        values, problem = self.state.values, self.problem
        return bool(values[problem.stuck] or values[problem.mode] == STOP)

    @property
    def is_done(self) -> bool:
        return bool(self.has_halted or self.state.evaluate_expression(self.problem.world.is_done))

    @property
    def control_state(self) -> Hashable:
        """A key that is equal for two states only if the continuation and the fuel are equal."""
        return tuple(
            (id(statement), iteration_count) for statement, iteration_count in self._continuation
        ), self._fuel

    def execute_call(self) -> str | None:
        """Execute one call. Return the name of its action, or None if it is not an action."""
        self.call_count += 1
        if not self._continuation or self._fuel == 0:
            self._dispatch_transition()
            return None
        if self._fuel is not None:
            self._fuel -= 1
        statement, _ = self._continuation.pop()
        assert not isinstance(statement, Repeat)
        self.last_executed = statement
        if isinstance(statement, ActionCall):
            action = self._actions[statement.name.lower()]
            self.state.apply_action(action)
            self.t += 1
            self._push_body(())
            return action
        condition = statement.condition
        perception = self._perceptions[condition.name.lower()]
        holds = self.state.evaluate_expression(perception) != condition.negated
        if isinstance(statement, While):
            self._push_body((*statement.body, statement) if holds else ())
        else:
            self._push_body(statement.body if holds else statement.otherwise or ())
        return None

    def _push_body(self, body: Body) -> None:
        """Push `body` onto the continuation, and unroll `REPEAT`s until the top is a call."""
        stack = self._continuation
        stack += [(statement, 0) for statement in reversed(body)]
        while stack and isinstance(repeat := stack[-1][0], Repeat):
            iteration_count = stack.pop()[1]
            if iteration_count < repeat.times and _has_call(repeat.body):
                stack += [
                    (repeat, iteration_count + 1),
                    *((child, 0) for child in reversed(repeat.body)),
                ]

    def _dispatch_transition(self) -> None:
        assert self.transition_table
        state, problem = self.state, self.problem
        readings = {
            sensor.symbol: state.evaluate_expression(sensor.value)
            for sensor in problem.world.sensors
        }
        self._continuation = []
        self._fuel = self.transition_table.fuel
        self.last_executed = None
        for transition in self.transition_table.transitions:
            if transition.origin == state.values[problem.mode] and (
                transition.guard is None or state.evaluate_expression(transition.guard, readings)
            ):
                self.last_executed = transition
                target_index = 0
                if len(transition.targets) > 1:
                    target_index = state.chooser(len(transition.targets), lambda _: True)
                mode = state.values[problem.mode] = transition.targets[target_index][0]
                self._push_body(() if mode == STOP else self.transition_table.modes[mode].body)
                return
        state.values[problem.stuck] = True


def _has_call(body: Body) -> bool:
    return any(
        not isinstance(statement, Repeat) or (statement.times and _has_call(statement.body))
        for statement in body
    )
