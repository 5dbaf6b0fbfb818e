"""Scores a synthesized policy and its stages on fresh episodes, within a deadline."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from progverify.api.run import run
from progverify.errors import InputError, WorkerExitError
from progverify.results import Score, Stage
from progverify.synth.interrupts import InterruptHandler
from progverify.synth.search import SearchBudget, StageResults, SynthesisConfig
from progverify.typecheck.loading import Policy

_STAGE_EPISODE_COUNT = 200
# Bounds on the factor between one episode count and the next. Each run starts again from the
# first episode, so a large factor repeats little work and a small one loses little at a timeout.
_MIN_GROWTH, _MAX_GROWTH = 4, 32
# The fraction of the remaining time that the next run is sized for.
_TIME_FRACTION = 0.7


class FinalScorer:
    """All its scores share the deadline of `budget`. An interrupt ends the scoring."""

    def __init__(
        self, config: SynthesisConfig, budget: SearchBudget, interrupts: InterruptHandler
    ) -> None:
        self._config, self._budget, self._interrupts = config, budget, interrupts

    def score_policy(self, policy: Policy, episode_count: int) -> Score | None:
        """The score on as many of the first `episode_count` episodes as end by the deadline.

        Returns None if no episode ends in time, or if an episode has a fault.
        """
        if self._budget.remaining_seconds <= 0:
            return None
        from progverify.synth.deadlines import iterate_in_child

        score = None
        scores = iterate_in_child(
            partial(self._iterate_scores, policy, episode_count), self._budget
        )
        try:
            with (
                suppress(TimeoutError, WorkerExitError),
                closing(scores),
                self._interrupts.enable(),
            ):
                for larger_score in scores:
                    score = larger_score
        except KeyboardInterrupt:
            self._budget.deadline = time.monotonic()
        except InputError:
            return None
        return score

    def _iterate_scores(self, policy: Policy, max_episode_count: int) -> Iterator[Score]:
        """Scores on increasing episode counts, up to `max_episode_count`."""
        config, episode_count = self._config, 1
        while True:
            start_time = time.monotonic()
            yield run(
                config.spec,
                policy,
                episodes=episode_count,
                seed=config.seed,
                jobs=config.core_count,
            )
            if episode_count == max_episode_count:
                return
            growth = (
                _TIME_FRACTION * self._budget.remaining_seconds / (time.monotonic() - start_time)
            )
            growth = min(max(growth, _MIN_GROWTH), _MAX_GROWTH)
            episode_count = min(int(episode_count * growth), max_episode_count)

    def score_stages(self, stages: StageResults, episode_count: int) -> dict[str, Stage]:
        """A `Stage` has no episode count, so one that is not scored in full is omitted."""
        scored_stages, episode_count = {}, min(episode_count, _STAGE_EPISODE_COUNT)
        for name, stage in stages.items():
            if isinstance(stage, dict):
                scored_stages[name] = Stage(**stage)
                continue
            policy = Policy(f"<{name}>", stage)
            score = self.score_policy(policy, episode_count)
            if score is not None and score.episodes == episode_count:
                scored_stages[name] = Stage(score.mean_return, score.mean_progress, policy=policy)
        return scored_stages
