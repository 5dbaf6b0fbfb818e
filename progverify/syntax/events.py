"""Presents the event of a `probability` as a property, which monitors and models can read."""

from dataclasses import replace

from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem


def select_event[Problem: (PlantProblem, GridProblem)](
    problem: Problem, event: Property
) -> Problem:
    """Return `problem` with `event` as its one property, and with no lemma, query or bound."""
    return replace(problem, properties=(event,), queries=(), probability_bounds=())
