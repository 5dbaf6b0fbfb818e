"""The bytecode interpreter: it expands nodes in order, and stores each new state and edge.

It returns whenever it needs Python, and resumes at the same instruction.
"""

from typing import Any, NamedTuple

import numpy as np

from progverify.check.explicit import opcodes
from progverify.check.explicit.graph import ROOT, VIOLATED
from progverify.check.explicit.opcodes import FIRST_STATE_REGISTER, RECORD_COUNT
from progverify.check.explicit.row_tables import hash_row, intern_row, mix_hash
from progverify.jit.intrinsics import jit_function, jit_inline, jit_internal, to_int64

# The fields of `Buffers.cursor`. An `ADDRESS` of -1 means that `NODE` is not loaded yet.
(
    NODE,
    ADDRESS,
    STACK_DEPTH,
    NODE_COUNT,
    EDGE_COUNT,
    POOL_COUNT,
    LABEL_COUNT,
    # The kernel pauses before it expands this node, and before it stores this edge.
    NODE_LIMIT,
    EDGE_LIMIT,
    # The number of breadth-first levels that were started, and the first node after the latest.
    LEVEL_COUNT,
    LEVEL_END,
    VIOLATION_COUNT,
    # What the latest status is about: a row of the pool, a message, or a state register.
    SUBJECT,
    # The number of bits that the register `SUBJECT` needs.
    REQUIRED_WIDTH,
    # An array has `HEIGHT` times `WIDTH` elements, in a tree with `TREE_DEPTH` levels.
    HEIGHT,
    WIDTH,
    TREE_DEPTH,
    STEP_ADDRESS,
    # The number of states, in the rows after `NODE_COUNT`, that are not looked up yet.
    PENDING_COUNT,
    # Receives the values that are loaded only to bring them into the processor's cache.
    UNUSED,
    CURSOR_SIZE,
) = range(21)
# The statuses that the kernel returns.
(
    AT_NODE_LIMIT,
    AT_EDGE_LIMIT,
    NEEDS_SPACE,
    NEEDS_RESULT,
    NEEDS_WIDTH,
    REJECTED,
    DEAD_END,
) = range(7)
# The rows of the pool and of the labels have this many values.
ROW_WIDTH = 4
# Rows of the pool that one instruction may add, apart from one for each state register.
POOL_MARGIN = 34
# In `Buffers.results`, an operation that was not computed yet. As a float64 it is -0.0.
_NO_RESULT = -(2**63)
# New states are looked up in batches of this size, so that their cache misses overlap.
BATCH_SIZE = 32
_MAX_INTEGER = 2.0**53


class Buffers(NamedTuple):
    cursor: Any
    code: Any
    # The registers as float64, and the same memory as int64.
    values: Any
    bits: Any
    # For each open choice: the registers that are not constants, and then its address.
    stack: Any
    records: Any
    # For each state register: its word in a state, its shift and its number of bits.
    layout: Any
    states: Any
    state_buckets: Any
    # Interned rows: nodes of arrays, state values that are not integers, and operations.
    pool: Any
    pool_buckets: Any
    # For an operation in the pool: the bits of its result, exclusive-or `_NO_RESULT`.
    results: Any
    labels: Any
    label_buckets: Any
    offsets: Any
    targets: Any
    label_ids: Any
    # The nodes on a path through an array's tree.
    tree_path: Any
    # For each pending state: its edge, and its hash.
    pending: Any


def encode_result(bits: int) -> int:
    return bits ^ _NO_RESULT


@jit_inline
def _is_integer(value: float) -> bool:
    return abs(value) < _MAX_INTEGER and np.floor(value) == value


@jit_inline
def _is_exact_product(a: float, b: float) -> bool:
    """A sufficient condition for `a * b` to have no rounding error."""
    if abs(a) < 2.0**100 and abs(b) < 2.0**100 and np.float32(a) == a and np.float32(b) == b:
        return True
    return _is_integer(a) and _is_integer(b) and abs(a * b) < _MAX_INTEGER


