"""The compiled kernel that runs a plant only until its monitor decides an event."""

from typing import Any

from progverify.jit.intrinsics import call_address, get_pointer, jit_function, jit_inline, to_int64
from progverify.jit.rng import seed_stream
from progverify.runner import layout
from progverify.runner.plant import kernel
from progverify.runner.plant.input_sampling import SLOT
from progverify.runner.run_outcomes import (
    FAULTED,
    LENGTH,
    OUTCOME,
    RETURN,
    SATISFIED,
    UNDECIDED,
    VIOLATED,
)

NO_SLOT = -1
_PENDING = -1
# A run is cut off once this many starts in a row violate `assume initially`.
_MAX_EXCLUDED_STARTS = 1_000_000


@jit_inline
def _evaluate_monitor(plan: Any, slots: Any) -> int:
    outcome = _PENDING
    if plan.monitor_entry < 0:
        pass
    elif call_address(
        plan.interpreter_address, (slots, get_pointer(plan.code), plan.monitor_entry)
    ):
        outcome = FAULTED
    elif plan.has_goal and slots[layout.GOAL_VALUE] != 0.0:
        outcome = SATISFIED
    elif slots[layout.HOLD_VALUE] == 0.0:
        outcome = VIOLATED
    return outcome


@jit_function
def run_events(
    plan: Any,
    buffers: Any,
    deadline: int,
    deadline_slot: int,
    max_steps: int,
    seed: Any,
    first_run: int,
    choices: Any,
    results: Any,
) -> None:
    """Fill a row of `results` for each run from `first_run`, and of `choices` for each step.

    A run ends at the step `deadline`, or at the one in `deadline_slot` unless that is `NO_SLOT`.
    It is cut off at the step `max_steps`, or where rejection sampling of its inputs fails, because
    the fallback, slice sampling, does not have their distribution.
    """
    slots = get_pointer(buffers.slots)
    # With one attempt, `begin_step` does not resample a start that violates `assume initially`.
    resamples_start = plan.start_count > 0 and plan.max_start_attempts == 1
    for index in range(len(results)):
        if buffers.stop_flag[0]:
            break
        seed_stream(buffers.stream, seed, first_run + index)
        step, total_reward = to_int64(0), 0.0
        excluded_count = 0
        while True:
            status = kernel.begin_step(plan, buffers, step, choices[:0])
            for column in range(len(plan.choices) if step < len(choices) else 0):
                choices[step, column] = slots[int(plan.choices[column, SLOT])]
            if buffers.has_rejection_failed[0]:
                outcome = UNDECIDED
                break
            if status == kernel.NO_INPUT and step == 0 and resamples_start:
                excluded_count += 1
                if excluded_count < _MAX_EXCLUDED_STARTS:
                    continue
            if status != kernel.RUNNING:
                outcome = FAULTED if status == kernel.FAULTED else UNDECIDED
                break
            outcome = _evaluate_monitor(plan, slots)
            if outcome != _PENDING:
                break
            if deadline_slot != NO_SLOT:
                deadline = to_int64(slots[deadline_slot])
            if slots[layout.DONE] != 0.0 or step >= deadline:
                outcome = VIOLATED if plan.has_goal else SATISFIED
                break
            if step >= max_steps or buffers.stop_flag[0]:
                outcome = UNDECIDED
                break
            slots[layout.IS_TOO_STIFF] = 0.0
            if kernel.finish_step(plan, buffers):
                outcome = UNDECIDED if slots[layout.IS_TOO_STIFF] else FAULTED
                break
            total_reward += slots[layout.REWARD]
            step += 1
        results[index, OUTCOME] = outcome
        results[index, LENGTH] = step
        results[index, RETURN] = total_reward
