"""Evaluates the nodes of a tape on demand, so that a branch that is not taken costs nothing."""

import numpy as np

from progverify.check.plant.reachability import bounds, forms, operations, products, relaxations
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.bounds import Bounds
from progverify.check.plant.reachability.forms import Form
from progverify.check.plant.reachability.machine import TRAIL_LENGTH, Machine, get_form, set_form
from progverify.domains.intervals import Array
from progverify.jit.intrinsics import jit_internal, jit_macro

NO_NODE = -1


@jit_internal
def get_bounds(values: Array, node: int) -> Bounds:
    return values[node, 0], values[node, 1]


@jit_internal
def is_undecided(values: Array, node: int) -> bool:
    return values[node, 0] < values[node, 1]


@jit_macro
def get_arguments(nodes: Array, arguments: Array, node: int) -> Array:
    first = nodes[node, op.FIRST_ARGUMENT]
    return arguments[first : first + nodes[node, op.ARGUMENT_COUNT]]


@jit_internal
def _is_needed(values: Array, opcode: int, guard: int, position: int) -> bool:
    """Whether the argument at `position` is evaluated, given the value of the first, `guard`."""
    if position == 0 or not op.ITE <= opcode <= op.OR:
        return True
    needs_true_guard = opcode == op.AND or (opcode == op.ITE and position == 1)
    return values[guard, 1] > 0 if needs_true_guard else values[guard, 0] < 1


@jit_internal
def _evaluate_boolean(
    arena: Array, values: Array, margins: Array, opcode: int, node: int, first: int, last: int
) -> Bounds:
    """Return the bounds of a boolean operator, and set its margin if they are undecided."""
    a, b = get_bounds(values, first), get_bounds(values, last)
    margin = forms.from_bounds((0.0, 0.0))
    if opcode >= op.IFF:
        result = operations.compare_bounds(opcode, a, b)
        if result[0] < result[1] and opcode != op.IFF:
            difference = relaxations.subtract_forms(
                arena, get_form(values, last), get_form(values, first)
            )
            result = operations.compare_bounds(opcode, (0.0, 0.0), difference.bounds)
            margin = margin if opcode == op.EQ else difference
    elif opcode == op.NOT:
        result = 1 - a[1], 1 - a[0]
        if a[0] < a[1]:
            margin = relaxations.negate_form(arena, get_form(margins, first))
    else:
        # If one operand is the identity, the result has the other's margin.
        identity = 1.0 if opcode == op.AND else 0.0
        if a[0] == a[1] and a[0] != identity:
            return a
        if opcode == op.AND:
            result = min(a[0], b[0]), min(a[1], b[1])
        else:
            result = max(a[0], b[0]), max(a[1], b[1])
        if a[0] == a[1]:
            margin = get_form(margins, last)
        elif b[0] == b[1]:
            margin = get_form(margins, first)
    set_form(margins, node, margin)
    return result


@jit_internal
def _compute_value(machine: Machine, node: int, arguments: Array) -> Form:
    arena, values, margins = machine.arena, machine.values, machine.margins
    opcode, flags = machine.nodes[node, op.OPCODE], machine.nodes[node, op.FLAGS]
    first, last = arguments[0], arguments[-1]
    if opcode >= op.READ:
        a, b = get_form(values, first), get_form(values, last)
        result = operations.apply_exact(arena, opcode, a, b)
        if flags & op.IS_ROUNDED:
            return operations.round_result(opcode, a.bounds, b.bounds, result)
        return result
    if opcode >= op.AND:
        return forms.from_bounds(
            _evaluate_boolean(arena, values, margins, opcode, node, first, last)
        )
    if opcode == op.PRODUCT:
        numbers = machine.numbers[machine.nodes[node, op.FIRST_NUMBER] :]
        results = machine.pending[node : node + machine.nodes[node, op.ROW_COUNT]]
        products.multiply_matrix(arena, values, arguments, numbers, results)
    if opcode == op.PRODUCT or opcode == op.ELEMENT:
        return get_form(machine.pending, node)
    if opcode == op.ITE and is_undecided(values, first):
        a, b = get_form(values, arguments[1]), get_form(values, last)
        hull = bounds.compute_hull(a.bounds, b.bounds)
        if flags & op.IS_BOOLEAN or hull[0] == hull[1]:
            set_form(margins, node, forms.from_bounds((0.0, 0.0)))
            return forms.from_bounds(hull)
        return relaxations.relax_conditional(arena, get_form(margins, first), a, b)
    source = arguments[1] if opcode == op.ITE and values[first, 0] > 0 else last
    set_form(margins, node, get_form(margins, source))
    return get_form(values, source)


