"""The compiled loop that runs a lookup table with random exploration, and records each step."""

from typing import Any, NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.intrinsics import call_address, get_pointer, jit_function, to_int64
from progverify.jit.rng import sample_index, sample_uniform, seed_stream
from progverify.runner import layout
from progverify.runner.plant import kernel
from progverify.simulators.base import TRUNCATED

# The keys of the target of an episode's last transition, and of the source of its first.
END_KEY, START_KEY = -2, -1
# The columns of a transition.
SOURCE, ACTION, TARGET = range(3)


class SamplingPlan(NamedTuple):
    # For each sensor: its slot, the value with code 0, and the number of codes. A sensor whose row
    # of `thresholds` is finite has its bin's index as its code.
    sensor_slots: Array
    offsets: Array
    radices: Array
    thresholds: Array
    # A row of hole values for each action index.
    hole_values: Array
    horizon: int
    # Whether `done` or the monitor reads an action. Otherwise the previous action is the cause.
    reads_action: bool
    fault_reward: float


@jit_function
def sample_transitions(
    plan: Any,
    buffers: Any,
    sampling: Any,
    table_keys: Any,
    table_actions: Any,
    seed: Any,
    min_row_count: int,
    transitions: Any,
    rewards: Any,
) -> int:
    """Record whole episodes until there are `min_row_count` rows, and return the row count.

    The arrays need `sampling.horizon + 2` more rows. `table_keys` is sorted, and any other key gets
    a random action. With a monitor, the only reward is 1 for reaching its goal or, if it has none,
    for a violation.
    """
    slots, code = get_pointer(buffers.slots), get_pointer(plan.code)
    script = sampling.hole_values[:0]
    is_monitored, row_count, episode = plan.monitor_entry >= 0, 0, 0
    while row_count < min_row_count:
        seed_stream(buffers.stream, seed, episode)
        # A low rate reaches distant states, and a high one tries their other actions.
        exploration_rate = sample_uniform(buffers.stream) ** 3
        key, action, reward, step, episode = START_KEY, 0, 0.0, to_int64(0), episode + 1
        while key != END_KEY:
            status, next_key = kernel.begin_step(plan, buffers, step, script), 0
            for sensor in range(len(sampling.sensor_slots)):
                value, radix = slots[sampling.sensor_slots[sensor]], sampling.radices[sensor]
                sensor_code = 0
                if sampling.thresholds[sensor, 0] < np.inf:
                    for column in range(radix - 1):
                        sensor_code += value >= sampling.thresholds[sensor, column]
                elif value > sampling.offsets[sensor]:
                    sensor_code = int(min(value - sampling.offsets[sensor], radix - 1))
                next_key = next_key * radix + sensor_code
            low, high = 0, len(table_keys)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if table_keys[middle] <= next_key else (low, middle)
            next_action = table_actions[low]
            if table_keys[low] != next_key or sample_uniform(buffers.stream) < exploration_rate:
                next_action = sample_index(buffers.stream, len(sampling.hole_values))
            for hole in range(len(plan.hole_slots)):
                slots[plan.hole_slots[hole]] = sampling.hole_values[next_action, hole]
            if status == kernel.RUNNING:
                status = kernel.evaluate_policy(plan, buffers)
            is_truncated = plan.step_address != 0 and plan.io_buffer[TRUNCATED] != 0.0
            is_end, final_reward = slots[layout.DONE] != 0.0 and not is_truncated, 0.0
            if status != kernel.RUNNING or (
                is_monitored
                and call_address(plan.interpreter_address, (slots, code, plan.monitor_entry))
            ):
                is_end, final_reward = True, sampling.fault_reward
            elif is_monitored and plan.has_goal and slots[layout.GOAL_VALUE] != 0.0:
                is_end, final_reward = True, 1.0
            elif is_monitored and slots[layout.HOLD_VALUE] == 0.0:
                is_end, final_reward = True, 0.0 if plan.has_goal else 1.0
            if is_end and not sampling.reads_action:
                next_key, reward = END_KEY, reward + final_reward
            transitions[row_count, SOURCE], transitions[row_count, ACTION] = key, action
            transitions[row_count, TARGET], rewards[row_count] = next_key, reward
            key, action, row_count = next_key, next_action, row_count + 1
            if key == END_KEY or (not is_end and (is_truncated or step == sampling.horizon)):
                break
            if is_end or kernel.finish_step(plan, buffers):
                transitions[row_count, SOURCE], transitions[row_count, ACTION] = key, action
                transitions[row_count, TARGET] = key = END_KEY
                rewards[row_count] = final_reward if is_end else sampling.fault_reward
                row_count += 1
            reward, step = 0.0 if is_monitored else slots[layout.REWARD], step + 1
    return row_count
