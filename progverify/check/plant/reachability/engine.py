"""The Python interface of the reachability kernels: a list of reach sets that can take steps."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability import transitions
from progverify.check.plant.reachability.interpreter import NO_NODE
from progverify.check.plant.reachability.machine import TRAIL_LENGTH, WORK
from progverify.check.plant.reachability.model import ReachModel, compile_flow
from progverify.check.plant.reachability.opcodes import FIRST_VARIABLE, HAS_MET_GOAL, IS_FIRST_STEP
from progverify.check.plant.reachability.tape import TapeBuilder
from progverify.check.plant.reachability.transitions import (
    MAX_FORK_DEPTH,
    MAX_SHARED_GENERATORS,
    PATH_HEADER,
    Stepper,
)
from progverify.check.plant.reachability.validated_ode import MAX_HALVINGS, Flow
from progverify.check.plant.reachability.zonotopes import CENTER, ERROR, HEADER, HIGH, LOW, WIDTH
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.jit.uncompiled import select_kernel

_MAX_GENERATORS = 2**13
# The float64s in the reach sets of one step (128 MiB). Beyond it, guards are relaxed, not forked.
_MAX_SET_ENTRIES = 2**24
# The generators that the operations of one step may create.
_MAX_STEP_GENERATORS = 2**14
_NO_LIMIT = 2**62
_NO_NODES, _NO_OBSERVATIONS = np.empty(0, np.int64), np.empty((0, 0, 0, HEADER))
# The work that stands for one call of the kernel and the Python code round it.
_CALL_OVERHEAD_WORK = 40_000


@dataclass(frozen=True)
class AffineTable:
    """Affine forms, with any leading dimensions. `bounds` has the two bounds on its first axis."""

    bounds: Interval
    centers: Array
    errors: Array
    coefficients: Array


@dataclass(frozen=True)
class FailedComparison:
    operand_nodes: Array
    # How the difference of the operands depends on each loaded variable, scaled by its radius.
    gradient: Array


def _to_affine_table(rows: Array) -> AffineTable:
    width = int(rows[..., WIDTH].max(initial=0))
    is_used = np.arange(width) < rows[..., WIDTH, None]
    return AffineTable(
        np.stack([rows[..., LOW], rows[..., HIGH]]),
        rows[..., CENTER].copy(),
        rows[..., ERROR].copy(),
        np.where(is_used, rows[..., HEADER : HEADER + width], 0.0),
    )


class ReachSets:
    """Zonotopes that together contain every run that was loaded and has not finished.

    Loading gives variable j generator j, which is never merged. At most `max_generators` others are
    kept. Sets fork at undecided guards while there are fewer than `max_forks`. An instance serves
    one thread, and releases the GIL while it takes steps.
    """

    def __init__(
        self, model: ReachModel, max_generators: int, max_forks: int = 0, max_loaded_sets: int = 1
    ) -> None:
        self.model = model
        max_generators = min(max_generators, _MAX_GENERATORS)
        tape, flow = model.tape, model.flow
        row_count, flow_rows = tape.row_count, flow.tape.row_count
        state_count = len(flow.coefficient_nodes)
        set_width = len(model.is_numeric) + max_generators + row_count
        flow_generators = max(16, 3 * flow_rows)
        flow_width = set_width + MAX_SHARED_GENERATORS + flow_generators + flow_rows
        limit = set_width + min(4 * len(tape.nodes), _MAX_STEP_GENERATORS) + 8
        self._generator_capacity = capacity = limit + flow_generators + flow_rows + 1
        flow_limit = flow_width + min(4 * len(flow.tape.nodes), _MAX_STEP_GENERATORS)
        set_shape = row_count, HEADER + set_width
        max_forks = min(max(max_forks, 0), _MAX_SET_ENTRIES // (set_shape[0] * set_shape[1]))
        counters = np.zeros(transitions.COUNTER_COUNT, np.int64)
        counters[transitions.MAX_GENERATORS] = max_generators
        counters[transitions.MAX_FORKS] = max_forks
        slice_count = 2**MAX_HALVINGS if model.reads_intersample_states else 0
        self._stepper = Stepper(
            machine=tape.create_machine(limit, capacity),
            flow=Flow(
                machine=flow.tape.create_machine(flow_limit, max(flow_limit, capacity)),
                coefficient_nodes=flow.coefficient_nodes,
                period_node=flow.period_node,
                switch_nodes=flow.switch_nodes,
                is_smooth=flow.is_smooth,
                max_generators=flow_generators,
                zonotope=np.empty((flow_rows, HEADER + flow_width)),
                intervals=np.empty((4, state_count, 2)),
                slices=np.empty((slice_count, state_count, HEADER + flow_width)),
            ),
            roots=model.roots,
            next_nodes=model.next_nodes,
            invariant_bounds=model.invariant_bounds,
            target_bounds=np.empty((row_count, 2)),
            counters=counters,
            sets=np.empty((2, max(max_forks, max_loaded_sets), *set_shape)),
            branches=np.empty((MAX_FORK_DEPTH + 2, *set_shape)),
            paths=np.zeros((MAX_FORK_DEPTH + 2, PATH_HEADER + MAX_FORK_DEPTH + 1), np.int64),
            flow_snapshot=np.zeros(3),
            failure_margin=np.zeros(HEADER + set_width),
        )
        self.set_goal(None, None, False)

    def __len__(self) -> int:
        return int(self._stepper.counters[transitions.SET_COUNT])

    @property
    def step(self) -> int:
        """The number of steps since the sets were loaded."""
        return int(self._stepper.counters[transitions.STEP])

    @property
    def peak_set_count(self) -> int:
        return int(self._stepper.counters[transitions.PEAK_SET_COUNT])

    @property
    def work(self) -> int:
        """A deterministic measure of the time spent so far, in roughly nanoseconds."""
        stepper = self._stepper
        return int(stepper.machine.counters[WORK] + stepper.flow.machine.counters[WORK])

    def set_goal(self, final_step: int | None, target: Interval | None, needs_goal: bool) -> None:
        """A set is finished after `final_step`, or when a step puts its states within `target`.

        If `needs_goal`, its runs must also have met the recurring condition.
        """
        stepper = self._stepper
        stepper.counters[transitions.FINAL_STEP] = (
            -1 if final_step is None else min(final_step, _NO_LIMIT)
        )
        stepper.target_bounds[:] = intervals.UNBOUNDED.T
        if target is None:
            stepper.target_bounds[IS_FIRST_STEP] = np.inf, -np.inf
        else:
            stepper.target_bounds[FIRST_VARIABLE : FIRST_VARIABLE + target.shape[1]] = target.T
            stepper.target_bounds[HAS_MET_GOAL, 0] = needs_goal

    def assume_bounds(self, bounds: Interval) -> None:
        """Assume `bounds` on the model's observed terms, wherever other terms read them."""
        self._stepper.machine.assumed_bounds[self.model.assumable_nodes] = bounds.T

    def assume_node_bounds(self, bounds: Mapping[int, tuple[float, float]]) -> None:
        """Replace all assumed bounds by `bounds`, whose keys are nodes of the tape."""
        assumed_bounds = self._stepper.machine.assumed_bounds
        assumed_bounds[:] = intervals.UNBOUNDED.T
        assumed_bounds[list(bounds)] = np.reshape(list(bounds.values()), (-1, 2))

    def load_boxes(
        self, boxes: Array, is_first_step: bool, balls: tuple[Array, Array, Array] | None = None
    ) -> None:
        """Replace the sets by `boxes`, of shape (2, sets, variables).

        `balls` gives each variable a center, the coefficient of its generator, and an error.
        """
        set_count, variable_count = boxes.shape[1:]
        centers, radii, errors = balls or (*intervals.to_midpoint_radius(boxes), 0.0)
        has_generator = self.model.is_numeric & np.isfinite(radii)
        sets = self._stepper.sets[0, :set_count]
        sets[:, :, : HEADER + variable_count] = 0.0
        sets[:, :, WIDTH] = variable_count
        sets[:, IS_FIRST_STEP, [LOW, HIGH, CENTER]] = is_first_step
        rows, indices = sets[:, FIRST_VARIABLE:], np.arange(variable_count)
        rows[:, :, LOW], rows[:, :, HIGH], rows[:, :, CENTER] = *boxes, centers
        rows[:, :, ERROR] = np.where(has_generator, errors, radii)
        rows[:, indices, HEADER + indices] = np.where(has_generator, radii, 0.0)
        counters = self._stepper.counters
        counters[transitions.STEP], counters[transitions.SET_COUNT] = 0, set_count
        counters[transitions.PROTECTED_COUNT] = variable_count
        counters[transitions.PEAK_SET_COUNT], counters[transitions.FAILURE_ATOM] = 0, NO_NODE

    def _get_rows(self) -> Array:
        return self._stepper.sets[self.step % 2, : len(self), FIRST_VARIABLE:]

    def get_bounds(self) -> Interval:
        """The bounds of the variables, of shape (2, sets, variables)."""
        return self._get_rows()[:, :, [LOW, HIGH]].transpose(2, 0, 1)

    def get_variables(self) -> AffineTable:
        return _to_affine_table(self._get_rows())

    def compute_residuals(self) -> Array:
        """The extent of each dynamic variable in each set that is not linear in the loaded box."""
        table = self.get_variables()
        residuals = abs(table.coefficients[:, :, table.centers.shape[1] :]).sum(2) + table.errors
        return np.where(self.model.is_dynamic, residuals, 0.0)

    def restrict_inputs(self, bounds: Interval) -> None:
        """Replace this step's inputs by independent values within `bounds`: (2, sets, inputs)."""
        rows = self._get_rows()[:, self.model.state_count :]
        rows[:, :, LOW], rows[:, :, HIGH] = bounds
        rows[:, :, CENTER], rows[:, :, ERROR] = intervals.to_midpoint_radius(bounds)
        rows[:, :, HEADER:] = 0.0

    def _observe_rows(self, nodes: Array, substep_count: int, max_width: int) -> Array:
        width = min(max_width, self._generator_capacity)
        rows = np.empty((len(self), substep_count, len(nodes), HEADER + width))
        self._call_kernel(0, 0, nodes, rows)
        return rows

    def observe_nodes(self, nodes: Array, max_width: int = _NO_LIMIT) -> AffineTable:
        """Evaluate `nodes` in each set. Generators from `max_width` on join the errors.

        A value that varies during a flow is enclosed in its first substep only.
        """
        return _to_affine_table(self._observe_rows(nodes, 1, max_width)[:, 0])

    def observe_terms(self, max_width: int = _NO_LIMIT) -> AffineTable:
        return self.observe_nodes(self.model.observed_nodes, max_width)

    def observe_substeps(self) -> AffineTable:
        """Evaluate the observed terms of the only set, in each substep of its flow, if any."""
        nodes = self.model.observed_nodes
        (rows,) = self._observe_rows(nodes, 1, _NO_LIMIT)
        if (substep_count := int(self._stepper.counters[transitions.SLICE_COUNT])) > 1:
            (rows,) = self._observe_rows(nodes, substep_count, _NO_LIMIT)
        return _to_affine_table(rows)

    def find_undecided_atom(self, nodes: Array) -> int | None:
        """Evaluate `nodes` in the only set, and return the first undecided atom that they read.

        Atoms that vary during a flow are left out.
        """
        self._observe_rows(nodes, 1, 0)
        machine = self._stepper.machine
        trail = machine.trail[: machine.counters[TRAIL_LENGTH]]
        is_atom = machine.nodes[trail, op.FLAGS] & (op.IS_ATOM | op.IS_INTERSAMPLE) == op.IS_ATOM
        atoms = trail[is_atom & (machine.values[trail, 0] < machine.values[trail, 1])]
        return int(atoms[0]) if len(atoms) else None

    def advance_until(self, end_step: int, max_work: int = _NO_LIMIT) -> int:
        """Take steps as `transitions.advance_sets` does, and return its result."""
        return self._call_kernel(min(end_step, _NO_LIMIT), max_work, _NO_NODES, _NO_OBSERVATIONS)

    def get_failed_comparison(self) -> FailedComparison | None:
        """After a failure, return a comparison that left the violation undecided, if any."""
        stepper, tape = self._stepper, self.model.tape
        atom = int(stepper.counters[transitions.FAILURE_ATOM])
        if atom == NO_NODE or tape.nodes[atom, op.OPCODE] not in (op.LT, op.LE, op.EQ):
            return None
        first = tape.nodes[atom, op.FIRST_ARGUMENT]
        gradient = stepper.failure_margin[HEADER : HEADER + len(self.model.is_numeric)]
        return FailedComparison(tape.arguments[first : first + 2].copy(), gradient.copy())

    def _call_kernel(self, end_step: int, max_work: int, nodes: Array, observations: Array) -> int:
        self._stepper.machine.counters[WORK] += _CALL_OVERHEAD_WORK
        kernel = select_kernel(transitions.advance_sets)
        with np.errstate(all="ignore"):
            return int(kernel(self._stepper, end_step, max_work, nodes, observations))


def load_kernels() -> None:
    """Load the kernels from the cache, or compile them, which takes seconds and has no timeout."""
    tape, no_nodes = TapeBuilder(["bool"] * FIRST_VARIABLE, []).build_tape(), np.zeros(0, np.int64)
    no_variables = np.zeros(0, bool)
    model = ReachModel(
        tape,
        compile_flow(None),
        no_nodes,
        no_nodes,
        np.zeros((0, 2)),
        False,
        no_nodes,
        no_nodes,
        0,
        no_variables,
        no_variables,
        no_variables,
    )
    ReachSets(model, 0).advance_until(0)
