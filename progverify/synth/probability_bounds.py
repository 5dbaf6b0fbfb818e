"""Tests a candidate against the probability bounds: exactly if its model is small, or by sampling.

These results only steer the search. The final verdicts come from `verify`.
"""

import math
from collections.abc import Iterable, Iterator

from progverify.model.monitor import compile_monitor
from progverify.prove.probabilities.estimation import Estimate, SamplingConfig, estimate_probability
from progverify.prove.probabilities.samplers import create_sampler
from progverify.prove.probabilities.scoring import compute_exact_score
from progverify.syntax.parser import PolicyTree
from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem
from progverify.synth.deadlines import iterate_in_child
from progverify.synth.event_targets import EventTarget, list_events
from progverify.synth.probability_checker import BoundCheck, ExactScores
from progverify.synth.search import SearchBudget, SynthesisConfig
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck.dispatch import build_problem

# A model with more states than this takes longer to score exactly than by sampling.
_MAX_STATES = 50_000
# A bound that this many runs or steps do not support counts as unmet.
_MAX_RUNS, _MAX_SAMPLED_STEPS = 200_000, 10_000_000
_DEFAULT_CONFIDENCE = 0.99


def _is_supported(
    problem: PlantProblem | GridProblem,
    event: Property,
    target: EventTarget,
    config: SamplingConfig,
) -> bool:
    """Whether a confidence interval from a limited sample meets `target`.

    A run that is cut off counts as having a safety event, and as not having any other.
    """
    assert target.min_probability is not None
    min_probability = target.min_probability
    does_cutoff_succeed = compile_monitor(event).is_safety == target.is_desired

    def compute_success_bounds(estimate: Estimate) -> tuple[float, float]:
        lower, upper = sorted(map(target.orient_probability, (estimate.lower, estimate.upper)))
        return lower + does_cutoff_succeed * estimate.undecided_width, upper

    def is_sufficient(estimate: Estimate) -> bool:
        lower, upper = compute_success_bounds(estimate)
        sample = estimate.sample
        is_exhausted = sample.total_length > _MAX_SAMPLED_STEPS or sample.run_count > _MAX_RUNS
        return is_exhausted or not lower < min_probability <= upper

    estimate = estimate_probability(create_sampler(problem, event, math.inf), is_sufficient, config)
    return compute_success_bounds(estimate)[0] >= min_probability


class MarkovChecker:
    """A `ProbabilityChecker`."""

    def __init__(self) -> None:
        self._has_checked = self._has_sampled = False

    @property
    def is_exact(self) -> bool:
        return self._has_checked and not self._has_sampled

    def compute_exact_scores(
        self,
        problem: PlantProblem | GridProblem,
        targets: Iterable[EventTarget],
        includes_return: bool,
    ) -> ExactScores | None:
        events, probabilities = {event.name: event for event in list_events(problem)}, {}
        for target in targets:
            if (
                probability := compute_exact_score(problem, events[target.name], _MAX_STATES)
            ) is None:
                return None
            probabilities[target.name] = target.orient_probability(probability)
        expected_return = (
            compute_exact_score(problem, None, _MAX_STATES) if includes_return else None
        )
        if includes_return and expected_return is None:
            return None
        return ExactScores(probabilities, expected_return)

    def check_bounds(
        self,
        config: SynthesisConfig,
        budget: SearchBudget,
        tree: PolicyTree,
        targets: list[EventTarget],
        seed: int,
    ) -> BoundCheck:
        includes_return = bool(config.mean_query and not config.mean_query.event)
        sampling = SamplingConfig(config.confidence or _DEFAULT_CONFIDENCE, seed, config.core_count)

        def run_check() -> Iterator[BoundCheck]:
            problem = build_problem(config.spec, reparse_policy(tree))
            exact_scores = self.compute_exact_scores(problem, targets, includes_return)
            events = {event.name: event for event in list_events(problem)}
            unmet_names = [
                target.name
                for target in targets
                if target.min_probability is not None
                and not (
                    exact_scores.probabilities[target.name] >= target.min_probability
                    if exact_scores
                    else _is_supported(problem, events[target.name], target, sampling)
                )
            ]
            yield BoundCheck(unmet_names, exact_scores)

        (check,) = iterate_in_child(run_check, budget)
        self._has_checked = True
        self._has_sampled |= check.exact_scores is None
        return check
