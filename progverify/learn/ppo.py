"""The PPO of stable-baselines3, on environments that step all their runs in one batch."""

import random
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from progverify.domains.intervals import Array
from progverify.learn.global_state import seed_global_rngs


class BatchedVecEnv(VecEnv):
    """A vectorized environment that resets each run as soon as it ends."""

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        env_count, observation_size = self.get_observations().shape
        super().__init__(
            env_count, spaces.Box(-np.inf, np.inf, (observation_size,), np.float32), action_space
        )

    @abstractmethod
    def get_observations(self) -> Array: ...

    @abstractmethod
    def apply_actions(self, actions: Array) -> tuple[Array, Array]:
        """Returns the rewards and the done flags."""

    def reset(self) -> Array:
        return self.get_observations()

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        rewards, dones = self.apply_actions(self._actions)
        return self.get_observations(), rewards, dones, [{}] * self.num_envs

    def close(self) -> None:
        """There are no resources to release."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError(attr_name)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        raise AttributeError(method_name)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


class PpoLearner:
    """`hyperparameters` are keyword arguments of `PPO`."""

    def __init__(self, env: BatchedVecEnv, seed: int, **hyperparameters: Any) -> None:
        self._seed_rng = random.Random(seed)
        normalized_env = VecNormalize(env, norm_obs=False, gamma=hyperparameters["gamma"])
        with seed_global_rngs(self._seed_rng.getrandbits(63)):
            self.model = PPO("MlpPolicy", normalized_env, device="cpu", **hyperparameters)
        self.model.set_logger(Logger(None, []))

    def update_policy(self) -> None:
        """Collect one rollout and train on it."""
        with seed_global_rngs(self._seed_rng.getrandbits(63)):
            self.model.learn(1, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]

    def run_self_imitation(self, run_indices: Array, step_count: int) -> None:
        """Take `step_count` gradient steps toward the actions of `run_indices` in the last rollout.

        This is self-imitation (Oh et al., 2018) for continuous actions.
        """
        buffer, policy = self.model.rollout_buffer, self.model.policy
        # After training, the rollout buffer is flattened in run-major order.
        observations, actions = (
            torch.from_numpy(
                array.reshape(buffer.n_envs, buffer.buffer_size, -1)[run_indices]
            ).flatten(0, 1)
            for array in (buffer.observations, buffer.actions)
        )
        for _ in range(step_count):
            policy.optimizer.zero_grad()
            (policy.get_distribution(observations).mode() - actions).square().mean().backward()  # type: ignore[no-untyped-call]
            policy.optimizer.step()
