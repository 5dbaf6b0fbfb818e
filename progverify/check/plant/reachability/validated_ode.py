"""Validated ODE integration over one period, by Picard enclosures and Taylor expansion.

Each substep of length h first finds a box B that contains X + [0, h]*f(B), with X the states at its
start. No solution can leave such a box within h (Picard), even where f is discontinuous. If f is
smooth on B, Taylor's theorem then puts the end state at the polynomial plus h^(n+1) times the next
coefficient at some point of B. Otherwise the end state is in X + h*f(B).

A flow has its own machine, whose rows are the states and then the values that are held. Its first
`shared_count` generators are those of the step's machine, and the rest are its own.
"""

import math
from typing import NamedTuple

from progverify.check.plant.reachability import bounds, forms, operations, relaxations, zonotopes
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.bounds import EXACT, UNBOUNDED, Bounds
from progverify.check.plant.reachability.forms import GENERATOR_COUNT, GENERATOR_LIMIT, Form
from progverify.check.plant.reachability.interpreter import evaluate_node, get_bounds, is_undecided
from progverify.check.plant.reachability.machine import Machine, clear_machine, get_form, set_form
from progverify.check.plant.reachability.zonotopes import ERROR, HEADER, HIGH, LOW, WIDTH
from progverify.domains.intervals import ROUND_UP_FACTOR, Array
from progverify.jit.intrinsics import FALSE, jit_internal, to_int64

# A period is halved at most this many times to gain precision, and to find a Picard box.
MAX_PRECISION_HALVINGS, MAX_HALVINGS = 6, 8
# A substep is short enough if its remainder is under this fraction of the states' width.
_REMAINDER_TOLERANCE = 5e-4
_PICARD_ROUNDS = 4
# The intervals that a substep has for each state. `CURVATURE` is half the second derivative.
BOX, RATE, CURVATURE, REMAINDER = range(4)


class Flow(NamedTuple):
    machine: Machine
    # For each state, the nodes of its Taylor coefficients. The last one bounds the remainder.
    coefficient_nodes: Array
    period_node: int
    # The coefficients after the first are valid if `is_smooth` and each of these is decided.
    switch_nodes: Array
    is_smooth: bool
    # The number of its own generators that the flow keeps between substeps.
    max_generators: int
    zonotope: Array
    # Shape (4, states, 2).
    intervals: Array
    # For each substep, a zonotope of the states at any time in it; empty if nothing reads them.
    slices: Array


@jit_internal
def _evaluate_bounds(machine: Machine, node: int) -> Bounds:
    evaluate_node(machine, node, FALSE)
    return get_bounds(machine.values, node)


@jit_internal
def _load_box(flow: Flow) -> None:
    """Give the states the bounds `BOX`, and the held values their own, without generators."""
    machine = flow.machine
    clear_machine(machine, machine.arena[GENERATOR_LIMIT])
    for row in range(machine.row_count):
        table = flow.intervals[BOX] if row < len(flow.coefficient_nodes) else flow.zonotope
        set_form(machine.values, row, forms.from_bounds(get_bounds(table, row)))


@jit_internal
def _find_picard_box(flow: Flow, fraction: float) -> bool:
    """Find a `BOX` that no solution leaves within `fraction` of the period, if there is one."""
    machine, box = flow.machine, flow.intervals[BOX]
    for state in range(len(box)):
        box[state, 0], box[state, 1] = get_bounds(flow.zonotope, state)
    for _ in range(_PICARD_ROUNDS + 1):
        _load_box(flow)
        span = bounds.multiply((0.0, fraction), _evaluate_bounds(machine, flow.period_node), EXACT)
        is_inside = True
        for state in range(len(box)):
            rate = _evaluate_bounds(machine, flow.coefficient_nodes[state, 1])
            image = bounds.add(get_bounds(flow.zonotope, state), bounds.multiply(span, rate, EXACT))
            low, high = get_bounds(box, state)
            is_inside &= -math.inf < low < image[0] and image[1] < high < math.inf
            box[state, 0], box[state, 1] = image
        if is_inside:
            return True
        for state in range(len(box)):
            low, high = get_bounds(box, state)
            growth = high - low - (flow.zonotope[state, HIGH] - flow.zonotope[state, LOW])
            padding = growth / 4 + 1e-9 * (1 + max(-low, high))
            if not 0 <= padding < math.inf:
                return False
            box[state, 0], box[state, 1] = low - padding, high + padding
    return False


