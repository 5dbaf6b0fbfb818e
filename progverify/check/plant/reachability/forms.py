"""First-order affine forms, and the linear operations on them.

A `Form` states that a value lies in `bounds`, and also equals

    center + sum of coefficient[j] * noise[j] + a residual of magnitude at most `error`,

where each noise symbol (generator) noise[j] is in [-1, 1] and is shared by all forms of one arena.
An arena is a float64 array: three counters, and then the immutable coefficients of its forms. When
it is full, operations return forms without coefficients, which loses only precision.
"""

import math
from typing import NamedTuple

from progverify.check.plant.reachability.bounds import UNBOUNDED, Bounds, round_down, round_up
from progverify.domains.intervals import ROUND_UP_FACTOR, Array
from progverify.jit.intrinsics import jit_internal, jit_macro, to_int64

# The indices of an arena's counters, and of its first coefficient.
ARENA_TOP, GENERATOR_COUNT, GENERATOR_LIMIT, ARENA_START = range(4)
# `combine_forms` rounds each coefficient at most 3 times, each by 2^-53 of the total magnitude.
ROUNDING_ERROR = 2.0**-51
# Far exceeds the underflow error of one operation. Its square is normal: subnormals are slow.
UNDERFLOW_ERROR = 2.0**-400
# An error below this fraction of a form's magnitude does not get a generator within a step.
_NEGLIGIBLE_ERROR = 2.0**-40


class Form(NamedTuple):
    bounds: Bounds
    center: float
    error: float
    # An upper bound on the sum of the coefficients' magnitudes.
    radius: float
    # The coefficients are `arena[offset : offset + width]`, and 0 for every later generator.
    offset: int
    width: int


@jit_macro
def get_coefficients(arena: Array, a: Form) -> Array:
    return arena[a.offset : a.offset + a.width]


@jit_internal
def to_midpoint_radius(bounds: Bounds) -> tuple[float, float]:
    """A ball that encloses `bounds`. If they are infinite, its center is 0 and its radius inf."""
    center = bounds[0] / 2 + bounds[1] / 2
    if not abs(center) < math.inf:
        return 0.0, math.inf
    return center, max(bounds[1] - center, center - bounds[0], 0.0) * ROUND_UP_FACTOR


@jit_internal
def from_bounds(bounds: Bounds) -> Form:
    """A form without generators, for an arbitrary value in `bounds`."""
    center, error = to_midpoint_radius(bounds)
    return Form(bounds, center, error, 0.0, 0, 0)


@jit_internal
def tighten_form(a: Form, bounds: Bounds, extra_error: float) -> Form:
    """Replace the bounds of `a` by `bounds`, within the range that its affine part allows.

    The result has no generators if they would add nothing to those bounds.
    """
    error = (a.error + extra_error) * ROUND_UP_FACTOR
    extent = (a.radius + error) * ROUND_UP_FACTOR
    if not abs(a.center) + extent < math.inf:
        return from_bounds(bounds)
    low = max(bounds[0], round_down(a.center - extent))
    high = min(bounds[1], round_up(a.center + extent))
    if not (a.radius > 0 and 2 * error < high - low):
        return from_bounds((low, high))
    return Form((low, high), a.center, error, a.radius, a.offset, a.width)


@jit_internal
def allocate_coefficients(arena: Array, width: int) -> int:
    """Return the offset of `width` uninitialized coefficients, or -1 if the arena is full."""
    offset = int(arena[ARENA_TOP])
    if offset + width > len(arena):
        return -1
    arena[ARENA_TOP] = offset + width
    return offset


