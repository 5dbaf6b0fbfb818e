"""Resolves the nondeterministic choices of a run."""

from collections.abc import Callable, Iterable

# Given the number of outcomes and a feasibility predicate, returns a feasible outcome's index.
Chooser = Callable[[int, Callable[[int], bool]], int]


class NoOutcomeError(Exception):
    """A choice has no feasible outcome."""


class ScriptMismatchError(Exception):
    """The scripted outcomes are exhausted, or the next one is infeasible."""


class ScriptedChooser:
    """A `Chooser` that returns `outcomes` in order.

    `branching_count` counts the choices that had more than one feasible outcome.
    """

    def __init__(self, outcomes: Iterable[int]) -> None:
        self._outcomes = iter(outcomes)
        self.consumed_count = self.branching_count = 0

    def __call__(self, outcome_count: int, is_feasible: Callable[[int], bool]) -> int:
        outcome = next(self._outcomes, None)
        if isinstance(outcome, int) and 0 <= outcome < outcome_count and is_feasible(outcome):
            self.consumed_count += 1
            if any(is_feasible(other) for other in range(outcome_count) if other != outcome):
                self.branching_count += 1
            return outcome
        if any(map(is_feasible, range(outcome_count))):
            raise ScriptMismatchError
        raise NoOutcomeError
