"""Optimizes a `probability` or an `expected return` in a grid world."""

from progverify.synth.cegis import StopReason
from progverify.synth.grid.annealing_search import AnnealingSearch
from progverify.synth.grid.evaluator import GridCandidate
from progverify.synth.queries.bound_tightening import MIN_STALLED_ROUNDS, STALLED_ROUND_FACTOR

# Rounds without improvement after which a probability of 1 is final. They shorten the policy.
_CERTAIN_STALLED_ROUNDS = 4


class GridMeanSearch(AnnealingSearch):
    def _check_convergence(
        self, incumbent: GridCandidate, stalled_rounds: int
    ) -> StopReason | None:
        assert self.config.mean_query is not None
        if self.config.mean_query.event and incumbent.mean_return >= 1:
            max_rounds = _CERTAIN_STALLED_ROUNDS
        else:
            max_rounds = MIN_STALLED_ROUNDS + STALLED_ROUND_FACTOR * self._last_improvement_round
        return StopReason.RETURN_CONVERGED if stalled_rounds >= max_rounds else None

    def _get_proved_candidate(self) -> GridCandidate | None:
        """Only the incumbent is certain to have been scored exactly."""
        return self.incumbent
