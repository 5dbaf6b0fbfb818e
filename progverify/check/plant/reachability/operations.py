"""The operators of the term language on affine forms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from progverify.check.plant.reachability import bounds, elementary, forms, relaxations
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.bounds import EXACT, UNBOUNDED, Bounds
from progverify.check.plant.reachability.forms import UNDERFLOW_ERROR, Form
from progverify.domains.intervals import Array, bound_library_error
from progverify.jit.intrinsics import TRUE, jit_internal

_bound_library_error: Callable[[Any], Any] = jit_internal(bound_library_error)


@jit_internal
def _enclose_arithmetic(opcode: int, a: Bounds, b: Bounds, is_rounded: bool) -> Bounds:
    """Enclose an operator that IEEE 754 rounds to nearest. Any other is unbounded."""
    if opcode == op.ADD or opcode == op.SUB:
        addend = b if opcode == op.ADD else bounds.negate(b)
        return bounds.add_rounded(a, addend) if is_rounded else bounds.add(a, addend)
    if opcode == op.MUL:
        return bounds.multiply(a, b, is_rounded)
    if opcode == op.SQUARE:
        return bounds.square(a, is_rounded)
    if opcode == op.DIV:
        return bounds.divide(a, b, is_rounded)
    if opcode == op.SQRT:
        return bounds.sqrt(a, is_rounded)
    return UNBOUNDED


@jit_internal
def _apply_mod(arena: Array, a: Form, b: Form) -> Form:
    result_bounds = bounds.compute_hull(b.bounds, (0.0, 0.0))
    low, high = bounds.divide(a.bounds, b.bounds, EXACT)
    quotient = np.floor(low)
    if quotient != np.floor(high):
        return forms.from_bounds(result_bounds)
    remainder = bounds.add(a.bounds, bounds.multiply((-quotient, -quotient), b.bounds, EXACT))
    result_bounds = bounds.intersect(result_bounds, remainder)
    return forms.combine_forms(arena, 1.0, a, -quotient, b, (0.0, 0.0), result_bounds)


@jit_internal
def _apply_discontinuous(arena: Array, opcode: int, a: Form) -> Form:
    low, high = a.bounds
    if opcode == op.FLOOR:
        return forms.scale_form(arena, 1.0, a, (-0.5, 0.5), (np.floor(low), np.floor(high)))
    if opcode == op.ROUND:
        return forms.scale_form(arena, 1.0, a, (0.0, 0.5), (np.rint(low), np.rint(high)))
    if opcode == op.FLOAT32:
        error = bounds.compute_magnitude(a.bounds) * 2.0**-24 + 2.0**-149
        return forms.tighten_form(a, bounds.round_to_float32(a.bounds), error)
    if low < 0 < high:
        step = relaxations.relax_heaviside(arena, a)
        return forms.scale_form(arena, 2.0, step, (-1.0, 0.0), elementary.UNIT_RANGE)
    return forms.from_bounds((np.sign(low), np.sign(high)))


@jit_internal
def apply_exact(arena: Array, opcode: int, a: Form, b: Form) -> Form:
    """Enclose a numeric operator's exact result. A unary operator has `b` equal to `a`."""
    if opcode >= op.EXP or opcode == op.SQRT:
        return relaxations.relax_smooth(arena, opcode, a)
    if op.ADD <= opcode <= op.DIV and opcode != op.NEG:
        result_bounds = _enclose_arithmetic(opcode, a.bounds, b.bounds, EXACT)
        if not (a.width or b.width):
            return forms.from_bounds(result_bounds)
        if opcode <= op.SUB:
            sign = 1.0 if opcode == op.ADD else -1.0
            return forms.combine_forms(arena, 1.0, a, sign, b, (0.0, 0.0), result_bounds)
        if opcode == op.SQUARE:
            return relaxations.square_form(arena, a, result_bounds)
        if opcode == op.DIV:
            b = relaxations.relax_smooth(arena, opcode, b)
        return relaxations.multiply_forms(arena, a, b, result_bounds)
    if opcode == op.READ:
        return a
    if opcode == op.NEG:
        return relaxations.negate_form(arena, a)
    if op.ABS <= opcode <= op.MAX:
        if opcode == op.ABS:
            b, result_bounds = relaxations.negate_form(arena, a), bounds.absolute(a.bounds)
        elif opcode == op.MAX:
            result_bounds = max(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
        else:
            result_bounds = min(a.bounds[0], b.bounds[0]), min(a.bounds[1], b.bounds[1])
        sign = -1.0 if opcode == op.MIN else 1.0
        return relaxations.relax_extremum(arena, sign, a, b, result_bounds)
    if opcode == op.MOD:
        return _apply_mod(arena, a, b)
    if opcode == op.ATAN2:
        return forms.from_bounds(elementary.enclose_atan2(a.bounds, b.bounds))
    return _apply_discontinuous(arena, opcode, a)


@jit_internal
def round_result(opcode: int, a: Bounds, b: Bounds, exact: Form) -> Form:
    """Enclose what the policy computes from operands in `a` and `b`, given the `exact` result."""
    magnitude = bounds.compute_magnitude(exact.bounds)
    if opcode < op.ATAN2:
        # An interval with float64 bounds that contains a value also contains its nearest float64.
        rounded_bounds = _enclose_arithmetic(opcode, a, b, TRUE)
        error = magnitude * 2.0**-53 + UNDERFLOW_ERROR
        return forms.tighten_form(exact, bounds.intersect(exact.bounds, rounded_bounds), error)
    low, high = exact.bounds
    widened = (
        bounds.round_down(low - _bound_library_error(abs(low))),
        bounds.round_up(high + _bound_library_error(abs(high))),
    )
    if opcode == op.EXP:
        widened = bounds.intersect(widened, (0.0, math.inf))
    elif op.TANH <= opcode <= op.COS:
        widened = bounds.intersect(widened, elementary.UNIT_RANGE)
    return forms.tighten_form(exact, widened, _bound_library_error(magnitude))


@jit_internal
def compare_bounds(opcode: int, a: Bounds, b: Bounds) -> Bounds:
    """Enclose `LT`, `LE`, or equality for any other opcode, as 0 or 1."""
    if opcode == op.LT:
        must_hold, may_hold = a[1] < b[0], a[0] < b[1]
    elif opcode == op.LE:
        must_hold, may_hold = a[1] <= b[0], a[0] <= b[1]
    else:
        must_hold, may_hold = (a[1] <= b[0]) & (b[1] <= a[0]), (a[0] <= b[1]) & (b[0] <= a[1])
    # The bounds stay ordered even if an operand is empty.
    return 1.0 if must_hold else 0.0, 1.0 if may_hold | must_hold else 0.0
