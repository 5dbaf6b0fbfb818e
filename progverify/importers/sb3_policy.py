"""Reads the deterministic policy of a stable-baselines3 model, with its `VecNormalize`."""

import math
from itertools import accumulate, pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnvWrapper

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.importers.library_classes import identify_class
from progverify.importers.network import (
    Decision,
    Input,
    Network,
    Vector,
    apply_clip,
    apply_elementwise,
    apply_standardization,
    select_elements,
)
from progverify.importers.torch_layers import apply_layers, list_layers, reject_hooks
from progverify.learn.sb3_models import predict_actions, require_normalizer

_ALGORITHMS = ("PPO", "A2C", "DQN", "SAC", "TD3", "DDPG")
_POLICIES = ("ActorCriticPolicy", "DQNPolicy", "SACPolicy", "TD3Policy")
_VECTOR_WRAPPERS = ("VecNormalize", "VecMonitor", "VecCheckNan", "VecVideoRecorder")
# These pass on observations and actions unchanged.
_TRANSPARENT_WRAPPERS = (
    *(gymnasium.Wrapper, gymnasium.RewardWrapper, Monitor, wrappers.TimeLimit),
    *(wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics),
    *(wrappers.NormalizeReward, wrappers.RecordVideo, wrappers.RenderCollection),
    wrappers.HumanRendering,
)
_DISTRIBUTIONS = tuple(
    f"{name}Distribution"
    for name in (
        *("DiagGaussian", "SquashedDiagGaussian", "StateDependentNoise"),
        *("Categorical", "MultiCategorical", "Bernoulli"),
    )
)


def _identify_class(component: object, *supported_names: str) -> str:
    return identify_class(component, "stable_baselines3", supported_names)


def _check_wrappers(model: BaseAlgorithm) -> None:
    """Reject a wrapper that transforms observations or actions, other than one `VecNormalize`."""
    environment, names = model.env, []
    while isinstance(environment, VecEnvWrapper):
        names.append(_identify_class(environment, *_VECTOR_WRAPPERS))
        environment = environment.venv
    if names.count("VecNormalize") > 1:
        raise InputError("the model's environment has more than one `VecNormalize`")
    if environment is not None:
        hint = (
            "its wrappers cannot be inspected; save the model, and load it with an `env` that is "
            "a DummyVecEnv, inside its VecNormalize if it has one"
        )
        identify_class(environment, "stable_baselines3", ("DummyVecEnv",), hint)
    for wrapper in getattr(environment, "envs", ()):
        _check_gymnasium_wrappers(wrapper)


def _check_gymnasium_wrappers(wrapper: object) -> None:
    """Only `step` and `reset` can change an observation or an action."""
    while isinstance(wrapper, gymnasium.Wrapper):
        if not all(
            getattr(getattr(wrapper, name), "__func__", None)
            in [getattr(cls, name) for cls in _TRANSPARENT_WRAPPERS]
            for name in ("step", "reset")
        ):
            raise InputError(
                f"the model's environment has the wrapper `{type(wrapper).__name__}`, "
                "which may change observations or actions",
                hint="if the spec's sensors and actions are those of the wrapped environment, "
                "pass `model.policy`",
            )
        wrapper = wrapper.env


def _normalize_observation(source: Vector, normalizer: Any) -> Vector:
    if normalizer is None or not normalizer.norm_obs:
        return source
    _identify_class(normalizer, "VecNormalize")
    statistics = normalizer.obs_rms
    scaled = apply_standardization(source, statistics.mean, statistics.var, normalizer.epsilon)
    return apply_clip(scaled, -normalizer.clip_obs, normalizer.clip_obs)


def _apply_actor(policy: Any, source: Vector) -> Vector:
    """The mode of the action distribution, or else the scores of the discrete actions."""
    match _identify_class(policy, *_POLICIES):
        case "ActorCriticPolicy":
            _identify_class(policy.mlp_extractor, "MlpExtractor")
            actor, extractor = policy, policy.pi_features_extractor
            modules = [policy.mlp_extractor.policy_net, policy.action_net]
        case "DQNPolicy":
            _identify_class(actor := policy.q_net, "QNetwork")
            extractor, modules = actor.features_extractor, [actor.q_net]
        case name:
            _identify_class(actor := policy.actor, "Actor")
            extractor = actor.features_extractor
            modules = [actor.latent_pi, actor.mu] if name == "SACPolicy" else [actor.mu]
    _identify_class(extractor, "FlattenExtractor")
    reject_hooks(policy)
    output = apply_layers(source, list_layers(extractor.flatten, *modules))
    if (distribution := getattr(actor, "action_dist", None)) is not None and (
        _identify_class(distribution, *_DISTRIBUTIONS).startswith("Squashed")
        or getattr(distribution, "bijector", None) is not None
    ):
        return apply_elementwise("tanh", output)
    return output


def _convert_to_actions(policy: Any, output: Vector) -> Vector | tuple[Decision, ...]:
    match space := policy.action_space:
        case spaces.Box() if policy.squash_output:
            shifted = apply_elementwise("+", output, 1.0)
            scaled = apply_elementwise("*", shifted, (space.high - space.low) / 2)
            return apply_elementwise("+", scaled, space.low)
        case spaces.Box():
            return apply_clip(output, space.low, space.high)
        case spaces.Discrete() if space.start == 0:
            return (Decision(output),)
        case spaces.MultiDiscrete() if not space.start.any():
            offsets = accumulate(space.nvec.ravel().tolist(), initial=0)
            return tuple(
                Decision(select_elements([output], range(*bounds))) for bounds in pairwise(offsets)
            )
        case spaces.MultiBinary():
            return tuple(
                Decision(select_elements([output], [index]), threshold=0.0)
                for index in range(output.size)
            )
    raise InputError(f"the action space {space} cannot be imported")


def read_sb3_network(model: Any) -> Network:
    """`model` is an algorithm, or a policy alone, which has no normalization."""
    policy, normalizer = model, None
    if isinstance(model, BaseAlgorithm):
        _identify_class(model, *_ALGORITHMS)
        _check_wrappers(model)
        require_normalizer(model, "the model")
        policy, normalizer = model.policy, model.get_vec_normalize_env()
    _identify_class(policy, *_POLICIES)
    space = policy.observation_space
    if not isinstance(space, spaces.Box) or is_image_space(space):
        raise InputError(
            f"the observation space {space} cannot be imported",
            hint="it must be a Box that is not an image",
        )
    source = Input(math.prod(space.shape))
    output = _apply_actor(policy, _normalize_observation(source, normalizer))

    def predict_rows(rows: Array) -> Any:
        try:
            return predict_actions(model, rows, np.float64)
        except (RuntimeError, ValueError) as error:
            message = f"the import cannot be checked, because `predict` fails: {error}"
            raise InputError(message) from None

    return Network(
        source,
        _convert_to_actions(policy, output),
        predict_rows,
        f"`predict(deterministic=True)` in float32, {'after' if normalizer else 'without'} "
        "VecNormalize",
        float(np.finfo(np.float32).eps),
    )
