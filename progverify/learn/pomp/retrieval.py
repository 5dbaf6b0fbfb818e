"""Retrieves modes sequentially, scoring each for effectiveness, diversity and compatibility."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from progverify.domains.intervals import Array
from progverify.learn.cem import CrossEntropyMethod, LatentCemProposer
from progverify.learn.embedding import decoders
from progverify.learn.grid_task import compute_batch_sizes
from progverify.learn.latent_search import build_cem_schedule
from progverify.learn.pomp.compatibility import CompatibilityScorer
from progverify.learn.pomp.modes import ModeSet, create_numbered_modes
from progverify.learn.pomp.options import RetrievalOptions
from progverify.learn.pomp.proposers import MAX_MUTATED_MODE_LENGTH, HillClimbingProposer, Proposer
from progverify.learn.vector_env import CallLimits
from progverify.syntax.karel.nodes import Program
from progverify.synth.grid.compiled.tokens import ACT, KIND_MASK
from progverify.synth.grid.search_space import pack_genome, unpack_genome
from progverify.synth.search import SearchBudget
from progverify.typecheck.loading import Policy, Spec

# The best genomes of the searches are compared on this many times as many sequences.
_FINAL_EVALUATION_FACTOR = 8
# A sequence is truncated after this many calls per cell without a reward.
_MAX_CALLS_PER_CELL = 8.0
# A random sequence wastes steps that a selector would not, so costs mainly break ties here.
_COST_WEIGHT = 0.1


@dataclass(frozen=True)
class _RetrievedMode:
    program: Program
    vector: Array
    # The center of its search after each generation, starting at the origin.
    center_trajectory: Array


class _SearchBatch:
    """A proposer, and the best result of each of its searches."""

    def __init__(self, proposer: Proposer, scorer: CompatibilityScorer) -> None:
        self.proposer, self.scorer = proposer, scorer
        self.best_by_search: dict[int, tuple[float, Array, Array]] = {}
        self.center_trajectories = [proposer.centers.copy()]


class ModeRetriever:
    """`options.retrieval` selects a variant from the paper's ablation study."""

    def __init__(
        self,
        spec: Spec,
        options: RetrievalOptions,
        seed: int,
        core_count: int,
        budget: SearchBudget,
    ) -> None:
        self._options, self._rng = options, np.random.default_rng(seed)
        self._limits = CallLimits(options.fuel, options.calls, _MAX_CALLS_PER_CELL)
        self.retrieved_modes: list[_RetrievedMode] = []
        # A file is read even if `source` does not use it, so that a bad one is reported.
        custom_decoder = options.custom_decoder
        self._decoder = (
            None
            if options.source == "search"
            else custom_decoder or decoders.load_bundled_embedding()
        )
        max_length = (
            decoders.get_max_genome_length(self._decoder)
            if self._decoder
            else MAX_MUTATED_MODE_LENGTH
        )
        self._task = self.modes.create_task(
            spec,
            _COST_WEIGHT * options.costs,
            seed,
            core_count,
            budget,
            options.modes * (max_length + 1),
        )
        self._decode_genomes = (
            decoders.create_genome_decoder(self._decoder, self._task) if self._decoder else None
        )
        self._diversity_weight = 0.0 if options.retrieval == "independent" else options.diversity

    @property
    def modes(self) -> ModeSet:
        """The mode set, with an empty program for each mode that is not retrieved yet."""
        programs = [mode.program for mode in self.retrieved_modes] + [
            Program(())
        ] * self._options.modes
        return create_numbered_modes(programs[: self._options.modes], self._options.fuel)

    def iter_rounds(self, effort: float = 1.0) -> Iterator[None]:
        """Yields after each generation. `effort` scales the product of generations and searches."""
        options = self._options
        oversampling_factor = 2 if options.retrieval == "top" else 1
        search_count = max(round(options.searches * effort**0.5 / oversampling_factor), 1)
        # The call limit goes geometrically from `fuel`, one run of the first mode, to `calls`.
        for max_calls in np.geomspace(
            options.calls, options.fuel, oversampling_factor * options.modes
        )[::-1]:
            self._limits = self._limits._replace(max_calls=round(max_calls))
            batches = [
                _SearchBatch(self._create_proposer(batch_size), self._create_scorer(options.worlds))
                for batch_size in compute_batch_sizes(search_count, options.population)
            ]
            for _ in range(max(round(options.generations * effort**0.5), 1)):
                self._task.map_threaded(self._run_generation, batches)
                self._task.budget.candidate_count += search_count * options.population
                yield
            self.retrieved_modes.append(self._select_best_mode(batches))
        if oversampling_factor > 1:
            genomes = self._task.encode_policies(
                [Policy("", mode.program) for mode in self.retrieved_modes]
            )
            (fitnesses,) = self._task.map_threaded(
                self._create_scorer(_FINAL_EVALUATION_FACTOR * options.worlds).score_genomes,
                [genomes],
            )
            self.retrieved_modes = [
                self.retrieved_modes[index]
                for index in np.argsort(-fitnesses, kind="stable")[: options.modes]
            ]

    def _create_proposer(self, search_count: int) -> Proposer:
        rng, schedule = self._rng.spawn(1)[0], build_cem_schedule(self._options)
        if self._decoder and self._decode_genomes:
            return LatentCemProposer(
                CrossEntropyMethod(search_count, self._decoder.dimensions, schedule, rng),
                self._decode_genomes,
            )
        return HillClimbingProposer(self._task, search_count, schedule.population, rng)

    def _create_scorer(self, sequence_count: int) -> CompatibilityScorer:
        context_modes = self.retrieved_modes if self._options.retrieval == "full" else []
        modes = self._task.encode_policies([Policy("", mode.program) for mode in context_modes])
        return CompatibilityScorer(self._task, modes, sequence_count, self._limits, self._rng)

    def _apply_diversity_penalty(self, fitnesses: Array, vectors: Array) -> Array:
        """Scale by twice the paper's factor, which is sigmoid(-maximum cosine similarity)."""
        if not (self.retrieved_modes and vectors.shape[-1]):
            return fitnesses
        cosines = (
            _normalize_vectors(vectors)
            @ _normalize_vectors(np.array([mode.vector for mode in self.retrieved_modes])).T
        )
        return fitnesses - np.abs(fitnesses) * np.tanh(
            self._diversity_weight * cosines.max(axis=-1) / 2
        )

    def _run_generation(self, batch: _SearchBatch, stop_flag: Array) -> None:
        genomes, vectors = batch.proposer.ask()
        fitnesses = batch.scorer.score_genomes(genomes.reshape(-1, genomes.shape[2]), stop_flag)
        scores = self._apply_diversity_penalty(fitnesses.reshape(genomes.shape[:2]), vectors)
        batch.proposer.tell(scores)
        batch.center_trajectories.append(batch.proposer.centers.copy())
        for search_index, best_index in enumerate(scores.argmax(axis=1)):
            if (
                search_index not in batch.best_by_search
                or scores[search_index, best_index] > batch.best_by_search[search_index][0]
            ):
                batch.best_by_search[search_index] = (
                    scores[search_index, best_index],
                    genomes[search_index, best_index],
                    vectors[search_index, best_index],
                )

    def _select_best_mode(self, batches: list[_SearchBatch]) -> _RetrievedMode:
        scorer = self._create_scorer(_FINAL_EVALUATION_FACTOR * self._options.worlds)
        finalists = [
            (*result[1:], np.array(batch.center_trajectories)[:, search_index])
            for batch in batches
            for search_index, result in batch.best_by_search.items()
        ]
        fitnesses = np.concatenate(
            self._task.map_threaded(
                scorer.score_genomes, [genome[None] for genome, _, _ in finalists]
            )
        )
        best_index = int(
            self._apply_diversity_penalty(
                fitnesses, np.array([vector for _, vector, _ in finalists])
            ).argmax()
        )
        genome, vector, center_trajectory = finalists[best_index]
        (genome,) = self._task.map_threaded(
            partial(self._simplify_genome, scorer, fitnesses[best_index]), [genome]
        )
        return _RetrievedMode(self._task.decode_program(genome), vector, center_trajectory)

    def _simplify_genome(
        self, scorer: CompatibilityScorer, fitness: float, genome: Array, stop_flag: Array
    ) -> Array:
        """Remove statements that leave `fitness` exactly unchanged, unless `fitness` is 0."""
        simplifications = (
            pack_genome(simplified, len(genome))
            for simplified in self._task.space.iter_simplifications(unpack_genome(genome))
        )
        equivalents = (
            candidate
            for candidate in simplifications
            if _has_action(candidate)
            and scorer.score_genomes(candidate[None], stop_flag)[0] == fitness
        )
        simplified = next(equivalents, None) if fitness else None
        return (
            genome
            if simplified is None or stop_flag[0]
            else self._simplify_genome(scorer, fitness, simplified, stop_flag)
        )


def _has_action(genome: Array) -> bool:
    return any(token & KIND_MASK == ACT for token in unpack_genome(genome))


def _normalize_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
