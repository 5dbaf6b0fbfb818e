"""Synthesis against its goals: medians over seeds, scored on fresh episodes.

    python benchmarks/synthesis.py [--seeds N] [--ship] [ROW...]

A row is chosen by any part of its name. A search that has a goal for its return stops a little
above it, so its time is the time to get there. `--ship` writes specs/found from the first seed.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

from common import print_table

import progverify

SOLVES = "property solves: eventually solved"
SIZES = "param height in 5..\nparam width in 5..\n"
HORIZONS = "param rounds in 1..\nproperty finishes: eventually solved"
ARRIVES = "property arrives: eventually arrived"
UPRIGHT = "property safe: always abs(x) <= 2.4 and abs(theta) <= 0.2094"
FOUND_DIRECTORY = Path(__file__).parent.parent / "specs" / "found"
# Every score is from episodes of this seed, which no search is given.
EVALUATION_SEED = 2**40


@dataclass
class Row:
    name: str
    task: str
    extra_lines: str
    seconds: float
    target: float | None = None
    machine: bool = False
    is_repair: bool = False
    # More scores: each is a heading, some lines for the task's spec, and a field of `Score`.
    extra: list = field(default_factory=list)
    ships: bool = False


def build_long_task(name, rounds, target, extra_lines=HORIZONS):
    extra = [("progress", "", "mean_progress")]
    extra += [
        (f"{x} at 16x", f"param rounds = {16 * rounds}", f"mean_{x}")
        for x in ("return", "progress")
    ]
    return Row(
        name, f"karel.{name}", extra_lines, 100, target, machine=True, extra=extra, ships=True
    )


SHORT = ("stair_climber", "maze", "top_off", "four_corners", "harvester", "seeder", "clean_house")
NARROW = "param d in [11, 12]\nreward if out' then 1 else 0"
TABLES = {
    "Proved for every world": [
        *(Row(x, f"karel.{x}", SOLVES, 10, ships=x in ("maze", "clean_house")) for x in SHORT),
        Row("door_key", "karel.door_key", SOLVES, 120, ships=True),
    ],
    "Proved for every size from 5 up": [
        Row(
            "stair_climber sizes",
            "karel.stair_climber",
            f"param size in 5..\n{SOLVES}",
            180,
            ships=True,
        ),
        *(Row(f"{x} sizes", f"karel.{x}", SIZES + SOLVES, 180, ships=True) for x in SHORT[2:6]),
    ],
    "Return alone": [
        Row("snake", "karel.snake", "", 300, 0.99, ships=True),
        Row("one_stroke", "karel.one_stroke", "", 100, 0.953, ships=True),
    ],
    "Machines, proved for every horizon but for inf_harvester": [
        build_long_task("seesaw", 64, 0.78),
        build_long_task("up_n_down", 100, 0.815),
        build_long_task("farmer", 10, 0.74),
        build_long_task("inf_door_key", 100, 0.8),
        build_long_task("inf_harvester", 392, 0.805, extra_lines=""),
    ],
    "Controllers": [
        Row("cartpole", "cartpole", UPRIGHT, 120, 500, ships=True),
        Row("mountain_car_continuous", "mountain_car_continuous", ARRIVES, 120, 93.3, ships=True),
        Row("pendulum", "pendulum", "", 120, -152, ships=True),
        *(
            Row(f"{x} repair", f"examples.{x}", "", 120, is_repair=True)
            for x in ("cart_k1", "b5", "cruise")
        ),
    ],
    "Parking": [
        Row(
            "parking",
            "parking",
            "",
            60,
            2.51,
            True,
            extra=[("narrow gaps left", NARROW, "mean_return")],
            ships=True,
        ),
    ],
}
# These have no goal, and are run only to be shipped.
OTHERS = [
    Row("mountain_car", "mountain_car", "", 20, ships=True),
    Row("acrobot", "acrobot", "", 20, ships=True),
    Row(
        "cruise",
        "cruise",
        "property keeps_distance: always gap >= 10 + 1.4*v for 50 steps",
        30,
        ships=True,
    ),
]


def run_search(row, seed):
    spec = progverify.parse_spec(f"use {row.task}\n{row.extra_lines}")
    return progverify.synthesize(
        spec,
        machine=row.machine,
        repair=spec.own_policy() if row.is_repair else None,
        options={} if row.target is None else {"target": row.target},
        timeout=row.seconds,
        seed=seed,
    )


def score_policy(row, result, lines="", name="mean_return"):
    """On the task as it is bundled, whatever ranges the search was given."""
    spec = progverify.parse_spec(f"use {row.task}\n{lines}")
    episodes = 200 if "rounds" in lines else 5_000
    return getattr(
        progverify.run(spec, result.policy, episodes=episodes, seed=EVALUATION_SEED), name
    )


def write_bundled_policy(row, result):
    name = row.task.removeprefix("karel.")
    suffix = ".machine" if row.machine else ".karel" if name != row.task else ".ctl"
    FOUND_DIRECTORY.mkdir(exist_ok=True)
    (FOUND_DIRECTORY / f"{name}{suffix}").write_text(result.text)
    flags = f"--seed {result.seed} --timeout {row.seconds}" + f" --option target={row.target}" * (
        row.target is not None
    )
    lines = [
        f"# Synthesized for {row.task}, where it returns {score_policy(row, result):.4g}.",
        f"# It was given this spec, and {flags}",
        f"use {row.task}",
        *(
            x
            + (
                f"  # expect {result.verdicts[x.split()[1][:-1]]}"
                if x.startswith("property")
                else ""
            )
            for x in row.extra_lines.splitlines()
        ),
        f'policy "{name}{suffix}"',
    ]
    (FOUND_DIRECTORY / f"{name}.spec").write_text("\n".join([*lines, ""]))


def measure_row(row, seeds, ships):
    runs = [run_search(row, seed) for seed in range(seeds)]
    print(row.name, *(f"{x.seconds:.1f}" for x in runs), file=sys.stderr, flush=True)
    if ships and row.ships:
        write_bundled_policy(row, runs[0])
    proved = f"{sum(x.certified for x in runs)} of {seeds}" if runs[0].verdicts else ""
    columns = [
        [score_policy(row, x, *extra_lines[1:]) for x in runs]
        for extra_lines in [("",), *row.extra]
    ]
    seconds = [x.seconds for x in runs]
    rate = statistics.median(x.candidates / x.seconds for x in runs)
    scores = [f"{statistics.median(x):.4g} ({min(x):.4g})" for x in columns]
    return [row.name, row.seconds, statistics.median(seconds), max(seconds), rate, proved, *scores]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ship", action="store_true")
    arguments = parser.parse_args()
    for title, rows in (TABLES | ({"Others": OTHERS} if arguments.ship else {})).items():
        if rows := [
            x for x in rows if any(part in f"{title}: {x.name}" for part in arguments.rows)
        ]:
            headings = [
                "Task",
                "Limit",
                "Median s",
                "Slowest",
                "Candidates/s",
                "Proved",
                "return (least)",
            ]
            seeds = 1 if title == "Others" else arguments.seeds
            print_table(
                title,
                headings + [x[0] for x in rows[0].extra],
                [measure_row(x, seeds, arguments.ship) for x in rows],
            )


if __name__ == "__main__":
    main()
