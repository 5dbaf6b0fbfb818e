"""Zonotope order reduction: chooses the generators to keep, and absorbs the others into them.

Any choice is sound. A generator g that is dropped is first split into a*k + r, for a kept generator
k that is nearly parallel to it. Then k grows by the factor 1 + |a|, and only r is boxed. Boxing all
of g would add directions that the dynamics amplify (the wrapping effect).
"""

import math

from progverify.check.plant.reachability import forms
from progverify.check.plant.reachability.forms import (
    GENERATOR_COUNT,
    ROUNDING_ERROR,
    UNDERFLOW_ERROR,
)
from progverify.check.plant.reachability.machine import Machine, get_form
from progverify.domains.intervals import ROUND_UP_FACTOR, Array
from progverify.jit.intrinsics import jit_internal

# The rows of `Machine.scratch`: for each generator, and then for each row of the zonotope.
_SCORES, _PRODUCTS, _NORMS, _GROWTH, _WEIGHTS, _VECTOR = range(6)
# A generator with a lower score is boxed even if there is room for it.
_NEGLIGIBLE_SCORE = 2.0**-30
_THRESHOLD_BISECTIONS = 12
_MAX_PROJECTIONS = 3
# The weight of the growth of the interval hull, against the saving in length.
_INFLATION_PENALTY = 2.0


@jit_internal
def _score_generators(machine: Machine, protected_count: int) -> None:
    """Set `_SCORES` to Girard's measure for each generator, with each pending row normalized.

    It is 0 for a generator that is aligned with an axis, which can be merged without loss.
    """
    generator_count = int(machine.arena[GENERATOR_COUNT])
    totals = machine.scratch[_SCORES, protected_count:generator_count]
    maxima = machine.scratch[_PRODUCTS, protected_count:generator_count]
    for index in range(len(totals)):
        totals[index] = maxima[index] = 0.0
    for row in range(machine.row_count):
        form = get_form(machine.pending, row)
        scale = 1 / (form.radius + UNDERFLOW_ERROR)
        coefficients = forms.get_coefficients(machine.arena, form)[protected_count:]
        for index in range(len(coefficients)):
            fraction = abs(coefficients[index]) * scale
            totals[index] += fraction
            maxima[index] = fraction if fraction > maxima[index] else maxima[index]
    forms.add_scaled(totals, -1.0, maxima)


@jit_internal
def _find_score_threshold(scores: Array, max_count: int) -> float:
    """Return a low threshold that at most `max_count` of `scores` exceed."""
    low, high, threshold = _NEGLIGIBLE_SCORE, math.inf, _NEGLIGIBLE_SCORE
    for _ in range(_THRESHOLD_BISECTIONS):
        count = 0
        for index in range(len(scores)):
            count += scores[index] > threshold
        if count > max_count:
            low = threshold
        elif count == max_count or threshold == _NEGLIGIBLE_SCORE:
            return threshold
        else:
            high = threshold
        threshold = math.sqrt(low * min(high, 2.0**12))
    return high


@jit_internal
def _absorb_vector(scratch: Array, target: Array, columns: tuple[int, int], errors: Array) -> None:
    """Move multiples of the generators in `columns` from `_VECTOR` to `_GROWTH`, if that helps."""
    kept_count = columns[1] - columns[0]
    kept = target[:, columns[0] : columns[1]]
    vector, weights = scratch[_VECTOR, : len(kept)], scratch[_WEIGHTS]
    products, norms = scratch[_PRODUCTS, :kept_count], scratch[_NORMS]
    for _ in range(_MAX_PROJECTIONS):
        forms.assign_scaled(products, 0.0, products[:0])
        for row in range(len(vector)):
            if vector[row]:
                factor = vector[row] * weights[row] * weights[row]
                forms.add_scaled(products, factor, target[row, columns[0] : columns[1]])
        best, length = 0, 0.0
        for index in range(kept_count):
            if abs(products[index]) > length * norms[index]:
                best, length = index, abs(products[index]) / norms[index]
        if not length > 0:
            return
        multiple = products[best] / (norms[best] * norms[best])
        # The cost of a set of generators is the sum of their lengths.
        saving, inflation = -length, 0.0
        for row in range(len(vector)):
            part = multiple * kept[row, best]
            decrease = (abs(vector[row]) - abs(vector[row] - part)) * weights[row]
            saving += decrease
            inflation += abs(part) * weights[row] - decrease
        if not saving > _INFLATION_PENALTY * inflation + length / 64:
            return
        scratch[_GROWTH, best] += abs(multiple)
        for row in range(len(vector)):
            part = multiple * kept[row, best]
            errors[row] += (abs(vector[row]) + abs(part)) * ROUNDING_ERROR + UNDERFLOW_ERROR
            vector[row] -= part


@jit_internal
def reduce_generators(
    machine: Machine,
    protected_count: int,
    max_count: int,
    target: Array,
    first_column: int,
    errors: Array,
) -> int:
    """Replace the pending rows' generators from `protected_count` on by at most `max_count`.

    Write them to `target` from `first_column`, add the rest to `errors`, and return their count.
    """
    arena, scratch = machine.arena, machine.scratch
    _score_generators(machine, protected_count)
    scores = scratch[_SCORES, protected_count : int(arena[GENERATOR_COUNT])]
    threshold = _find_score_threshold(scores, max_count)
    kept_count = 0
    for row in range(machine.row_count):
        form = get_form(machine.pending, row)
        reducible = forms.get_coefficients(arena, form)[protected_count:]
        scratch[_WEIGHTS, row] = 1 / (form.radius + UNDERFLOW_ERROR) if form.width else 0.0
        kept_count = 0
        for index in range(len(scores)):
            coefficient = reducible[index] if index < len(reducible) else 0.0
            if scores[index] > threshold:
                target[row, first_column + kept_count] = coefficient
                kept_count += 1
            elif not scores[index] > _NEGLIGIBLE_SCORE:
                errors[row] += abs(coefficient)
    if threshold == _NEGLIGIBLE_SCORE:
        return kept_count
    kept = target[:, first_column : first_column + kept_count]
    for index in range(kept_count):
        squared_norm = 0.0
        for row in range(machine.row_count):
            weighted = kept[row, index] * scratch[_WEIGHTS, row]
            squared_norm += weighted * weighted
        scratch[_NORMS, index], scratch[_GROWTH, index] = math.sqrt(squared_norm), 0.0
    for index in range(len(scores)):
        if _NEGLIGIBLE_SCORE < scores[index] <= threshold:
            column = protected_count + index
            for row in range(machine.row_count):
                form = get_form(machine.pending, row)
                scratch[_VECTOR, row] = arena[form.offset + column] if column < form.width else 0.0
            _absorb_vector(scratch, target, (first_column, first_column + kept_count), errors)
            for row in range(machine.row_count):
                errors[row] += abs(scratch[_VECTOR, row])
    for index in range(kept_count):
        if scratch[_GROWTH, index]:
            factor = (1 + scratch[_GROWTH, index]) * ROUND_UP_FACTOR
            for row in range(machine.row_count):
                if kept[row, index]:
                    kept[row, index] *= factor
                    errors[row] += abs(kept[row, index]) * ROUNDING_ERROR + UNDERFLOW_ERROR
    return kept_count
