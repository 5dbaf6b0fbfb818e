"""A lazily built transition table of a deterministic grid world whose actions write no grid.

The world computes each transition once, and from then on it is a table lookup.

Each distinct state has a key and a row. The key identifies it: the episode, the result of the
action that led to it, and the values of the slots that actions assign. The row is a bit mask of its
perceptions, and then an edge for each action. An edge is the address of the successor's row, or 0
if that is not computed yet.
"""

from typing import Any

from progverify.jit.intrinsics import (
    as_float64,
    call_address,
    get_pointer,
    jit_function,
    jit_inline,
    jit_internal,
    to_int64,
    to_int64_pointer,
)
from progverify.model.grid import control_flow
from progverify.runner.grid import kernel, memory
from progverify.synth.grid.compiled.evaluation import MEMORY_LENGTH, MEMORY_OFFSET

# A proxy memory replaces an episode's memory. After the header it has the address of the context,
# that of the initial row, and the observed slots. Those begin a key, and `solved` is the first.
CONTEXT, INITIAL_ROW, FIRST_OBSERVED = range(memory.HEADER_SIZE, memory.HEADER_SIZE + 3)
# The fields of a key before its slot values.
_EPISODE, _STATUS, _REWARD, _COST, KEY_HEADER_SIZE = range(5)
(
    # The fields of a context. First the addresses of the world's functions and of the arrays.
    ACT_ADDRESS,
    SENSE_ADDRESS,
    SUITE_MEMORY,
    SUITE_EPISODES,
    WORLD_MEMORY,
    KEY_SLOTS,
    KEYS,
    ROWS,
    BUCKETS,
    COUNTERS,
    SAVED_COUNTERS,
    # Constants. There are twice as many buckets as `CAPACITY`, which is a power of 2.
    EPISODE_STRIDE,
    ACTION_COUNT,
    PERCEPTION_COUNT,
    OBSERVED_COUNT,
    KEY_SIZE,
    CAPACITY,
    HORIZON,
    # The number of states, and the episode whose grids are in the world's memory.
    STATE_COUNT,
    LOADED_EPISODE,
    # Bit masks of calls: the actions that have had an effect, and the values that perceptions had.
    EFFECTIVE_ACTIONS,
    TRUE_PERCEPTIONS,
    FALSE_PERCEPTIONS,
    CONTEXT_SIZE,
) = range(24)
# An edge has this bit if its action has a nonzero status.
_STATUS_FLAG = 1
# The status of an action whose successor does not fit in the table. It is a fault.
_TABLE_FULL = -1
_SLOT_BYTES = 8
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@jit_inline
def _get_key(context: Any, row_address: int) -> Any:
    index = (row_address - context[ROWS]) // (_SLOT_BYTES * (1 + context[ACTION_COUNT]))
    return to_int64_pointer(context[KEYS] + _SLOT_BYTES * context[KEY_SIZE] * index)


@jit_internal
def _load_episode(context: Any, episode: int) -> None:
    episode_row = to_int64_pointer(
        context[SUITE_EPISODES] + _SLOT_BYTES * context[EPISODE_STRIDE] * episode
    )
    kernel.copy_values(
        to_int64_pointer(context[SUITE_MEMORY] + _SLOT_BYTES * episode_row[MEMORY_OFFSET]),
        to_int64_pointer(context[WORLD_MEMORY]),
        episode_row[MEMORY_LENGTH],
    )
    context[LOADED_EPISODE] = episode


