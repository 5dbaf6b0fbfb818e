"""Advances a list of reach sets by whole steps: forks at guards, checks, and successors."""

import math
from typing import NamedTuple

from progverify.check.plant.reachability import bounds, forms, validated_ode, zonotopes
from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.bounds import UNBOUNDED
from progverify.check.plant.reachability.forms import GENERATOR_COUNT
from progverify.check.plant.reachability.interpreter import (
    NO_NODE,
    evaluate_node,
    find_undecided_atom,
    get_arguments,
    get_bounds,
    is_undecided,
    record_value,
)
from progverify.check.plant.reachability.machine import (
    WORK,
    Machine,
    get_form,
    restore_snapshot,
    set_form,
    take_snapshot,
)
from progverify.check.plant.reachability.opcodes import HAS_MET_GOAL
from progverify.check.plant.reachability.validated_ode import MAX_PRECISION_HALVINGS, Flow
from progverify.check.plant.reachability.zonotopes import HEADER, WIDTH
from progverify.domains.intervals import Array
from progverify.jit.intrinsics import FALSE, TRUE, jit_function, jit_internal, to_int64

# The number of forks on one path through a step, and of the cases for deciding one violation.
MAX_FORK_DEPTH, _MAX_CASES = 64, 64
# A flow shares the generators that its step has created, unless there are more than this many.
MAX_SHARED_GENERATORS = 32
# The results of `advance_sets`.
SAFE, MAY_FAIL, MUST_FAIL = range(3)
# The indices of `Stepper.roots`.
ASSUMPTION, STOP, VIOLATION, FINAL_VIOLATION = range(4)
# The indices of `Stepper.counters`.
(
    STEP,
    SET_COUNT,
    PROTECTED_COUNT,
    MAX_GENERATORS,
    MAX_FORKS,
    FINAL_STEP,
    # The greatest number of sets that a step has had, counting those that it forked.
    PEAK_SET_COUNT,
    # After a failure: the first undecided atom of the violation, or `NO_NODE`.
    FAILURE_ATOM,
    # These describe the flow of the loaded set. `FLOW_NODE` is `NO_NODE` until it is integrated.
    FLOW_NODE,
    MIN_HALVINGS,
    SLICE_COUNT,
    SHARED_COUNT,
    COUNTER_COUNT,
) = range(13)
# The columns of `Stepper.paths`. The atoms follow, as `node` if true and `~node` if false.
_DEPTH, _HAS_SUCCESSOR, _HALVINGS, PATH_HEADER = range(4)


class Stepper(NamedTuple):
    machine: Machine
    flow: Flow
    roots: Array
    # For each row: the node of its next value.
    next_nodes: Array
    # For each row: bounds that hold in every run, and the box in which a set is finished.
    invariant_bounds: Array
    target_bounds: Array
    counters: Array
    # The sets at the even steps, and those at the odd steps.
    sets: Array
    # A stack of the parts of one set that remain in this step, and the atoms that each assumes.
    branches: Array
    paths: Array
    # The state of `machine` just after its flow was integrated.
    flow_snapshot: Array
    # The margin of `FAILURE_ATOM`, as the row of a zonotope.
    failure_margin: Array


@jit_internal
def _select_slice(stepper: Stepper, index: int) -> None:
    """Make the states during the flow those of substep `index`, with a new time generator."""
    machine, counters = stepper.machine, stepper.counters
    state_count = len(stepper.flow.coefficient_nodes)
    time_generator = int(machine.arena[GENERATOR_COUNT])
    machine.arena[GENERATOR_COUNT] += 1
    for state in range(state_count):
        form = forms.from_bounds(UNBOUNDED)
        if index < counters[SLICE_COUNT]:
            row = stepper.flow.slices[index, state]
            form = zonotopes.read_row(machine.arena, row, counters[SHARED_COUNT], time_generator)
        set_form(machine.pending, counters[FLOW_NODE] + 1 + state_count + state, form)


@jit_internal
def _switch_slice(stepper: Stepper, index: int) -> None:
    """Forget all that was evaluated after the flow, and select substep `index`."""
    snapshot = stepper.flow_snapshot
    restore_snapshot(stepper.machine, (int(snapshot[0]), snapshot[1], snapshot[2]))
    _select_slice(stepper, index)


