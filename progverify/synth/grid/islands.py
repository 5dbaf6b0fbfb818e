"""An island: one simulated annealing chain, with its own episodes and hyperparameters."""

import math
import random
from typing import NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.rng import create_stream
from progverify.synth.grid.compiled import annealing, evaluation
from progverify.synth.grid.compiled.evaluation import (
    GAIN,
    LOSS,
    SATISFIED_COUNT,
    VIOLATED_COUNT,
    WORK,
)
from progverify.synth.grid.evaluator import GenomeEvaluator, GridCandidate, compute_returns
from progverify.synth.grid.search_space import Genome, pack_genome, unpack_genome


class _SamplingRanges(NamedTuple):
    """Each island samples its hyperparameters, as no single choice suits every task."""

    temperature: tuple[float, float] = (0.001, 0.025)
    calls_per_cell: tuple[float, float] = (2.0, 24.0)
    # A multiple of the temperature. With a lower penalty, programs accumulate dead statements.
    size_penalty: tuple[float, float] = (0.4, 2.5)
    episode_count: tuple[float, float] = (8, 40)


# A graph keeps only its reachable nodes, so it needs a lower penalty.
_GRAPH_SIZE_PENALTY_RANGE = (0.03, 0.5)
# Stochastic episodes are more informative, so fewer suffice.
_STOCHASTIC_EPISODE_COUNT_RANGE = (2, 8)
# Cached episodes are cheap. If actions write no grid, many statements have no effect, and a long
# program can overfit a few episodes with them.
_CACHED_RANGES = _SamplingRanges(
    temperature=(0.003, 0.012), size_penalty=(1.2, 3.0), episode_count=(32, 80)
)
# The calls in one round (about 20 ms), and the calls above which an episode counts as long.
_CALLS_PER_ROUND, _LONG_EPISODE_CALLS = 1_500_000, 1_200


class AnnealingConfig(NamedTuple):
    # As fractions of the score: the typical accepted decrease, and the penalty per unit of size.
    temperature: float
    size_penalty: float
    # The calls per grid cell without a reward after which a run is aborted.
    max_calls_per_cell: float
    # The score for each satisfied property.
    property_bonus: float
    # Whether to accept only policies that do not navigate by cells that they write.
    is_restricted: bool
    # The weight of the losses; and 1 if they include projected costs and property violations.
    loss_weight: float = 0.0
    violation_weight: float = 0.0


class PolicyRestriction(NamedTuple):
    """Restrictions to policies that tend to have simple proofs."""

    # Mutable grids are never read. Otherwise they may be read to guard a single write.
    ignores_mutable_grids: bool
    # No action may crash, so correctness cannot depend on the effect of a blocked move.
    forbids_crashes: bool


class _ChainState(NamedTuple):
    current: Array
    best: Array
    episodes: Array
    scores: Array
    rng_state: Array


