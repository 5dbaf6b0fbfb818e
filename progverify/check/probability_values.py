"""Encloses a probability or an expected return of a finite closed loop, in either family."""

from collections.abc import Iterable, Iterator

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.markov.analysis import iter_enclosures
from progverify.check.explicit.markov.bounded import ZeroDurationCycleError
from progverify.check.explicit.markov.chain import build_chain
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.domains.exact import PrecisionError
from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem

WeightedModels = Iterable[tuple[fmpq, ExplicitModel]]

# A stated interval is three times as wide as its enclosure, and should be narrower than 1e-9.
_TARGET_WIDTH = fmpq(3, 10**10)
# Chains stay in memory for further refinement while they have at most this many nodes in total.
# Each counts as at least the second number.
_MAX_RETAINED_NODES, _MIN_RETAINED_SIZE = 1_000_000, 1_000


def iter_models(
    problem: PlantProblem | GridProblem, event: Property | None, counts_duration: bool = False
) -> WeightedModels:
    """Yield the models of `event`, or of the return if it is None, each with its probability."""
    if isinstance(problem, GridProblem):
        from progverify.check.grid import markov_models as grid_models

        if event is None:
            return grid_models.iter_return_models(problem, counts_duration)
        return grid_models.iter_event_models(problem, event, counts_duration)
    from progverify.check.plant import markov_models as plant_models

    if event is None:
        return plant_models.iter_return_models(problem, counts_duration)
    return plant_models.iter_event_models(problem, event, counts_duration)


class ValueEncloser:
    """Encloses the probability of `event`, or the expected return if it is None.

    The constructor raises `EvidenceRejectedError` if a model has more than `max_states` states, or
    the value is not defined. `prefers_exact` is as for `iter_enclosures`.
    """

    def __init__(
        self,
        problem: PlantProblem | GridProblem,
        event: Property | None,
        max_states: int,
        prefers_exact: bool = True,
    ) -> None:
        self._is_return, self._max_states = event is None, max_states
        self._prefers_exact = prefers_exact
        # The weight and the latest enclosure of each model.
        self._terms: list[tuple[fmpq, Enclosure]] = []
        # The remaining enclosures of each model that is retained, by its index in `_terms`.
        self._refinements: dict[int, Iterator[Enclosure]] = {}
        try:
            self._solve_models(iter_models(problem, event))
        except ZeroDurationCycleError:
            self._solve_models(iter_models(problem, event, counts_duration=True))

    def _solve_models(self, models: WeightedModels) -> None:
        self._terms.clear()
        self._refinements.clear()
        retained_node_count = 0
        for weight, model in models:
            if retained_node_count > _MAX_RETAINED_NODES:
                self._refinements.clear()
            retained_node_count += max(self._solve_model(weight, model), _MIN_RETAINED_SIZE)
        weights = [weight for weight, _ in self._terms]
        if sum(weights) != 1 or min(weights) <= 0:
            raise EvidenceRejectedError("the models' weights are not a probability distribution")

    def _solve_model(self, weight: fmpq, model: ExplicitModel) -> int:
        """Add a term for `model`, and return its number of nodes."""
        try:
            graph = explore_states(model, self._max_states).graph
        except PrecisionError:
            message = "the exponent of a reward or a probability is out of range"
            raise EvidenceRejectedError(message) from None
        chain = build_chain(graph, model.condition, self._is_return)
        enclosures = iter_enclosures(chain, self._prefers_exact)
        enclosure = next(enclosures)
        while enclosure.width > _TARGET_WIDTH and (refined := next(enclosures, None)):
            enclosure = refined
        self._refinements[len(self._terms)] = enclosures
        self._terms.append((weight, enclosure))
        return graph.node_count

    def compute_enclosure(self) -> Enclosure:
        total = Enclosure(fmpq(0), fmpq(0))
        for weight, enclosure in self._terms:
            total = total.add_weighted(weight, enclosure)
        return total

    def refine_enclosure(self) -> bool:
        """Apply the next method to each model. Return False if no method is left."""
        for index, enclosures in list(self._refinements.items()):
            if enclosure := next(enclosures, None):
                self._terms[index] = self._terms[index][0], enclosure
            else:
                del self._refinements[index]
        return bool(self._refinements)