@jit_inline
def _compute_natively(opcode: int, a: float, b: float) -> float:
    """Return the result of an arithmetic `opcode`, or NaN if float64 may not give it."""
    result = np.nan
    if opcode == opcodes.ADD:
        # The difference from the operand of greater magnitude is exact.
        if (a + b) - a == b and (a + b) - b == a:
            result = a + b
    elif opcode == opcodes.SUBTRACT:
        if a - (a - b) == b and (a - b) + b == a:
            result = a - b
    elif opcode == opcodes.MULTIPLY:
        if _is_exact_product(a, b):
            result = a * b
    elif opcode == opcodes.DIVIDE:
        if b != 0 and _is_exact_product(a / b, b) and a / b * b == a:
            result = a / b
    elif opcode == opcodes.FLOOR_DIVIDE:
        if b != 0 and _is_integer(a) and _is_integer(b):
            result = float(int(a) // int(b))
    elif opcode == opcodes.MODULO:
        if b != 0 and _is_integer(a) and _is_integer(b):
            result = float(int(a) % int(b))
    elif opcode == opcodes.ABSOLUTE:
        result = abs(a)
    elif opcode == opcodes.MINIMUM:
        result = a if a <= b else b if b < a else np.nan
    elif opcode == opcodes.MAXIMUM:
        result = a if a >= b else b if b > a else np.nan
    elif opcode == opcodes.FLOOR:
        result = np.floor(a)
    elif opcode == opcodes.ROUND:
        result = np.rint(a)
    elif opcode == opcodes.LESS:
        result = 1.0 if a < b else 0.0 if a >= b else np.nan
    elif opcode == opcodes.LESS_EQUAL:
        result = 1.0 if a <= b else 0.0 if a > b else np.nan
    elif opcode == opcodes.EQUAL:
        result = 1.0 if a == b else 0.0 if a < b or a > b else np.nan
    elif opcode == opcodes.TO_FLOAT:
        result = a
    elif opcode == opcodes.FLOAT_ADD:
        result = a + b
    elif opcode == opcodes.FLOAT_SUBTRACT:
        result = a - b
    elif opcode == opcodes.FLOAT_MULTIPLY:
        result = a * b
    elif opcode == opcodes.FLOAT_DIVIDE and b != 0:
        result = a / b
    return result


@jit_internal
def _intern_in_pool(pool: Any, buckets: Any, cursor: Any, a: int, b: int, c: int, d: int) -> int:
    count = cursor[POOL_COUNT]
    pool[count, 0], pool[count, 1], pool[count, 2], pool[count, 3] = a, b, c, d
    index = intern_row(pool, buckets, count, hash_row(pool, count))
    if index == count:
        cursor[POOL_COUNT] += 1
    return index


@jit_inline
def _store_element(buffers: Any, array: int, index: int, element: int) -> int:
    """Return the array that equals `array`, except that it has `element` at `index`."""
    pool, path, depth = buffers.pool, buffers.tree_path, buffers.cursor[TREE_DEPTH]
    for level in range(depth - 1, -1, -1):
        path[level] = array
        array = pool[array, (index >> 2 * level) & 3]
    if array == element:
        return path[depth - 1]
    for level in range(depth):
        node, child = path[level], (index >> 2 * level) & 3
        element = _intern_in_pool(
            pool,
            buffers.pool_buckets,
            buffers.cursor,
            element if child == 0 else pool[node, 0],
            element if child == 1 else pool[node, 1],
            element if child == 2 else pool[node, 2],
            element if child == 3 else pool[node, 3],
        )
    return element


@jit_inline
def _pack_state(buffers: Any, node: int) -> bool:
    """Write the state registers to `states[node]`. Return False if one needs more bits.

    An integer n has the code 4n if n >= 0, and -4n - 2 otherwise. Other values have odd codes.
    """
    layout, states, cursor = buffers.layout, buffers.states, buffers.cursor
    for word in range(states.shape[1]):
        states[node, word] = 0
    for field in range(len(layout)):
        value = buffers.values[FIRST_STATE_REGISTER + field]
        if _is_integer(value):
            code = 4 * int(value) if value >= 0 else -4 * int(value) - 2
        else:
            bits, zero = buffers.bits[FIRST_STATE_REGISTER + field], to_int64(0)
            pool, buckets = buffers.pool, buffers.pool_buckets
            code = 2 * _intern_in_pool(pool, buckets, cursor, bits, zero, zero, zero) + 1
        if code >> layout[field, 2]:
            cursor[SUBJECT], cursor[REQUIRED_WIDTH] = field, layout[field, 2]
            while code >> cursor[REQUIRED_WIDTH]:
                cursor[REQUIRED_WIDTH] += 1
            return False
        states[node, layout[field, 0]] |= code << layout[field, 1]
    return True


@jit_inline
def _load_node(buffers: Any, node: int) -> None:
    layout, values = buffers.layout, buffers.values
    for register in range(FIRST_STATE_REGISTER):
        values[register] = 1.0 if register == opcodes.PROBABILITY else 0.0
    for field in range(len(layout) if node != ROOT else 0):
        code = buffers.states[node, layout[field, 0]] >> layout[field, 1]
        code &= (1 << layout[field, 2]) - 1
        if code & 1:
            buffers.bits[FIRST_STATE_REGISTER + field] = buffers.pool[code >> 1, 0]
        else:
            values[FIRST_STATE_REGISTER + field] = -((code + 2) >> 2) if code & 2 else code >> 2


@jit_internal
def _look_up_states(states: Any, buckets: Any, targets: Any, pending: Any, cursor: Any) -> None:
    first_row, loaded_bits = cursor[NODE_COUNT] + 1, to_int64(0)
    for index in range(cursor[PENDING_COUNT]):
        pending[index, 1] = hash_row(states, first_row + index)
        loaded_bits |= buckets[pending[index, 1] & (len(buckets) - 1)]
    for index in range(cursor[PENDING_COUNT]):
        node_count = cursor[NODE_COUNT]
        for word in range(states.shape[1]):
            states[node_count, word] = states[first_row + index, word]
        node = intern_row(states, buckets, node_count, pending[index, 1])
        targets[pending[index, 0]] = node
        cursor[NODE_COUNT] += node == node_count
    cursor[PENDING_COUNT], cursor[UNUSED] = 0, loaded_bits


@jit_inline
def _resolve_pending_states(buffers: Any) -> None:
    """Number the pending states in order, and make them the targets of their edges."""
    states, buckets = buffers.states, buffers.state_buckets
    _look_up_states(states, buckets, buffers.targets, buffers.pending, buffers.cursor)


@jit_inline
def _store_edge(buffers: Any, sink: int) -> None:
    """Add an edge to `sink`, or if that is negative to the state that was just packed."""
    cursor, labels = buffers.cursor, buffers.labels
    edge, label_count = cursor[EDGE_COUNT], cursor[LABEL_COUNT]
    if sink < 0:
        buffers.pending[cursor[PENDING_COUNT], 0] = edge
        cursor[PENDING_COUNT] += 1
    else:
        buffers.targets[edge] = sink
        cursor[VIOLATION_COUNT] += sink >= VIOLATED
    for column in range(ROW_WIDTH):
        labels[label_count, column] = buffers.bits[column]
    label = intern_row(labels, buffers.label_buckets, label_count, hash_row(labels, label_count))
    buffers.label_ids[edge] = label
    cursor[LABEL_COUNT], cursor[EDGE_COUNT] = label_count + (label == label_count), edge + 1


@jit_function
def expand_nodes(buffers: Any) -> int:
    """Run from the position in `buffers.cursor`, and return a status."""
    cursor, code, values, bits = buffers.cursor, buffers.code, buffers.values, buffers.bits
    stack, pool = buffers.stack, buffers.pool
    frame_size = stack.shape[1] - 1
    pool_limit = len(pool) - POOL_MARGIN - len(buffers.layout)
    address = cursor[ADDRESS]
    while True:
        if address < 0:
            node = cursor[NODE]
            if node >= cursor[LEVEL_END]:
                _resolve_pending_states(buffers)
            buffers.offsets[node] = cursor[EDGE_COUNT]
            if node >= min(cursor[NODE_LIMIT], cursor[NODE_COUNT]):
                status = AT_NODE_LIMIT
                break
            if node >= cursor[LEVEL_END]:
                cursor[LEVEL_END] = cursor[NODE_COUNT]
                cursor[LEVEL_COUNT] += 1
            _load_node(buffers, node)
            address = 0 if node == ROOT else cursor[STEP_ADDRESS]
        # Unsigned indices need no test for wraparound.
        row = np.uint64(address)
        opcode, target, a, b = code[row, 0], code[row, 1], code[row, 2], code[row, 3]
        if opcode <= opcodes.COMPUTE:
            result = _compute_natively(opcode, values[a], values[b])
            if abs(result) < np.inf:
                values[target] = result
                address += 1
                continue
            if cursor[POOL_COUNT] > pool_limit:
                status = NEEDS_SPACE
                break
            # The negative last column distinguishes an operation from the pool's other rows.
            operation, buckets = to_int64(code[row, 4]), buffers.pool_buckets
            key = _intern_in_pool(pool, buckets, cursor, bits[a], bits[b], operation, to_int64(-1))
            if not buffers.results[key]:
                status, cursor[SUBJECT] = NEEDS_RESULT, key
                break
            bits[target] = buffers.results[key] ^ _NO_RESULT
        elif opcode == opcodes.MOVE:
            bits[target] = bits[a]
        elif opcode == opcodes.JUMP:
            address = to_int64(target) - 1
        elif opcode == opcodes.JUMP_IF_ZERO:
            if values[a] == 0:
                address = to_int64(target) - 1
        elif opcode == opcodes.JUMP_IF_NONZERO:
            if values[a] != 0:
                address = to_int64(target) - 1
        elif opcode == opcodes.JUMP_INDIRECT:
            address = int(values[a]) - 1
        elif opcode == opcodes.LOAD_ELEMENT:
            if values[b] >= 0:
                element, index = int(values[a]), int(values[b])
                for level in range(cursor[TREE_DEPTH] - 1, -1, -1):
                    element = pool[element, (index >> 2 * level) & 3]
                bits[target] = element
        elif opcode == opcodes.STORE_ELEMENT:
            if cursor[POOL_COUNT] > pool_limit:
                status = NEEDS_SPACE
                break
            if values[b] >= 0:
                # Equal arrays must be one value, so -0.0 is stored as 0.0.
                element = bits[a] if values[a] != 0 else 0
                array, index = int(values[target]), int(values[b])
                values[target] = _store_element(buffers, array, index, element)
        elif opcode == opcodes.CELL_INDEX:
            is_inside = 0 <= values[a] < cursor[HEIGHT] and 0 <= values[b] < cursor[WIDTH]
            values[target] = values[a] * cursor[WIDTH] + values[b] if is_inside else -1.0
        elif opcode == opcodes.HASH:
            digest = mix_hash(mix_hash(mix_hash(bits[a]) + cursor[NODE]))
            values[target] = digest % int(values[b])
        elif opcode == opcodes.RECORD:
            if values[RECORD_COUNT] >= len(buffers.records):
                status = NEEDS_SPACE
                break
            buffers.records[int(values[RECORD_COUNT])] = bits[a]
            values[RECORD_COUNT] += 1
        elif opcode == opcodes.REJECT:
            status, cursor[SUBJECT] = REJECTED, target
            break
        elif opcode == opcodes.CHOOSE and values[a] >= 1:
            depth = cursor[STACK_DEPTH]
            if depth == len(stack):
                status = NEEDS_SPACE
                break
            values[target] = 0.0
            if values[a] > 1:
                for register in range(frame_size):
                    stack[depth, register] = bits[register]
                stack[depth, frame_size], cursor[STACK_DEPTH] = address, depth + 1
        else:
            if opcode == opcodes.EMIT:
                if cursor[EDGE_COUNT] >= cursor[EDGE_LIMIT]:
                    status = AT_EDGE_LIMIT
                    break
                if (
                    cursor[NODE_COUNT] + BATCH_SIZE + 1 >= len(buffers.states)
                    or cursor[LABEL_COUNT] >= len(buffers.labels)
                    or cursor[POOL_COUNT] > pool_limit
                ):
                    status = NEEDS_SPACE
                    break
                sink = to_int64(code[row, 4]) - 1
                state_row = cursor[NODE_COUNT] + 1 + cursor[PENDING_COUNT]
                if sink < 0 and not _pack_state(buffers, state_row):
                    status = NEEDS_WIDTH
                    break
                _store_edge(buffers, sink)
                if cursor[PENDING_COUNT] == BATCH_SIZE:
                    _resolve_pending_states(buffers)
            depth = cursor[STACK_DEPTH] - 1
            if depth < 0:
                if cursor[EDGE_COUNT] == buffers.offsets[cursor[NODE]]:
                    status = DEAD_END
                    break
                address = -1
                cursor[NODE] += 1
                continue
            for register in range(frame_size):
                bits[register] = stack[depth, register]
            address = stack[depth, frame_size]
            target, a = code[address, 1], code[address, 2]
            values[target] += 1
            stack[depth, target] = bits[target]
            if values[target] + 1 >= values[a]:
                cursor[STACK_DEPTH] = depth
        address += 1
    _resolve_pending_states(buffers)
    cursor[ADDRESS] = address
    return status
