"""HPRL (Liu et al., 2023): a meta-policy emits latent vectors, whose programs run in sequence.

The result must be one program for all initial states. An episode of the meta-policy therefore runs
several grids at once: it observes the mean of their features and receives the mean of their
rewards.

Only the best sequence matters, so a sequence's reward is its fitness above the `elites` quantile of
the rollout, as in the risk-seeking policy gradient of Petersen et al. (2021). The best sequences
are also used for self-imitation.
"""

import numpy as np
from gymnasium import spaces

from progverify.domains.intervals import Array
from progverify.learn.grid_task import MAX_CALLS_PER_CELL, compute_fitness
from progverify.learn.latent_search import LatentSearch
from progverify.learn.options import HprlOptions
from progverify.learn.ppo import BatchedVecEnv, PpoLearner
from progverify.learn.vector_env import CallLimits, VectorEnv
from progverify.synth.grid.compiled.tokens import END, OPEN_REGION
from progverify.synth.grid.evaluator import GridCandidate, compute_returns
from progverify.synth.grid.search_space import pack_genome, unpack_genome
from progverify.synth.search import SearchBudget, SynthesisConfig

# The number of parallel `VectorEnv`s, and of meta-policy episodes in each.
_VECTOR_ENV_COUNT, _EPISODES_PER_ENV = 2, 128
# The top sequences of a rollout that are evaluated on the whole suite: this many by fitness, and
# this many by return.
_EVALUATED_SEQUENCE_COUNT = 4
# The meta-policy is reinitialized after this many updates without improvement.
_RESTART_STALLED_UPDATES = 20
# The number of top sequences of a rollout that are used for self-imitation.
_SELF_IMITATION_COUNT = 6
_LATENT_BOUND = 6.0


class _CompositionEnv(BatchedVecEnv):
    def __init__(self, search: HprlSearch) -> None:
        self._search = search
        self._grid_count = search.options.worlds
        self._vector_envs = [
            VectorEnv(
                search.task,
                _EPISODES_PER_ENV * self._grid_count,
                CallLimits(max_calls_per_cell=MAX_CALLS_PER_CELL),
                rng,
            )
            for rng in search.numpy_rng.spawn(_VECTOR_ENV_COUNT)
        ]
        # The fitness and return of each finished sequence, and the genomes by subprogram index.
        self.finished_sequences: tuple[Array, Array, list[list[Array]]] = (
            np.zeros(0),
            np.zeros(0),
            [],
        )
        self.resample_episodes()
        super().__init__(
            spaces.Box(-_LATENT_BOUND, _LATENT_BOUND, (search.decoder.dimensions,), np.float32)
        )

    def resample_episodes(self) -> None:
        """All sequences share the same episodes, so that sampling noise does not rank them."""
        self._episodes = np.tile(self._search.sample_episodes(), _EPISODES_PER_ENV)
        self._reset_envs()

    def _reset_envs(self) -> None:
        self._subprograms = list[list[Array]]()
        for env in self._vector_envs:
            env.reset_envs(np.arange(len(self._episodes)), self._episodes)
        self._observations = np.concatenate(
            [self._compute_observations(env) for env in self._vector_envs]
        )

    def _average_over_grids(self, values: Array) -> Array:
        return values.reshape(_EPISODES_PER_ENV, self._grid_count, -1).mean(axis=1)

    def _compute_observations(self, env: VectorEnv) -> Array:
        observations = (
            compute_fitness(env.outcomes),
            env.is_running,
            env.compute_features(self._search.options.sight == "world"),
        )
        return np.hstack([self._average_over_grids(values) for values in observations])

    def get_observations(self) -> Array:
        step_one_hot = np.arange(self._search.subprogram_count) == len(self._subprograms)
        return np.hstack(
            [self._observations, np.tile(step_one_hot, (len(self._observations), 1))]
        ).astype(np.float32)

    def _step_env(self, job: tuple[VectorEnv, Array], stop_flag: Array) -> tuple[Array, Array]:
        """Decode and run one vector per sequence, skipping sequences whose runs have all ended."""
        env, vectors = job
        is_running = env.is_running.reshape(_EPISODES_PER_ENV, -1).any(axis=1)
        decoded = self._search.decode_genomes(vectors[is_running])
        genomes = np.tile(pack_genome((OPEN_REGION, END), decoded.shape[1]), (_EPISODES_PER_ENV, 1))
        genomes[is_running] = decoded
        env.step(genomes, np.arange(_EPISODES_PER_ENV).repeat(self._grid_count), stop_flag)
        return genomes, self._compute_observations(env)

    def apply_actions(self, actions: Array) -> tuple[Array, Array]:
        jobs = zip(self._vector_envs, np.split(actions, _VECTOR_ENV_COUNT), strict=True)
        genomes, observations = zip(
            *self._search.task.map_threaded(self._step_env, jobs), strict=True
        )
        self._subprograms.append([genome for env_genomes in genomes for genome in env_genomes])
        self._observations = np.concatenate(observations)
        fitnesses = self._observations[:, 0]
        if len(self._subprograms) < self._search.subprogram_count:
            return np.zeros(len(fitnesses)), np.zeros(len(fitnesses), bool)
        returns = np.concatenate(
            [
                self._average_over_grids(compute_returns(env.outcomes))[:, 0]
                for env in self._vector_envs
            ]
        )
        self.finished_sequences = fitnesses, returns, self._subprograms
        elite_fraction = self._search.options.elites
        self._reset_envs()
        rewards = np.maximum(fitnesses - np.quantile(fitnesses, 1 - elite_fraction), 0)
        return rewards / (rewards.std() or 1), np.ones(len(fitnesses), bool)


