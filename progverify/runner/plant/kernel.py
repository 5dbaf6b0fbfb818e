"""The compiled kernel for plant episodes. It is the same for every environment and policy."""

from typing import Any, NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.intrinsics import (
    call_address,
    get_pointer,
    jit_function,
    jit_inline,
    jit_internal,
    to_int64,
)
from progverify.jit.rng import create_stream, sample_uniform, seed_stream
from progverify.runner import layout
from progverify.runner.layout import PHASE_ADVANCE, PHASE_ASSUME, PHASE_DONE, PHASE_SENSE
from progverify.runner.plant import premise_monitor
from progverify.runner.plant.input_sampling import (
    repair_inputs,
    resample_inputs,
    sample_choice,
    satisfies_assumptions,
)
from progverify.runner.plant.ode import STAGE_COUNT, integrate_period
from progverify.runner.plant.simulation import PlantSimulation
from progverify.simulators import base

# The end status of an episode. Only a monitored one can be VIOLATED or SATISFIED.
RUNNING, TERMINATED, FAULTED, NO_INPUT, STOPPED, VIOLATED, SATISFIED = range(7)
# Starts that `assume initially` excludes are cheap to reject, so they have a limit of their own.
_MAX_EXCLUDED_STARTS = 1_000_000


class ThreadBuffers(NamedTuple):
    """Preallocated arrays for running episodes; one instance per thread."""

    slots: Array
    previous_inputs: Array
    # One flag: whether rejection sampling has failed in this episode, which then omits it.
    has_rejection_failed: Array
    ode_workspace: Array
    stream: Array
    # Any thread may set this, and every episode then ends.
    stop_flag: Array


def create_buffers(simulation: PlantSimulation, stop_flag: Array | None = None) -> ThreadBuffers:
    plan = simulation.plan
    return ThreadBuffers(
        simulation.slots.copy(),
        np.zeros(len(plan.choices)),
        np.zeros(1, np.int64),
        np.zeros((STAGE_COUNT + 1, len(plan.flow_slots))),
        create_stream(),
        np.zeros(1, np.int64) if stop_flag is None else stop_flag,
    )


NO_TRACE = np.empty((0, 0))


@jit_internal
def _read_simulator(plan: Any, buffers: Any, step: int) -> bool:
    """Read the external simulator's inputs, clipped to their ranges. Return whether it failed."""
    io_buffer, choices, first_input = get_pointer(plan.io_buffer), plan.choices, plan.start_count
    monitor = get_pointer(plan.monitor)
    if step == 0:
        premise_monitor.reset_monitor(monitor)
        io_buffer[base.EPISODE_SEED] = sample_uniform(buffers.stream)
    has_failed = step == 0 and call_address(plan.reset_address, (io_buffer,)) != 0
    for index in range(first_input, len(choices)):
        reading, is_integer = (
            io_buffer[plan.reading_offsets[index - first_input]],
            choices[index, 3] != 0.0,
        )
        has_failed |= reading != reading
        value = min(
            max(reading if reading == reading else 0.0, choices[index, 1]), choices[index, 2]
        )
        buffers.slots[int(choices[index, 0])] = value = np.floor(value) if is_integer else value
        if value != reading:
            premise_monitor.record_clipping(
                monitor, step, index - first_input, reading, value, is_integer
            )
    return has_failed


@jit_internal
def _step_simulator(plan: Any, buffers: Any) -> bool:
    """Advance the external simulator by one step. Return whether it failed."""
    io_buffer = get_pointer(plan.io_buffer)
    for index in range(len(plan.action_slots)):
        io_buffer[base.HEADER_SIZE + index] = buffers.slots[plan.action_slots[index]]
    has_failed = call_address(plan.step_address, (io_buffer,)) != 0 or not np.isfinite(
        io_buffer[base.STEP_REWARD]
    )
    buffers.slots[layout.REWARD] += io_buffer[base.STEP_REWARD]
    io_buffer[base.TOTAL_STEPS] += 1
    return has_failed


