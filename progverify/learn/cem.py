"""The cross-entropy method (CEM), vectorized over independent searches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from progverify.domains.intervals import Array


@dataclass(frozen=True)
class CemSchedule:
    population: int
    # The fraction of the population whose weighted mean is the next center.
    elites: float
    sigma: float
    # The factor by which `sigma` is multiplied in each generation, down to `least_sigma`.
    decay: float
    least_sigma: float


class CrossEntropyMethod:
    """Arrays are indexed by search, then by individual."""

    def __init__(
        self, search_count: int, dimensions: int, schedule: CemSchedule, rng: np.random.Generator
    ) -> None:
        self.schedule, self._rng = schedule, rng
        self.centers = np.zeros((search_count, dimensions), np.float32)
        self.generation_counts = np.zeros(search_count, np.int64)

    def restart_searches(self, search_mask: Array) -> None:
        self.centers[search_mask] = self.generation_counts[search_mask] = 0

    def ask(self) -> Array:
        """Sample a population. The first generation is from the prior, the standard normal."""
        schedule = self.schedule
        sigmas = np.maximum(
            schedule.sigma * schedule.decay**self.generation_counts, schedule.least_sigma
        )
        sigmas[self.generation_counts == 0] = 1
        shape = len(self.centers), schedule.population, self.centers.shape[1]
        noise = self._rng.standard_normal(shape, np.float32)
        self._population = self.centers[:, None] + sigmas[:, None, None].astype(np.float32) * noise
        return self._population

    def tell(self, scores: Array) -> None:
        """Move each center to a weighted mean of its elites, as in LEAPS; here weighted by rank."""
        elite_count = max(round(self.schedule.elites * self.schedule.population), 1)
        elite_indices = np.argsort(-scores, axis=1, kind="stable")[:, :elite_count]
        weights = np.log(elite_count + 0.5) - np.log(np.arange(1, elite_count + 1))
        elites = np.take_along_axis(self._population, elite_indices[:, :, None], axis=1)
        self.centers = np.einsum("spd,p->sd", elites, weights / weights.sum()).astype(np.float32)
        self.generation_counts += 1


class LatentCemProposer:
    """CEM in the latent space of an embedding."""

    def __init__(self, cem: CrossEntropyMethod, decode_genomes: Callable[[Array], Array]) -> None:
        self._cem = cem
        self._decode_genomes = decode_genomes
        self.tell = cem.tell

    @property
    def centers(self) -> Array:
        return self._cem.centers

    def ask(self) -> tuple[Array, Array]:
        vectors = self._cem.ask()
        genomes = self._decode_genomes(vectors.reshape(-1, vectors.shape[2]))
        return genomes.reshape(*vectors.shape[:2], -1), vectors
