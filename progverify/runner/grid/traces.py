"""Records one compiled episode and decodes it to the spec's names and values."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from progverify.check.grid.trace_recorder import TraceRecorder
from progverify.domains.intervals import Array
from progverify.jit.rng import to_uint64_seed
from progverify.model.grid import control_flow
from progverify.runner.grid import kernel, memory
from progverify.runner.grid.scoring import NO_LOG, check_fault
from progverify.runner.grid.simulation import GridSimulation
from progverify.runner.trace_limit import create_trace_limit_error
from progverify.syntax.typed_world import GridProblem, TransitionTable


@dataclass(frozen=True)
class GridEpisode:
    """`results` has the kernel's columns, and `choices` has every outcome, in order."""

    results: Array
    choices: list[int]
    params: dict[str, Any]
    steps: list[dict[str, Any]]


def record_episode(
    problem: GridProblem, simulation: GridSimulation, entry: int, seed: int, max_steps: int
) -> GridEpisode:
    """Record the first episode that `score_policies` runs for `seed`."""
    plan, world = simulation.plan, simulation.world
    results = np.zeros((1, 1, kernel.CALLS + 1))

    def run_episode(log: Array) -> Array:
        buffers = simulation.create_buffers()
        fault, *_ = kernel.run_episodes(
            plan, buffers, np.array([entry]), to_uint64_seed(seed), 0, log, results
        )
        check_fault(simulation, fault, 0)
        return buffers.memory

    # It is run once to learn its length, and again to log its actions and choices.
    choice_count = int(run_episode(NO_LOG)[memory.TAPE_POSITION])
    outcome = results[0, 0].copy()
    if outcome[kernel.STEPS] >= max_steps:
        raise create_trace_limit_error(max_steps)
    log = np.zeros((int(outcome[kernel.STEPS]) + 1, 3), np.int64)
    simulation.load_tape(world.scripted_outcomes, choice_count)
    choices = run_episode(log)[simulation.memory_size :][:choice_count]
    simulation.load_tape(choices)
    params, steps = _replay_log(problem, simulation, log, seed)
    simulation.load_tape(world.scripted_outcomes)
    return GridEpisode(outcome, choices.tolist(), params, steps)


def _replay_log(
    problem: GridProblem, simulation: GridSimulation, log: Array, seed: int
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    world, layout, buffers = (
        simulation.world,
        simulation.source_generator,
        simulation.create_buffers(),
    )
    world_memory, actions = buffers.memory, list(world.actions)
    address = world_memory.ctypes.data_as(ctypes.POINTER(ctypes.c_int64))
    kernel.prepare_episode(simulation.plan, buffers, to_uint64_seed(seed), 0)
    setting = simulation.find_setting(world_memory)
    simulation.compiled_module.build.ctypes(address, 0)
    shape = world_memory[memory.HEIGHT], world_memory[memory.WIDTH], len(world.grids)
    cells = world_memory[layout.first_cell :][: np.prod(shape)].reshape(shape).transpose(2, 0, 1)
    slots = [layout.get_slot(state) for state in world.states]
    recorder = TraceRecorder(problem, setting)
    for action, mode, choice_count in log[:-1].tolist():
        recorder.record_step(world_memory[slots].tolist(), cells, mode, False, actions[action])
        world_memory[memory.TAPE_POSITION] = choice_count
        simulation.compiled_module.act.ctypes(address, action)
    node, mode, _ = log[-1].tolist()
    if node == control_flow.STOPPED and isinstance(problem.policy, TransitionTable):
        mode = len(problem.policy.mode_names) - 1
    recorder.record_step(
        world_memory[slots].tolist(), cells, mode, node == control_flow.STUCK, None
    )
    return recorder.params, recorder.steps
