"""The episodes that are worst for one property, found by local search on their choices.

Sampled inputs seldom come near the worst case of a loop, whose inputs jump between their bounds in
time with its impulse response.
"""

from bisect import bisect_left
from collections import deque

import numpy as np

from progverify.domains.intervals import Array
from progverify.synth.plant.episode_suite import PlantEpisodeSuite
from progverify.synth.plant.sketch import EpisodeBatch, Sketch

_MAX_ADVERSARIAL_EPISODES, _MAX_COUNTEREXAMPLES = 6, 3
# The random corners from which a local search starts: with constant inputs, and with changing ones.
_CONSTANT_CORNER_COUNT, _SWITCHING_CORNER_COUNT = 16, 6
# A corner that `assume initially` excludes is moved towards the center by this factor, repeatedly.
_CONTRACTION_FACTOR, _MAX_CONTRACTIONS = 0.93, 24
# The transient ends where the score is within this fraction of its final value. Local search covers
# twice its length, and this many more steps.
_TRANSIENT_TOLERANCE, _STEADY_STATE_STEPS = 0.02, 100
# The number of inputs that one pass tries to change, counted back from the critical step.
_MAX_FLIPPED_INPUTS, _MAX_PASSES = 256, 2


class AdversarialEpisodes:
    """A small set of episodes for monitor `index` of `suite`, which follows the best candidate."""

    def __init__(
        self, suite: PlantEpisodeSuite, sketch: Sketch, index: int, rng: np.random.Generator
    ) -> None:
        self._suite, self._sketch, self._index, self._rng = suite, sketch, index, rng
        self._horizon = self._short_horizon = suite.get_horizon(index)
        self._start_count = len(suite.problem.start_choices)
        self._low, self._high = suite.choice_bounds.T
        # Each has a script and a horizon. The last is the worst for the latest candidate.
        self._episodes = deque[tuple[Array, int]](maxlen=_MAX_ADVERSARIAL_EPISODES)
        self._corners = list(self._sample_corners(2, 1)) if suite.is_stochastic else []

    @property
    def worst_script(self) -> Array | None:
        return self._episodes[-1][0] if self._episodes else None

    def build_batch(self) -> EpisodeBatch:
        batch = self._suite.create_batch().add_sampled_episodes([0], self._short_horizon)
        for script in self._corners:
            batch.add_scripted_episode(script, self._horizon)
        for script in self._suite.get_scripts(self._index)[-_MAX_COUNTEREXAMPLES:]:
            batch.add_scripted_episode(script, self._extend_horizon(len(script)))
        for script, horizon in self._episodes:
            batch.add_scripted_episode(script, horizon)
        return batch

    def add_worst_episodes(self, values: Array) -> None:
        """Add episodes that are locally worst for the hole values `values`."""
        if not self._suite.is_stochastic:
            return
        constant = list(self._sample_corners(_CONSTANT_CORNER_COUNT, 1))
        corner, score = self._select_worst(values, constant, self._horizon)
        self._corners = [corner]
        # Long after the transient, further steps only repeat the same steady state.
        transient_steps = self._find_critical_step(
            values, corner, score + _TRANSIENT_TOLERANCE * abs(score), self._horizon
        )
        self._short_horizon = min(2 * transient_steps + _STEADY_STATE_STEPS, self._horizon)
        results = [self._descend(values, [corner, *(script for script, _ in self._episodes)])]
        if self._suite.problem.inputs:
            corners = self._sample_corners(_SWITCHING_CORNER_COUNT, self._short_horizon + 1)
            script, score = self._descend(values, list(corners))
            # The same inputs, later, leave room for earlier ones that add to their effect.
            rows = np.arange(-self._short_horizon, 1) + len(script) - 1
            delayed_result = self._descend(values, [script[rows.clip(0)]])
            results.append(delayed_result if delayed_result[1] < score else (script, score))
        for script, _ in sorted(results, key=lambda result: -result[1]):
            self._episodes.append((script, self._extend_horizon(len(script))))

    def _select_worst(
        self, values: Array, scripts: list[Array], horizon: int
    ) -> tuple[Array, float]:
        scores = self._score_scripts(values, scripts, horizon)
        return scripts[scores.argmin()], float(scores.min())

    def _extend_horizon(self, step_count: int) -> int:
        """Another candidate may be worst somewhat later than the one that a script was made for."""
        if not self._suite.is_safety(self._index):
            return max(self._horizon, step_count - 1)
        return max(min(step_count * 5 // 4 + 8, self._horizon), step_count - 1)

    def _score_scripts(self, values: Array, scripts: list[Array], horizon: int) -> Array:
        batch = self._suite.create_batch()
        for script in scripts:
            batch.add_scripted_episode(script, horizon)
        return self._suite.score_episodes(self._sketch, values[None], batch, self._index)[0]

    def _sample_corners(self, count: int, row_count: int) -> Array:
        """Return `count` scripts, in opposite pairs, whose choices are at their bounds."""
        is_high = self._rng.random((count // 2, row_count, len(self._low))) < 0.5
        scripts = np.where(np.concatenate([is_high, ~is_high]), self._high, self._low)
        is_real = self._suite.is_real_choice & (np.arange(len(self._low)) < self._start_count)
        center = self._low / 2 + self._high / 2
        for _ in range(_MAX_CONTRACTIONS if self._suite.problem.start_conditions else 0):
            is_excluded = self._suite.find_excluded_starts(self._sketch, scripts[:, 0])
            contracted = center + _CONTRACTION_FACTOR * (scripts[:, 0] - center)
            scripts[:, 0] = np.where(is_excluded[:, None] & is_real, contracted, scripts[:, 0])
        return scripts

    def _find_critical_step(self, values: Array, script: Array, score: float, max_step: int) -> int:
        """Return the first horizon at which `script` scores at most `score`, or else `max_step`."""
        if not self._suite.is_safety(self._index):
            return max_step
        return bisect_left(
            range(max_step),
            True,
            key=lambda horizon: self._score_scripts(values, [script], horizon)[0] <= score,
        )

    def _descend(self, values: Array, scripts: list[Array]) -> tuple[Array, float]:
        """Flip choices of the worst of `scripts` to their other bounds while its score falls."""
        script, score = self._select_worst(values, scripts, self._short_horizon)
        input_count = len(self._low) - self._start_count
        for _ in range(_MAX_PASSES):
            horizon = self._find_critical_step(values, script, score, self._short_horizon)
            script = script[
                np.minimum(np.arange(horizon + 1 if input_count else 1), len(script) - 1)
            ]
            is_free = np.tile(self._low < self._high, (len(script), 1))
            is_free[1:, : self._start_count] = False
            is_free[: -_MAX_FLIPPED_INPUTS // max(input_count, 1), self._start_count :] = False
            flipped = np.where(script - self._low < self._high - script, self._high, self._low)
            offsets = np.flatnonzero(is_free)
            trials = [
                _copy_entries(script, flipped, offsets[[index]]) for index in range(len(offsets))
            ]
            scores = self._score_scripts(values, trials, horizon)
            if not (gain_count := int((scores < score).sum())):
                break
            # The changes that help separately are applied together, or else the best of them are.
            offsets = offsets[scores.argsort()]
            counts = [gain_count >> shift for shift in range(gain_count.bit_length())]
            trials = [_copy_entries(script, flipped, offsets[:count]) for count in counts]
            script, score = self._select_worst(values, trials, self._short_horizon)
        return script, score


def _copy_entries(script: Array, source: Array, offsets: Array) -> Array:
    """Return `script` with the entries of `source` at the flat `offsets`."""
    result = script.copy()
    result.flat[offsets] = source.flat[offsets]
    return result
