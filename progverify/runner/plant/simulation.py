"""Everything that the kernel needs to run one policy in one environment, as plain data."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from progverify.domains.exact import approximate_float
from progverify.domains.intervals import Array
from progverify.jit.cache import load_generated_module
from progverify.model.plant.input_distribution import (
    count_input_combinations,
    list_constrained_inputs,
)
from progverify.model.plant.lowering import lower_simulated
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.model.terms import Term, collect_subterms
from progverify.runner import layout as slots
from progverify.runner.bytecode import Assembler, compile_interpreter
from progverify.runner.layout import HistoryBuffers, SlotLayout
from progverify.runner.plant.environment_source import PlantSourceGenerator
from progverify.runner.plant.input_sampling import IS_CONSTRAINED
from progverify.runner.plant.premise_monitor import create_monitor
from progverify.runner.plant.robustness import build_robustness_term
from progverify.simulators.base import Simulator
from progverify.simulators.registry import bind_simulator
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Choice, PlantProblem, Property
from progverify.syntax.typed_formulas import accepts_deadline, impose_deadline

NO_ROUTINE = -1
# An episode is finite, so a settling or response property with no bound is monitored with this one.
# It counts as satisfied after twice as many steps.
_DEADLINE = 500
# The limit on rejection sampling, for each constrained input, if they cannot be enumerated. Slice
# sampling then takes over. That does not suit a `normal` input, which gets the second limit.
_MAX_REJECTIONS_PER_INPUT, _MAX_NORMAL_REJECTIONS = 64, 2**16
# At least this many starts are sampled, or as many as test this many combinations of inputs.
_MIN_START_ATTEMPTS, _START_COMBINATION_BUDGET = 200, 200_000


class PlantKernelPlan(NamedTuple):
    environment_address: int
    interpreter_address: int
    # Bit p is set if the environment has phase p.
    phase_mask: int
    code: Array
    # Offsets in `code`.
    init_entry: int
    start_condition_entry: int
    policy_entry: int
    monitor_entry: int
    robustness_entry: int
    # A row for each choice: the start values, then the inputs. `input_sampling` names the columns.
    choices: Array
    start_count: int
    # The starts that are sampled before the assumptions are reported as unmet.
    max_start_attempts: int
    # The limit on rejection sampling in one step.
    max_rejections: int
    # The result of `count_input_combinations`, or 0 for None.
    input_combination_count: int
    # The (target, source) copies that advance the slots to the next step.
    slot_copies: Array
    # For each state of a flow: the slots of its value, its rate and its next value.
    flow_slots: Array
    # The slot of each param, and then of each column of a trace.
    trace_slots: Array
    has_goal: bool
    # Whether an episode continues after violating the property, to measure by how much.
    continues_after_violation: bool
    # The slots of a sketch's holes.
    hole_slots: Array
    # For an external simulator: its two functions, or 0; its I/O buffer; each input's offset in
    # that; the slot of each action; and the array in which `premise_monitor` counts violations.
    reset_address: int = 0
    step_address: int = 0
    io_buffer: Array = np.zeros(0)
    reading_offsets: Array = np.zeros(0, np.int64)
    action_slots: Array = np.zeros(0, np.int64)
    monitor: Array = np.zeros(0)


class PlantSimulation(NamedTuple):
    problem: PlantProblem
    plan: PlantKernelPlan
    slots: Array
    # The owner of the machine code at `plan.environment_address`, and of the arrays that it reads.
    code_owner: object
    simulator: Simulator | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild on unpickling, as addresses are per process. It must monitor no property."""
        assert self.plan.monitor_entry == NO_ROUTINE
        return build_simulation, (self.problem,)

    def raise_pending_error(self) -> None:
        """Raise the external simulator's pending error, if it has one."""
        if self.simulator:
            self.simulator.raise_pending_error()

    def find_nan_input(self) -> str | None:
        """The name of the first input whose latest reading from the simulator is NaN."""
        indices = np.flatnonzero(np.isnan(self.plan.io_buffer[self.plan.reading_offsets]))
        return self.problem.inputs[indices[0]].symbol.name if len(indices) else None


