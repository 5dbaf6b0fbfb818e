"""Adapts a user-supplied policy as a teacher for imitation learning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from progverify.domains.intervals import Array
from progverify.errors import InputError, ProgverifyError
from progverify.learn.sb3_models import predict_actions, require_normalizer
from progverify.syntax.typed import Action
from progverify.transforms.clamps import ActionChannel


class TeacherPolicy:
    """`policy` takes a vector of the sensors, and returns the actions in order or by name.

    A stable-baselines3 model is queried for its deterministic actions, on observations that are
    normalized by its `VecNormalize` if it has one.
    """

    def __init__(self, policy: Any, actions: list[Action], channels: list[ActionChannel]) -> None:
        if not (hasattr(policy, "predict") or callable(policy)):
            hint = "it can be given only in Python"
            raise InputError("a teacher is a function, or a stable-baselines3 model", hint=hint)
        if isinstance(policy, BaseAlgorithm):
            require_normalizer(policy, "the teacher")
        self._policy, self._actions = policy, actions
        # The sign (1, -1 or 0) with which each action contributes to each channel.
        self._channel_signs = np.array(
            [
                [
                    (action in channel.actions[:1]) - (action in channel.actions[1:])
                    for channel in channels
                ]
                for action in actions
            ]
        )

    def _parse_actions(self, output: Any) -> list[float]:
        names = [action.symbol.name for action in self._actions]
        values: list[Any] = (
            [output.get(name) for name in names]
            if isinstance(output, Mapping)
            else np.ravel(output).tolist()
        )
        try:
            row = [
                float(action.symbol.type.members.index(value) if isinstance(value, str) else value)
                for action, value in zip(self._actions, values, strict=True)
            ]
        except TypeError, ValueError:
            row = [np.nan]
        if not np.isfinite(row).all():
            raise InputError(
                f"the teacher returned {output!r}", hint=f"the actions are {', '.join(names)}"
            )
        return row

    def __call__(self, sensors: Array) -> Array:
        try:
            if hasattr(self._policy, "predict"):
                outputs = predict_actions(self._policy, sensors)
            else:
                outputs = [self._policy(row.copy()) for row in sensors]
        except ProgverifyError:
            raise
        except Exception as error:
            raise InputError(f"the teacher failed: {type(error).__name__}: {error}") from None
        limits = np.array([action.limits or (-np.inf, np.inf) for action in self._actions]).T
        return (
            np.array([self._parse_actions(output) for output in outputs]).clip(*limits)
            @ self._channel_signs
        )
