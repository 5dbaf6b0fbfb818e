"""LEAPS (Trivedi et al., 2021): the cross-entropy method in the latent space of programs."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.learn.cem import CrossEntropyMethod, LatentCemProposer
from progverify.learn.grid_task import compute_batch_sizes, compute_fitness
from progverify.learn.latent_search import LatentSearch, build_cem_schedule
from progverify.learn.options import LeapsOptions
from progverify.synth.grid.evaluator import GridCandidate
from progverify.synth.search import SearchBudget, SynthesisConfig

# A search restarts after this many generations without improvement.
_RESTART_STALLED_GENERATIONS = 16


class _SearchBatch:
    """Searches that are decoded in one batch and evaluated on the same episodes."""

    def __init__(self, cem: CrossEntropyMethod, episodes: Array) -> None:
        self.cem, self.episodes = cem, episodes
        self.best_fitnesses = np.full(len(cem.generation_counts), -np.inf)
        self.last_improvement_generations = np.zeros_like(cem.generation_counts)


class LeapsSearch(LatentSearch):
    def __init__(self, config: SynthesisConfig, budget: SearchBudget) -> None:
        super().__init__(config, budget, subprogram_count=1)
        self._options = config.get_options(LeapsOptions)
        schedule, dimensions = build_cem_schedule(self._options), self.decoder.dimensions
        self._batches = [
            _SearchBatch(
                CrossEntropyMethod(search_count, dimensions, schedule, self.numpy_rng.spawn(1)[0]),
                self.sample_episodes(),
            )
            for search_count in compute_batch_sizes(self._options.searches, schedule.population)
        ]
        # Trigger JIT compilation.
        self.task.evaluate_genomes(
            self.decode_genomes(np.zeros((1, dimensions))), self.sample_episodes()[:0]
        )

    def _run_generation(self, batch: _SearchBatch, stop_flag: Array) -> Array:
        """Returns the best genome of each search that improved on its best fitness."""
        genomes, _ = LatentCemProposer(batch.cem, self.decode_genomes).ask()
        outcomes = self.task.evaluate_genomes(np.concatenate(genomes), batch.episodes, stop_flag)
        fitnesses = compute_fitness(outcomes).mean(axis=1).reshape(genomes.shape[:2])
        batch.cem.tell(fitnesses)
        improved_indices = np.flatnonzero(fitnesses.max(axis=1) > batch.best_fitnesses)
        batch.best_fitnesses[improved_indices] = fitnesses[improved_indices].max(axis=1)
        batch.last_improvement_generations[improved_indices] = batch.cem.generation_counts[
            improved_indices
        ]
        stall_limits = batch.last_improvement_generations + _RESTART_STALLED_GENERATIONS
        is_stalled = batch.cem.generation_counts > stall_limits
        batch.cem.restart_searches(is_stalled)
        batch.best_fitnesses[is_stalled] = -np.inf
        return genomes[improved_indices, fitnesses[improved_indices].argmax(axis=1)]

    def _generate_candidates(self, baseline: GridCandidate | None) -> None:
        best_genomes = self._map_threaded(self._run_generation, self._batches)
        self.budget.candidate_count += self._options.searches * self._options.population
        self._evaluate_and_add((genome for genomes in best_genomes for genome in genomes), baseline)
        if self._round_count % (8 * _RESTART_STALLED_GENERATIONS) == 0:
            self._resample_episodes()

    def _resample_episodes(self) -> None:
        for batch in self._batches:
            batch.episodes = self.sample_episodes()
            batch.best_fitnesses[:] = -np.inf

    def _handle_counterexample(self, counterexample: int) -> None:
        self._resample_episodes()