@jit_internal
def _bound_remainders(flow: Flow, fraction: float) -> float:
    """Set the other intervals from `BOX`. Return the widest remainder; inf if f is not smooth."""
    machine, intervals = flow.machine, flow.intervals
    _load_box(flow)
    h = bounds.multiply((fraction, fraction), _evaluate_bounds(machine, flow.period_node), EXACT)
    power = h
    for _ in range(flow.coefficient_nodes.shape[1] - 2):
        power = bounds.multiply(power, h, EXACT)
    max_width = 0.0 if flow.is_smooth else math.inf
    for node in flow.switch_nodes:
        _evaluate_bounds(machine, node)
        if is_undecided(machine.values, node):
            max_width = math.inf
    for state in range(len(flow.coefficient_nodes)):
        nodes = flow.coefficient_nodes[state]
        rate, curvature = _evaluate_bounds(machine, nodes[1]), _evaluate_bounds(machine, nodes[2])
        remainder = bounds.multiply(power, _evaluate_bounds(machine, nodes[-1]), EXACT)
        intervals[RATE, state, 0], intervals[RATE, state, 1] = rate
        intervals[CURVATURE, state, 0], intervals[CURVATURE, state, 1] = curvature
        intervals[REMAINDER, state, 0], intervals[REMAINDER, state, 1] = remainder
        max_width = max(max_width, remainder[1] - remainder[0])
    return max_width


@jit_internal
def _write_slice(
    arena: Array, start: Form, end: Form, deviation: Bounds, limits: Bounds, row: Array, width: int
) -> None:
    """Enclose the points within `deviation` of the chord from `start` to `end`, and in `limits`.

    The row has `width` shared generators, and then one for the position on the chord.
    """
    ball = forms.to_midpoint_radius(deviation)
    middle = forms.combine_forms(arena, 0.5, start, 0.5, end, ball, UNBOUNDED)
    half_chord = forms.combine_forms(arena, -0.5, start, 0.5, end, (0.0, 0.0), UNBOUNDED)
    zonotopes.write_row(arena, middle, row, width)
    row[ERROR] = (row[ERROR] + half_chord.radius + half_chord.error) * ROUND_UP_FACTOR
    row[HEADER + width], row[WIDTH] = half_chord.center, width + 1
    row[LOW], row[HIGH] = limits


