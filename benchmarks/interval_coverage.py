"""Measures how often the statistical intervals miss a known value, over seeded trials.

    benchmarks/interval_coverage.py [--trials N] [--confidence LEVEL] [--runs N]

A trial of an event stops as soon as its interval misses, which is the worst rule for coverage, or
else after `--runs` runs. A trial of a return stops at a tolerance of 10%.
"""

import argparse
import sys
import time
from statistics import NormalDist

from common import print_table

import progverify
from progverify.loading import resolve_policy
from progverify.prove.plant.return_limits import compute_return_limits
from progverify.prove.probabilities import estimation
from progverify.prove.probabilities.samplers import create_sampler
from progverify.typecheck.dispatch import build_problem

SUM = "state x = 0\ninput w in [0, 1]\nstep { x' = x + w }\nhorizon 3\n"
MACHINE = """\
use karel
policy {
  mode go { DEF run m( move m) }
  start -> go
  go -> go: 0.7, stop: 0.3
}
"""
# (name, spec, query, true value)
CASES = [
    ("sum of uniform inputs", SUM, "probability (x > 2 at step 3)", 1 / 6),
    (
        "normal input",
        "input n ~ normal(0, 1)\n",
        "probability (always n < 3 for 9 steps)",
        NormalDist().cdf(3) ** 10,
    ),
    (
        "gambler's ruin",
        "state x: int = 2\ninput d: int in [0, 1]\nstep { x' = x + 2*d - 1 }\ndone when x == 0\n",
        "probability (eventually x == 8)",
        1 / 4,
    ),
    ("machine in a grid world", MACHINE, "probability (eventually col == 4)", 0.7**2),
    ("bounded return", SUM + "reward w^2\n", "expected return", 1.0),
]


def run_trial(problem, sampler, true_value, max_runs, config):
    def is_sufficient(estimate):
        is_covered = estimate.lower <= true_value <= estimate.upper
        return not is_covered or estimate.sample.run_count >= max_runs

    if problem.queries[0].event:
        return estimation.estimate_probability(sampler, is_sufficient, config)
    return estimation.estimate_mean_return(sampler, compute_return_limits(problem), 0.1, config)


def measure_case(name, text, query, true_value, arguments):
    spec = progverify.parse_spec(f"{text}query q: {query}")
    problem = build_problem(spec, resolve_policy(spec, None))
    sampler = create_sampler(problem, problem.queries[0].event, 60)
    configs = (
        estimation.SamplingConfig(arguments.confidence, seed, 1) for seed in range(arguments.trials)
    )
    estimates = [
        run_trial(problem, sampler, true_value, arguments.runs, config) for config in configs
    ]
    covered_count = sum(estimate.lower <= true_value <= estimate.upper for estimate in estimates)
    start_time = time.process_time()
    estimate = estimation.estimate_probability(
        sampler,
        lambda estimate: estimate.sample.run_count >= 10**6,
        estimation.SamplingConfig(arguments.confidence, 0, 1),
    )
    rate = estimate.sample.total_length / (time.process_time() - start_time)
    return [name, covered_count, arguments.trials, rate]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000)
    parser.add_argument("--confidence", type=float, default=0.9)
    parser.add_argument("--runs", type=int, default=2_000)
    arguments = parser.parse_args()
    rows = [measure_case(*case, arguments) for case in CASES]
    headings = ["case", "covered", "trials", "steps or calls per CPU second"]
    print_table(f"Coverage at a confidence of {arguments.confidence}", headings, rows)
    return any(row[1] < arguments.confidence * arguments.trials for row in rows)


if __name__ == "__main__":
    sys.exit(main())
