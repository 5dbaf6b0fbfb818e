"""Rollouts of a program, a network, or the sum of the two."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.learn.propel.shadow_policy import build_shadow_policy
from progverify.runner.plant.stepper import PlantStepper
from progverify.simulators.lap_statistics import compute_lap_statistics
from progverify.syntax import nodes
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Symbol
from progverify.synth.plant.sketch import Sketch
from progverify.transforms.clamps import Clamp
from progverify.transforms.holes import ValuedHole
from progverify.typecheck.loading import Spec

# Maps rows of sensor values to rows of offsets, one offset per channel.
ResidualPolicy = Callable[[Array], Array]
# These prefixes contain a space, so they cannot collide with a name in source text.
_SHADOW_PREFIX, _RECORD_PREFIX = "shadow ", "record "


@dataclass(frozen=True)
class RolloutConfig:
    """The environment of a rollout. A network's output is held for `action_repeat` steps."""

    spec: Spec
    clamp: Clamp
    sensors: Sequence[Symbol]
    horizon: int
    action_repeat: int
    # The names of the `sensors` that a fitted program must not read.
    hidden_names: frozenset[str] = frozenset()

    @property
    def limits(self) -> Array:
        """The lower bounds (row 0) and upper bounds (row 1) of the channels."""
        return np.array(
            [channel.limits or (-np.inf, np.inf) for channel in self.clamp.channels], float
        ).T

    @property
    def half_ranges(self) -> Array:
        """Half of each channel's range, or 1 if it is unbounded."""
        return np.nan_to_num(np.ptp(self.limits, axis=0) / 2, posinf=1.0)


@dataclass(frozen=True)
class Rollout:
    """One episode: the sensors and the base program's channel values, indexed by step."""

    sensors: Array
    base_actions: Array
    total_reward: float
    final_row: Array


class MixedPolicy:
    """Runs the `base` program with a residual added to each channel, followed by the clamp.

    If `student` is given, it acts instead, and the outputs of `base` are only recorded. If `base`
    is None, its outputs are 0.
    """

    def __init__(
        self,
        rollout_config: RolloutConfig,
        base: nodes.Controller | None,
        student: nodes.Controller | None = None,
    ) -> None:
        self.rollout_config, clamp = rollout_config, rollout_config.clamp
        statements, actions = (
            build_shadow_policy(rollout_config.spec, base, _SHADOW_PREFIX) if base else ([], {})
        )
        values = {
            channel: channel.encode_actions(actions) if base else nodes.Real(0.0)
            for channel in clamp.channels
        }
        for channel, value in values.items():
            name = _RECORD_PREFIX + channel.name
            statements += (nodes.Memory(name, REAL, nodes.Real(0.0)), nodes.Update(name, value))
        assignments = (
            clamp.assign_channel(channel, nodes.Chain((value, ValuedHole()), ("+",)))
            for channel, value in values.items()
        )
        acting_policy = student or clamp.wrap_statements(assignments)
        sketch = Sketch(
            rollout_config.spec, nodes.Controller((*statements, *acting_policy.statements))
        )
        self.stepper = PlantStepper(sketch.problem, sketch.values, rollout_config.horizon)
        displayed_symbols = sketch.problem.displayed_symbols
        column_indices = {symbol.name: index for index, symbol in enumerate(displayed_symbols)}
        self._sensor_columns = [column_indices[sensor.name] for sensor in rollout_config.sensors]
        self._base_action_columns = [
            column_indices[_RECORD_PREFIX + channel.name] for channel in clamp.channels
        ]

    @property
    def observation(self) -> Array:
        return self.stepper.current_row[self._sensor_columns]

    def run_rollout(
        self, residual: ResidualPolicy | None, seed: int, episode_index: int
    ) -> Rollout:
        stepper, segments = self.stepper, list[Array]()
        stepper.reset(seed, episode_index)
        while not stepper.is_over:
            if residual:
                stepper.set_holes(residual(self.observation[None])[0])
            segments.append(
                stepper.run_steps(
                    self.rollout_config.action_repeat if residual else stepper.horizon
                )[0]
            )
        # A memory variable holds the value that was assigned in the previous step.
        rows = np.concatenate([*segments, stepper.current_row[None]])
        return Rollout(
            rows[:-1, self._sensor_columns],
            rows[1:, self._base_action_columns],
            stepper.total_reward,
            rows[-1],
        )

    def compute_score(
        self, residual: ResidualPolicy | None, seed: int, episode_count: int
    ) -> dict[str, Any]:
        rollouts = [
            self.run_rollout(residual, seed, episode_index)
            for episode_index in range(episode_count)
        ]
        lap_statistics = compute_lap_statistics(
            self.stepper.problem, np.array([rollout.final_row for rollout in rollouts])
        )
        return {
            "mean_return": float(np.mean([rollout.total_reward for rollout in rollouts])),
            **lap_statistics,
        }
