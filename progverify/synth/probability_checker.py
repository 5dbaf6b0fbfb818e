"""The interface through which a search of either family gets a candidate's probabilities.

Its implementation, in `probability_bounds`, dispatches to both families, so neither imports it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from progverify.syntax.parser import PolicyTree
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem

if TYPE_CHECKING:
    from progverify.synth.event_targets import EventTarget
    from progverify.synth.search import SearchBudget, SynthesisConfig


@dataclass(frozen=True)
class ExactScores:
    """Each target's success probability by name, and the expected return if it was requested."""

    probabilities: dict[str, float]
    expected_return: float | None


@dataclass(frozen=True)
class BoundCheck:
    unmet_names: list[str]
    # None if the bounds were tested by sampling.
    exact_scores: ExactScores | None


class ProbabilityChecker(Protocol):
    @property
    def is_exact(self) -> bool:
        """Whether `check_bounds` has returned a result, and never one from sampling."""

    def compute_exact_scores(
        self,
        problem: PlantProblem | GridProblem,
        targets: Iterable[EventTarget],
        includes_return: bool,
    ) -> ExactScores | None:
        """Returns None if a model is not small and finite."""

    def check_bounds(
        self,
        config: SynthesisConfig,
        budget: SearchBudget,
        tree: PolicyTree,
        targets: list[EventTarget],
        seed: int,
    ) -> BoundCheck:
        """Test `tree` in a child process. Raises `TimeoutError` at the deadline of `budget`."""