@jit_internal
def _integrate_flow(stepper: Stepper, node: int, set_width: int) -> None:
    machine, flow, counters = stepper.machine, stepper.flow, stepper.counters
    generator_count = int(machine.arena[GENERATOR_COUNT])
    is_narrow = generator_count <= set_width + MAX_SHARED_GENERATORS
    shared_count = generator_count if is_narrow else set_width
    arguments = get_arguments(machine.nodes, machine.arguments, node)
    validated_ode.import_arguments(flow, machine, arguments, shared_count)
    substep_count = validated_ode.integrate_period(flow, shared_count, counters[MIN_HALVINGS])
    machine.arena[GENERATOR_COUNT] += flow.zonotope[0, WIDTH] - shared_count
    for state in range(len(flow.coefficient_nodes)):
        form = forms.from_bounds(UNBOUNDED)
        if substep_count:
            row = flow.zonotope[state]
            form = zonotopes.read_row(machine.arena, row, shared_count, generator_count)
        set_form(machine.pending, node + 1 + state, form)
    record_value(machine, node, forms.from_bounds((0.0, 0.0 if substep_count else 1.0)))
    counters[FLOW_NODE], counters[SHARED_COUNT] = node, shared_count
    counters[SLICE_COUNT] = substep_count if len(flow.slices) else 0
    snapshot = stepper.flow_snapshot
    snapshot[0], snapshot[1], snapshot[2] = take_snapshot(machine)
    _select_slice(stepper, to_int64(0))


@jit_internal
def _evaluate_root(stepper: Stepper, root: int, zonotope: Array, may_fork: bool) -> int:
    """Evaluate `root` on the loaded `zonotope`. If `may_fork`, return an atom to fork on."""
    machine = stepper.machine
    while True:
        node = evaluate_node(machine, root, may_fork)
        if node != NO_NODE and machine.nodes[node, op.OPCODE] == op.FLOW:
            _integrate_flow(stepper, node, int(zonotope[0, WIDTH]))
            continue
        if node == NO_NODE and not (may_fork and machine.nodes[root, op.FLAGS] & op.IS_BOOLEAN):
            return NO_NODE
        undecided = root if node == NO_NODE else node
        atom = NO_NODE
        if is_undecided(machine.values, undecided):
            atom = find_undecided_atom(machine, undecided, to_int64(op.IS_INTERSAMPLE))
        if atom != NO_NODE or node == NO_NODE:
            return atom
        may_fork = FALSE


@jit_internal
def _assume_path(machine: Machine, path: Array, is_assumed: bool) -> None:
    for literal in path[PATH_HEADER : PATH_HEADER + path[_DEPTH]]:
        outcome = 1.0 if literal >= 0 else 0.0
        assumed = machine.assumed_bounds[max(literal, ~literal)]
        assumed[0], assumed[1] = (outcome, outcome) if is_assumed else UNBOUNDED


@jit_internal
def _is_contradictory(machine: Machine, path: Array) -> bool:
    """Whether an atom that `path` assumes has been evaluated to the opposite outcome."""
    for literal in path[PATH_HEADER : PATH_HEADER + path[_DEPTH]]:
        atom = max(literal, ~literal)
        if machine.is_evaluated[atom] and machine.values[atom, 0] != (1.0 if literal >= 0 else 0.0):
            return True
    return False


@jit_internal
def _fork_branch(stepper: Stepper, top: int, atom: int) -> int:
    """Replace the loaded branch, `top`, by its feasible parts for each outcome of `atom`.

    Return the new top of the stack.
    """
    machine, paths, counters = stepper.machine, stepper.paths, stepper.counters
    margin = forms.promote_error(machine.arena, get_form(machine.margins, atom))
    opcode, flags = machine.nodes[atom, op.OPCODE], machine.nodes[atom, op.FLAGS]
    depth, count = paths[top, _DEPTH], 0
    for outcome in range(2):
        # Distinct integers differ by at least 1.
        is_strict = opcode == (op.LT if outcome else op.LE)
        gap = 1.0 if is_strict and flags & op.COMPARES_INTEGERS else 0.0
        narrowed = bounds.intersect(
            margin.bounds, (gap, math.inf) if outcome else (-math.inf, -gap)
        )
        if narrowed[0] > narrowed[1]:
            continue
        zonotopes.narrow_rows(machine, margin, narrowed)
        branch, path = stepper.branches[top + count], paths[top + count]
        zonotopes.store_zonotope(
            machine, branch, counters[PROTECTED_COUNT], counters[MAX_GENERATORS]
        )
        for index in range(PATH_HEADER + depth):
            path[index] = paths[top, index]
        path[_DEPTH], path[PATH_HEADER + depth] = depth + 1, atom if outcome else ~atom
        count += 1
    return top + count - 1


