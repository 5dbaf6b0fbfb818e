"""The default search for a controller. With discrete sensors and actions, it plans a table."""

import time
from collections.abc import Iterator
from functools import partial

from progverify.check.explicit.markov.loading import load_markov_kernels
from progverify.check.verdicts import Verdict
from progverify.synth.cegis import StopReason
from progverify.synth.plant.episode_suite import EVALUATION_STEPS
from progverify.synth.plant.evolution import IslandState
from progverify.synth.plant.exact_scores import has_finite_model
from progverify.synth.plant.objective import PlantCandidate, SketchEvaluator
from progverify.synth.plant.tables.criteria import TransitionSampler, list_criteria
from progverify.synth.plant.tables.encoding import create_table_encoding
from progverify.synth.plant.tables.learner import INITIAL_ESTIMATE, TableEstimate, TableLearner
from progverify.synth.plant.tables.planning import compile_planning_kernels
from progverify.synth.plant.worst_case_search import WorstCaseSearch
from progverify.synth.search import SearchBudget, SearchResult, SynthesisConfig
from progverify.transforms.holes import ControllerTree

# The steps of a sampling task in the first round, and their growth after a round that finds a new
# observation and after one that does not.
_FIRST_STEP_COUNT, _DISCOVERY_GROWTH, _STEP_GROWTH = 2_000, 1.25, 2.5
# The limits on the steps of one task, and on their sum over the rounds: for a plant's equations,
# and for an external simulator or a table with bins.
_STEP_LIMITS, _SHORT_STEP_LIMITS = (1_000_000, 3_000_000), (200_000, 1_000_000)
# While new observations are found, only every so many rounds plans a controller.
_PLANNING_INTERVAL = 4
# A round's sampling may take this fraction of the remaining time.
_ROUND_TIME_FRACTION = 0.4
# Unless scores are exact, a candidate is compared with the incumbent on this many steps.
_COMPARISON_STEPS = 20 * EVALUATION_STEPS
# The rounds of evolution without a new incumbent that end the search, if every sensor is discrete.
_MAX_STALLED_ROUNDS = 2


