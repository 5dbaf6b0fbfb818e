"""Scores a candidate policy exactly, in this process, where its model is small."""

from progverify.check.errors import EvidenceRejectedError
from progverify.check.probability_values import ValueEncloser
from progverify.domains.exact import approximate_float
from progverify.floating_point import use_default_mode
from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem


@use_default_mode()
def compute_exact_score(
    problem: PlantProblem | GridProblem, event: Property | None, max_states: int = 100_000
) -> float | None:
    """Return the probability of `event`, or the expected return if it is None.

    Return None if a model has more than `max_states` states, or a fault leaves no value.
    """
    try:
        encloser = ValueEncloser(problem, event, max_states, prefers_exact=False)
    except EvidenceRejectedError:
        return None
    enclosure = encloser.compute_enclosure()
    return approximate_float((enclosure.lower + enclosure.upper) / 2)
