"""Optimizes a query in a grid world, by searching again with a tighter bound as a property."""

import math
from collections.abc import Iterator
from dataclasses import replace

from progverify.syntax.nodes import QueryKind
from progverify.synth.cegis import Search, StopReason
from progverify.synth.grid.annealing_search import AnnealingSearch
from progverify.synth.queries.proved_cost import compute_proved_cost
from progverify.synth.query_properties import add_bound_property
from progverify.synth.search import SearchBudget, SearchResult, SynthesisConfig

# The search ends once a bound has had this many rounds, plus this factor times those before it.
MIN_STALLED_ROUNDS, STALLED_ROUND_FACTOR = 300, 2


class BoundTighteningSearch(Search):
    """A grid world's quantities are integers, so each bound is 1 better than the last proved."""

    def __init__(self, config: SynthesisConfig, budget: SearchBudget) -> None:
        super().__init__(config, budget)
        # The search for the current bound, and the last one that proved a policy.
        self._search = self._best_search = self._create_search(None)

    def _create_search(self, bound: float | None) -> AnnealingSearch:
        assert self.config.query is not None
        spec = add_bound_property(self.config.spec, self.config.query, bound)
        return AnnealingSearch(replace(self.config, spec=spec, query=None), self.budget)

    def iter_rounds(self) -> Iterator[StopReason | None]:
        assert self.config.query is not None
        kind, round_count, last_round = self.config.query.kind, 0, math.inf
        while True:
            for _ in self._search.iter_rounds():
                round_count += 1
                if self._search.incumbent:
                    break
                yield StopReason.RETURN_CONVERGED if round_count > last_round else None
            self._best_search = self._search
            yield None
            cost, _ = compute_proved_cost(self.config, self.budget, self.get_result().tree)
            if math.isinf(cost) or (kind is QueryKind.MAXIMUM_STEPS and not cost):
                yield StopReason.RETURN_CONVERGED
                return
            last_round = MIN_STALLED_ROUNDS + (1 + STALLED_ROUND_FACTOR) * round_count
            bound = 1 - cost if kind is QueryKind.MINIMUM else cost - 1
            self._search = self._create_search(bound)

    def verify_best(self) -> None:
        self._search.verify_best()
        if self._search.incumbent:
            self._best_search = self._search

    def get_result(self) -> SearchResult:
        """The proofs are omitted, as they are for a spec with one more property."""
        return replace(self._best_search.get_result(), proofs=None)

    def get_best_returns(self) -> tuple[float | None, float | None]:
        return self._best_search.get_best_returns()
