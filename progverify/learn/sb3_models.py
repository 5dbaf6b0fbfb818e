"""Queries a stable-baselines3 model, together with its observation normalization."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from progverify.domains.intervals import Array
from progverify.errors import InputError


def _was_trained_with_normalizer(model: BaseAlgorithm) -> bool:
    """Whether the last observation of training, which `save` keeps, shows a `VecNormalize`."""
    # On-policy algorithms set this attribute only under VecNormalize; the others always do.
    if model._last_original_obs is None:
        return False
    if isinstance(model, OnPolicyAlgorithm):
        return True
    space, observation = model.observation_space, model._last_obs
    if not (isinstance(space, spaces.Box) and isinstance(observation, np.ndarray)):
        return False
    return bool(((observation < space.low) | (observation > space.high)).any())


def require_normalizer(model: BaseAlgorithm, description: str) -> None:
    """Raise `InputError` if `model` lacks the `VecNormalize` that it was trained with."""
    if model.get_vec_normalize_env() is None and _was_trained_with_normalizer(model):
        raise InputError(
            f"{description} was trained with VecNormalize, and its statistics are not attached",
            hint="attach them: model.set_env(VecNormalize.load(path, venv))",
        )


def predict_actions(model: Any, sensors: Array, dtype: type | None = None) -> Any:
    """The deterministic actions of `model` for each row of `sensors`.

    The rows are converted to `dtype`, which defaults to that of the observation space.
    """
    observations = sensors.astype(np.float32)
    space = getattr(model, "observation_space", None)
    if isinstance(space, spaces.Space):
        if space.shape is None or math.prod(space.shape) != sensors.shape[1]:
            raise InputError(
                f"the teacher's observation space is {space}, and the spec's sensor count is"
                f" {sensors.shape[1]}"
            )
        observations = sensors.reshape(len(sensors), *space.shape).astype(dtype or space.dtype)
    if isinstance(model, BaseAlgorithm) and (normalizer := model.get_vec_normalize_env()):
        observations = np.asarray(normalizer.normalize_obs(observations))
    return model.predict(observations, deterministic=True)[0]