class Island:
    def __init__(self, evaluator: GenomeEvaluator, seed: int) -> None:
        self.evaluator, self.rng = evaluator, random.Random(seed)
        self._rng_state = create_stream() + np.uint64(self.rng.getrandbits(63))
        # Rounds since the last restart, and since the last improvement.
        self.age = self.stalled_rounds = 0

    def _sample_log_uniform(self, bounds: tuple[float, float]) -> float:
        return bounds[0] * (bounds[1] / bounds[0]) ** self.rng.random()

    def restart_chain(
        self,
        genome: Genome,
        property_bonus: float,
        uses_full_penalty: bool,
        restriction: PolicyRestriction | None,
        hard_episodes: list[int],
    ) -> None:
        suite = self.evaluator.suite
        self._current_genome, self._best_score = genome, -math.inf
        self._layout = self.evaluator.space.layout
        self._forbids_crashes = restriction is not None and restriction.forbids_crashes
        if restriction and restriction.ignores_mutable_grids:
            is_perception = (
                np.arange(len(self._layout.touches_mutable_grid)) >= self._layout.action_count
            )
            self._layout = self._layout._replace(
                touches_mutable_grid=self._layout.touches_mutable_grid * is_perception
            )
        self.age = self.stalled_rounds = 0
        ranges = _CACHED_RANGES if self.evaluator.uses_cache else _SamplingRanges()
        temperature = self._sample_log_uniform(ranges.temperature) / (4 if uses_full_penalty else 1)
        self.annealing_config = AnnealingConfig(
            temperature=temperature,
            size_penalty=temperature
            * (2 if restriction else 1)
            * self._sample_log_uniform(
                _GRAPH_SIZE_PENALTY_RANGE if self._layout.is_graph else ranges.size_penalty
            ),
            max_calls_per_cell=self._sample_log_uniform(ranges.calls_per_cell),
            property_bonus=property_bonus,
            is_restricted=restriction is not None,
            loss_weight=float(uses_full_penalty),
            violation_weight=float(uses_full_penalty),
        )
        self._episode_count = min(
            round(
                self._sample_log_uniform(
                    _STOCHASTIC_EPISODE_COUNT_RANGE if suite.is_stochastic else ranges.episode_count
                )
            ),
            len(suite),
        )
        self.episodes = self._sample_episodes(self._episode_count)
        for episode in hard_episodes[-self._episode_count // 2 :]:
            self.prioritize_episode(episode)

    def _sample_episodes(self, count: int) -> list[int]:
        """Sample scored episodes. An unscored one is added only when a candidate fails it."""
        scored_episodes = self.evaluator.suite.scored_episodes
        return self.rng.sample(scored_episodes, min(count, len(scored_episodes)))

    def prioritize_episode(self, episode: int) -> None:
        """Move `episode` to the front. If the list is full, drop the least discriminating one."""
        self.episodes = [
            episode,
            *(other_episode for other_episode in self.episodes if other_episode != episode),
        ][: self._episode_count]

    def run_round(self, max_candidates: int, stop_flag: Array) -> tuple[int, Genome]:
        """Try at most `max_candidates` genomes. Returns the number tried and the best genome."""
        evaluator, episodes = self.evaluator, np.array(self.episodes)
        current, best = (
            pack_genome(self._current_genome, evaluator.genome_capacity) for _ in range(2)
        )
        chain = _ChainState(
            current, best, episodes, np.zeros((2, 2 * len(episodes))), self._rng_state
        )
        layout, buffers = self._layout, evaluator.get_buffers(stop_flag)
        suite_arrays = (
            evaluator.suite.strict_arrays if self._forbids_crashes else evaluator.suite.arrays
        )
        if suite_arrays is evaluator.suite.arrays and (
            cache := evaluator.prepare_transition_cache()
        ):
            layout, suite_arrays = cache.weight_calls(layout), cache.arrays
            buffers = buffers._replace(plan=cache.adapt_plan(buffers.plan))
        candidate_count = annealing.run_annealing(
            chain,
            self.annealing_config,
            layout,
            buffers,
            suite_arrays,
            _CALLS_PER_ROUND,
            max_candidates,
        )
        self._current_genome, self.episodes = unpack_genome(current), episodes.tolist()
        self._validate_best(unpack_genome(best), stop_flag)
        return candidate_count, unpack_genome(best)

    def _validate_best(self, genome: Genome, stop_flag: Array) -> None:
        """Run `genome` on a fresh sample of episodes, and add its worst to `self.episodes`."""
        config = self.annealing_config
        validation_episodes = self._sample_episodes(4 * self._episode_count)
        outcomes, _ = self.evaluator.run_episodes(
            genome, np.array(validation_episodes), config.max_calls_per_cell, stop_flag
        )
        gains = outcomes[:, GAIN] + config.property_bonus * outcomes[:, SATISFIED_COUNT]
        scores = (
            gains
            - config.property_bonus * outcomes[:, VIOLATED_COUNT]
            - config.loss_weight * outcomes[:, LOSS]
        )
        if (mean_calls := outcomes[:, WORK].mean()) > _LONG_EPISODE_CALLS:
            # Long episodes are more informative, so fewer suffice.
            self._episode_count = min(
                self._episode_count, math.ceil(4 * _LONG_EPISODE_CALLS / mean_calls)
            )
        self.prioritize_episode(validation_episodes[np.argmin(scores)])
        self.age, self.stalled_rounds = self.age + 1, self.stalled_rounds + 1
        if self.age == 1 or scores.mean() > self._best_score + 0.003 * abs(self._best_score):
            self._best_score, self.stalled_rounds = scores.mean(), 0
        if not config.violation_weight:
            # Losses get full weight only once they are small, or the empty policy would be optimal.
            weight = 0.25 * gains.mean() / max(outcomes[:, LOSS].mean(), 1e-12)
            self.annealing_config = config._replace(loss_weight=float(np.clip(weight, 0, 1)))

    def prioritize_worst_episode(self, candidate: GridCandidate) -> None:
        """Prioritize the smallest episode that `candidate` fails, or else a low-return outlier."""
        failed_episodes = candidate.violated_episodes
        returns = compute_returns(candidate.outcomes)
        if failed_episodes:
            lengths = self.evaluator.suite.arrays.episodes[
                failed_episodes, evaluation.MEMORY_LENGTH
            ]
            self.prioritize_episode(failed_episodes[int(np.argmin(lengths))])
        elif returns.min() < returns.mean() - 4 * returns.std():
            self.prioritize_episode(int(np.argmin(returns)))
