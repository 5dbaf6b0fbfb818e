"""A vectorized environment whose actions are modes (options)."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.learn.grid_task import GridTask
from progverify.learn.pomp.modes import ModeSet
from progverify.learn.vector_env import CallLimits, VectorEnv

MAX_MODES = 32


class OptionEnv:
    """`history` holds each run's current mode and the `history_length` modes before it.

    Modes are numbered from 1, and `start` is 0.
    """

    def __init__(
        self,
        task: GridTask,
        modes: ModeSet,
        run_count: int,
        history_length: int,
        limits: CallLimits,
        seed: int,
    ) -> None:
        if len(modes.programs) > MAX_MODES:
            raise InputError(f"a selector chooses among at most {MAX_MODES} modes")
        self.modes = modes
        self.mode_names = list(modes.programs)
        self._genomes = task.encode_policies(modes.policies)
        self.vector_env = VectorEnv(
            task, run_count, limits._replace(fuel=modes.fuel), np.random.default_rng(seed)
        )
        self.history = np.zeros((run_count, 1 + history_length), np.int64)

    def step(self, mode_indices: Array) -> None:
        self.vector_env.step(self._genomes, mode_indices)
        self.history = np.column_stack(
            [(mode_indices + 1) % (len(self.mode_names) + 1), self.history[:, :-1]]
        )

    def step_sampled(self, probabilities: Array) -> None:
        """Sample and run a mode. `probabilities[run]` has an entry per mode, then one for stop."""
        cumulative = probabilities.cumsum(axis=1)
        self.step(
            (
                cumulative > self.vector_env.rng.random((len(cumulative), 1)) * cumulative[:, -1:]
            ).argmax(axis=1)
        )

    def reset_finished(self) -> Array:
        """Reset the runs that have ended, and return their mask."""
        if (has_ended := ~self.vector_env.is_running).any():
            self.vector_env.reset_envs(np.flatnonzero(has_ended))
            self.history[has_ended] = 0
        return has_ended
