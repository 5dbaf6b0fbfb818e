"""Scores a policy in an external simulator, with one simulator instance per worker process."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.runner.plant import scoring, traces
from progverify.runner.plant.premise_monitor import read_report
from progverify.runner.plant.scoring import PlantEpisode
from progverify.runner.plant.simulation import build_simulation
from progverify.simulators.premises import PremiseReport
from progverify.syntax.typed import PlantProblem
from progverify.workers.cluster import get_active_cluster
from progverify.workers.pool import run_ordered


def iter_episodes(
    problem: PlantProblem, episode_count: int, horizon: int, seed: int, max_rows: int, jobs: int
) -> Iterator[tuple[PlantEpisode, PremiseReport]]:
    """The first episode records up to `max_rows` rows, and the others none."""

    def run_chunk(episode_indices: Array) -> Iterator[tuple[PlantEpisode, PremiseReport]]:
        simulation = build_simulation(problem)
        for episode_index in episode_indices.tolist():
            episode = scoring.run_sampled_episode(
                simulation, episode_index, horizon, seed, 0 if episode_index else max_rows
            )
            if episode.has_failed:
                step_text = traces.format_step(episode.step_count, episode_index)
                if input_name := simulation.find_nan_input():
                    raise traces.create_nan_error(input_name, step_text)
                # Only a deterministic simulator can reproduce the steps that led to the failure.
                rerun = scoring.run_sampled_episode(
                    simulation, episode_index, horizon, seed, episode.step_count + 1
                )
                if (rerun.end_status, rerun.step_count) == (episode.end_status, episode.step_count):
                    raise traces.diagnose_failure(problem, rerun, episode_index)
                raise InputError(f"there is no finite value {step_text}")
            yield episode, read_report(problem, simulation.plan.monitor, episode.last_row)

    thread_count = cluster.thread_count if (cluster := get_active_cluster()) else jobs
    chunks = np.array_split(np.arange(episode_count), min(episode_count, 4 * thread_count))
    return run_ordered(
        [partial(run_chunk, chunk) for chunk in chunks], jobs, isolate=True, allow_cluster=True
    )
