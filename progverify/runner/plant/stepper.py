"""Advances an episode a few steps at a time, so that a sketch's holes can be set in between."""

from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.jit.intrinsics import call_address, get_pointer, jit_function
from progverify.jit.rng import seed_stream, to_uint64_seed
from progverify.runner import layout
from progverify.runner.plant import kernel, premise_monitor, simulation, traces
from progverify.simulators import base
from progverify.simulators.gym_spec import END_INPUT
from progverify.simulators.premises import PremiseReport
from progverify.syntax.typed import PlantProblem


@jit_function
def _run_steps(
    plan: Any, buffers: Any, step: int, max_steps: int, rows: Any
) -> tuple[int, int, float]:
    """Reevaluate the policy at `step`, or start if it is -1, and take up to `max_steps` steps.

    Returns the end status, the steps taken and their total reward. `rows` has `max_steps + 1` rows.
    """
    slots = get_pointer(buffers.slots)
    total_reward = 0.0
    step_count = 0
    script = rows[:0]
    status, is_new_step = kernel.RUNNING, step < 0
    if not is_new_step:
        status = kernel.evaluate_policy(plan, buffers)
    while True:
        if is_new_step:
            status = kernel.begin_step(plan, buffers, max(step, 0) + step_count, script)
        for column in range(len(plan.trace_slots)):
            rows[step_count, column] = slots[plan.trace_slots[column]]
        if status == kernel.RUNNING and slots[layout.DONE] != 0.0:
            status = kernel.TERMINATED
        if status != kernel.RUNNING or step_count == max_steps:
            return status, step_count, total_reward
        if kernel.finish_step(plan, buffers):
            return kernel.FAULTED, step_count, total_reward
        total_reward += slots[layout.REWARD]
        step_count += 1
        is_new_step = True


@jit_function
def _is_done(environment_address: int, slots: Any) -> bool:
    has_fault = call_address(environment_address, (get_pointer(slots), np.int64(layout.PHASE_DONE)))
    return not has_fault and slots[layout.DONE] != 0.0


class PlantStepper:
    """`current_row` has the values of `problem.displayed_symbols` at the current step.

    With an external simulator, a process can run only one episode at a time.
    """

    def __init__(self, problem: PlantProblem, values: Array, horizon: int) -> None:
        self.problem, self.horizon = problem, horizon
        self._simulation = simulation.build_simulation(problem)
        self._plan, self._buffers = self._simulation.plan, kernel.create_buffers(self._simulation)
        self.set_holes(values)

    def set_holes(self, values: Array) -> None:
        """Set the last `len(values)` holes."""
        self._buffers.slots[self._plan.hole_slots[len(self._plan.hole_slots) - len(values) :]] = (
            values
        )

    def reset(self, seed: int, episode_index: int) -> None:
        """Start the episode that `progverify.run` samples for `seed` and `episode_index`."""
        seed_stream(self._buffers.stream, to_uint64_seed(seed), episode_index)
        self.step_index, self.total_reward = -1, 0.0
        self._buffers.slots[layout.IS_TOO_STIFF] = 0.0
        self.run_steps(0)

    def run_steps(self, max_steps: int) -> tuple[Array, float]:
        """Return the row of each completed step, and their total reward."""
        max_steps = min(max_steps, self.horizon - max(self.step_index, 0))
        rows = np.empty((max_steps + 1, len(self._plan.trace_slots)))
        end_status, step_count, reward = _run_steps(
            self._plan, self._buffers, self.step_index, max_steps, rows
        )
        self.step_index = max(self.step_index, 0) + step_count
        self.total_reward = self.total_reward + reward
        self.current_row = rows[step_count]
        self._simulation.raise_pending_error()
        self.has_ended, self.has_failed = end_status != kernel.RUNNING, end_status >= kernel.FAULTED
        return rows[:step_count], reward

    @property
    def is_over(self) -> bool:
        return self.has_ended or self.step_index >= self.horizon

    @property
    def is_terminated(self) -> bool:
        """Whether the episode has ended, and would have without the simulator's time limit."""
        plan = self._plan
        if self.has_failed or not (
            self.has_ended and plan.step_address and plan.io_buffer[base.TRUNCATED]
        ):
            return self.has_ended
        slots = self._buffers.slots.copy()
        for symbol, slot in zip(self.problem.displayed_symbols, plan.trace_slots, strict=True):
            if symbol.name == END_INPUT:
                slots[slot] = 0.0
        return _is_done(plan.environment_address, slots)

    @property
    def is_truncated(self) -> bool:
        """Whether the horizon or the simulator's time limit alone has ended the episode."""
        return self.is_over and not self.is_terminated

    def get_premise_report(self) -> PremiseReport:
        """The violations of this episode so far, in an external simulator."""
        return premise_monitor.read_report(self.problem, self._plan.monitor, self.current_row)

    def create_fault_error(self) -> InputError:
        """The error for an episode that `has_failed`."""
        step_text = f"at step {self.step_index}"
        if input_name := self._simulation.find_nan_input():
            return traces.create_nan_error(input_name, step_text)
        if self.problem.flow and self._buffers.slots[layout.IS_TOO_STIFF]:
            return traces.create_stiffness_error(self.problem.flow, step_text)
        return InputError(f"the plant has a fault, or no allowed input, {step_text}")
