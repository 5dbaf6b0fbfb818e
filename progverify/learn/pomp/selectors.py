"""Selectors of the next mode: a network trained by PPO, or a user-defined function."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from progverify.domains.intervals import Array
from progverify.errors import InputError, suggest_name
from progverify.learn.grid_task import MAX_CALLS_PER_CELL, GridTask, compute_fitness
from progverify.learn.pomp.modes import ModeSet
from progverify.learn.pomp.option_env import OptionEnv
from progverify.learn.pomp.options import SelectorOptions
from progverify.learn.ppo import BatchedVecEnv, PpoLearner
from progverify.learn.vector_env import CallLimits
from progverify.runner.grid import kernel
from progverify.syntax.machine_nodes import START, STOP
from progverify.synth.grid.compiled.evaluation import SATISFIED_COUNT, SOLVED
from progverify.synth.search import ScoreFields

# The number of parallel environments, and of steps in each per update.
_ENV_COUNT, _ROLLOUT_STEPS = 256, 16
# Subtracted from the initial logit of `stop`; otherwise runs would end too early to learn from.
_STOP_LOGIT_PENALTY = 6.0
# The maximum number of calls charged to a run that ends unsolved, in multiples of `fuel`.
_TRUNCATION_PENALTY_FUELS = 16
# The number of evaluation episodes for a network, and for a function, which runs sequentially.
_EVALUATION_EPISODES, _MIN_EVALUATION_EPISODES = 64, 8


def _encode_observations(
    option_env: OptionEnv, observation_kind: str, history_length: int
) -> Array:
    history_one_hot = option_env.history[:, : 1 + history_length, None] == np.arange(
        len(option_env.mode_names) + 1
    )
    features = (
        option_env.vector_env.compute_features(observation_kind == "world"),
        history_one_hot.reshape(len(history_one_hot), -1),
    )
    return np.concatenate(features, axis=1, dtype=np.float32)


class _SelectorEnv(BatchedVecEnv):
    def __init__(self, option_env: OptionEnv, observation_kind: str, history_length: int) -> None:
        self._option_env, self._observation_kind, self._history_length = (
            option_env,
            observation_kind,
            history_length,
        )
        # Exponential moving averages of the fitness gain and of the calls per step.
        self._mean_gain_and_calls = np.zeros(2)
        super().__init__(spaces.Discrete(len(option_env.mode_names) + 1))

    def get_observations(self) -> Array:
        return _encode_observations(self._option_env, self._observation_kind, self._history_length)

    def apply_actions(self, actions: Array) -> tuple[Array, Array]:
        """Step the environment, and charge each call the mean gain per call.

        PPO discounts per step, so it would otherwise favor long modes however many calls they
        waste. A run that ends without success is also charged for some of its remaining calls.
        """
        env = self._option_env.vector_env
        fitnesses, calls = compute_fitness(env.outcomes), env.totals[:, kernel.CALLS].copy()
        self._option_env.step(actions)
        gains = compute_fitness(env.outcomes) - fitnesses
        calls = env.totals[:, kernel.CALLS] - calls
        self._mean_gain_and_calls += (
            np.array([gains.mean(), calls.mean()]) - self._mean_gain_and_calls
        ) / _ROLLOUT_STEPS
        has_failed = ~env.is_running & (env.outcomes[:, [SOLVED, SATISFIED_COUNT]] == 0).all(axis=1)
        remaining_calls = np.clip(
            env.limits.max_calls - env.totals[:, kernel.CALLS],
            0,
            _TRUNCATION_PENALTY_FUELS * env.limits.fuel,
        )
        gain_per_call = max(self._mean_gain_and_calls[0], 0) / max(self._mean_gain_and_calls[1], 1)
        return gains - gain_per_call * (
            calls + has_failed * remaining_calls
        ), self._option_env.reset_finished()


class Selector:
    """The transition function of POMP, as a network. `model` is a stable-baselines3 `PPO`."""

    def __init__(self, task: GridTask, modes: ModeSet, options: SelectorOptions, seed: int) -> None:
        self.sight = options.sight
        self.memory = options.memory
        self._training_steps = options.choices
        self.modes = modes
        limits = CallLimits(max_calls=options.calls, max_calls_per_cell=MAX_CALLS_PER_CELL)
        self._learner = PpoLearner(
            _SelectorEnv(
                OptionEnv(task, modes, _ENV_COUNT, self.memory, limits, seed),
                self.sight,
                self.memory,
            ),
            seed,
            n_steps=_ROLLOUT_STEPS,
            batch_size=_ENV_COUNT * _ROLLOUT_STEPS // 4,
            n_epochs=3,
            gamma=options.discount,
            gae_lambda=0.9,
            ent_coef=options.entropy,
            learning_rate=options.rate,
        )
        self.model = self._learner.model
        self.model.policy.action_net.state_dict()["bias"][-1] -= _STOP_LOGIT_PENALTY

    def iter_updates(self, effort: float = 1.0) -> Iterator[None]:
        """Train the network, yielding after each update."""
        for _ in range(math.ceil(effort * self._training_steps / (_ENV_COUNT * _ROLLOUT_STEPS))):
            self._learner.update_policy()
            yield

    @torch.no_grad()
    def predict_probabilities(self, option_env: OptionEnv) -> Array:
        observations = _encode_observations(option_env, self.sight, self.memory)
        expected_shape = self.model.observation_space.shape
        if (
            observations.shape[1:] != expected_shape
            or option_env.modes.policies != self.modes.policies
        ):
            raise InputError("this selector was trained for other modes or another kind of world")
        distribution: Any = self.model.policy.get_distribution(
            torch.from_numpy(observations)
        ).distribution
        return distribution.probs.numpy()


class CallableSelector:
    """Wraps a function from a state to a mode. It is called on one run at a time, start to end."""

    def __init__(self, function: Callable[[dict[str, Any]], Any]) -> None:
        self._function = function

    def predict_probabilities(self, option_env: OptionEnv) -> Array:
        (sensors,) = option_env.vector_env.read_sensors()
        names = [*option_env.mode_names, STOP]
        state = option_env.vector_env.get_named_state(0, sensors) | {
            "mode": [START, *names][option_env.history[0, 0]]
        }
        output = self._function(state)
        probabilities = np.zeros((1, len(names)))
        weights = output if isinstance(output, Mapping) else {_resolve_mode_index(output, names): 1}
        for choice, probability in weights.items():
            if not (isinstance(probability, Real) and 0 <= float(probability) < math.inf):
                raise InputError(f"the selector returned the invalid probability {probability!r}")
            probabilities[0, _resolve_mode_index(choice, names)] += float(probability)
        if not probabilities.any():
            raise InputError("the selector returned no positive probability")
        return probabilities / probabilities.sum()


def to_selector(selector: Any) -> Selector | CallableSelector:
    if not (isinstance(selector, Selector) or callable(selector)):
        hint = "it can be given only in Python"
        raise InputError("a selector is a function, or the result of `train_selector`", hint=hint)
    return selector if isinstance(selector, Selector) else CallableSelector(selector)


def _resolve_mode_index(choice: Any, names: list[str]) -> int:
    if isinstance(choice, Integral) and 0 <= int(choice) < len(names):
        return int(choice)
    if isinstance(choice, str) and choice in names:
        return names.index(choice)
    hint = (
        suggest_name(choice, names)
        if isinstance(choice, str)
        else "return a mode's name or index, or a dict of probabilities"
    )
    raise InputError(f"the selector returned {choice!r}, which is not a mode or `stop`", hint=hint)


def evaluate_selector(
    selector: Selector | CallableSelector, task: GridTask, modes: ModeSet, seed: int
) -> Generator[None, None, ScoreFields]:
    """Return the mean return and progress over full episodes. Yields periodically."""
    run_count, history_length = (
        (_EVALUATION_EPISODES, selector.memory) if isinstance(selector, Selector) else (1, 0)
    )
    option_env = OptionEnv(task, modes, run_count, history_length, CallLimits(), seed)
    totals: list[Array] = []
    while len(totals) < _MIN_EVALUATION_EPISODES:
        for step in itertools.count(1):
            if not option_env.vector_env.is_running.any():
                break
            option_env.step_sampled(selector.predict_probabilities(option_env))
            if step % 128 == 0:
                yield
        totals += list(option_env.vector_env.totals.copy())
        option_env.reset_finished()
    means = np.mean(totals, axis=0)
    return {
        "mean_return": float(means[kernel.RETURN]),
        "mean_progress": float(means[kernel.PROGRESS]),
    }
