"""MiniGrid: synthesis with a proof, episodes in the real package, and proofs for every size.

    python benchmarks/minigrid_tasks.py [--seeds N] [--first-seed N] [--timeout S]
                                        [--ship | --shipped] [TASK...]

`--ship` writes specs/found/minigrid from the shortest proved program of each task. `--shipped`
searches for nothing: it runs those programs in the package. At every size it verifies the task's
program in examples.minigrid, or else the shipped one.
This file is not named minigrid.py, because that would shadow the package.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from common import measure_call, print_table

import progverify

FOUND_DIRECTORY = Path(__file__).parent.parent / "specs" / "found" / "minigrid"
# The episodes in the package are from this seed, which no search is given.
EVALUATION_SEED = 2**40
# For each task: its environment, and its smallest size.
TASKS = {
    "lava_gap": ("MiniGrid-LavaGapS6-v0", 5),
    "put_near": ("MiniGrid-PutNear-6x6-N2-v1", 6),
    "red_blue_door": ("MiniGrid-RedBlueDoors-6x6-v0", 4),
    "door_key": ("MiniGrid-DoorKey-8x8-v0", 5),
    "crossing": ("MiniGrid-LavaCrossingS9N1-v0", 5),
    "multi_room": ("MiniGrid-MultiRoom-N2-S4-v0", 4),
    "unlock_pickup": ("MiniGrid-UnlockPickup-v0", 5),
}
PACKAGE_OPTIONS = {"put_near": {"mission": r"ball near the \w+ box", "horizon": 360}}


def get_cpu_seconds():
    return sum(os.times()[:4])


def count_solved_episodes(task, policy, episode_count):
    score = progverify.run_minigrid(
        f"minigrid.{task}",
        policy,
        environment=TASKS[task][0],
        episodes=episode_count,
        seed=EVALUATION_SEED,
        **PACKAGE_OPTIONS.get(task, {}),
    )
    return round(score.solved_rate * episode_count)


def write_bundled_policy(task, result, timeout):
    FOUND_DIRECTORY.mkdir(exist_ok=True)
    (FOUND_DIRECTORY / f"{task}.karel").write_text(result.text)
    (FOUND_DIRECTORY / f"{task}.spec").write_text(
        f"# Synthesized for minigrid.{task}, where it returns {result.mean_return:.4g}.\n"
        f"# It was given that spec, and --seed {result.seed} --timeout {timeout:g}\n"
        f"use minigrid.{task}\n"
        f'policy "{task}.karel"\n'
    )


def measure_synthesis(task, arguments):
    results, cpu_seconds = [], []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        start_seconds = get_cpu_seconds()
        result = progverify.synthesize(
            f"minigrid.{task}", timeout=arguments.timeout, seed=seed, jobs=arguments.jobs
        )
        results.append(result)
        cpu_seconds.append(get_cpu_seconds() - start_seconds)
        progress = f"{task} {seed}: {result.seconds:.1f} s, {cpu_seconds[-1]:.1f} CPU s"
        print(progress, result.verdicts, file=sys.stderr, flush=True)
    proved = [result for result in results if result.certified]
    if arguments.ship and proved:
        shortest = min(proved, key=lambda result: len(result.text.split()))
        write_bundled_policy(task, shortest, arguments.timeout)
    seconds = [result.seconds for result in results]
    return [
        task,
        f"{len(proved)} of {len(results)}",
        statistics.median(seconds),
        max(seconds),
        statistics.median(cpu_seconds),
        max(cpu_seconds),
        min(count_solved_episodes(task, result.policy, arguments.episodes) for result in results),
    ]


def measure_shipped_policy(task, arguments):
    lines = f"use found.minigrid.{task}\n"
    spec = progverify.parse_spec(f"{lines}query slowest: maximum steps until solved")
    seconds, (verdict,) = measure_call(progverify.verify, spec, properties=["in_time"])
    (slowest,) = progverify.verify(spec, properties=["slowest"])
    every_size = f"examples.minigrid.{task}"
    if every_size not in progverify.list_specs():
        every_size = progverify.parse_spec(
            f"{lines}param size in {TASKS[task][1]}..\nproperty solves: eventually solved"
        )
    (general_verdict,) = progverify.verify(
        every_size, properties=["solves"], timeout=arguments.timeout
    )
    solved_count = count_solved_episodes(task, spec.own_policy(), arguments.episodes)
    return [task, verdict.verdict, seconds, slowest.upper, solved_count, general_verdict.verdict]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=TASKS, metavar="TASK")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--jobs", type=int)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--ship", action="store_true")
    group.add_argument("--shipped", action="store_true")
    arguments = parser.parse_args()
    tasks = arguments.tasks or TASKS
    solved_heading = f"Solved of {arguments.episodes}"
    if arguments.shipped:
        headings = ["Task", "in_time", "Seconds", "Worst steps", solved_heading, "Every size"]
        rows = [measure_shipped_policy(task, arguments) for task in tasks]
        print_table("Shipped programs", headings, rows)
    else:
        headings = ["Task", "Proved", "Median s", "Slowest", "Median CPU s", "Slowest"]
        rows = [measure_synthesis(task, arguments) for task in tasks]
        print_table("Synthesis", [*headings, f"{solved_heading} (least)"], rows)


if __name__ == "__main__":
    main()