@jit_internal
def record_value(machine: Machine, node: int, value: Form) -> None:
    """Set the value of `node`, within its assumed bounds, and mark it as evaluated."""
    assumed = machine.assumed_bounds[node, 0], machine.assumed_bounds[node, 1]
    set_form(machine.values, node, value)
    if machine.nodes[node, op.FLAGS] & op.IS_BOOLEAN:
        # A boolean's bounds stay within {0, 1} and ordered, even in a set that is empty.
        if value.bounds[0] < value.bounds[1] and assumed[0] == assumed[1]:
            machine.values[node, 0], machine.values[node, 1] = assumed
    else:
        machine.values[node, 0], machine.values[node, 1] = bounds.intersect(value.bounds, assumed)
    machine.is_evaluated[node] = True
    machine.trail[machine.counters[TRAIL_LENGTH]] = node
    machine.counters[TRAIL_LENGTH] += 1


@jit_internal
def evaluate_node(machine: Machine, root: int, may_fork: bool) -> int:
    """Evaluate `root` and return `NO_NODE`, or return a node that needs the caller's action.

    That is a `FLOW` whose arguments are evaluated or, if `may_fork`, a node that asks for a fork.
    """
    nodes, values, stack = machine.nodes, machine.values, machine.stack
    depth = -1 if machine.is_evaluated[root] else 0
    stack[0, 0], stack[0, 1] = root, 0
    while depth >= 0:
        node, position = stack[depth, 0], stack[depth, 1]
        opcode, flags = nodes[node, op.OPCODE], nodes[node, op.FLAGS]
        arguments = get_arguments(nodes, machine.arguments, node)
        if position < len(arguments):
            if may_fork and position == 1 and flags & op.FORKS_ON_GUARD:  # noqa: SIM102
                if is_undecided(values, arguments[0]):
                    return arguments[0]
            stack[depth, 1] = position + 1
            argument = arguments[position]
            if not machine.is_evaluated[argument] and _is_needed(
                values, opcode, arguments[0], position
            ):
                depth += 1
                stack[depth, 0], stack[depth, 1] = argument, 0
            continue
        if opcode == op.FLOW:
            return node
        value = _compute_value(machine, node, arguments)
        if flags & op.IS_INTEGER:
            integer_bounds = np.ceil(value.bounds[0]), np.floor(value.bounds[1])
            value = forms.tighten_form(value, integer_bounds, 0.0)
        if flags & op.IS_SHARED:
            value = forms.promote_error(machine.arena, value)
        record_value(machine, node, value)
        if may_fork and flags & op.FORKS_ON_VALUE and is_undecided(values, node):
            return node
        depth -= 1
    return NO_NODE


@jit_internal
def find_undecided_atom(machine: Machine, root: int, excluded_flags: int) -> int:
    """Return the earliest evaluated atom that leaves `root` undecided, or `NO_NODE`."""
    nodes, values, is_live = machine.nodes, machine.values, machine.stack[:, 0]
    trail = machine.trail[: machine.counters[TRAIL_LENGTH]]
    for node in trail:
        is_live[node] = node == root
    atom = NO_NODE
    for node in trail[::-1]:
        if not is_live[node]:
            continue
        opcode, flags = nodes[node, op.OPCODE], nodes[node, op.FLAGS]
        is_layer = opcode == op.PRODUCT or opcode == op.FLOW
        if not (is_layer or is_undecided(values, node)):
            continue
        if flags & op.IS_ATOM and not flags & excluded_flags:
            atom = node
        arguments = get_arguments(nodes, machine.arguments, node)
        is_guarded = opcode == op.ITE and is_undecided(values, arguments[0])
        for position in range(1 if is_guarded else len(arguments)):
            if _is_needed(values, opcode, arguments[0], position):
                is_live[arguments[position]] = True
    return atom
