"""The memory of the tape interpreter: a tape, and the value of each node for one set of states."""

from typing import NamedTuple

from progverify.check.plant.reachability.forms import ARENA_START, ARENA_TOP, GENERATOR_COUNT, Form
from progverify.domains.intervals import Array
from progverify.jit.intrinsics import jit_internal, to_int64

FORM_FIELD_COUNT = 7
# The counters of a machine. `WORK` is roughly proportional to the time spent.
TRAIL_LENGTH, WORK = range(2)
_WORK_PER_NODE = 64


class Machine(NamedTuple):
    nodes: Array
    arguments: Array
    numbers: Array
    # The number of leading nodes that are the rows of a zonotope.
    row_count: int
    # Three tables with a form for each node. A boolean's value has only bounds, 0 or 1.
    values: Array
    # For an undecided boolean: a form that is >= 0 where it is true, and <= 0 where it is false.
    margins: Array
    # For an `ELEMENT`, the value that its argument computed. For a row, the value to store.
    pending: Array
    # Bounds that are assumed for each node, such as the outcome of a forked comparison.
    assumed_bounds: Array
    is_evaluated: Array
    # The evaluated nodes, arguments first.
    trail: Array
    counters: Array
    arena: Array
    # Scratch space: two integers for each node, and six floats for each generator.
    stack: Array
    scratch: Array


@jit_internal
def get_form(table: Array, node: int) -> Form:
    row = table[node]
    return Form((row[0], row[1]), row[2], row[3], row[4], int(row[5]), int(row[6]))


@jit_internal
def set_form(table: Array, node: int, form: Form) -> None:
    row = table[node]
    row[0], row[1] = form.bounds
    row[2], row[3], row[4] = form.center, form.error, form.radius
    row[5], row[6] = form.offset, form.width


@jit_internal
def take_snapshot(machine: Machine) -> tuple[int, float, float]:
    return machine.counters[TRAIL_LENGTH], machine.arena[ARENA_TOP], machine.arena[GENERATOR_COUNT]


@jit_internal
def restore_snapshot(machine: Machine, snapshot: tuple[int, float, float]) -> None:
    """Forget the values, coefficients and generators that were created after `snapshot`."""
    trail_length, arena_top, generator_count = snapshot
    forgotten = machine.trail[trail_length : machine.counters[TRAIL_LENGTH]]
    for node in forgotten:
        machine.is_evaluated[node] = False
    machine.counters[WORK] += _WORK_PER_NODE * len(forgotten)
    machine.counters[WORK] += max(int(machine.arena[ARENA_TOP] - arena_top), 0)
    machine.counters[TRAIL_LENGTH] = trail_length
    machine.arena[ARENA_TOP], machine.arena[GENERATOR_COUNT] = arena_top, generator_count


@jit_internal
def clear_machine(machine: Machine, generator_count: float) -> None:
    restore_snapshot(machine, (to_int64(0), float(ARENA_START), generator_count))
