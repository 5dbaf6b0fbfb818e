"""The memory layout of a grid world, one int64 array, and the helpers of its compiled code.

After the header come the params, the states and the locals, then the grids with each cell's values
interleaved, then a tape of choice outcomes, and last the scratch space.
"""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import as_uint64, jit_function
from progverify.jit.rng import sample_index

# The RNG state; the last action's reward and cost; the offsets of the tape and the scratch space;
# the number of outcomes that the tape supplies, can store, and has consumed; the grid's size.
(
    RNG_STATE,
    REWARD,
    COST,
    TAPE_OFFSET,
    SCRATCH_OFFSET,
    TAPE_LENGTH,
    TAPE_CAPACITY,
    TAPE_POSITION,
    HEIGHT,
    WIDTH,
) = range(10)
HEADER_SIZE = WIDTH + 1
# `COST` is read only just after an action has written it, so unread writes can go to its slot.
# The current mode is written here when no property reads it.
UNMONITORED_MODE_SLOT = COST
# An episode suite's `flag_slot` is this when episodes have no slot to set to 1 at their start.
NO_FLAG_SLOT = COST
# This is set to 1 instead of `flag_slot` in a demonstration, whose memory has another layout.
DEMO_FLAG_SLOT = COST
# Passed instead of a perception's index, it makes `sense` write all sensors to the scratch space.
ALL_SENSORS = -1
# The bits of the status that `build` and `act` return. A fault is -1 minus the fault's index.
DONE_FLAG, REWARD_FLAG = 1, 2
# The attempts of rejection sampling, before all outcomes are enumerated.
MAX_RANDOM_ATTEMPTS = 64


@jit_function
def _is_inside(memory: Any, row: int, column: int) -> Any:
    return (np.uint64(row) < np.uint64(memory[HEIGHT])) & (
        np.uint64(column) < np.uint64(memory[WIDTH])
    )


@jit_function
def get_cell_index(memory: Any, row: int, column: int) -> int:
    """Return the row-major index of a cell, or -1 outside the grid."""
    return row * memory[WIDTH] + column if _is_inside(memory, row, column) else -1


@jit_function
def read_cell(memory: Any, offset: int, stride: int, row: int, column: int, outside: int) -> int:
    return (
        memory[offset + stride * (row * memory[WIDTH] + column)]
        if _is_inside(memory, row, column)
        else outside
    )


@jit_function
def peek_tape(memory: Any) -> int:
    """Return the tape's outcome for the current choice, or -1 if it is to be random."""
    return (
        memory[memory[TAPE_OFFSET] + memory[TAPE_POSITION]]
        if memory[TAPE_POSITION] < memory[TAPE_LENGTH]
        else -1
    )


@jit_function
def record_choice(memory: Any, outcome: int) -> None:
    if memory[TAPE_POSITION] < memory[TAPE_CAPACITY]:
        memory[memory[TAPE_OFFSET] + memory[TAPE_POSITION]] = outcome
    memory[TAPE_POSITION] += 1


@jit_function
def count_attempts(memory: Any, outcome_count: int) -> int:
    tape_outcome = peek_tape(memory)
    if max(tape_outcome, 0) >= outcome_count:
        return 0
    return 1 if tape_outcome >= 0 else MAX_RANDOM_ATTEMPTS + outcome_count


@jit_function
def get_candidate(memory: Any, attempt: int, outcome_count: int) -> int:
    if attempt >= MAX_RANDOM_ATTEMPTS:
        return attempt - MAX_RANDOM_ATTEMPTS
    return (
        peek_tape(memory)
        if peek_tape(memory) >= 0
        else sample_index(as_uint64(memory), outcome_count)
    )


@jit_function
def divmod_unsigned(dividend: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` for non-negative operands, without the sign handling."""
    quotient = np.int64(np.uint64(dividend) // np.uint64(divisor))
    return quotient, dividend - quotient * divisor


@jit_function
def should_replace_sample(memory: Any, valid_count: int) -> bool:
    """Reservoir sampling: select the latest outcome with probability 1 / `valid_count`."""
    return valid_count == 1 or sample_index(as_uint64(memory), valid_count) == 0


@jit_function
def sample_cells(memory: Any, available: int, is_counted: bool, count: int) -> int:
    """Move a subset of the cells in the scratch space to its front. Return its size, or -1."""
    offset, stream = memory[SCRATCH_OFFSET], as_uint64(memory)
    if peek_tape(memory) >= 0:
        if is_counted and peek_tape(memory) != count:
            return -1
        count = peek_tape(memory)
    elif not is_counted:
        for _ in range(available):
            count += sample_index(stream, 2)
    if not 0 <= count <= available:
        return -1
    record_choice(memory, count)
    for front in range(offset, offset + count):
        chosen = (
            front
            if peek_tape(memory) >= 0
            else front + sample_index(stream, offset + available - front)
        )
        while peek_tape(memory) >= 0 and memory[chosen] != peek_tape(memory):
            chosen += 1
            if chosen == offset + available:
                return -1
        memory[front], memory[chosen] = memory[chosen], memory[front]
        record_choice(memory, memory[front])
    return count
