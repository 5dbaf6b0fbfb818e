"""A simulator for any Gymnasium environment whose observation is a vector or a tuple."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from progverify.simulators import gym_spec
from progverify.simulators.base import EPISODE_SEED, HEADER_SIZE, STEP_REWARD, TRUNCATED, Simulator
from progverify.syntax import typed


def _flatten_observation(observation: Any) -> Any:
    if not isinstance(observation, tuple):
        return observation
    values = list[Any]()
    for part in map(_flatten_observation, observation):
        values += list(part) if isinstance(part, list | np.ndarray) and np.ndim(part) else [part]
    return values


class GymSimulator(Simulator):
    def __init__(self, declaration: typed.Simulator) -> None:
        self._environment = environment = gym_spec.make_environment(
            declaration.name, declaration.position
        )
        action_names = gym_spec.list_variable_names(environment.action_space, "act")
        observation_names = gym_spec.list_variable_names(environment.observation_space, "obs")
        super().__init__(declaration.name, action_names, [*observation_names, gym_spec.END_INPUT])
        self.has_integer_actions = np.dtype(environment.action_space.dtype).kind in "iub"
        self._actions, self._observations = np.split(
            self.io_buffer[HEADER_SIZE:-1], [len(action_names)]
        )
        self._reseeds = self._needs_seed = True
        self.reset_address = self.register_callback(self._reset)
        self.step_address = self.register_callback(self._step)

    @contextmanager
    def seed_once(self) -> Iterator[None]:
        """Within the block, seed only the first episode. Seeding costs as much as several steps."""
        self._reseeds = False
        try:
            yield
        finally:
            self._reseeds = self._needs_seed = True

    def _reset(self) -> None:
        seed = int(self.io_buffer[EPISODE_SEED] * 2**53) if self._needs_seed else None
        self._needs_seed = self._reseeds
        self._observations[:] = _flatten_observation(self._environment.reset(seed=seed)[0])
        self.io_buffer[-1] = self.io_buffer[TRUNCATED] = 0

    def _step(self) -> None:
        space = self._environment.action_space
        action = self._actions.astype(space.dtype) if space.shape else int(self._actions[0])
        observation, reward, terminated, truncated, _ = self._environment.step(action)
        self._observations[:] = _flatten_observation(observation)
        self.io_buffer[STEP_REWARD] = reward
        self.io_buffer[-1] = terminated or truncated
        self.io_buffer[TRUNCATED] = truncated and not terminated