@jit_internal
def _find_allowed_inputs(plan: Any, buffers: Any, is_scripted: bool) -> bool:
    """Replace inputs that violate an assumption. Return whether allowed ones were found."""
    if not (is_scripted or buffers.has_rejection_failed[0]):
        is_found = resample_inputs(plan, buffers.slots, buffers.stream)
        if is_found or plan.input_combination_count:
            return is_found
        buffers.has_rejection_failed[0] = 1
    return repair_inputs(plan, buffers.slots, buffers.previous_inputs, buffers.stream, is_scripted)


@jit_inline
def evaluate_policy(plan: Any, buffers: Any) -> int:
    """Evaluate the policy and `done`, which may be repeated. Return RUNNING or FAULTED."""
    slots = get_pointer(buffers.slots)
    if call_address(
        plan.interpreter_address, (slots, get_pointer(plan.code), plan.policy_entry)
    ) or (
        plan.phase_mask & 1 << PHASE_DONE
        and call_address(plan.environment_address, (slots, np.int64(PHASE_DONE)))
    ):
        return FAULTED
    return RUNNING


@jit_inline
def begin_step(plan: Any, buffers: Any, step: int, script: Any) -> int:
    """Run a step up to the policy's actions and `done`. Return RUNNING, FAULTED or NO_INPUT."""
    slots = get_pointer(buffers.slots)
    code = get_pointer(plan.code)
    choices = plan.choices
    phase_mask = plan.phase_mask
    is_scripted = len(script) > 0
    first_input = plan.start_count
    row = min(step, len(script) - 1)
    has_simulator = plan.step_address != 0
    status = NO_INPUT
    attempt_count = excluded_count = 0
    slots[layout.IS_FIRST_STEP] = step == 0
    max_attempts = plan.max_start_attempts if step == 0 and not is_scripted else 1
    while status == NO_INPUT and attempt_count < max_attempts:
        if step == 0:
            buffers.has_rejection_failed[0] = 0
        for index in range(
            first_input if step else 0, first_input if has_simulator else len(choices)
        ):
            slot = int(choices[index, 0])
            buffers.previous_inputs[index] = slots[slot] if step else choices[index, 1]
            if is_scripted:
                slots[slot] = script[row, index]
            else:
                slots[slot] = sample_choice(buffers.stream, choices, index)
        has_fault = (
            step == 0
            and call_address(plan.interpreter_address, (slots, code, plan.init_entry)) != 0
        )
        if (
            step == 0
            and plan.start_condition_entry >= 0
            and (
                call_address(plan.interpreter_address, (slots, code, plan.start_condition_entry))
                or slots[layout.ASSUMPTIONS_HOLD] == 0.0
            )
        ):
            excluded_count += 1
            if max_attempts == 1 or excluded_count == _MAX_EXCLUDED_STARTS:
                break
            continue
        status = RUNNING
        attempt_count += 1
        slots[layout.ASSUMPTIONS_HOLD] = 1.0
        if has_fault or (has_simulator and _read_simulator(plan, buffers, step)):
            status = FAULTED
        is_satisfied = not phase_mask & 1 << PHASE_ASSUME or satisfies_assumptions(
            plan, buffers.slots
        )
        if has_simulator:
            # A simulator's readings cannot be resampled, so a violated assumption is only counted.
            premise_monitor.record_assumptions(plan, slots, step, is_satisfied)
        elif not is_satisfied:
            if not _find_allowed_inputs(plan, buffers, is_scripted):
                status = NO_INPUT
            for index in range(
                first_input, len(choices) if is_scripted and status != NO_INPUT else 0
            ):
                script[row, index] = slots[int(choices[index, 0])]
    if (
        status == RUNNING
        and phase_mask & 1 << PHASE_SENSE
        and call_address(plan.environment_address, (slots, np.int64(PHASE_SENSE)))
    ):
        status = FAULTED
    return evaluate_policy(plan, buffers) if status == RUNNING else status