@jit_internal
def _store_successor(stepper: Stepper, successor: Array) -> bool:
    """Store the evaluated next values. Return False if they are infeasible or in the target."""
    machine, counters = stepper.machine, stepper.counters
    is_in_target = True
    for row in range(machine.row_count):
        form = get_form(machine.values, stepper.next_nodes[row])
        low, high = bounds.intersect(form.bounds, get_bounds(stepper.invariant_bounds, row))
        if low > high:
            return False
        target_low, target_high = get_bounds(stepper.target_bounds, row)
        is_in_target &= target_low <= low and high <= target_high
        if machine.nodes[row, op.FLAGS] & op.IS_BOOLEAN:
            form = forms.from_bounds((low, high))
        set_form(machine.pending, row, forms.tighten_form(form, (low, high), 0.0))
    if not is_in_target:
        zonotopes.store_zonotope(
            machine, successor, counters[PROTECTED_COUNT], counters[MAX_GENERATORS]
        )
    return not is_in_target


@jit_internal
def _may_violate(stepper: Stepper, violation: int, zonotope: Array) -> bool:
    """Whether `violation` may hold in some substep. If so, the machine has its values there."""
    machine, counters = stepper.machine, stepper.counters
    index = to_int64(0)
    while True:
        _evaluate_root(stepper, violation, zonotope, FALSE)
        index += 1
        if machine.values[violation, 1] > 0:
            return True
        if index >= counters[SLICE_COUNT]:
            return False
        if not machine.nodes[violation, op.FLAGS] & op.IS_INTERSAMPLE:
            return False
        _switch_slice(stepper, index)


@jit_internal
def _evaluate_successor(stepper: Stepper, zonotope: Array, may_fork: bool) -> tuple[int, bool]:
    """Return an atom to fork on, or `NO_NODE` and whether some run may have a next step."""
    values, roots = stepper.machine.values, stepper.roots
    for index in range(-2, len(stepper.next_nodes)):
        root = roots[index + 2] if index < 0 else stepper.next_nodes[index]
        atom = _evaluate_root(stepper, root, zonotope, may_fork and index != HAS_MET_GOAL)
        if atom != NO_NODE:
            return atom, False
        if (index == -2 and values[root, 1] == 0) or (index == -1 and values[root, 0] == 1):
            return NO_NODE, False
    return NO_NODE, True


@jit_internal
def _load_set(stepper: Stepper, zonotope: Array, min_halvings: int) -> None:
    zonotopes.load_zonotope(stepper.machine, zonotope)
    stepper.counters[FLOW_NODE], stepper.counters[MIN_HALVINGS] = NO_NODE, min_halvings
    stepper.counters[SLICE_COUNT] = 0


