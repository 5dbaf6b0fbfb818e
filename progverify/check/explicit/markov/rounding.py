"""The constants and the error-free addition that the kernels' error bounds use."""

from progverify.jit.intrinsics import jit_internal

# Without underflow, an operation's error is at most this fraction of its rounded result.
UNIT_ROUNDOFF = 2.0**-53
# Exceeds the total error of 2^60 operations that underflow. Subnormal numbers would be slow.
UNDERFLOW_ERROR = 1e-300


@jit_internal
def add_exactly(a: float, b: float) -> tuple[float, float]:
    """Knuth's two-sum: return the rounded sum and its exact error, or NaN after an overflow."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
