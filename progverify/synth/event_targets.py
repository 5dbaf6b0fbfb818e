"""What a search requires of the events of probability bounds, and of an optimized `probability`."""

import math
from dataclasses import dataclass

from progverify.syntax.typed import PlantProblem, ProbabilityBound, Property
from progverify.syntax.typed_world import GridProblem
from progverify.synth.search import SynthesisConfig

# An exact score is a float64, so it may miss a threshold that it equals by this much.
_ROUNDING_ERROR = 1e-12
# After a candidate passes the suite but not a larger sample: the factor on the allowed failures.
_FAILURE_RATE_FACTOR = 0.85


@dataclass
class EventTarget:
    """A run succeeds if it has the event and `is_desired`, or has neither.

    `min_probability` and `required_frequency` are None for the objective.
    """

    name: str
    is_desired: bool
    min_probability: float | None = None
    # The success rate that the suite's episodes must show. It grows with each failed check.
    required_frequency: float | None = None

    def orient_probability(self, event_probability: float) -> float:
        """Convert the probability of the event to that of success."""
        return event_probability if self.is_desired else 1 - event_probability

    def raise_required_frequency(self) -> None:
        assert self.required_frequency is not None
        self.required_frequency = 1 - (1 - self.required_frequency) * _FAILURE_RATE_FACTOR


def list_events(problem: PlantProblem | GridProblem) -> list[Property]:
    """The events of the probability bounds, and then those of the queries."""
    query_events = [query.event for query in problem.queries if query.event]
    return [bound.event for bound in problem.probability_bounds] + query_events


def _create_bound_target(bound: ProbabilityBound) -> EventTarget:
    target = EventTarget(bound.name, bound.comparison.startswith(">"))
    threshold = target.orient_probability(float(bound.threshold))
    slack = math.copysign(_ROUNDING_ERROR, -1 if bound.comparison.endswith("=") else 1)
    target.min_probability = target.required_frequency = threshold + slack
    return target


def create_event_targets(
    problem: PlantProblem | GridProblem, config: SynthesisConfig
) -> list[EventTarget]:
    targets = list(map(_create_bound_target, problem.probability_bounds))
    if config.mean_query and config.mean_query.event:
        targets.append(EventTarget(config.mean_query.name, not config.minimizes_mean))
    return targets
