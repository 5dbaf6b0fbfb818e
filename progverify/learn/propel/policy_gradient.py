"""PROPEL's update step: policy gradient on a residual network added to a fixed program."""

import itertools
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from progverify.domains.intervals import Array
from progverify.learn.global_state import seed_global_rngs
from progverify.learn.propel.options import ProjectionOptions
from progverify.learn.propel.rollouts import MixedPolicy

_HIDDEN_SIZES = [64, 64]
# Normalized observations are clipped to this many standard deviations.
_OBSERVATION_CLIP = 10.0


@dataclass(frozen=True)
class NumpyActor:
    """A trained actor as numpy arrays, which is fast on single rows and does not need torch."""

    observation_mean: Array
    observation_std: Array
    layers: list[tuple[Array, Array]]
    center: Array
    half_range: Array

    def __call__(self, sensors: Array) -> Array:
        values = ((sensors - self.observation_mean) / self.observation_std).clip(
            -_OBSERVATION_CLIP, _OBSERVATION_CLIP
        )
        for weights, biases in self.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = self.layers[-1]
        return self.center + self.half_range * np.tanh(values @ weights + biases)


class _ResidualEnv(gymnasium.Env[Array, Array]):
    def __init__(
        self, mixed_policy: MixedPolicy, center: Array, half_range: Array, seed: int
    ) -> None:
        self._mixed_policy, self._center, self._half_range = mixed_policy, center, half_range
        self._episode_seeds = ((seed, episode_index) for episode_index in itertools.count())
        self.action_space = gymnasium.spaces.Box(-1, 1, half_range.shape, np.float32)
        shape = (len(mixed_policy.rollout_config.sensors),)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float64)

    def _get_observation(self) -> Array:
        return np.nan_to_num(self._mixed_policy.observation).clip(-1e30, 1e30)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        self._mixed_policy.stepper.reset(*next(self._episode_seeds))
        return self._get_observation(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        stepper = self._mixed_policy.stepper
        stepper.set_holes(self._center + self._half_range * action)
        reward = float(
            np.clip(
                stepper.run_steps(self._mixed_policy.rollout_config.action_repeat)[1], -1e30, 1e30
            )
        )
        return self._get_observation(), reward, stepper.is_terminated, stepper.is_truncated, {}


def preload_optimizer() -> None:
    """Trigger the lazy imports of torch's first optimizer, so that forked tasks inherit them."""
    torch.optim.Adam([torch.zeros(1)])


def train_residual_actor(
    mixed_policy: MixedPolicy,
    center: Array,
    half_range: Array,
    options: ProjectionOptions,
    seed: int,
) -> NumpyActor:
    """Train an actor whose outputs start at `center` and stay within `half_range` of it."""
    env = VecNormalize(
        DummyVecEnv([lambda: _ResidualEnv(mixed_policy, center, half_range, seed)]),
        clip_obs=_OBSERVATION_CLIP,
        gamma=options.discount,
    )
    noise_std = np.full(len(half_range), options.noise)
    with seed_global_rngs(seed):
        model = getattr(stable_baselines3, options.learner.upper())(
            "MlpPolicy",
            env,
            learning_rate=options.rate,
            buffer_size=options.decisions,
            learning_starts=0,
            batch_size=128,
            tau=0.01,
            gamma=options.discount,
            train_freq=8,
            gradient_steps=4,
            n_steps=3,
            action_noise=OrnsteinUhlenbeckActionNoise(0 * noise_std, noise_std, theta=0.1, dt=0.2),
            policy_kwargs={"net_arch": _HIDDEN_SIZES, "optimizer_kwargs": {"fused": True}},
            device="cpu",
        )
        for actor in (model.actor, model.actor_target):
            for weights in actor.mu[-2].state_dict().values():
                weights.zero_()
        model.set_logger(Logger(None, []))
        # The first tenth of the steps only fills the replay buffer, by exploring near the program.
        model.gradient_steps = 0
        model.learn(options.decisions // 10, log_interval=None)
        model.gradient_steps = 4
        model.learn(options.decisions * 9 // 10, log_interval=None, reset_num_timesteps=False)
    arrays = [tensor.numpy().astype(float).T for tensor in model.actor.state_dict().values()]
    observation_stats: Any = env.obs_rms
    layers = list(zip(arrays[::2], arrays[1::2], strict=True))
    return NumpyActor(
        observation_stats.mean,
        np.sqrt(observation_stats.var + env.epsilon),
        layers,
        center,
        half_range,
    )
