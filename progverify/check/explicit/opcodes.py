"""The instruction set of the explicit-state engine.

An instruction is five ints: (opcode, target, a, b, operation). `a` and `b` are registers. A
register holds a float64, or a NaN whose payload indexes an exact number that no float64 equals.
Booleans are 0 and 1.
"""

# These set register `target`. If float64 cannot give the result, or the opcode is `COMPUTE`, then
# the function `operation` of the program computes it, and the result is memoized.
(
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    FLOOR_DIVIDE,
    MODULO,
    ABSOLUTE,
    MINIMUM,
    MAXIMUM,
    FLOOR,
    ROUND,
    LESS,
    LESS_EQUAL,
    EQUAL,
    TO_FLOAT,
    FLOAT_ADD,
    FLOAT_SUBTRACT,
    FLOAT_MULTIPLY,
    FLOAT_DIVIDE,
    COMPUTE,
    # target = a
    MOVE,
    # Go to the address `target`: always; if `a` is 0; if it is not. Go to the address in `a`.
    JUMP,
    JUMP_IF_ZERO,
    JUMP_IF_NONZERO,
    JUMP_INDIRECT,
    # target = element `b` of the array `a`; element `b` of the array `target` = a. An array is an
    # immutable value, and 0 is the array of zeros. Both do nothing if `b` is negative.
    LOAD_ELEMENT,
    STORE_ELEMENT,
    # target = the row-major index of the cell (a, b) in an array, or -1 if it is outside.
    CELL_INDEX,
    # target = a pseudo-random function of `a` and the current node, from 0 to b - 1.
    HASH,
    # Append `a` to the records of the current path.
    RECORD,
    # Fork the path, once for each value of `target` from 0 to a - 1.
    CHOOSE,
    # End the path: with no edge; with an edge to the node `operation` - 1, or if `operation` is 0
    # to the current state; or by rejecting the model with the message `target`.
    PRUNE,
    EMIT,
    REJECT,
) = range(34)

# The first four registers are the label of the next edge. At each node they start as 1, 0, 0, 0.
# The registers of the state follow `RECORD_COUNT`.
PROBABILITY, REWARD, DURATION, MARK, RECORD_COUNT, FIRST_STATE_REGISTER = range(6)
