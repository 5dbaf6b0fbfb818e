"""Falsification by random sampling of grids, and greedy minimization of the counterexample."""

import random
from collections.abc import Mapping
from contextlib import suppress

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import GridChoices
from progverify.check.explicit.exploration import explore_states
from progverify.check.explicit.violations import find_violating_run
from progverify.check.grid.checker import CheckedGridEvidence, GridChecker
from progverify.check.grid.explicit_models import list_outcomes
from progverify.prove.grid.sampled_models import SamplingCompiler
from progverify.reference.grid.params import build_valuation


class GridSampler:
    def __init__(self, checker: GridChecker, rng: random.Random) -> None:
        self.checker, self.rng = checker, rng
        self._compiler = SamplingCompiler(checker.unbounded_obligation)

    def sample_counterexample(
        self, params: Mapping[str, int], grid_count: int, max_states: int
    ) -> CheckedGridEvidence | None:
        """`params` must be valid. `max_states` limits the states that one grid leads to."""
        checker = self.checker
        valuation = build_valuation(checker.obligation.problem.world, params)
        assert valuation is not None
        condition = checker.build_run_condition(valuation)
        for model in self._compiler.iter_models(valuation, condition, grid_count, self.rng):
            try:
                exploration = explore_states(model, max_states, stops_at_violation=True)
            except EvidenceRejectedError:
                return None
            if run := find_violating_run(exploration.graph, condition):
                with suppress(EvidenceRejectedError):
                    return checker.replay_run(GridChoices(params, list_outcomes(exploration, run)))
        return None


def minimize_chosen_cells(
    checker: GridChecker, evidence: CheckedGridEvidence, replay_budget: int = 60
) -> CheckedGridEvidence:
    """Remove chosen cells from the run of `evidence` while it still gives the same verdict.

    A subset is encoded as its size followed by its cells, so any outcome might be such a size.
    """
    index = 0
    while (
        evidence.trace
        and checker.obligation.generator.scatter_sites
        and index < len(evidence.trace.choices.outcomes)
    ):
        params, outcomes = evidence.trace.choices.params, evidence.trace.choices.outcomes
        size = outcomes[index]
        reduced_evidence = None
        for cell_index in (
            range(index + 1, index + size + 1) if index + size < len(outcomes) else ()
        ):
            replay_budget -= 1 + len(evidence.trace.steps) // 100
            if replay_budget < 0:
                return evidence
            with suppress(EvidenceRejectedError):
                reduced_outcomes = (
                    *outcomes[:index],
                    size - 1,
                    *outcomes[index + 1 : cell_index],
                    *outcomes[cell_index + 1 :],
                )
                reduced_evidence = checker.replay_run(GridChoices(params, reduced_outcomes))
                break
        if reduced_evidence is None:
            index += 1
        else:
            evidence = reduced_evidence
    return evidence