class TableSearch(WorstCaseSearch):
    """A table has far more samples behind it than the suite, on which evolution overfits.

    So once a table of categories is the incumbent, the suite's scores alone do not replace it.
    """

    def __init__(self, config: SynthesisConfig, budget: SearchBudget) -> None:
        super().__init__(config, budget)
        self._learner: TableLearner | None = None
        self._has_table_incumbent = self._is_table_round = self._has_bins = False
        self._incumbent_round = 0
        if self.initial_tree or config.demos or config.language != ".ctl":
            return
        encoding = create_table_encoding(self.sensors, self.actions, self.strategy.observations)
        if encoding and list_criteria(self.objective):
            sampler = TransitionSampler(config.spec, encoding)
            sampler.compile_kernel()
            compile_planning_kernels()
            if has_finite_model(self.objective.suite):
                self.objective.uses_exact_scores = True
                load_markov_kernels()
            self._learner, self._has_bins = TableLearner(sampler, encoding), encoding.has_bins

    def iter_rounds(self) -> Iterator[StopReason | None]:
        if self._learner:
            yield from self._run_table_rounds(self._learner)
        if self._has_table_incumbent and self.problem.simulator:
            # Evolution could afford too few episodes there to tell an improvement from noise.
            yield StopReason.RETURN_CONVERGED
        yield from super().iter_rounds()

    def _run_table_rounds(self, learner: TableLearner) -> Iterator[StopReason | None]:
        is_short = self.problem.simulator or self._has_bins
        max_step_count, remaining_steps = _SHORT_STEP_LIMITS if is_short else _STEP_LIMITS
        estimate, step_count, round_index = INITIAL_ESTIMATE, _FIRST_STEP_COUNT, 0
        verdict: Verdict | None = None
        while remaining_steps > 0 and not estimate.is_complete:
            criteria, start_time = list_criteria(self.objective), time.monotonic()
            tasks = learner.create_sampling_tasks(criteria, estimate, step_count, self.rng)
            samples = self._run_in_processes(tasks)
            steps_per_second = step_count / (time.monotonic() - start_time)
            remaining_steps, round_index = remaining_steps - step_count, round_index + 1
            explores_only = remaining_steps > 0 and round_index % _PLANNING_INTERVAL > 0
            (new_estimate,) = self._run_in_processes(
                [partial(learner.update_estimate, criteria, estimate, samples, explores_only)]
            )
            if new_estimate is None:
                self._has_table_incumbent = False
                return
            has_new_keys = len(new_estimate.keys) > len(estimate.keys)
            estimate = new_estimate
            is_last = remaining_steps <= 0 or estimate.is_complete
            # A proof can be slow, so one that is likely to fail waits for the last round.
            is_premature = self.problem.properties and (has_new_keys or verdict is Verdict.UNKNOWN)
            if is_last or not (self._has_bins or is_premature):
                verdict = self._submit_table(estimate) or verdict
            yield self.get_stop_reason()
            affordable_steps = (
                _ROUND_TIME_FRACTION * self.budget.remaining_seconds * steps_per_second
            )
            growth = _DISCOVERY_GROWTH if has_new_keys else _STEP_GROWTH
            step_count = int(min(growth * step_count, max_step_count, affordable_steps))
            step_count = max(step_count, _FIRST_STEP_COUNT)
        if self._has_table_incumbent and self.incumbent and not self.problem.simulator:
            self._seed_islands(self.incumbent)

    def _submit_table(self, estimate: TableEstimate) -> Verdict | None:
        """Score the controller of `estimate` if it is new, and verify it if it may be correct."""
        if estimate.controller is None or estimate.controller in self._verified_keys:
            return None
        self.budget.candidate_count += 1
        (candidate,) = self._run_in_processes([partial(self._evaluate_tree, estimate.controller)])
        self._update_fallback(candidate)
        if not self.problem.simulator:
            self._seed_islands(candidate)
        if self._has_bins:
            self._enqueue_candidates([candidate])
            return None
        if not estimate.is_feasible:
            return None
        self._is_table_round = True
        verdict = self._verify_and_record(candidate)
        self._is_table_round = False
        self._has_table_incumbent = self.incumbent is not None
        return verdict

    def _seed_islands(self, candidate: PlantCandidate) -> None:
        self.islands[::2] = [IslandState(candidate)] * len(self.islands[::2])

    def _estimate_fitness(self, tree: ControllerTree) -> float:
        evaluator = SketchEvaluator(self.objective, tree)
        return evaluator.evaluate_candidate(evaluator.sketch.values, _COMPARISON_STEPS).fitness

    def _is_better(self, candidate: PlantCandidate, incumbent: PlantCandidate) -> bool:
        if not self._has_table_incumbent:
            return super()._is_better(candidate, incumbent)
        if self.problem.simulator:
            # The later table has more samples.
            return self._is_table_round
        fitness, incumbent_fitness = candidate.fitness, incumbent.fitness
        if not (candidate.is_exact and incumbent.is_exact):
            fitness, incumbent_fitness = self._run_in_processes(
                partial(self._estimate_fitness, each.tree) for each in (candidate, incumbent)
            )
        if self._is_table_round:
            # A later table needs only not to be significantly worse.
            return self.objective.compute_improvement_threshold(fitness) >= incumbent_fitness
        if is_better := fitness > self.objective.compute_improvement_threshold(incumbent_fitness):
            self._incumbent_round = self._round_count
        return is_better

    def _get_best_candidate(self) -> PlantCandidate:
        if self._has_table_incumbent and self.incumbent:
            return self.incumbent
        return super()._get_best_candidate()

    def _should_verify_early(self) -> bool:
        return self._has_table_incumbent or super()._should_verify_early()

    def _check_convergence(
        self, incumbent: PlantCandidate, stalled_rounds: int
    ) -> StopReason | None:
        if self._has_table_incumbent and self._round_count:
            has_stalled = self._round_count - self._incumbent_round >= _MAX_STALLED_ROUNDS
            return StopReason.RETURN_CONVERGED if has_stalled else None
        return super()._check_convergence(incumbent, stalled_rounds)

    def get_result(self) -> SearchResult:
        if self._has_table_incumbent and self.incumbent:
            return self._build_result(self.incumbent)
        return super().get_result()
