"""Batch evaluation of programs in a grid world. Each program is a row that holds a genome."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.learn.compiled import programs
from progverify.syntax.karel.nodes import HOLE, ActionCall, Program
from progverify.synth.grid.compiled.evaluation import (
    GAIN,
    LOSS,
    SATISFIED_COUNT,
    VIOLATED_COUNT,
    WORK,
)
from progverify.synth.grid.compiled.tokens import END, OPEN_REGION
from progverify.synth.grid.episode_suite import GridEpisodeSuite, create_episode_suite
from progverify.synth.grid.evaluator import GenomeEvaluator
from progverify.synth.grid.program_space import ProgramSpace
from progverify.synth.grid.search_space import pack_genome, unpack_genome
from progverify.synth.search import SearchBudget
from progverify.typecheck.grid.problems import CheckedGridWorld, check_grid_with_policy
from progverify.typecheck.loading import Policy, Spec, require_karel_program
from progverify.workers.threads import map_threaded

# During search, a run is truncated after this many calls per cell without a reward.
MAX_CALLS_PER_CELL = 16.0
# The loss at which the fitness is half the gain.
_HALF_FITNESS_LOSS = 0.3
# The partition into batches must not depend on the core count, or results would.
_PROGRAMS_PER_BATCH = 512


def create_program_space(checked_world: CheckedGridWorld, max_length: int) -> ProgramSpace:
    if not checked_world.world.actions:
        raise InputError("this world has no action for a policy to take")
    return ProgramSpace(checked_world, Program((ActionCall(HOLE),)), max_length)


def compute_batch_sizes(search_count: int, population_size: int) -> list[int]:
    """Partition `search_count` searches into batches, and return the size of each."""
    batch_count = min(-(-search_count * population_size // _PROGRAMS_PER_BATCH), search_count)
    return [len(batch) for batch in np.array_split(range(search_count), batch_count)]


class GridTask:
    def __init__(
        self, space: ProgramSpace, suite: GridEpisodeSuite, core_count: int, budget: SearchBudget
    ) -> None:
        self.space, self.suite, self.core_count, self.budget = space, suite, core_count, budget
        self._scored_episodes = np.array(suite.scored_episodes)
        self._episode_probabilities = np.array(suite.weights)[self._scored_episodes] / sum(
            suite.weights
        )

    @classmethod
    def from_spec(
        cls,
        spec: Spec,
        max_length: int,
        seed: int,
        core_count: int = 1,
        budget: SearchBudget | None = None,
        template_policy: Policy | None = None,
        cost_weight: float = 1.0,
    ) -> GridTask:
        """Create a task for genomes of up to `max_length` tokens.

        The properties of `spec` may refer to the modes of `template_policy`.
        """
        checked_world, problem = check_grid_with_policy(
            spec, template_policy or Policy("", Program(()))
        )
        space = create_program_space(checked_world, max_length)
        suite = create_episode_suite(problem, space.control_flow_graph, seed, cost_weight)
        suite.add_sampled_episodes(spec, random.Random(seed))
        return cls(space, suite, core_count, budget or SearchBudget(math.inf))

    @property
    def has_objective(self) -> bool:
        """Whether the spec has a reward or a property to rank programs by."""
        return self.suite.has_rewards or len(self.suite.arrays.monitors) > 0

    def create_kernel_arguments(self, stop_flag: Array | None = None) -> tuple[Any, Any, Any]:
        """Return the kernel arguments: the genome layout, new buffers and the suite's arrays."""
        evaluator = GenomeEvaluator(self.space, self.suite)
        buffers = evaluator.get_buffers(np.zeros(1, np.int64) if stop_flag is None else stop_flag)
        return self.space.layout, buffers, self.suite.arrays

    def map_threaded[Result](
        self, function: Callable[[Any, Array], Result], items: Iterable[Any]
    ) -> list[Result]:
        return list(map_threaded(function, items, self.core_count, self.budget.deadline))

    def sample_episodes(self, rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
        """Sample episode indices from the distribution that `run` uses."""
        return rng.choice(self._scored_episodes, shape, p=self._episode_probabilities)

    def evaluate_genomes(
        self, genomes: Array, episodes: Array, stop_flag: Array | None = None
    ) -> Array:
        """Return outcomes indexed by genome, episode and the column constants of `evaluation`."""
        outcomes = np.zeros((len(genomes), len(episodes), WORK + 1))
        programs.evaluate_genomes(
            genomes,
            *self.create_kernel_arguments(stop_flag),
            episodes,
            MAX_CALLS_PER_CELL,
            outcomes,
        )
        return outcomes

    def encode_policies(self, policies: Sequence[Policy]) -> Array:
        for policy in policies:
            self.space.checked_world.check_policy(policy)
        genomes = [
            (OPEN_REGION, *self.space.encode_statements(require_karel_program(policy).body), END)
            for policy in policies
        ]
        capacity = 1 + max(map(len, genomes), default=0)
        return np.array([pack_genome(genome, capacity) for genome in genomes], np.int64).reshape(
            len(genomes), capacity
        )

    def decode_program(self, genome: Array) -> Program:
        tree = self.space.decode_genome(unpack_genome(genome))
        assert isinstance(tree, Program)
        return tree


def compute_fitness(outcomes: Array) -> Array:
    """The search objective: the return, with each property satisfied or violated counted as 1."""
    return apply_bounded_penalty(
        outcomes[..., GAIN] + outcomes[..., SATISFIED_COUNT],
        outcomes[..., LOSS] + outcomes[..., VIOLATED_COUNT],
    )


def apply_bounded_penalty(gains: Array, losses: Array) -> Array:
    """Subtract at most a fraction of `gains`; otherwise a no-op would be an early local optimum."""
    return gains - np.abs(gains) * losses / (_HALF_FITNESS_LOSS + np.abs(losses))
