"""Proposers of candidate modes. Each runs several independent searches in one batch."""

from typing import Protocol

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.rng import create_stream
from progverify.learn.compiled import programs
from progverify.learn.grid_task import GridTask
from progverify.synth.grid.search_space import pack_genome

# The maximum number of tokens in a mode that is found by mutation.
MAX_MUTATED_MODE_LENGTH = 32


class Proposer(Protocol):
    def ask(self) -> tuple[Array, Array]:
        """Return genomes and their latent vectors, indexed by search and then by individual."""

    def tell(self, scores: Array) -> None: ...

    @property
    def centers(self) -> Array: ...


class HillClimbingProposer:
    """Hill climbing with the mutations of annealing. Its latent vectors have zero dimensions."""

    def __init__(
        self, task: GridTask, search_count: int, population_size: int, rng: np.random.Generator
    ) -> None:
        self._task = task
        self._rng_state = create_stream() + rng.integers(2**63, dtype=np.uint64)
        self._genomes = np.tile(
            pack_genome(task.space.initial_genome, MAX_MUTATED_MODE_LENGTH),
            (search_count, population_size, 1),
        )
        self.centers = np.zeros((search_count, 0), np.float32)

    def ask(self) -> tuple[Array, Array]:
        """The parent is last in its population, so a mutant with an equal score replaces it."""
        layout, buffers, _ = self._task.create_kernel_arguments()
        for population in self._genomes:
            programs.mutate_genomes(population[:-1], layout, buffers, self._rng_state)
        return self._genomes.copy(), np.zeros((*self._genomes.shape[:2], 0), np.float32)

    def tell(self, scores: Array) -> None:
        best_genomes = self._genomes[np.arange(len(scores)), scores.argmax(axis=1)]
        self._genomes[:] = best_genomes[:, None]