@jit_internal
def _intern_state(context: Any, status: int) -> int:
    """Return the address of the row for the state in the world's memory. It may be a new row."""
    world_memory, key_slots, buckets = (
        to_int64_pointer(context[WORLD_MEMORY]),
        to_int64_pointer(context[KEY_SLOTS]),
        to_int64_pointer(context[BUCKETS]),
    )
    key_size, state_count = context[KEY_SIZE], context[STATE_COUNT]
    key = to_int64_pointer(context[KEYS] + _SLOT_BYTES * key_size * state_count)
    has_reward = to_int64(status & memory.REWARD_FLAG != 0)
    key[_EPISODE], key[_STATUS] = context[LOADED_EPISODE], status
    key[_REWARD] = has_reward * world_memory[memory.REWARD]
    key[_COST] = has_reward * world_memory[memory.COST]
    for index in range(KEY_HEADER_SIZE, key_size):
        key[index] = world_memory[key_slots[index - KEY_HEADER_SIZE]]
    digest = 0
    for index in range(key_size):
        digest = (digest + key[index]) * _HASH_MULTIPLIER
    bucket_mask = 2 * context[CAPACITY] - 1
    bucket = (digest >> 32) & bucket_mask
    # A bucket holds a row's address, and collisions are resolved by linear probing.
    while buckets[bucket]:
        if kernel.is_range_equal(key, _get_key(context, buckets[bucket]), to_int64(0), key_size):
            return buckets[bucket]
        bucket = (bucket + 1) & bucket_mask
    action_count, perception_mask = context[ACTION_COUNT], 0
    for call in range(action_count, action_count + context[PERCEPTION_COUNT]):
        perception_mask |= call_address(context[SENSE_ADDRESS], (world_memory, call)) << call
    context[TRUE_PERCEPTIONS] |= perception_mask
    context[FALSE_PERCEPTIONS] |= ~perception_mask
    buckets[bucket] = context[ROWS] + _SLOT_BYTES * (1 + action_count) * state_count
    row = to_int64_pointer(buckets[bucket])
    row[0] = perception_mask
    for action in range(action_count):
        row[1 + action] = 0
    context[STATE_COUNT] += 1
    return buckets[bucket]


@jit_internal
def _compute_edge(context: Any, row_address: int, action: int) -> int:
    """Run `action` in the world and store its edge. Returns the edge, or a negative status."""
    if context[STATE_COUNT] == context[CAPACITY]:
        return _TABLE_FULL
    key, world_memory, key_slots = (
        _get_key(context, row_address),
        to_int64_pointer(context[WORLD_MEMORY]),
        to_int64_pointer(context[KEY_SLOTS]),
    )
    if context[LOADED_EPISODE] != key[_EPISODE]:
        _load_episode(context, key[_EPISODE])
    for index in range(KEY_HEADER_SIZE, context[KEY_SIZE]):
        world_memory[key_slots[index - KEY_HEADER_SIZE]] = key[index]
    status = call_address(context[ACT_ADDRESS], (world_memory, action))
    if status < 0:
        return status
    edge = _intern_state(context, status)
    next_key, first_slot = _get_key(context, edge), to_int64(KEY_HEADER_SIZE)
    if status or not kernel.is_range_equal(key, next_key, first_slot, context[KEY_SIZE]):
        context[EFFECTIVE_ACTIONS] |= 1 << action
    if status:
        edge |= _STATUS_FLAG
    to_int64_pointer(row_address)[1 + action] = edge
    return edge


@jit_inline
def _copy_observed_slots(context: Any, row_address: int, proxy_memory: Any) -> None:
    key = _get_key(context, row_address)
    for index in range(context[OBSERVED_COUNT]):
        proxy_memory[FIRST_OBSERVED + index] = key[KEY_HEADER_SIZE + index]


@jit_function
def add_initial_states(context_array: Any, proxy_memories: Any) -> None:
    """Add each episode's initial state to an empty table, and its row to its proxy memory."""
    context = get_pointer(context_array)
    for episode in range(len(proxy_memories)):
        _load_episode(context, episode)
        proxy_memories[episode, INITIAL_ROW] = _intern_state(context, to_int64(0))


