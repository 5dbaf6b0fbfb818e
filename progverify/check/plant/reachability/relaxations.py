"""Affine relaxations of the nonlinear operations. Any slope is sound: the residual is bounded.

The argument `result_bounds` encloses the exact result.
"""

import math

import numpy as np

from progverify.check.plant.reachability import bounds, elementary, forms
from progverify.check.plant.reachability.bounds import EXACT, UNBOUNDED, Bounds
from progverify.check.plant.reachability.forms import ROUNDING_ERROR, UNDERFLOW_ERROR, Form
from progverify.check.plant.reachability.opcodes import (
    ATAN,
    COS,
    DIV,
    EXP,
    LOG,
    SIN,
    SQRT,
    TAN,
    TANH,
)
from progverify.domains.intervals import ROUND_UP_FACTOR, Array
from progverify.jit.intrinsics import jit_internal

# A product keeps the squares of this many generators, of which the initial set's come first.
_DIAGONAL_WIDTH = 24
# A range is split into pieces if the second derivative varies over it by more than this fraction.
_CURVATURE_TOLERANCE, _MAX_PIECES = 0.2, 8


@jit_internal
def multiply_forms(arena: Array, a: Form, b: Form, result_bounds: Bounds) -> Form:
    """a*b = q*a + p*b - p*q + (a - p)*(b - q), for the p and q that give the smaller last term."""
    p, a_extent = forms.to_midpoint_radius(a.bounds)
    q, b_extent = forms.to_midpoint_radius(b.bounds)
    shift, error = 0.0, a_extent * b_extent
    # About the forms' centers, the product includes terms in noise[j]^2, which is 1/2 +/- 1/2.
    diagonal = diagonal_magnitude = 0.0
    for index in range(min(a.width, b.width, _DIAGONAL_WIDTH)):
        product = arena[a.offset + index] * arena[b.offset + index]
        diagonal += product
        diagonal_magnitude += abs(product)
    centered_error = (a.radius + a.error) * (b.radius + b.error) - diagonal_magnitude / 2
    if diagonal_magnitude > 0 and 0 <= centered_error < error:
        p, q, shift, error = a.center, b.center, diagonal / 2, centered_error
    error += (abs(p * q) + abs(shift)) * ROUNDING_ERROR
    return forms.combine_forms(arena, q, a, p, b, (shift - p * q, error), result_bounds)


@jit_internal
def square_form(arena: Array, a: Form, result_bounds: Bounds) -> Form:
    center, extent = forms.to_midpoint_radius(a.bounds)
    half_range = extent * extent / 2  # (a - center)^2 is between 0 and twice this.
    error = half_range + (center * center + half_range) * ROUNDING_ERROR
    residual = half_range - center * center, error
    return forms.scale_form(arena, 2 * center, a, residual, result_bounds)


@jit_internal
def enclose_smooth(opcode: int, x: Bounds) -> Bounds:
    """Enclose a smooth function of one argument. `DIV` stands for the reciprocal."""
    if opcode == SIN:
        return elementary.enclose_sin(x)
    if opcode == COS:
        return elementary.enclose_cos(x)
    if opcode == TANH:
        return elementary.enclose_tanh(x)
    if opcode == EXP:
        return elementary.enclose_exp(x)
    if opcode == TAN:
        return elementary.enclose_tan(x)
    if opcode == LOG:
        return elementary.enclose_log(x)
    if opcode == ATAN:
        return elementary.enclose_atan(x)
    if opcode == SQRT:
        return bounds.sqrt(x, EXACT)
    return bounds.divide((1.0, 1.0), x, EXACT)


@jit_internal
def _enclose_curvature(opcode: int, x: Bounds, y: Bounds) -> Bounds:
    """Enclose the second derivative on `x`, where the function is in `y`; unbounded at a pole."""
    if opcode in (SIN, COS):
        return bounds.negate(y)
    if opcode == EXP:
        return y
    if opcode in (TAN, TANH):
        # 2y*(1 + y^2), and 2y*(y^2 - 1).
        factor = bounds.add(bounds.square(y, EXACT), (1.0, 1.0) if opcode == TAN else (-1.0, -1.0))
        return bounds.multiply(bounds.add(y, y), factor, EXACT)
    if opcode == ATAN:
        denominator = bounds.square(bounds.add((1.0, 1.0), bounds.square(x, EXACT)), EXACT)
        return bounds.divide(bounds.negate(bounds.add(x, x)), denominator, EXACT)
    if opcode != DIV and x[0] <= 0:
        return UNBOUNDED
    # -1/x^2 for log, -y/(4*x^2) for sqrt, and 2y/x^2 for the reciprocal.
    factor = (2.0, 2.0) if opcode == DIV else (-0.25, -0.25)
    numerator = (-1.0, -1.0) if opcode == LOG else bounds.multiply(factor, y, EXACT)
    return bounds.divide(numerator, bounds.square(x, EXACT), EXACT)


@jit_internal
def _enclose_piece(opcode: int, x: Bounds, at_low: Bounds, at_high: Bounds) -> Bounds:
    """`enclose_smooth`, given its results at the two ends of `x`."""
    is_increasing = opcode in (TANH, EXP, ATAN, SQRT)
    return (at_low[0], at_high[1]) if is_increasing else enclose_smooth(opcode, x)


