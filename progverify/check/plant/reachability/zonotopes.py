"""Zonotopes as dense matrices: loading one into a machine, and storing one with order reduction.

Each row is one variable: the fields below, and then its coefficients. All rows have one width.
"""

import math

from progverify.check.plant.reachability import forms, relaxations
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.bounds import Bounds
from progverify.check.plant.reachability.forms import Form
from progverify.check.plant.reachability.machine import Machine, clear_machine, get_form, set_form
from progverify.check.plant.reachability.order_reduction import reduce_generators
from progverify.domains.intervals import ROUND_UP_FACTOR, Array
from progverify.jit.intrinsics import jit_internal

LOW, HIGH, CENTER, ERROR, WIDTH, HEADER = range(6)
# A form whose affine part is this many times wider than its bounds is reset to those bounds.
_RESET_WIDTH_RATIO = 8.0


@jit_internal
def read_row(arena: Array, row: Array, shared_count: int, first_generator: int) -> Form:
    """Copy `row` into `arena`. Its columns from `shared_count` on go to `first_generator` on."""
    bounds, width = (row[LOW], row[HIGH]), int(row[WIDTH])
    radius = forms.sum_magnitudes(row[HEADER : HEADER + width])
    shifted_width = width - shared_count + first_generator if radius != 0 else 0
    offset = forms.allocate_coefficients(arena, shifted_width)
    if offset < 0:
        return forms.from_bounds(bounds)
    if shifted_width:
        coefficients = arena[offset : offset + shifted_width]
        forms.assign_scaled(coefficients, 1.0, row[HEADER : HEADER + shared_count])
        shifted = row[HEADER + shared_count : HEADER + width]
        forms.assign_scaled(coefficients[first_generator:], 1.0, shifted)
    return Form(bounds, row[CENTER], row[ERROR], radius, offset, shifted_width)


@jit_internal
def write_row(arena: Array, form: Form, row: Array, width: int) -> None:
    """Copy `form` to `row`. Its generators from `width` on are merged into the error."""
    coefficients = forms.get_coefficients(arena, form)
    forms.assign_scaled(row[HEADER : HEADER + width], 1.0, coefficients[:width])
    row[LOW], row[HIGH] = form.bounds
    row[CENTER], row[WIDTH] = form.center, width
    row[ERROR] = (form.error + forms.sum_magnitudes(coefficients[width:])) * ROUND_UP_FACTOR


@jit_internal
def load_zonotope(machine: Machine, zonotope: Array) -> None:
    """Forget all values, and give the machine's rows those of `zonotope`."""
    clear_machine(machine, zonotope[0, WIDTH])
    width = int(zonotope[0, WIDTH])
    for row in range(machine.row_count):
        set_form(machine.values, row, read_row(machine.arena, zonotope[row], width, width))


@jit_internal
def store_zonotope(machine: Machine, zonotope: Array, protected_count: int, max_count: int) -> None:
    """Store the machine's pending rows in `zonotope`, and make each finite error a generator.

    The first `protected_count` generators keep their columns, and at most `max_count` others are
    kept. The rest are merged.
    """
    for row in range(machine.row_count):
        form, target = get_form(machine.pending, row), zonotope[row]
        extent = (form.bounds[1] - form.bounds[0]) / 2
        if not form.radius + form.error <= _RESET_WIDTH_RATIO * extent:
            form = forms.from_bounds(form.bounds)
            set_form(machine.pending, row, form)
        protected = forms.get_coefficients(machine.arena, form)[:protected_count]
        forms.assign_scaled(target[HEADER : HEADER + protected_count], 1.0, protected)
        target[LOW], target[HIGH] = form.bounds
        target[CENTER], target[ERROR] = form.center, form.error
    width = protected_count + reduce_generators(
        machine, protected_count, max_count, zonotope, HEADER + protected_count, zonotope[:, ERROR]
    )
    for row in range(machine.row_count):
        zonotope[row, ERROR] *= ROUND_UP_FACTOR
        is_boolean = machine.nodes[row, op.FLAGS] & op.IS_BOOLEAN
        if 0 < zonotope[row, ERROR] < math.inf and not is_boolean:
            for other in range(machine.row_count):
                zonotope[other, HEADER + width] = 0.0
            zonotope[row, HEADER + width], zonotope[row, ERROR] = zonotope[row, ERROR], 0.0
            width += 1
    for row in range(machine.row_count):
        zonotope[row, WIDTH] = width


@jit_internal
def narrow_rows(machine: Machine, margin: Form, narrowed: Bounds) -> None:
    """Set the pending rows to the loaded rows, for the runs in which `margin` is in `narrowed`.

    The margin then equals a new variable in `narrowed`, so adding any multiple of their difference
    to a row changes nothing. The multiple is chosen to cancel as much of the row as possible.
    """
    arena = machine.arena
    variable = forms.promote_error(arena, forms.from_bounds(narrowed))
    excess = forms.promote_error(arena, relaxations.subtract_forms(arena, variable, margin))
    for row in range(machine.row_count):
        form = get_form(machine.values, row)
        slope = forms.compute_projection_slope(arena, form, margin)
        if slope and excess.error < math.inf:
            form = forms.combine_forms(arena, 1.0, form, slope, excess, (0.0, 0.0), form.bounds)
        set_form(machine.pending, row, form)