def build_simulation(
    problem: PlantProblem,
    prop: Property | None = None,
    use_disk_cache: bool = True,
    is_interpreted: bool = False,
) -> PlantSimulation:
    """`prop` is monitored at each step. With `use_disk_cache`, compiled code is cached on disk.

    If `prop` is None, the problem's external simulator is opened, so call this in a worker then.
    If `is_interpreted`, the plant runs as bytecode, which is slower but needs no compilation.
    """
    monitored_problem = problem
    if prop and accepts_deadline(prop):
        monitored_problem = replace(problem, properties=(impose_deadline(prop, _DEADLINE),))
    system, layout = lower_simulated(monitored_problem), SlotLayout()
    environment = PlantSourceGenerator(system, layout, is_interpreted)
    memory = [term for term in system.registers if term not in layout.slots]
    next_slots = environment.next_slots | {term: layout.allocate_slots(1) for term in memory}
    holes = [system.values[hole] for hole in problem.holes]
    for term in (*memory, *holes):
        layout.assign_slot(term)
    conditions = _get_monitored_conditions(system, prop)
    margins = [build_robustness_term(system, condition) for condition in conditions]
    monitor_registers = system.formulas[prop.name].registers if prop else {}
    monitor_updates = {term: register.next_value for term, register in monitor_registers.items()}
    for term in monitor_registers:
        layout.assign_slot(term)
        next_slots[term] = layout.allocate_slots(1)
    histories = HistoryBuffers(
        layout, collect_subterms([*system.policy_terms, *conditions, *monitor_updates.values()])
    )
    assembler = Assembler(layout, histories)

    registers = system.registers | monitor_registers
    initial_values = {term: register.initial_value for term, register in registers.items()}
    assembler.emit_stores(
        (layout.slots[term], value)
        for term, value in initial_values.items()
        if isinstance(value, Term)
    )
    init_entry = assembler.finish_routine()
    start_condition_entry = NO_ROUTINE
    if problem.start_conditions:
        assembler.computed_slots = {}
        assembler.emit_stores([(slots.ASSUMPTIONS_HOLD, system.start_condition)])
        start_condition_entry = assembler.finish_routine()

    assembler.computed_slots = dict(environment.sensor_slots)
    for term in (
        *holes,
        *system.registers,
        *system.inputs,
        *system.sensor_terms,
        *system.policy_terms,
    ):
        assembler.compile_term(term)
        assembler.record_history(term)
    assembler.emit_stores(
        (layout.slots[action], term) for action, term in system.action_terms.items()
    )
    assembler.emit_stores((next_slots[term], system.get_next_term(term)) for term in memory)
    for action in system.action_terms:
        assembler.record_history(action)
    policy_entry = assembler.finish_routine()

    monitor_entry = robustness_entry = NO_ROUTINE
    if conditions:
        assembler.emit_stores(zip((slots.HOLD_VALUE, slots.GOAL_VALUE), conditions, strict=False))
        assembler.emit_stores((next_slots[term], value) for term, value in monitor_updates.items())
        monitor_entry = assembler.finish_routine()
        assembler.emit_stores(zip((slots.HOLD_MARGIN, slots.GOAL_MARGIN), margins, strict=False))
        robustness_entry = assembler.finish_routine()

    slot_copies = [*environment.histories.iter_shifts(), *histories.iter_shifts()]
    slot_copies += [(layout.slots[term], slot) for term, slot in next_slots.items()]
    rate_slots = environment.rate_slots
    term_slots = environment.sensor_slots | layout.slots
    constrained_inputs = list_constrained_inputs(problem)
    constrained_symbols = {choice.symbol for choice in constrained_inputs}
    rows = [
        (
            term_slots[system.values[choice.symbol]],
            *_encode_distribution(choice),
            choice.symbol in constrained_symbols,
        )
        for choice in (*problem.start_choices, *problem.inputs)
    ]
    combination_count = count_input_combinations(problem) or 0
    has_normal = any(choice.distribution for choice in constrained_inputs)
    max_rejections = (
        _MAX_NORMAL_REJECTIONS
        if has_normal
        else _MAX_REJECTIONS_PER_INPUT * len(constrained_inputs)
    )
    compiled = load_generated_module(environment.source, use_disk_cache).environment
    plan = PlantKernelPlan(
        environment_address=compiled.address,
        interpreter_address=compile_interpreter().address,
        phase_mask=sum(
            is_present << phase for phase, is_present in enumerate(environment.has_phase)
        ),
        code=np.array(assembler.code, np.int32),
        init_entry=init_entry,
        start_condition_entry=start_condition_entry,
        policy_entry=policy_entry,
        monitor_entry=monitor_entry,
        robustness_entry=robustness_entry,
        choices=np.array(rows, float).reshape(-1, IS_CONSTRAINED + 1),
        start_count=len(problem.start_choices),
        max_start_attempts=_compute_start_attempts(problem, combination_count),
        max_rejections=combination_count or max_rejections,
        input_combination_count=combination_count,
        slot_copies=_to_int_table(slot_copies, 2),
        flow_slots=_to_int_table(
            [(term_slots[term], rate_slots[term], next_slots[term]) for term in rate_slots], 3
        ),
        trace_slots=np.array(
            [term_slots[system.values[symbol]] for symbol in problem.displayed_symbols], np.int64
        ),
        has_goal=len(conditions) == 2,
        continues_after_violation=False,
        hole_slots=np.array([layout.slots[hole] for hole in holes], np.int64),
    )
    simulator = None
    if problem.simulator and not prop:
        simulator, readings, actions = bind_simulator(problem)
        plan = plan._replace(
            reset_address=simulator.reset_address,
            step_address=simulator.step_address,
            io_buffer=simulator.io_buffer,
            reading_offsets=np.array(readings, np.int64),
            action_slots=np.array(
                [term_slots[system.values[symbol]] for symbol in actions], np.int64
            ),
            monitor=create_monitor(problem),
        )
    return PlantSimulation(
        problem,
        plan,
        np.array(layout.initial_values, float),
        (compiled, environment.tables),
        simulator,
    )


