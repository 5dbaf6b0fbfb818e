"""Double-double summation on (high, low) pairs, by Knuth's error-free addition (TwoSum).

With it, skipping repetitions of a cycle gives the same score as executing them.
"""

from progverify.jit.intrinsics import jit_function

DoubleDouble = tuple[float, float]


@jit_function
def add_compensated(total: DoubleDouble, value: float) -> DoubleDouble:
    high = total[0] + value
    rounded_value = high - total[0]
    return high, total[1] + ((total[0] - (high - rounded_value)) + (value - rounded_value))


@jit_function
def subtract_compensated(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return add_compensated(add_compensated(a, -b[0]), -b[1])


@jit_function
def extrapolate_sum(total: DoubleDouble, earlier: DoubleDouble, repeat_count: int) -> DoubleDouble:
    """Return `total + repeat_count * (total - earlier)`."""
    high, low = subtract_compensated(total, earlier)
    while repeat_count:
        if repeat_count & 1:
            total = add_compensated(add_compensated(total, high), low)
        high, low, repeat_count = 2 * high, 2 * low, repeat_count >> 1
    return total