@jit_internal
def _take_substep(
    flow: Flow, fraction: float, is_smooth: bool, shared_count: int, slice_index: int
) -> None:
    """Advance `flow.zonotope` by `fraction` of the period, given the substep's intervals."""
    machine, intervals = flow.machine, flow.intervals
    arena, values = machine.arena, machine.values
    zonotopes.load_zonotope(machine, flow.zonotope)
    period_bounds = _evaluate_bounds(machine, flow.period_node)
    h_bounds = bounds.multiply((fraction, fraction), period_bounds, EXACT)
    h = forms.scale_form(arena, fraction, get_form(values, flow.period_node), (0.0, 0.0), h_bounds)
    for row in range(machine.row_count):
        start = get_form(values, row)
        set_form(machine.pending, row, start)
        if row >= len(flow.coefficient_nodes):
            continue
        box, rate = get_bounds(intervals[BOX], row), get_bounds(intervals[RATE], row)
        change = forms.from_bounds((0.0, 0.0))
        remainder, deviation = bounds.multiply(h.bounds, rate, EXACT), UNBOUNDED
        if is_smooth:
            for node in flow.coefficient_nodes[row, -2:0:-1]:
                _evaluate_bounds(machine, node)
                change = operations.apply_exact(
                    arena, to_int64(op.ADD), change, get_form(values, node)
                )
                change = relaxations.multiply_forms(arena, change, h, UNBOUNDED)
            remainder = get_bounds(intervals[REMAINDER], row)
            # A curve is -s*(h - s) times half its second derivative away from its chord at time s.
            sagitta = bounds.multiply(bounds.square(h.bounds, EXACT), (-0.25, 0.0), EXACT)
            deviation = bounds.multiply(sagitta, get_bounds(intervals[CURVATURE], row), EXACT)
        ball = forms.to_midpoint_radius(remainder)
        end = forms.combine_forms(arena, 1.0, start, 1.0, change, ball, box)
        set_form(machine.pending, row, end)
        if len(flow.slices):
            limits = bounds.compute_hull(start.bounds, end.bounds)
            if rate[0] < 0 < rate[1]:
                limits = bounds.intersect(bounds.add(limits, deviation), box)
            target = flow.slices[slice_index, row]
            _write_slice(arena, start, end, deviation, limits, target, shared_count)
    zonotopes.store_zonotope(machine, flow.zonotope, shared_count, flow.max_generators)


@jit_internal
def integrate_period(flow: Flow, shared_count: int, min_halvings: int) -> int:
    """Advance `flow.zonotope` by one period, in at least 2^`min_halvings` substeps.

    Return the number of substeps, or 0 if the solution may not exist for the whole period.
    """
    degree = flow.coefficient_nodes.shape[1] - 2
    # The time that remains, in units of the shortest substep.
    remaining_time = 1 << MAX_HALVINGS
    halvings, substep_count = min_halvings, to_int64(0)
    while remaining_time:
        fraction = 1 / (1 << halvings)
        if not _find_picard_box(flow, fraction):
            if halvings == MAX_HALVINGS:
                return 0
            halvings += 1
            continue
        max_width = 0.0
        for row in flow.zonotope[: len(flow.coefficient_nodes)]:
            max_width = max(max_width, row[HIGH] - row[LOW])
        remainder = _bound_remainders(flow, fraction)
        # Above 1, a shorter substep gains precision. Either choice is sound.
        excess = remainder / ((_REMAINDER_TOLERANCE * max_width + 1e-7) * math.sqrt(fraction))
        if excess > 1 and halvings < MAX_PRECISION_HALVINGS:
            halvings += 2 if excess > 4 << degree and halvings + 1 < MAX_PRECISION_HALVINGS else 1
            continue
        _take_substep(flow, fraction, remainder < math.inf, shared_count, substep_count)
        substep_count += 1
        remaining_time -= 1 << (MAX_HALVINGS - halvings)
        is_aligned = remaining_time % (2 << (MAX_HALVINGS - halvings)) == 0
        if is_aligned and halvings > min_halvings and excess * (2 << degree) < 1:
            halvings -= 1
    return substep_count


@jit_internal
def import_arguments(flow: Flow, machine: Machine, arguments: Array, shared_count: int) -> None:
    """Set `flow.zonotope` to the values of the nodes `arguments` of the step's `machine`."""
    arena = flow.machine.arena
    clear_machine(flow.machine, machine.arena[GENERATOR_COUNT])
    for row in range(len(arguments)):
        form = get_form(machine.values, arguments[row])
        offset = forms.allocate_coefficients(arena, form.width)
        copy = forms.from_bounds(form.bounds)
        if offset >= 0:
            source = forms.get_coefficients(machine.arena, form)
            forms.assign_scaled(arena[offset : offset + form.width], 1.0, source)
            copy = Form(form.bounds, form.center, form.error, form.radius, offset, form.width)
        set_form(flow.machine.pending, row, copy)
    zonotopes.store_zonotope(flow.machine, flow.zonotope, shared_count, flow.max_generators)
