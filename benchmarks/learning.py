"""LEAPS, HPRL and POMP against their published scores, on fresh episodes.

    python benchmarks/learning.py TABLE [--seeds N] [--tasks NAME...] [--pictures DIRECTORY]

The tables are embedding, leaps, hprl, pomp and ablation. A search stops at its time limit, once it
solves every episode, or at a target. The runs of `embedding` and `ablation` use one core each.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import measure_call, print_table

import progverify

# Every score is from episodes of this seed, which no search is given.
EVALUATION_SEED = 2**40
SHORT_TASKS = (
    "stair_climber maze top_off four_corners harvester clean_house door_key one_stroke seeder snake"
)
# From Trivedi et al. (2021) and Liu et al. (2023), who used their own versions of these tasks.
PUBLISHED = {
    "leaps": dict(zip(SHORT_TASKS.split(), (1, 1, 0.81, 0.45, 0.45, 0.18), strict=False)),
    "hprl": dict(zip(SHORT_TASKS.split(), (1, 1, 1, 1, 1, 1, 0.5, 0.8, 0.58, 0.28), strict=True)),
}
# Each long task's rounds; the score of Lin et al. (2023); and where the search may stop, by its own
# measure, which is the progress minus a quarter of the costs.
LONG_TASKS = {
    "seesaw": (64, 0.90, 0.84),
    "up_n_down": (100, 0.97, 0.945),
    "farmer": (10, 0.88, 0.85),
    "inf_door_key": (100, 0.91, 0.88),
    "inf_harvester": (392, 0.67, 0.91),
}
MULTIPLES = (1, 2, 4, 8, 16)
RETRIEVALS = {
    "CEM x M": "independent",
    "CEM + diversity, top k": "top",
    "CEM + diversity x M": "diverse",
    "POMP": "full",
}
LOSSES = {
    "all three losses": {},
    "no program behaviour": {"program_behaviour": 0},
    "no latent behaviour": {"latent_behaviour": 0},
    "reconstruction alone": {"program_behaviour": 0, "latent_behaviour": 0},
    "no reconstruction": {"reconstruction": 0},
}
# The ablations have a fraction of the default effort, so that each table takes under half an hour.
SHORT_TRAINING_OPTIONS = {"steps": 1_600, "programs": 50_000}
SHORT_PASS_OPTIONS = {"searches": 8, "generations": 10, "choices": 60_000, "improving": 30_000}


def log_progress(*words):
    print(*words, file=sys.stderr, flush=True)


def map_in_processes(function, jobs):
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


def score_policy(task, policy, **params):
    episodes = 300 if task in LONG_TASKS else 5_000
    return progverify.run(
        f"karel.{task}", policy, params=params, episodes=episodes, seed=EVALUATION_SEED
    )


def measure_training(options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "embedding.safetensors"
        seconds, result = measure_call(progverify.train_embedding, path, options=options, jobs=1)
    log_progress(options, seconds, result.fidelity)
    return [result.recipe["steps"], seconds, *result.fidelity.values()]


def benchmark_embedding(arguments):
    import numpy as np

    shipped = progverify.load_embedding()
    rows = [["shipped", shipped.recipe["steps"], "", *shipped.fidelity.values()]]
    rows += [["the same again", *measure_training({})]] if arguments.retrain else []
    short_runs = map_in_processes(
        measure_training, [(SHORT_TRAINING_OPTIONS | x,) for x in LOSSES.values()]
    )
    rows += [[name, *x] for name, x in zip(LOSSES, short_runs, strict=True)]
    print_table(
        "On 2,000 held-out programs", ["Training", "Steps", "Seconds", *shipped.fidelity], rows
    )
    rows = []
    for sigma in (0.3, 1.0, 3.0, 100.0):
        vectors = sigma * np.random.default_rng(EVALUATION_SEED).standard_normal(
            (10_000, shipped.dimensions)
        )
        # Decoding parses each program, and running it checks it against the spec.
        seconds, programs = measure_call(shipped.decode, vectors)
        valid = len(progverify.run_many("karel.playground", programs, episodes=1).mean_return)
        rows.append(
            [f"{sigma:g}", len(vectors), valid, len({x.tree for x in programs}), valid / seconds]
        )
    print_table("Decoding", ["Deviation", "Vectors", "Valid", "Different", "A second"], rows)
    if arguments.pictures:
        progverify.write_latents(shipped, arguments.pictures / "latents.png")


def benchmark_short_tasks(arguments):
    rows = []
    for task, published in PUBLISHED[arguments.table].items():
        if task in (arguments.tasks or [task]):
            options = (
                {"target": min(published + 0.03, 1)} if task in SHORT_TASKS.split()[6:] else {}
            )
            runs = [
                progverify.synthesize(
                    f"karel.{task}",
                    method=arguments.table,
                    options=options,
                    timeout=300,
                    seed=seed,
                )
                for seed in range(arguments.seeds)
            ]
            returns = [score_policy(task, x.policy).mean_return for x in runs]
            seconds = [x.seconds for x in runs]
            log_progress(task, returns, seconds)
            rate = sum(x.candidates for x in runs) / sum(seconds)
            rows.append(
                [
                    task,
                    float(published),
                    statistics.mean(returns),
                    min(returns),
                    statistics.median(seconds),
                    max(seconds),
                    rate,
                ]
            )
            log_progress(*rows[-1])
    headings = ["Task", "Published", "Return", "Least", "Median s", "Slowest", "Candidates/s"]
    print_table(f"{arguments.table}, {arguments.seeds} seeds", headings, rows)


def format_means(scores):
    """Mean progress / mean return"""
    means = (
        statistics.mean(getattr(x, f"mean_{y}") for x in scores) for y in ("progress", "return")
    )
    return "{:.3f} / {:.3f}".format(*means)


def benchmark_pomp(arguments):
    rows, horizons = [], {}
    for task in arguments.tasks or LONG_TASKS:
        rounds, published, target = LONG_TASKS[task]
        options, runs = {"target": target, "warm_ups": 0}, []
        for seed in range(arguments.seeds):
            runs.append(
                progverify.synthesize(
                    f"karel.{task}",
                    method="pomp",
                    options=options,
                    timeout=900,
                    episodes=200,
                    seed=seed,
                )
            )
            log_progress(task, runs[-1].seconds, runs[-1].stages, runs[-1].score)
        stages = [
            format_means([x.stages[y] for x in runs]) for y in ("modes", "selector", "extracted")
        ]
        finals = [score_policy(task, x.policy) for x in runs]
        min_progress, seconds = min(x.mean_progress for x in finals), [x.seconds for x in runs]
        rows.append(
            [
                task,
                published,
                *stages,
                format_means(finals),
                min_progress,
                statistics.median(seconds),
                max(seconds),
            ]
        )
        horizons[task] = {
            n: [score_policy(task, x.policy, rounds=n * rounds) for x in runs] for n in MULTIPLES
        }
        if arguments.pictures and task == "farmer":
            progverify.write_machine(runs[0].policy, arguments.pictures / "machine.png")
    headings = [
        "Task",
        "Published",
        "Modes at random",
        "Network",
        "Extracted",
        "Improved",
        "Least progress",
        "Median s",
        "Slowest",
    ]
    print_table(f"POMP, progress / return, means of {arguments.seeds} seeds", headings, rows)
    rows = [
        [task, *map(format_means, scores_by_multiple.values())]
        for task, scores_by_multiple in horizons.items()
    ]
    print_table("The same tables at longer horizons", ["Task", *(f"{n}x" for n in MULTIPLES)], rows)
    if arguments.pictures:
        firsts = {
            task: {n: x[0] for n, x in scores_by_multiple.items()}
            for task, scores_by_multiple in horizons.items()
        }
        progverify.write_horizons(firsts, arguments.pictures / "horizons.png")


def run_ablation(task, retrieval, seed):
    options = SHORT_PASS_OPTIONS | {"retrieval": retrieval, "passes": 1, "warm_ups": 0}
    result = progverify.synthesize(
        f"karel.{task}",
        method="pomp",
        options=options,
        timeout=900,
        episodes=100,
        seed=seed,
        jobs=1,
    )
    log_progress(task, retrieval, seed, result.seconds, result.stages, result.score)
    return result.stages["selector"], result.stages["extracted"], result.score


def benchmark_ablation(arguments):
    tasks, seeds = arguments.tasks or list(LONG_TASKS), range(arguments.seeds)
    jobs = [(x, y, seed) for seed in seeds for x in tasks for y in RETRIEVALS.values()]
    scores = dict(zip(jobs, map_in_processes(run_ablation, jobs), strict=True))
    for index, stage in enumerate(("the network", "the extracted table", "the improved table")):
        rows = [
            [
                name,
                *(
                    format_means([scores[x, retrieval, seed][index] for seed in seeds])
                    for x in tasks
                ),
            ]
            for name, retrieval in RETRIEVALS.items()
        ]
        print_table(
            f"Progress / return of {stage}, means of {arguments.seeds} seeds", ["", *tasks], rows
        )
    if arguments.pictures:
        result = {
            name: progverify.retrieve_modes("karel.seesaw", options={"retrieval": x, "searches": 8})
            for name, x in (("without the diversity bonus", "independent"), ("with it", "diverse"))
        }
        progverify.write_paths(result, arguments.pictures / "paths.png")


def main():
    tables = {
        "embedding": benchmark_embedding,
        "leaps": benchmark_short_tasks,
        "hprl": benchmark_short_tasks,
        "pomp": benchmark_pomp,
        "ablation": benchmark_ablation,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", nargs="*")
    parser.add_argument("--pictures", type=Path)
    parser.add_argument("--retrain", action="store_true", help="also time the shipped recipe")
    arguments = parser.parse_args()
    tables[arguments.table](arguments)


if __name__ == "__main__":
    main()