class HprlSearch(LatentSearch):
    def __init__(self, config: SynthesisConfig, budget: SearchBudget) -> None:
        self.options = config.get_options(HprlOptions)
        super().__init__(config, budget, self.options.parts)
        self._env = _CompositionEnv(self)
        self._restart_learner()

    def _restart_learner(self) -> None:
        options = self.options
        self._best_fitness = -np.inf
        self._stalled_updates = self._update_count = 0
        self._learner = PpoLearner(
            self._env,
            int(self.numpy_rng.integers(2**63)),
            n_steps=self.subprogram_count,
            batch_size=_VECTOR_ENV_COUNT * _EPISODES_PER_ENV,
            n_epochs=2,
            gamma=options.discount,
            gae_lambda=0.95,
            learning_rate=options.rate,
            clip_range=0.4,
        )

    def _generate_candidates(self, baseline: GridCandidate | None) -> None:
        options = self.options
        self._update_count += 1
        sigma = max(options.sigma * options.decay**self._update_count, options.least_sigma)
        self._learner.model.policy.state_dict()["log_std"].fill_(np.log(sigma))
        self._learner.update_policy()
        fitnesses, returns, subprograms = self._env.finished_sequences
        self._learner.run_self_imitation(
            np.argsort(-fitnesses, kind="stable")[:_SELF_IMITATION_COUNT], options.imitation
        )
        self.budget.candidate_count += len(fitnesses)
        best_indices = np.argsort([-fitnesses, -returns], kind="stable")[
            :, :_EVALUATED_SEQUENCE_COUNT
        ].ravel()
        concatenated_bodies = (
            [
                token
                for subprogram in subprograms
                for token in unpack_genome(subprogram[index])[1:-1]
            ]
            for index in best_indices
        )
        self._evaluate_and_add(
            (pack_genome((OPEN_REGION, *body, END)) for body in concatenated_bodies), baseline
        )
        self._stalled_updates += 1
        if fitnesses.max() > self._best_fitness:
            self._best_fitness, self._stalled_updates = fitnesses.max(), 0
        elif self._stalled_updates > _RESTART_STALLED_UPDATES:
            self._env.resample_episodes()
            self._restart_learner()

    def _handle_counterexample(self, counterexample: int) -> None:
        self._env.resample_episodes()
        self._best_fitness = -np.inf