@jit_function
def run_program(
    proxy_memory: Any, code: Any, node: int, max_calls: int, max_stalled_calls: int, results: Any
) -> int:
    """`kernel.run_policy` for a program, on the table. It skips only cycles with no reward or cost.

    The observed slots of the last state are left in `proxy_memory`.
    """
    context, row_address = to_int64_pointer(proxy_memory[CONTEXT]), proxy_memory[INITIAL_ROW]
    counters = to_int64_pointer(context[COUNTERS])
    saved_counters = to_int64_pointer(context[SAVED_COUNTERS])
    budget, horizon = min(max_calls, max_stalled_calls), context[HORIZON]
    calls = steps = status = depth = skipped_calls = 0
    saved_node, saved_row, saved_calls, saved_steps, saved_depth = -1, 0, 0, 0, 0
    next_checkpoint, progress, costs = 0, 0.0, 0.0
    while True:
        kind, operand = code[node], code[node + 1]
        if kind == control_flow.REPEAT_NEXT:
            counters[operand] -= 1
            node = code[node + 3 - (counters[operand] != 0)]
            continue
        if kind == control_flow.REPEAT_INIT:
            node, counters[operand], depth = code[node + 2], code[node + 3], max(depth, operand + 1)
            continue
        if kind == control_flow.HALT or calls >= budget or steps >= horizon:
            break
        if kind == control_flow.LOOP_TEST:
            if (
                node == saved_node
                and row_address == saved_row
                and kernel.is_range_equal(counters, saved_counters, to_int64(0), saved_depth)
            ):
                cycle_count = (budget - calls - 1) // (calls - saved_calls)
                if steps > saved_steps:
                    cycle_count = min(cycle_count, (horizon - steps - 1) // (steps - saved_steps))
                skipped_calls = cycle_count * (calls - saved_calls)
                calls, steps = calls + skipped_calls, steps + cycle_count * (steps - saved_steps)
                saved_node, next_checkpoint = -1, max_calls
            elif calls >= next_checkpoint:
                kernel.copy_values(counters, saved_counters, depth)
                saved_node, saved_row, saved_depth = node, row_address, depth
                saved_calls, saved_steps, next_checkpoint = calls, steps, 2 * calls + 6
        calls += 1
        if kind != control_flow.ACT:
            node = code[node + 3 - (to_int64_pointer(row_address)[0] >> operand & 1)]
            continue
        node, steps, edge = code[node + 2], steps + 1, to_int64_pointer(row_address)[1 + operand]
        if edge == 0:
            edge = _compute_edge(context, row_address, operand)
            if edge < 0:
                node, status = control_flow.END, edge
                break
        row_address = edge & ~_STATUS_FLAG
        if edge & _STATUS_FLAG:
            key, saved_node = _get_key(context, row_address), -1
            progress, costs = progress + as_float64(key)[_REWARD], costs + as_float64(key)[_COST]
            if as_float64(key)[_REWARD] != 0.0:
                budget = min(max_calls, calls + max_stalled_calls)
            if key[_STATUS] & memory.DONE_FLAG:
                node = control_flow.END
    _copy_observed_slots(context, row_address, proxy_memory)
    results[kernel.RETURN], results[kernel.PROGRESS] = progress - costs, progress
    results[kernel.SOLVED], results[kernel.STUCK] = proxy_memory[FIRST_OBSERVED], 0
    results[kernel.ENDED], results[kernel.STEPS] = code[node] == control_flow.HALT, steps
    results[kernel.CALLS], results[kernel.EXECUTED_CALLS] = calls, calls - skipped_calls
    return status


# The evaluation kernel calls this by address, so only a search that uses it compiles it.
ENTRY_POINT_SOURCE = """\
from numba import cfunc
from progverify.synth.grid.compiled import transitions

@cfunc(
    "int64(CPointer(int64), CPointer(int64), int64, int64, int64, CPointer(float64))",
    cache=KEEP,
    error_model="numpy",
)
def run_program(proxy_memory, code, node, max_calls, max_stalled_calls, results):
    return transitions.run_program(proxy_memory, code, node, max_calls, max_stalled_calls, results)
"""