@jit_internal
def _advance_set(stepper: Stepper, index: int, successor_count: int) -> tuple[int, int]:
    """Check set `index`, and append its successors. Return the result, and their new count."""
    machine, counters, paths = stepper.machine, stepper.counters, stepper.paths
    is_final = counters[STEP] == counters[FINAL_STEP]
    violation = stepper.roots[FINAL_VIOLATION if is_final else VIOLATION]
    zonotope = stepper.sets[counters[STEP] % 2, index]
    successors = stepper.sets[1 - counters[STEP] % 2]
    paths[0, _DEPTH], paths[0, _HAS_SUCCESSOR], paths[0, _HALVINGS] = 0, is_final, 0
    top = case_count = to_int64(0)
    while top >= 0:
        path = paths[top]
        zonotope = stepper.branches[top] if path[_DEPTH] else zonotope
        _load_set(stepper, zonotope, path[_HALVINGS])
        _assume_path(machine, path, TRUE)
        has_room, atom = path[_DEPTH] < MAX_FORK_DEPTH, NO_NODE
        if not path[_HAS_SUCCESSOR]:
            live_count = successor_count + top + counters[SET_COUNT] - index
            counters[PEAK_SET_COUNT] = max(counters[PEAK_SET_COUNT], live_count)
            may_fork = has_room and live_count < counters[MAX_FORKS]
            atom, continues = _evaluate_successor(stepper, zonotope, may_fork)
            continues &= not _is_contradictory(machine, path)
            if continues and _store_successor(stepper, successors[successor_count]):
                successor_count += 1
            path[_HAS_SUCCESSOR], case_count = atom == NO_NODE, 0
        may_fail = atom == NO_NODE and _may_violate(stepper, violation, zonotope)
        _assume_path(machine, path, FALSE)
        if _is_contradictory(machine, path):
            atom = NO_NODE
        elif may_fail:
            if machine.values[violation, 0] == 1:
                return MAY_FAIL if path[_DEPTH] else MUST_FAIL, successor_count
            first_atom = find_undecided_atom(machine, violation, to_int64(0))
            counters[FAILURE_ATOM] = first_atom
            if first_atom == NO_NODE:
                return MAY_FAIL, successor_count
            margin = get_form(machine.margins, first_atom)
            zonotopes.write_row(
                machine.arena, margin, stepper.failure_margin, counters[PROTECTED_COUNT]
            )
            is_intersample = machine.nodes[first_atom, op.FLAGS] & op.IS_INTERSAMPLE
            slice_count = counters[SLICE_COUNT]
            if is_intersample and 0 < slice_count < 1 << MAX_PRECISION_HALVINGS:
                while 1 << path[_HALVINGS] < min(8 * slice_count, 1 << MAX_PRECISION_HALVINGS):
                    path[_HALVINGS] += 1
                continue
            atom = find_undecided_atom(machine, violation, to_int64(op.IS_INTERSAMPLE))
            case_count += 1
            if atom == NO_NODE or not has_room or case_count > _MAX_CASES:
                return MAY_FAIL, successor_count
        top = top - 1 if atom == NO_NODE else _fork_branch(stepper, top, atom)
    return SAFE, successor_count


@jit_internal
def _observe_sets(stepper: Stepper, nodes: Array, results: Array) -> None:
    """`results` has a row for each set, substep and node. Later substeps are omitted."""
    machine, counters = stepper.machine, stepper.counters
    for index in range(len(results)):
        zonotope = stepper.sets[counters[STEP] % 2, index]
        _load_set(stepper, zonotope, to_int64(0))
        for substep in range(results.shape[1]):
            if 0 < substep < counters[SLICE_COUNT]:
                _switch_slice(stepper, substep)
            for position in range(len(nodes)):
                _evaluate_root(stepper, nodes[position], zonotope, FALSE)
                form = get_form(machine.values, nodes[position])
                row = results[index, substep, position]
                zonotopes.write_row(machine.arena, form, row, min(form.width, len(row) - HEADER))


@jit_function
def advance_sets(
    stepper: Stepper, end_step: int, max_work: int, observed_nodes: Array, observations: Array
) -> int:
    """Write the `observed_nodes` of each set to `observations`, as rows, and then take steps.

    Steps end at `end_step`, at a failure, when no set remains, or once `max_work` is done. `SAFE`
    means that no run violates the obligation at the steps before `counters[STEP]`. `MUST_FAIL`
    means that all runs in some part of a set do, if that part has any.
    """
    counters = stepper.counters
    _observe_sets(stepper, observed_nodes, observations)
    work, flow_work = stepper.machine.counters, stepper.flow.machine.counters
    max_work += work[WORK] + flow_work[WORK]
    while counters[STEP] < end_step and counters[SET_COUNT]:
        successor_count = to_int64(0)
        for index in range(counters[SET_COUNT]):
            result, successor_count = _advance_set(stepper, index, successor_count)
            if result != SAFE:
                return result
        counters[STEP] += 1
        counters[SET_COUNT] = successor_count
        if work[WORK] + flow_work[WORK] > max_work:
            break
    return SAFE
