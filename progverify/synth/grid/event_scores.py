"""Scores genomes against the probability bounds of a grid world, and for an optimized mean."""

import hashlib
import math
import random
from dataclasses import replace

import numpy as np
from flint import fmpq

from progverify.check.explicit.markov.loading import load_markov_kernels
from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.syntax.parser import PolicyTree
from progverify.syntax.typed import ProbabilityBound
from progverify.syntax.typed_world import GridProblem
from progverify.synth.event_targets import create_event_targets
from progverify.synth.grid.compiled import evaluation
from progverify.synth.grid.episode_suite import GridEpisodeSuite
from progverify.synth.grid.evaluator import GenomeEvaluator, GridCandidate
from progverify.synth.grid.search_space import Genome, SearchSpace
from progverify.synth.probability_checker import BoundCheck, ExactScores
from progverify.synth.search import SearchBudget, SynthesisConfig

# A frequency may be this many standard errors too low, as an exact score may still meet the bound.
# Each candidate that then does not multiplies the number by the factor.
_INITIAL_TOLERANCE, _TOLERANCE_FACTOR = 2.0, 0.9
_FAILURE_PENALTY = 0.01
# A frequency needs this many times more episodes than a suite has otherwise.
EVENT_SAMPLE_FACTOR = 6
# The range of the Lagrange multiplier of the events, relative to the bonus for a property.
_MULTIPLIER_RANGE = (0.25, 32.0)


def add_objective_bound(problem: GridProblem, config: SynthesisConfig) -> GridProblem:
    """Append a trivial bound on the event of an optimized `probability`, to have it monitored."""
    for query in problem.queries:
        if query.event and query.syntax == config.mean_query:
            comparison, threshold = ("<=", 1) if config.minimizes_mean else (">=", 0)
            syntax = nodes.ProbabilityBound(
                query.name, query.event.syntax, comparison, nodes.Integer(threshold)
            )
            bound = ProbabilityBound(query.name, query.event, comparison, fmpq(threshold), syntax)
            return replace(problem, probability_bounds=(*problem.probability_bounds, bound))
    return problem


def _compute_digest(candidate: GridCandidate, suite: GridEpisodeSuite) -> bytes:
    """Equal digests mean equal behavior on every sampled episode."""
    outcomes = candidate.outcomes[suite.scored_episodes, : evaluation.WORK]
    return hashlib.blake2b(outcomes.tobytes()).digest()


class EventScorer:
    """With an optimized `probability`, a candidate's `mean_return` is its success probability."""

    def __init__(self, problem: GridProblem, config: SynthesisConfig) -> None:
        self.targets = create_event_targets(problem, config)
        self._config = config
        self._tolerance = _INITIAL_TOLERANCE
        # The results of the checks, by the digest of the candidate.
        self._checks: dict[bytes, BoundCheck] = {}

    @property
    def has_event_objective(self) -> bool:
        return any(target.min_probability is None for target in self.targets)

    def sample_multiplier(self, rng: random.Random) -> float:
        """Each island trades the return against the events at a rate of its own."""
        low, high = _MULTIPLIER_RANGE
        return low * (high / low) ** rng.random() if self.targets else 1.0

    def check_candidate(
        self,
        candidate: GridCandidate,
        tree: PolicyTree,
        suite: GridEpisodeSuite,
        budget: SearchBudget,
    ) -> None:
        """Check `tree`, the policy of `candidate`. The result applies to all that behave alike."""
        seed = self._config.seed + len(self._checks) + 1
        checker = self._config.get_probability_checker()
        check = checker.check_bounds(self._config, budget, tree, self.targets, seed)
        self._checks[_compute_digest(candidate, suite)] = check
        if check.unmet_names:
            self._tolerance *= _TOLERANCE_FACTOR if check.exact_scores else 0
        for target in () if check.exact_scores else self.targets:
            if target.name in check.unmet_names:
                target.raise_required_frequency()

    def adjust_candidate(self, candidate: GridCandidate, suite: GridEpisodeSuite) -> GridCandidate:
        """Account for the events, whose monitors are the last of `suite`."""
        check = self._checks.get(_compute_digest(candidate, suite))
        exact_scores = (check and check.exact_scores) or ExactScores({}, None)
        weights, violation = np.array(suite.weights), candidate.violation_rate
        masks = candidate.outcomes[:, evaluation.REACHED_MASK].astype(np.int64)
        score = exact_scores.expected_return
        first_index, sample_count = len(suite.arrays.monitors) - len(self.targets), weights.sum()
        for index, target in enumerate(self.targets, first_index):
            is_success = masks >> index % evaluation.MASK_BITS & 1
            # The evaluator counts a monitor that no episode satisfies as a violation.
            violation -= not is_success.any()
            frequency = float(weights @ is_success / max(sample_count, 1))
            if (required := target.required_frequency) is None:
                score = exact_scores.probabilities.get(target.name, frequency)
                continue
            standard_error = math.sqrt(max(required * (1 - required), 0) / max(sample_count, 1))
            is_unmet = frequency < required - self._tolerance * standard_error and sample_count
            if target.name in check.unmet_names if check else is_unmet:
                violation += _FAILURE_PENALTY + max(required - frequency, 0)
        return replace(
            candidate,
            violation_rate=round(violation, 9),
            mean_return=candidate.mean_return if score is None else round(score, 9),
        )


def create_event_scorer(problem: GridProblem, config: SynthesisConfig) -> EventScorer | None:
    """Returns None if there is no probability bound, and no mean to optimize."""
    if not (problem.probability_bounds or config.mean_query):
        return None
    load_markov_kernels()
    return EventScorer(problem, config)


class EventEvaluator(GenomeEvaluator):
    def __init__(
        self,
        space: SearchSpace,
        suite: GridEpisodeSuite,
        config: SynthesisConfig,
        scorer: EventScorer,
    ) -> None:
        super().__init__(space, suite, bool(config.demos))
        self._scorer = scorer

    def evaluate_genome(self, genome: Genome, stop_flag: Array) -> GridCandidate:
        return self._scorer.adjust_candidate(super().evaluate_genome(genome, stop_flag), self.suite)

    def is_competitive(
        self, genome: Genome, baseline: GridCandidate, ranks_by_return: bool, stop_flag: Array
    ) -> bool:
        ranks_by_return = ranks_by_return and not self._scorer.has_event_objective
        return super().is_competitive(genome, baseline, ranks_by_return, stop_flag)