def _get_monitored_conditions(system: TransitionSystem, prop: Property | None) -> list[Term]:
    if prop is None:
        return []
    formula = system.formulas[prop.name]
    if accepts_deadline(prop):
        terms = system.terms
        is_late = terms.make_comparison("le", terms.make_constant(2 * _DEADLINE), system.clock)
        return [formula.hold, terms.conjoin([terms.disjoin([is_late, system.done]), formula.hold])]
    # An episode is finite, so it can only test that a recurring condition is reached once.
    goal = formula.goal or formula.recurrence
    return [formula.hold, goal] if goal else [formula.hold]


def _encode_distribution(choice: Choice) -> tuple[float, ...]:
    """Return the columns from LOW to STANDARD_DEVIATION."""
    normal = choice.distribution
    moments = map(approximate_float, (normal.mean, normal.standard_deviation)) if normal else (0, 0)
    return *compute_sampling_bounds(choice), choice.symbol.type != REAL, *moments


def _compute_start_attempts(problem: PlantProblem, combination_count: int) -> int:
    if not problem.start_choices:
        return 1
    affordable_count = _START_COMBINATION_BUDGET // combination_count if combination_count else 0
    return max(affordable_count, _MIN_START_ATTEMPTS)


def _to_int_table(rows: Iterable[tuple[int, ...]], width: int) -> Array:
    return np.array(list(rows), np.int64).reshape(-1, width)
