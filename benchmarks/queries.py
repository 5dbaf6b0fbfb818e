"""Measures `maximum` on random stable loops, against an independent search for the worst run.

    benchmarks/queries.py [--count N] [--first SEED] [--timeout SECONDS] [--only linear|mixed]
                          [--tolerance FRACTION]

The linear loops have an exact worst case. Most of an hour can go to the saturated ones, as a query
that does not reach its tolerance uses its whole timeout.
"""

import argparse
import math
import statistics
import sys
from dataclasses import dataclass

from common import print_table
from random_loops import RandomLoop, build_random_loop, compute_exact_peak, search_best_run

import progverify

# The reference is computed in float64.
ROUNDING_ALLOWANCE = 1e-9


@dataclass(frozen=True)
class Measurement:
    seed: int
    loop: RandomLoop
    reference: float
    result: progverify.QueryResult

    @property
    def ratio(self):
        """The proved bound over the best run that either search found."""
        return self.result.upper / max(self.reference, self.result.lower)


def measure_loop(seed, is_linear, timeout, tolerance):
    loop = build_random_loop(seed, is_linear)
    reference = compute_exact_peak(loop) if loop.action_limits is None else search_best_run(loop)
    spec = progverify.parse_spec(loop.format_spec())
    (result,) = progverify.verify(spec, timeout=timeout, tolerance=tolerance)
    ratio = result.upper / max(reference, result.lower)
    print(f"seed {seed}: {ratio:.3f} in {result.seconds:.1f} s", file=sys.stderr, flush=True)
    if result.certificate:
        assert progverify.recheck(result.certificate), seed
    return Measurement(seed, loop, reference, result)


def print_measurements(title, measurements, max_ratio):
    ratios = [item.ratio for item in measurements]
    seconds = [item.result.seconds for item in measurements]
    run_ratios = [item.result.lower / item.reference for item in measurements]
    rows = [
        ["loops", len(measurements)],
        [f"upper within {max_ratio - 1:.0%}", sum(ratio <= max_ratio for ratio in ratios)],
        ["upper within the tolerance", sum(x.result.is_within_tolerance for x in measurements)],
        ["upper below the best run", sum(ratio < 1 - ROUNDING_ALLOWANCE for ratio in ratios)],
        ["no upper", sum(map(math.isinf, ratios))],
        ["least lower / reference", f"{min(run_ratios):.4f}"],
        ["greatest lower / reference", f"{max(run_ratios):.4f}"],
        ["median seconds", statistics.median(seconds)],
        ["greatest seconds", max(seconds)],
    ]
    print_table(title, ["", "value"], rows)
    misses = [
        [str(x.seed), len(x.loop.A), " ".join(x.loop.features), f"{x.ratio:.3f}", x.result.method]
        for x in measurements
        if not 1 - ROUNDING_ALLOWANCE <= x.ratio <= max_ratio
    ]
    if misses:
        print_table("Misses", ["seed", "states", "features", "upper / best run", "method"], misses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--tolerance", type=float, default=0.01)
    parser.add_argument("--only", choices=["linear", "mixed"])
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    for name, max_ratio in (("linear", 1.01), ("mixed", 1.1)):
        if arguments.only in (None, name):
            measurements = [
                measure_loop(seed, name == "linear", arguments.timeout, arguments.tolerance)
                for seed in seeds
            ]
            print_measurements(f"Random loops, {name}", measurements, max_ratio)


if __name__ == "__main__":
    main()