@jit_inline
def finish_step(plan: Any, buffers: Any) -> bool:
    """Finish a step, leaving its reward in the slots. Return whether it had a fault."""
    slots, copies = get_pointer(buffers.slots), get_pointer(plan.slot_copies)
    has_fault = False
    if (
        (
            len(plan.flow_slots)
            and integrate_period(plan, buffers.slots, buffers.ode_workspace, buffers.stop_flag)
        )
        or call_address(plan.environment_address, (slots, np.int64(PHASE_ADVANCE)))
        or (plan.step_address and _step_simulator(plan, buffers))
    ):
        has_fault = True
    for copy_index in range(0 if has_fault else len(plan.slot_copies)):
        slots[copies[2 * copy_index]] = slots[copies[2 * copy_index + 1]]
    return has_fault


@jit_function
def run_episode(
    plan: Any, buffers: Any, horizon: int, script: Any, trace: Any, measure_from: int
) -> tuple[int, int, float, float]:
    """Run at most `horizon` transitions. Return (end status, last step, return, margin).

    Choices are sampled, unless `script` has rows: one for each step, of which the first also holds
    the start values and the last applies to all later steps. Inputs in it that violate an
    assumption are repaired in place. Steps are written to `trace` while it has rows. The margin is
    the monitored property's robustness, from step `measure_from` on.
    """
    slots = get_pointer(buffers.slots)
    code = get_pointer(plan.code)
    stop_flag = get_pointer(buffers.stop_flag)
    total_reward = 0.0
    hold_margin = np.inf
    margin = -np.inf if plan.has_goal else np.inf
    step = to_int64(0)
    end_status = RUNNING
    is_satisfied = is_violated = False
    while True:
        status = begin_step(plan, buffers, step, script)
        if status == NO_INPUT:
            end_status = NO_INPUT
            break
        if step < len(trace):
            for column in range(len(plan.trace_slots)):
                trace[step, column] = slots[plan.trace_slots[column]]
        if status == FAULTED or (
            plan.monitor_entry >= 0
            and call_address(plan.interpreter_address, (slots, code, plan.monitor_entry))
        ):
            end_status = FAULTED
            break
        if plan.monitor_entry >= 0:
            is_measured = not call_address(
                plan.interpreter_address, (slots, code, plan.robustness_entry)
            )
            if is_measured and plan.has_goal:
                margin = max(margin, min(hold_margin, slots[layout.GOAL_MARGIN]))
                hold_margin = min(hold_margin, slots[layout.HOLD_MARGIN])
            elif is_measured and step >= measure_from:
                margin = min(margin, slots[layout.HOLD_MARGIN])
            is_satisfied |= plan.has_goal and not is_violated and slots[layout.GOAL_VALUE] != 0.0
            is_violated |= not is_satisfied and slots[layout.HOLD_VALUE] == 0.0
            if is_violated and not plan.continues_after_violation:
                break
        if slots[layout.DONE] != 0.0 or step == horizon or stop_flag[0]:
            end_status = TERMINATED if slots[layout.DONE] != 0.0 else RUNNING
            break
        if finish_step(plan, buffers):
            end_status = FAULTED
            break
        total_reward += slots[layout.REWARD]
        step += 1
    if is_satisfied:
        end_status = SATISFIED
    elif is_violated:
        end_status = VIOLATED
    return STOPPED if stop_flag[0] else end_status, step, total_reward, margin


@jit_function
def run_episodes(
    plan: Any, buffers: Any, horizon: int, seed: Any, first_episode: int, trace: Any, results: Any
) -> None:
    """Fill a row (end status, steps, return) of `results` per episode, from `first_episode`."""
    for index in range(len(results)):
        seed_stream(buffers.stream, seed, first_episode + index)
        end_status, step_count, total_reward, _ = run_episode(
            plan, buffers, horizon, trace[:0], trace, horizon
        )
        results[index, 0], results[index, 1], results[index, 2] = (
            end_status,
            step_count,
            total_reward,
        )
        if end_status >= FAULTED:
            break
