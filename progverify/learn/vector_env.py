"""A vectorized grid-world environment in which one step runs a whole program."""

import math
from typing import Any, NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.learn.compiled import vector_env
from progverify.learn.grid_task import GridTask
from progverify.runner.grid import memory
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import BOOL
from progverify.syntax.typed import Symbol
from progverify.synth.grid.compiled.evaluation import MEMORY_LENGTH, WORK

# An integer state is one-hot encoded modulo _ONE_HOT_SIZE. A network observes at most
# _MAX_OBSERVED_CELLS cells.
_ONE_HOT_SIZE, _MAX_OBSERVED_CELLS = 16, 1_024


class CallLimits(NamedTuple):
    # The call limit of one program, after one call for the dispatch. 0 disables both.
    fuel: int = 0
    # A run is truncated after `max_calls` calls, or `max_calls_per_cell` without a reward.
    max_calls: int = MAX_INTEGER
    max_calls_per_cell: float = math.inf


class _EnvArrays(NamedTuple):
    episodes: Array
    memory: Array
    totals: Array
    outcomes: Array
    is_running: Array


def configure_cycle_detection(limits: CallLimits, buffers: Any) -> Any:
    """With fuel, attach a log to disable cycle detection, which only slows short runs."""
    return buffers._replace(log=np.zeros((1, 3), np.int64)) if limits.fuel else buffers


class VectorEnv:
    """Not thread-safe."""

    def __init__(
        self, task: GridTask, run_count: int, limits: CallLimits, rng: np.random.Generator
    ) -> None:
        self.task, self.limits, self.rng = task, limits, rng
        self.grid = task.suite.simulation.world
        self.episodes, self.is_running = np.zeros(run_count, np.int64), np.zeros(run_count, bool)
        self.totals, self.outcomes = (
            np.zeros((run_count, last_column + 1))
            for last_column in (vector_env.LAST_REWARD_CALL, WORK)
        )
        self._memory = np.zeros((run_count, 0), np.int64)
        self._cell_count = min(task.suite.simulation.max_cell_count, _MAX_OBSERVED_CELLS)
        self.reset_envs(np.arange(run_count))

    @property
    def _arrays(self) -> _EnvArrays:
        return _EnvArrays(self.episodes, self._memory, self.totals, self.outcomes, self.is_running)

    def reset_envs(self, run_indices: Array, episodes: Array | None = None) -> None:
        """Reset `run_indices`. If `episodes` is None, sample the episodes and their RNG states."""
        self.episodes[run_indices] = (
            self.task.sample_episodes(self.rng, len(run_indices)) if episodes is None else episodes
        )
        self._layout, buffers, self._suite_arrays = self.task.create_kernel_arguments()
        self._buffers = configure_cycle_detection(self.limits, buffers)
        required_length = self._suite_arrays.episodes[self.episodes, MEMORY_LENGTH].max()
        required_length = max(
            required_length, buffers.plan.first_cell + buffers.plan.grid_count * self._cell_count
        )
        if (missing_length := required_length - self._memory.shape[1]) > 0:
            self._memory = np.pad(self._memory, ((0, 0), (0, missing_length)))
        self._memory[run_indices] = self.totals[run_indices] = self.outcomes[run_indices] = 0
        vector_env.reset_envs(run_indices, self._arrays, self._suite_arrays)
        if episodes is None:
            self._memory[run_indices, memory.RNG_STATE] = self.rng.integers(
                2**63, size=len(run_indices)
            )

    def step(self, genomes: Array, genome_indices: Array, stop_flag: Array | None = None) -> None:
        buffers = self._buffers
        if stop_flag is not None:
            buffers = buffers._replace(
                thread_buffers=buffers.thread_buffers._replace(stop_flag=stop_flag)
            )
        vector_env.step_envs(
            genomes,
            genome_indices,
            self.limits,
            self._arrays,
            self._layout,
            buffers,
            self._suite_arrays,
        )

    def read_sensors(self) -> Array:
        """Return values by run and sensor. A boolean is 0 or 1, and an enum value is its index."""
        sensor_values = np.zeros((len(self.episodes), len(self.grid.sensors)), np.int64)
        vector_env.read_sensors(self._arrays, self._buffers, self._suite_arrays, sensor_values)
        return sensor_values

    def compute_features(self, is_fully_observed: bool) -> Array:
        """Return each run's sensors, and with `is_fully_observed` its states and grids too."""
        plan, layout = self._buffers.plan, self.task.suite.simulation.source_generator
        features = [self.read_sensors()]
        if is_fully_observed:
            slots = [layout.get_slot(state_symbol) for state_symbol in self.grid.states]
            one_hot = self._memory[:, slots, None] % _ONE_HOT_SIZE == np.arange(_ONE_HOT_SIZE)
            features += [one_hot.reshape(len(one_hot), -1)]
            features += [
                self._memory[:, plan.first_cell :][:, : plan.grid_count * self._cell_count]
            ]
        values = np.concatenate(features, axis=1, dtype=np.float32)
        return np.sign(values) * np.log2(1 + np.abs(values))

    def get_named_state(self, run: int, sensors: Array) -> dict[str, Any]:
        """Return the sensors, states and grids of `run` by name. `sensors` is its sensor row."""
        run_memory, plan, layout = (
            self._memory[run],
            self._buffers.plan,
            self.task.suite.simulation.source_generator,
        )
        state = {
            sensor.symbol.name: _decode_value(sensor.symbol, value)
            for sensor, value in zip(self.grid.sensors, sensors, strict=True)
        }
        for symbol in (
            state_symbol for state_symbol in self.grid.states if state_symbol.name.isidentifier()
        ):
            state[symbol.name] = _decode_value(symbol, run_memory[layout.get_slot(symbol)])
        shape = run_memory[memory.HEIGHT], run_memory[memory.WIDTH], plan.grid_count
        cells = run_memory[plan.first_cell :][: math.prod(shape)].reshape(shape)
        for grid_index, grid in enumerate(declaration.symbol for declaration in self.grid.grids):
            state[grid.name] = cells[:, :, grid_index].astype(
                bool if grid.type == BOOL else np.int64
            )
        return state


def _decode_value(symbol: Symbol, encoded_value: Any) -> Any:
    if symbol.type.members:
        return symbol.type.members[encoded_value]
    return bool(encoded_value) if symbol.type == BOOL else int(encoded_value)
