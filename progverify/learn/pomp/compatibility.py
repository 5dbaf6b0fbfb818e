"""Scores a candidate mode within random sequences of the modes already retrieved."""

from typing import NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.learn.compiled import vector_env
from progverify.learn.grid_task import GridTask, compute_fitness
from progverify.learn.vector_env import CallLimits, configure_cycle_detection
from progverify.synth.grid.compiled.evaluation import WORK
from progverify.synth.grid.search_space import pack_genome

# The weight of the fitness that a sequence loses by including the candidate.
_REGRESSION_WEIGHT = 0.05


class _SequenceArrays(NamedTuple):
    modes: Array
    sequences: Array
    dwell_calls: Array
    episodes: Array
    entry_nodes: Array
    totals: Array


class CompatibilityScorer:
    """Each episode cycles through a short random sequence of modes that includes the candidate.

    If `modes` is empty, the candidate is repeated alone.
    """

    def __init__(
        self,
        task: GridTask,
        modes: Array,
        sequence_count: int,
        limits: CallLimits,
        rng: np.random.Generator,
    ) -> None:
        self._task, self._modes, self._limits = task, modes, limits
        self._episodes = task.sample_episodes(rng, sequence_count)
        mode_count = len(modes)
        self._sequences = rng.integers(mode_count + 1, size=(sequence_count, 2 * mode_count + 3))
        lengths = self._sequences[:, 0] = rng.integers(1, 2 * mode_count + 3, sequence_count)
        self._sequences[np.arange(sequence_count), 1 + rng.integers(lengths)] = mode_count

        # A machine can stay in a mode, so with probability 0.5 an entry repeats for `fuel` calls.
        self._dwell_calls = limits.fuel * rng.integers(2, size=self._sequences.shape)
        self._baseline_fitness: Array | None = None

    def score_genomes(self, genomes: Array, stop_flag: Array) -> Array:
        """Return the mean fitness of each genome over the sequences.

        A selector can avoid a mode where it is harmful, so fitness below that of the sequence
        without the candidate is weighted by `_REGRESSION_WEIGHT`.
        """
        if self._baseline_fitness is None:
            self._baseline_fitness = self._score_sequences(
                pack_genome(self._task.space.initial_genome)[None], stop_flag
            )
        fitnesses = self._score_sequences(genomes, stop_flag)
        return np.maximum(
            fitnesses,
            self._baseline_fitness + _REGRESSION_WEIGHT * (fitnesses - self._baseline_fitness),
        ).mean(axis=1)

    def _score_sequences(self, genomes: Array, stop_flag: Array) -> Array:
        keys = np.where(np.arange(genomes.shape[1]) < genomes[:, :1], genomes, 0)
        keys = keys.view(f"V{keys.itemsize * keys.shape[1]}").ravel()
        _, unique_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
        layout, buffers, suite = self._task.create_kernel_arguments(stop_flag)
        scratch_arrays = (
            np.zeros(len(self._modes) + 1, np.int64),
            np.zeros(vector_env.LAST_REWARD_CALL + 1),
        )
        arrays = _SequenceArrays(
            self._modes, self._sequences, self._dwell_calls, self._episodes, *scratch_arrays
        )
        outcomes = np.zeros((len(unique_indices), len(self._episodes), WORK + 1))
        buffers = configure_cycle_detection(self._limits, buffers)
        vector_env.evaluate_mode_sequences(
            genomes[unique_indices], arrays, self._limits, layout, buffers, suite, outcomes
        )
        return compute_fitness(outcomes)[inverse_indices]
