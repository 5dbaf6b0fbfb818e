"""Samples the runs of a grid world: their outcomes for one event, or else their returns."""

import random

import numpy as np

from progverify.check.evidence import GridChoices
from progverify.domains.intervals import Array
from progverify.jit.rng import to_uint64_seed
from progverify.model.grid.control_flow import ControlFlowGraph
from progverify.model.grid.param_ranges import count_param_combinations
from progverify.reference.grid.params import list_free_params
from progverify.runner.grid import kernel, memory
from progverify.runner.grid.event_kernel import EventPlan, run_events
from progverify.runner.grid.event_source import EventSourceGenerator
from progverify.runner.grid.scoring import NO_LOG, check_fault
from progverify.runner.grid.simulation import (
    MAX_SETTINGS,
    GridSimulation,
    ThreadBuffers,
    encode_int64,
    iter_random_settings,
)
from progverify.runner.run_outcomes import LENGTH, RETURN
from progverify.syntax.typed import Property
from progverify.syntax.typed_world import GridProblem, TransitionTable

# With more combinations of params than this, each run samples its own in Python, which is slow.
_MAX_ENUMERATED_SETTINGS = 2**14
_MIN_CUTOFF, _MAX_INITIAL_CUTOFF, _CALLS_PER_STEP = 4_096, 2**20, 16


class GridRunSampler:
    """A `RunSampler`. A fault of the world raises `InputError`."""

    def __init__(self, problem: GridProblem, event: Property | None) -> None:
        generator = EventSourceGenerator(problem, event) if event else None
        self._world = world = generator.world if generator else problem.world
        graph = ControlFlowGraph(world)
        self._entry = graph.add_policy(problem.policy)
        self._has_all_settings = count_param_combinations(world) <= _MAX_ENUMERATED_SETTINGS
        self._simulation = GridSimulation(
            world,
            graph,
            None,
            0,
            source_generator=generator,
            max_settings=_MAX_ENUMERATED_SETTINGS if self._has_all_settings else MAX_SETTINGS,
        )
        self._event_plan, self.initial_max_length = None, _MIN_CUTOFF
        if generator:
            policy, monitor = problem.policy, generator.monitor
            self._event_plan = EventPlan(
                self._entry,
                self._simulation.compiled_module.judge.address,
                generator.mode_slot,
                generator.stuck_slot,
                len(policy.mode_names) - 1 if isinstance(policy, TransitionTable) else 0,
                monitor.goal is not None,
                monitor.must_stop,
                monitor.recurrence is not None,
                monitor.must_settle,
            )
            expected_calls = min(_CALLS_PER_STEP * (monitor.deadline or 0), _MAX_INITIAL_CUTOFF)
            self.initial_max_length = max(expected_calls, _MIN_CUTOFF)
        # This loads or compiles the kernel.
        self._run_kernel(self._simulation, self._simulation.create_buffers(), 0, 0, 0, 0)

    def _run_kernel(
        self,
        simulation: GridSimulation,
        buffers: ThreadBuffers,
        seed: int,
        first_run: int,
        run_count: int,
        max_length: int,
    ) -> Array:
        results, plan = np.zeros((run_count, RETURN + 1)), simulation.plan
        if self._event_plan:
            fault, run = run_events(
                plan,
                self._event_plan,
                buffers,
                max_length,
                to_uint64_seed(seed),
                first_run,
                results,
            )
        else:
            scores, entries = np.zeros((run_count, 1, kernel.CALLS + 1)), np.array([self._entry])
            fault, run, _ = kernel.run_episodes(
                plan, buffers, entries, to_uint64_seed(seed), first_run, NO_LOG, scores
            )
            results[:, [LENGTH, RETURN]] = scores[:, 0, [kernel.EXECUTED_CALLS, kernel.RETURN]]
        check_fault(simulation, fault, run)
        return results

    def _select_simulation(self, seed: int, run_index: int) -> GridSimulation:
        if self._has_all_settings:
            return self._simulation
        settings = iter_random_settings(self._world, random.Random(f"{seed} {run_index}"))
        return self._simulation.replace_settings([next(filter(None, settings))])

    def sample_runs(
        self, seed: int, first_run: int, run_count: int, max_length: int, stop_flag: Array
    ) -> Array:
        results = np.zeros((run_count, RETURN + 1))
        batch_size = run_count if self._has_all_settings else 1
        for offset in range(0, run_count, batch_size):
            if stop_flag[0]:
                break
            simulation = self._select_simulation(seed, first_run + offset)
            buffers = simulation.create_buffers(stop_flag)
            results[offset : offset + batch_size] = self._run_kernel(
                simulation, buffers, seed, first_run + offset, batch_size, max_length
            )
        return results

    def record_choices(self, seed: int, run_index: int, max_length: int) -> GridChoices:
        simulation = self._select_simulation(seed, run_index)
        # The run is made once to count its choices, and again to record them.
        buffers = simulation.create_buffers()
        self._run_kernel(simulation, buffers, seed, run_index, 1, max_length)
        choice_count = int(buffers.memory[memory.TAPE_POSITION])
        simulation = simulation.replace_settings(simulation.settings)
        simulation.load_tape(self._world.scripted_outcomes, choice_count)
        buffers = simulation.create_buffers()
        self._run_kernel(simulation, buffers, seed, run_index, 1, max_length)
        outcomes = buffers.memory[simulation.memory_size :][:choice_count].tolist()
        setting = simulation.find_setting(buffers.memory)
        symbols = (param.symbol for param in list_free_params(self._world))
        params = {symbol.name: encode_int64(symbol, setting[symbol]) for symbol in symbols}
        return GridChoices(params, tuple(outcomes))