@jit_internal
def sum_magnitudes(values: Array) -> float:
    """An upper bound on the L1 norm of `values`. Four partial sums hide the adder's latency."""
    first = second = third = fourth = 0.0
    for block in range(len(values) // 4):
        first += abs(values[4 * block])
        second += abs(values[4 * block + 1])
        third += abs(values[4 * block + 2])
        fourth += abs(values[4 * block + 3])
    for value in values[len(values) // 4 * 4 :]:
        first += abs(value)
    return (first + second + third + fourth) * ROUND_UP_FACTOR


@jit_internal
def assign_scaled(target: Array, factor: float, source: Array) -> None:
    """Set `target` to `factor * source`, padded with zeros."""
    for index in range(len(source)):
        target[index] = factor * source[index]
    padding = target[len(source) :]
    for index in range(len(padding)):
        padding[index] = 0.0


@jit_internal
def add_scaled(target: Array, factor: float, source: Array) -> None:
    for index in range(len(source)):
        target[index] += factor * source[index]


@jit_internal
def combine_forms(
    arena: Array,
    a_slope: float,
    a: Form,
    b_slope: float,
    b: Form,
    residual: tuple[float, float],
    bounds: Bounds,
) -> Form:
    """Enclose `a_slope*a + b_slope*b` plus a value in the ball `residual`, given its `bounds`.

    The slopes and the ball's center are exact. Its radius may have been rounded a few times.
    """
    if a.width < b.width:
        a_slope, a, b_slope, b = b_slope, b, a_slope, a
    center = a_slope * a.center + b_slope * b.center + residual[0]
    radius = (abs(a_slope) * a.radius + abs(b_slope) * b.radius) * ROUND_UP_FACTOR
    magnitude = abs(a_slope * a.center) + abs(b_slope * b.center) + abs(residual[0]) + radius
    error = abs(a_slope) * a.error + abs(b_slope) * b.error + residual[1]
    offset = a.offset
    if a.width and (b.width or a_slope != 1):
        offset = allocate_coefficients(arena, a.width)
        if offset < 0:
            return from_bounds(bounds)
        coefficients = arena[offset : offset + a.width]
        assign_scaled(coefficients, a_slope, get_coefficients(arena, a))
        if b.width:
            add_scaled(coefficients, b_slope, get_coefficients(arena, b))
            radius = sum_magnitudes(coefficients)
    form = Form(bounds, center, error, radius, offset, a.width)
    return tighten_form(form, bounds, magnitude * ROUNDING_ERROR + UNDERFLOW_ERROR)


@jit_internal
def scale_form(
    arena: Array, slope: float, a: Form, residual: tuple[float, float], bounds: Bounds
) -> Form:
    return combine_forms(arena, slope, a, 0.0, from_bounds((0.0, 0.0)), residual, bounds)


@jit_internal
def add_multiple(arena: Array, a: Form, slope: float, b: Form) -> Form:
    return combine_forms(arena, 1.0, a, slope, b, (0.0, 0.0), UNBOUNDED)


@jit_internal
def has_significant_error(a: Form) -> bool:
    return _NEGLIGIBLE_ERROR * (abs(a.center) + a.radius) + 2.0**-300 < a.error < math.inf


@jit_internal
def promote_error(arena: Array, a: Form) -> Form:
    """Move the error of `a` to a new generator, so that it can cancel between later uses."""
    width = int(arena[GENERATOR_COUNT]) + 1
    if width > arena[GENERATOR_LIMIT] or not has_significant_error(a):
        return a
    offset = allocate_coefficients(arena, to_int64(width))
    if offset < 0:
        return a
    arena[GENERATOR_COUNT] = width
    assign_scaled(arena[offset : offset + width], 1.0, get_coefficients(arena, a))
    arena[offset + width - 1] = a.error
    return Form(a.bounds, a.center, 0.0, (a.radius + a.error) * ROUND_UP_FACTOR, offset, width)


@jit_internal
def compute_projection_slope(arena: Array, a: Form, direction: Form) -> float:
    """The least-squares slope of `a` on `direction`, or 0. Callers are sound for any value."""
    inner_product, squared_norm = 0.0, direction.error * direction.error
    for index in range(direction.width):
        coefficient = arena[direction.offset + index]
        squared_norm += coefficient * coefficient
        if index < a.width:
            inner_product += coefficient * arena[a.offset + index]
    slope = inner_product / squared_norm if squared_norm > 0 else 0.0
    return slope if abs(slope) < math.inf else 0.0
