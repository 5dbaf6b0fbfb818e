"""Matrix products and weighted sums of affine forms."""

import math

from progverify.check.plant.reachability import forms
from progverify.check.plant.reachability.forms import (
    GENERATOR_COUNT,
    GENERATOR_LIMIT,
    UNDERFLOW_ERROR,
    Form,
)
from progverify.check.plant.reachability.machine import get_form, set_form
from progverify.domains.intervals import Array
from progverify.jit.intrinsics import jit_internal


@jit_internal
def _sum_coefficients(
    arena: Array, values: Array, operands: Array, weights: Array, target: Array
) -> None:
    """Set `target` to the weighted sum of the operands' coefficients, four operands a pass."""
    forms.assign_scaled(target, 0.0, target[:0])
    for first in range(0, len(operands), 4):
        group, factors = operands[first : first + 4], weights[first : first + 4]
        width = 0
        if len(group) == 4 and factors[0] and factors[1] and factors[2]:
            a = forms.get_coefficients(arena, get_form(values, group[0]))
            b = forms.get_coefficients(arena, get_form(values, group[1]))
            c = forms.get_coefficients(arena, get_form(values, group[2]))
            d = forms.get_coefficients(arena, get_form(values, group[3]))
            p, q, r, s = factors[0], factors[1], factors[2], factors[3]
            width = min(len(a), len(b), len(c), len(d))
            for index in range(width):
                target[index] += (p * a[index] + q * b[index]) + (r * c[index] + s * d[index])
        for index in range(len(group)):
            operand = get_form(values, group[index])
            if operand.width > width and factors[index]:
                remainder = forms.get_coefficients(arena, operand)[width:]
                forms.add_scaled(target[width:], factors[index], remainder)


@jit_internal
def multiply_matrix(
    arena: Array, values: Array, operands: Array, numbers: Array, results: Array
) -> None:
    """Set each row of `results` to a weighted sum of the `values` of the nodes `operands`.

    `numbers` is a relative error, and then the weights of each row. See `compute_relative_error`.
    With several rows, each operand's error becomes a generator that the rows share.
    """
    relative_error = numbers[0]
    first_generator = int(arena[GENERATOR_COUNT])
    width = promoted_count = 0
    for node in operands:
        operand = get_form(values, node)
        width = max(width, operand.width)
        promoted_count += forms.has_significant_error(operand)
    promotes_errors = (
        len(results) > 1
        and promoted_count > 0
        and first_generator + promoted_count <= arena[GENERATOR_LIMIT]
    )
    if promotes_errors:
        width = first_generator + promoted_count
        arena[GENERATOR_COUNT] = width
    for row in range(len(results)):
        offset = forms.allocate_coefficients(arena, width)
        coefficients = arena[offset : offset + width] if offset >= 0 else arena[:0]
        weights = numbers[1 + row * len(operands) : 1 + (row + 1) * len(operands)]
        if offset >= 0:
            _sum_coefficients(arena, values, operands, weights, coefficients)
        low = high = low_magnitude = high_magnitude = center = error = magnitude = 0.0
        generator = first_generator
        for index in range(len(operands)):
            operand, weight = get_form(values, operands[index]), weights[index]
            is_promoted = promotes_errors and forms.has_significant_error(operand)
            generator += is_promoted
            if weight == 0:
                continue
            # Indexing avoids a branch on the weight's sign, which is unpredictable.
            low_term = weight * values[operands[index], int(weight < 0)]
            high_term = weight * values[operands[index], int(weight > 0)]
            low, low_magnitude = low + low_term, low_magnitude + abs(low_term)
            high, high_magnitude = high + high_term, high_magnitude + abs(high_term)
            center += weight * operand.center
            magnitude += abs(weight) * (abs(operand.center) + operand.radius + operand.error)
            if not is_promoted:
                error += abs(weight) * operand.error
            elif offset >= 0:
                coefficients[generator - 1] = weight * operand.error
        # x - relative_error*|x| increases with x, so a bound's slack depends only on its summands.
        low -= low_magnitude * relative_error + UNDERFLOW_ERROR
        high += high_magnitude * relative_error + UNDERFLOW_ERROR
        bounds = low if low < math.inf else -math.inf, high if high > -math.inf else math.inf
        radius = forms.sum_magnitudes(coefficients) if offset >= 0 else math.inf
        form = Form(bounds, center, error, radius, offset, width)
        rounding_error = magnitude * relative_error + UNDERFLOW_ERROR
        set_form(results, row, forms.tighten_form(form, bounds, rounding_error))


def compute_relative_error(operation_count: int, operand_count: int) -> float:
    """The relative error for a sum that the system computes in `operation_count` operations.

    Each operation multiplies its result by 1 + d, where |d| <= 2^-53, and may add an underflow
    error. Rounding the weights, and the sums in `multiply_matrix`, count as further operations.
    """
    return (operation_count + operand_count + 4) * 2.0**-52
