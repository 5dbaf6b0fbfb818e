"""Input size limits. Each is far above practical use; larger input is rejected."""

import sys

# Chains (`a + b + c`, `else if`) are flat and count as one level, however long they are.
MAX_NESTING = 2_000
# Operations in a spec and its policy, after every `def` and `PID` is inlined.
MAX_OPERATIONS = 3_000_000
# Operations in one `def` after inlining. It rejects exponential expansion early.
MAX_FUNCTION_OPERATIONS = 200_000
# Nodes in the definition of one irrational `const`, which the plant inlines at each use.
MAX_IRRATIONAL_NODES = 10_000
# Elements of a declared vector. Each is a variable of its own.
MAX_VECTOR_SIZE = 100_000
# Weights in all products with a constant matrix. They do not count as operations.
MAX_WEIGHTS = 20_000_000
# The delay of `prev`, in steps.
MAX_HISTORY = 1_000
# Signals and registers in the monitor of one nested temporal formula.
MAX_MONITOR_SIGNALS = 100_000
# `^` is repeated multiplication, so each unit of the exponent is an operation.
MAX_EXPONENT = 100
# The nesting depth of `use`.
MAX_USE_DEPTH = 100
# Cells in a grid.
MAX_CELLS = 1_000_000
# A grid world is compiled to Python source, which allows 20 nested loops.
MAX_BLOCK_DEPTH = 16
# Iterations of one `while` statement in a grid world.
MAX_LOOP_ITERATIONS = 1_000_000
# float64 represents every integer up to this, so the plant and the policy agree on ints.
MAX_INTEGER = 2**53

# The tree traversals use several Python frames for each level of nesting.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 10 * MAX_NESTING))
