"""Steps a grid episode with actions that the caller supplies one at a time."""

import ctypes
from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.rng import to_uint64_seed
from progverify.model.grid.control_flow import ControlFlowGraph
from progverify.runner.grid import kernel, memory
from progverify.runner.grid.scoring import check_fault
from progverify.runner.grid.simulation import GridSimulation
from progverify.syntax.typed_world import GridWorld


class GridStepper:
    """With no policy there are no other calls, so the budget counts actions."""

    def __init__(self, world: GridWorld) -> None:
        self._simulation = simulation = GridSimulation(world, ControlFlowGraph(world), None, 0)
        self._buffers = simulation.create_buffers()
        self._compiled_module = simulation.compiled_module
        self._memory_pointer: Any = self._buffers.memory.ctypes.data_as(
            ctypes.POINTER(ctypes.c_int64)
        )

    def _handle_status(self, status: int) -> None:
        check_fault(self._simulation, min(status, 0), self._episode_index)
        self.has_ended = bool(status & memory.DONE_FLAG)

    def reset(self, seed: int, episode_index: int) -> None:
        """Start the episode that `progverify.run` samples for `seed` and `episode_index`."""
        plan = self._simulation.plan
        self._episode_index = episode_index
        self.step_index = 0
        self.horizon = min(
            kernel.prepare_episode(plan, self._buffers, to_uint64_seed(seed), episode_index),
            plan.horizon,
        )
        self._handle_status(self._compiled_module.build.ctypes(self._memory_pointer, 0))

    def apply_action(self, action: int) -> float:
        """Return the reward minus the cost."""
        status = self._compiled_module.act.ctypes(self._memory_pointer, action)
        self._handle_status(status)
        self.step_index += 1
        float_view = self._buffers.memory.view(np.float64)
        return (
            float(float_view[memory.REWARD] - float_view[memory.COST])
            if status & memory.REWARD_FLAG
            else 0.0
        )

    @property
    def observation(self) -> Array:
        world_memory = self._buffers.memory
        self._compiled_module.sense.ctypes(self._memory_pointer, memory.ALL_SENSORS)
        return world_memory[world_memory[memory.SCRATCH_OFFSET] :][
            : len(self._simulation.world.sensors)
        ].astype(float)

    @property
    def is_solved(self) -> bool:
        return bool(self._buffers.memory[self._simulation.plan.solved_slot])
