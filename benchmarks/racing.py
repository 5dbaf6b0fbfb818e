"""Drivers in TORCS, and PROPEL in Gymnasium, on fresh starts.

    python benchmarks/racing.py [TABLE...] [--tracks NAME...] [--seconds N] [--seeds N] [--steps N]
        [--ways NAME...] [--varied FRACTION] [--pictures DIRECTORY]

With no table it makes all of them, which takes about four hours. Every driver is learnt under the
properties of examples.driver.
"""

import argparse
import statistics
import sys
from pathlib import Path

from common import print_table

import progverify

# Every score is from episodes of this seed, which no search is given.
EVALUATION_SEED, STARTS = 2**40, 25
# The prior's lap as Verma et al. (2019) give it, and that of TORCS's own robot berniw.
TRACKS = {
    "g-track-2": (312.9, 53.4),
    "eroad": (322.6, 67.1),
    "aalborg": (244.2, 76.5),
    "ruudskogen": (340.3, 66.2),
    "alpine-2": (402.9, 100.2),
}
GYMS = {"Pendulum-v1": -170, "MountainCarContinuous-v0": 92.5}
PRIOR = progverify.load_spec("examples.propel_prior").own_policy()
# A network decides at every tenth step.
HOLD = 10


def score_driver(policy, track, spec="examples.driver", starts=STARTS, **params):
    params["track"] = track
    return progverify.run(spec, policy, params=params, episodes=starts, seed=EVALUATION_SEED)


def format_laps(scores):
    """The median lap, and the fraction of the starts that crashed."""
    lap_times = [x.lap_seconds for x in scores if x.lap_seconds]
    lap = f"{statistics.median(lap_times):.1f}" if lap_times else "none"
    return f"{lap} / {statistics.mean(x.crash_rate for x in scores):.0%}"


def train_driver(track, method, seconds, seed=0, options=None, **params):
    result = progverify.synthesize(
        "examples.driver",
        method=method,
        prior=PRIOR if method.startswith("propel") else None,
        params={"track": track, **params},
        options=options,
        timeout=seconds,
        episodes=1,
        seed=seed,
    )
    print(
        track, method, result.seconds, result.iterations, result.text, file=sys.stderr, flush=True
    )
    return result


def benchmark_prior(arguments):
    rows = []
    for track in arguments.tracks:
        score, published = score_driver(None, track, "examples.propel_prior", 4), TRACKS[track][0]
        rate = score.episodes * score.mean_steps / score.seconds
        rows.append(
            [track, f"{published}", format_laps([score]), score.lap_seconds / published, rate]
        )
    print_table("The prior", ["Track", "Published", "Lap / crashes", "Ratio", "Steps/s"], rows)


def benchmark_laps(arguments, method, varied):
    varied, rows = varied if arguments.varied is None else arguments.varied, []
    drivers = {
        x: train_driver(x, method, arguments.seconds, varied=varied) for x in arguments.tracks
    }
    scores = {
        (x, y): score_driver(z.policy, y, starts=STARTS if x == y else 5)
        for x, z in drivers.items()
        for y in TRACKS
    }
    for track, result in drivers.items():
        lines = len(result.text.splitlines())
        rows.append(
            [
                track,
                f"{TRACKS[track][1]}",
                format_laps([scores[track, track]]),
                result.seconds,
                result.simulator_steps,
                lines,
                str(result.certified),
            ]
        )
        if arguments.pictures:
            progverify.write_curve(result, arguments.pictures / f"{method}-{track}.png")
            steps = progverify.run(
                "torcs", result.policy, params={"track": track}, episodes=1, trace=True
            ).steps
            progverify.write_line(steps, arguments.pictures / f"{method}-{track}-line.png")
    print_table(
        f"{method}, varied={varied}",
        ["Track", "berniw", "Lap / crashes", "Seconds", "Steps", "Lines", "Proved"],
        rows,
    )
    finished = sum(z.crash_rate < 0.5 for (x, y), z in scores.items() if x != y)
    title = (
        f"On other tracks: {finished} of {len(scores) - len(drivers)} pairs finish in most starts"
    )
    print_table(
        title,
        ["Trained on", *TRACKS],
        [[x, *(format_laps([scores[x, y]]) for y in TRACKS)] for x in drivers],
    )


def build_variants(steps):
    """The method and the options of each variant, for a budget of `steps`."""
    return {
        "imitate": ("imitate", {"decisions": steps // HOLD}),
        "propel": ("propel", {"steps": steps, "rounds": 2}),
        "propel-tree": ("propel-tree", {"steps": steps, "rounds": 2}),
        "no-update": ("propel", {"steps": steps, "mixing": 0, "decisions": 10, "rounds": 1}),
    }


def benchmark_equal_steps(arguments):
    """PROPEL stops at the end of the stage in which it passes the limit, so its count is given."""
    gears = {"shift_margin": 0}
    for track in arguments.tracks:
        rows = []
        for variant in arguments.ways:
            method, options = build_variants(arguments.steps)[variant]
            runs = [
                train_driver(track, method, 10**6, x, options, **gears)
                for x in range(arguments.seeds)
            ]
            steps = statistics.mean(x.simulator_steps for x in runs)
            rows.append(
                [
                    variant,
                    format_laps([score_driver(x.policy, track, **gears) for x in runs]),
                    steps,
                ]
            )
            # The first networks and their projections, as the search scored them.
            stages = {"imitate": ["teacher"], "propel": ["mixed", "projected"]}.get(variant, [])
            for stage in stages:
                scores = [next(y[stage] for y in x.iterations if stage in y) for x in runs]
                rows.append([f"{variant}: {stage}", format_laps(scores), ""])
        print_table(f"{track}, {arguments.seeds} seeds", ["Way", "Lap / crashes", "Steps"], rows)


def benchmark_gym(arguments):
    rows = []
    for name, target in GYMS.items():
        runs = [
            progverify.synthesize(
                f"gym:{name}", method="propel", options={"target": target}, timeout=600, seed=x
            )
            for x in range(arguments.seeds)
        ]
        returns = [
            progverify.run(f"gym:{name}", x.policy, episodes=500, seed=EVALUATION_SEED).mean_return
            for x in runs
        ]
        print(
            name, returns, [x.iterations for x in runs], runs[0].text, file=sys.stderr, flush=True
        )
        rows.append([name, statistics.mean(returns), min(returns), max(x.seconds for x in runs)])
    print_table(
        f"propel, {arguments.seeds} seeds", ["Environment", "Return", "Least", "Slowest s"], rows
    )


def main():
    tables = {
        "prior": benchmark_prior,
        "propel": lambda arguments: benchmark_laps(arguments, "propel", 0.8),
        "search": lambda arguments: benchmark_laps(arguments, "search", 0),
        "equal": benchmark_equal_steps,
        "gym": benchmark_gym,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=tables, metavar="|".join(tables))
    parser.add_argument("--tracks", nargs="*", default=list(TRACKS), choices=TRACKS)
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument(
        "--ways", nargs="*", default=list(build_variants(0)), choices=build_variants(0)
    )
    parser.add_argument("--varied", type=float, help="in training: 0.8 for propel, 0 for search")
    parser.add_argument("--pictures", type=Path)
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments)


if __name__ == "__main__":
    main()
