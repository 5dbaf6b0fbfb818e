"""Finds the worst-case number of steps to a goal, as the longest path of a finite model."""

from collections.abc import Iterator
from contextlib import suppress

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.components import compute_components
from progverify.check.explicit.exploration import explore_states
from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.paths import compute_longest_durations
from progverify.check.explicit.violations import find_violating_run
from progverify.check.probability_values import iter_models
from progverify.prove.queries.attempts import Claim


def iter_step_counts(claim: Claim) -> Iterator[int]:
    """Yield the greatest number of steps until the goal of `claim`, an `eventually` with no bound.

    Nothing is yielded if the model is not finite, or if some run misses the goal. The result is
    only a candidate: it ignores runs of probability zero, and the params that `run` never samples.
    """
    step_count = 0
    with suppress(EvidenceRejectedError):
        for _, model in iter_models(claim.problem, claim.prop):
            graph = explore_states(model, stops_at_violation=True).graph
            if find_violating_run(graph, model.condition):
                return
            durations = compute_longest_durations(graph, compute_components(graph)[1])
            step_count = max(step_count, int(durations[ROOT]))
        yield step_count
