"""Samples the runs of a plant: their outcomes for one event, or else their returns."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from progverify.check.evidence import PlantChoices
from progverify.domains.exact import to_exact
from progverify.domains.intervals import Array
from progverify.jit.cache import CacheMissError, forbid_compilation
from progverify.jit.rng import to_uint64_seed
from progverify.model.monitor import compile_monitor
from progverify.model.sampling_ranges import DEFAULT_HORIZON
from progverify.runner.plant import kernel
from progverify.runner.plant.event_kernel import NO_SLOT, run_events
from progverify.runner.plant.simulation import PlantSimulation, build_simulation
from progverify.runner.run_outcomes import LENGTH, RETURN
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import INT, TemporalOperator
from progverify.syntax.typed import Binding, PlantProblem, Property, Symbol, SymbolKind
from progverify.syntax.typed_formulas import accepts_deadline, derive_property, impose_deadline
from progverify.syntax.typed_logic import TRUE, conjoin, disjoin, negate

_MIN_CUTOFF, _MAX_INITIAL_CUTOFF = 1_024, 2**20
# A run is cut off once this many samples of a step's inputs in a row violate the assumptions.
_MAX_REJECTIONS = 2**16


def _restrict_to_finite_runs(event: Property) -> Property:
    """Return an event with the same outcome on each finite run, and which no prefix satisfies.

    `build_simulation` would guess the outcome of a settling, response or recurrence property.
    """
    if accepts_deadline(event):
        return impose_deadline(event, MAX_INTEGER // 2)
    monitor = compile_monitor(event)
    if recurrence := monitor.recurrence:
        is_defined = disjoin([recurrence, negate(recurrence)])
        hold = conjoin([monitor.invariant or TRUE, is_defined])
        return derive_property(event, TemporalOperator.ALWAYS, hold)
    return event


def _load_simulation(
    problem: PlantProblem, event: Property | None, may_compile: bool
) -> PlantSimulation:
    with suppress(CacheMissError), forbid_compilation():
        return build_simulation(problem, event)
    return build_simulation(problem, event, is_interpreted=not may_compile)


class PlantRunSampler:
    """A `RunSampler`. Unless `may_compile`, a plant whose code is not cached is interpreted."""

    def __init__(self, problem: PlantProblem, event: Property | None, may_compile: bool) -> None:
        self._problem = problem
        self._deadline = DEFAULT_HORIZON if problem.horizon is None else problem.horizon
        self.initial_max_length = MAX_INTEGER
        deadline_symbol = None
        if event:
            # As in a proof, the reward is not evaluated, so a fault in it violates no event.
            problem, event = replace(problem, reward=None), _restrict_to_finite_runs(event)
            monitor = compile_monitor(event)
            self._deadline = MAX_INTEGER if monitor.deadline is None else monitor.deadline
            self.initial_max_length = min(monitor.deadline or _MIN_CUTOFF, _MAX_INITIAL_CUTOFF)
            if monitor.variable_deadline:
                deadline_symbol = Symbol("event.deadline", SymbolKind.PARAM, INT)
                binding = Binding(deadline_symbol, monitor.variable_deadline)
                problem = replace(problem, start=(*problem.start, binding))
        problem = replace(problem, properties=(event,) if event else ())
        self._simulation = _load_simulation(problem, event, may_compile)
        self._plan = self._simulation.plan
        if not self._plan.input_combination_count:
            # Rejections do not show that a start allows no input, so it must not be resampled.
            self._plan = self._plan._replace(max_rejections=_MAX_REJECTIONS, max_start_attempts=1)
        self._deadline_slot = NO_SLOT
        if deadline_symbol:
            column = problem.displayed_symbols.index(deadline_symbol)
            self._deadline_slot = int(self._plan.trace_slots[column])
        # This loads or compiles the kernel.
        self._run_kernel(0, 0, 0, 0)

    def _run_kernel(
        self,
        seed: int,
        first_run: int,
        run_count: int,
        max_length: int,
        stop_flag: Array | None = None,
        choices: Array = kernel.NO_TRACE,
    ) -> Array:
        results = np.zeros((run_count, RETURN + 1))
        run_events(
            self._plan,
            kernel.create_buffers(self._simulation, stop_flag),
            self._deadline,
            self._deadline_slot,
            max_length,
            to_uint64_seed(seed),
            first_run,
            choices,
            results,
        )
        return results

    def sample_runs(
        self, seed: int, first_run: int, run_count: int, max_length: int, stop_flag: Array
    ) -> Array:
        return self._run_kernel(seed, first_run, run_count, max_length, stop_flag)

    def record_choices(self, seed: int, run_index: int, max_length: int) -> PlantChoices:
        last_step = int(self._run_kernel(seed, run_index, 1, max_length)[0, LENGTH])
        rows = np.zeros((last_step + 1, len(self._plan.choices)))
        self._run_kernel(seed, run_index, 1, max_length, choices=rows)
        start_names = [choice.symbol.name for choice in self._problem.start_choices]
        input_names = [choice.symbol.name for choice in self._problem.inputs]
        start_row, input_rows = rows[0, : len(start_names)], rows[:, len(start_names) :]
        return PlantChoices(
            dict(zip(start_names, map(to_exact, start_row.tolist()), strict=True)),
            tuple(
                dict(zip(input_names, map(to_exact, row), strict=True))
                for row in input_rows.tolist()
            ),
        )