@jit_internal
def relax_smooth(arena: Array, opcode: int, a: Form) -> Form:
    """Use the secant's slope, and bound the residual on a few pieces of the argument's range.

    On a piece of length d, the residual is within d^2/8 times its second derivative of its chord.
    """
    low, high = a.bounds
    if not (a.width and 0 < high - low < math.inf):
        return forms.from_bounds(enclose_smooth(opcode, a.bounds))
    left_value, last_value = (
        enclose_smooth(opcode, (low, low)),
        enclose_smooth(opcode, (high, high)),
    )
    result_bounds = _enclose_piece(opcode, a.bounds, left_value, last_value)
    slope = (last_value[0] - left_value[0]) / (high - low)
    if not abs(slope) + bounds.compute_magnitude(result_bounds) < math.inf:
        return forms.from_bounds(result_bounds)
    curvature = _enclose_curvature(opcode, a.bounds, result_bounds)
    piece_count = 1
    if not curvature[1] - curvature[0] < _CURVATURE_TOLERANCE * bounds.compute_magnitude(curvature):
        piece_count = _MAX_PIECES if high - low > 0.5 else _MAX_PIECES // 2
    left, residual = low, (math.inf, -math.inf)
    left_residual = bounds.add(left_value, bounds.scale(-slope, (left, left)))
    for piece in range(1, piece_count + 1):
        right, right_value, piece_value = high, last_value, result_bounds
        if piece < piece_count:
            right = min(low + (high - low) * (piece / piece_count), high)
            right_value = enclose_smooth(opcode, (right, right))
        if piece_count > 1:
            piece_value = _enclose_piece(opcode, (left, right), left_value, right_value)
            curvature = _enclose_curvature(opcode, (left, right), piece_value)
        right_residual = bounds.add(right_value, bounds.scale(-slope, (right, right)))
        sagitta = (right - left) * (right - left) / 8 * ROUND_UP_FACTOR + UNDERFLOW_ERROR
        piece_residual = bounds.add(piece_value, bounds.scale(-slope, (left, right)))
        if sagitta < math.inf:
            deviation = bounds.compute_hull(bounds.scale(-sagitta, curvature), (0.0, 0.0))
            chord = bounds.compute_hull(left_residual, right_residual)
            piece_residual = bounds.intersect(piece_residual, bounds.add(chord, deviation))
        residual = bounds.compute_hull(residual, piece_residual)
        left, left_value, left_residual = right, right_value, right_residual
    return forms.scale_form(arena, slope, a, forms.to_midpoint_radius(residual), result_bounds)


@jit_internal
def negate_form(arena: Array, a: Form) -> Form:
    return forms.scale_form(arena, -1.0, a, (0.0, 0.0), bounds.negate(a.bounds))


@jit_internal
def subtract_forms(arena: Array, a: Form, b: Form) -> Form:
    difference_bounds = bounds.add(a.bounds, bounds.negate(b.bounds))
    return forms.combine_forms(arena, 1.0, a, -1.0, b, (0.0, 0.0), difference_bounds)


@jit_internal
def relax_extremum(arena: Array, sign: float, a: Form, b: Form, result_bounds: Bounds) -> Form:
    """Enclose max(a, b) if `sign` is 1, and min(a, b) if it is -1.

    Each is k*a + (1 - k)*b + sign*r, where r >= 0 is greatest at a bound of a - b.
    """
    low, high = bounds.add(a.bounds, bounds.negate(b.bounds))
    if low < 0 < high:
        low, high = subtract_forms(arena, a, b).bounds
    if sign < 0:
        low, high = -high, -low
    if low >= 0 or high <= 0:
        return forms.tighten_form(a if low >= 0 else b, result_bounds, 0.0)
    # A multiple of 2^-30, so that 1 - k is exact.
    k = np.rint(high / (high - low) * 2.0**30) / 2.0**30
    half_range = max(high * (1 - k), -low * k) / 2
    residual = sign * half_range, half_range
    return forms.combine_forms(arena, k, a, 1 - k, b, residual, result_bounds)


@jit_internal
def relax_heaviside(arena: Array, margin: Form) -> Form:
    """Enclose any value in [0, 1] that is 1 where `margin` > 0 and 0 where `margin` < 0.

    If k*|margin| <= 1, the value is k*margin + 1/2 +/- 1/2. Unlike the interval [0, 1], this keeps
    the feedback of a chattering switch.
    """
    noise = forms.promote_error(arena, forms.from_bounds((0.0, 1.0)))
    magnitude = bounds.compute_magnitude(margin.bounds) * ROUND_UP_FACTOR
    if not (noise.width and UNDERFLOW_ERROR < magnitude < 1 / UNDERFLOW_ERROR):
        return noise
    return forms.combine_forms(arena, 1.0, noise, 1 / magnitude, margin, (0.0, 0.0), (0.0, 1.0))


@jit_internal
def relax_conditional(arena: Array, margin: Form, a: Form, b: Form) -> Form:
    """Enclose a value that is `a` where `margin` > 0, `b` where it is < 0, and otherwise either.

    With s the condition as 0 or 1, the value is b + s*(a - b). Split a - b into slope*margin plus a
    residual; then s*margin is max(margin, 0).
    """
    hull = bounds.compute_hull(a.bounds, b.bounds)
    margin, b = forms.promote_error(arena, margin), forms.promote_error(arena, b)
    difference = subtract_forms(arena, a, b)
    slope = forms.compute_projection_slope(arena, difference, margin)
    residual = forms.add_multiple(arena, difference, -slope, margin) if slope else difference
    zero = forms.from_bounds((0.0, 0.0))
    ramp = relax_extremum(arena, 1.0, margin, zero, (0.0, max(margin.bounds[1], 0.0)))
    jump = multiply_forms(arena, relax_heaviside(arena, margin), residual, UNBOUNDED)
    continuous_part = forms.add_multiple(arena, b, slope, ramp) if slope else b
    return forms.combine_forms(arena, 1.0, continuous_part, 1.0, jump, (0.0, 0.0), hull)
