"""The layout of a tape: opcodes, node fields and node flags."""

(
    # Nodes whose values are set from outside: constants, and the rows of a zonotope.
    PRESET,
    # The value of the last argument.
    FORWARD,
    # Row 0 of a matrix product. The next nodes are `ELEMENT`s for its other rows.
    PRODUCT,
    # Whether a flow may escape. `ELEMENT`s follow for the states at its end, then during it.
    FLOW,
    ELEMENT,
    ITE,
    # Boolean operators.
    AND,
    OR,
    NOT,
    IFF,
    LT,
    LE,
    EQ,
    # Numeric operators.
    READ,
    ADD,
    SUB,
    NEG,
    MUL,
    SQUARE,
    DIV,
    MOD,
    ABS,
    MIN,
    MAX,
    SIGN,
    FLOOR,
    ROUND,
    FLOAT32,
    SQRT,
    # Numeric operators that the policy takes from libm.
    ATAN2,
    EXP,
    LOG,
    TANH,
    SIN,
    COS,
    TAN,
    ATAN,
) = range(37)

# The opcode of each term operator that maps to one node.
OPCODES = {
    name.lower(): opcode
    for name, opcode in list(globals().items())
    if name.isupper() and opcode >= ITE
}

# The columns of `Tape.nodes`. A product's numbers are its relative error and then its weights.
OPCODE, FLAGS, FIRST_ARGUMENT, ARGUMENT_COUNT, FIRST_NUMBER, ROW_COUNT = range(6)

IS_BOOLEAN = 1 << 0
IS_INTEGER = 1 << 1
IS_ROUNDED = 1 << 2
# The value has several uses, so its error gets a generator.
IS_SHARED = 1 << 3
# A comparison of integers.
COMPARES_INTEGERS = 1 << 4
# A comparison or a boolean variable: a set can be split on its outcome.
IS_ATOM = 1 << 5
# The value depends on the time within a flow's period.
IS_INTERSAMPLE = 1 << 6
# An `ite` that asks for a fork if its guard is undecided.
FORKS_ON_GUARD = 1 << 7
# A tree of `ite`s with constant leaves, which asks for a fork only if it may have several values.
FORKS_ON_VALUE = 1 << 8

# A step's tape has two boolean rows before its variables: whether this is step 0, at which the
# states that are not chosen have their initial terms' values; and whether the recurring
# condition has held.
IS_FIRST_STEP, HAS_MET_GOAL, FIRST_VARIABLE = range(3)
