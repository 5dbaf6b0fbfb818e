"""Compares the exact expected return of each shipped Karel policy with the sampled one.

    benchmarks/exact_returns.py [TASK...] [--episodes N] [--timeout SECONDS]

Each policy of specs/found is scored on its bundled task, at the default size. The sampled interval
is that of `run`, at 99.9% confidence. The exit status is 1 if one misses its exact value.
"""

import argparse
import sys
import time

from common import measure_call, print_table

import progverify
from progverify.check.explicit.markov.loading import load_markov_kernels
from progverify.files import SPEC_DIRECTORY
from progverify.loading import resolve_policy
from progverify.prove.probabilities.exact import compute_exact_answer
from progverify.typecheck.dispatch import build_problem

CONFIDENCE = 0.999
# The runner sums rewards in float64.
ROUNDING_ALLOWANCE = 1e-9


def list_policy_paths():
    """Map each bundled Karel task to its shipped policy."""
    tasks = {path.stem for path in (SPEC_DIRECTORY / "karel").glob("*.spec")}
    paths = sorted((SPEC_DIRECTORY / "found").iterdir())
    return {path.stem: path for path in paths if path.stem in tasks and path.suffix != ".spec"}


def compare_returns(task, policy_path, episode_count, timeout):
    """Return a row of the table, whose last cell says whether the two returns agree."""
    spec = progverify.parse_spec(f"use karel.{task}\nquery gain: expected return")
    problem = build_problem(spec, resolve_policy(spec, policy_path))
    deadline = time.monotonic() + timeout
    seconds, decision = measure_call(compute_exact_answer, problem, problem.queries[0], deadline)
    score = progverify.run(spec, policy_path, episodes=episode_count, confidence=CONFIDENCE)
    low, high = score.return_interval
    sampled = f"{score.mean_return:.6f} in [{low:.6f}, {high:.6f}]"
    if (bounds := decision.judgement.bounds) is None:
        print(f"{task}: {decision.judgement.explanation}", file=sys.stderr, flush=True)
        return [task, "-", "-", seconds, sampled, "-"]
    lower, upper = bounds
    is_consistent = lower <= high + ROUNDING_ALLOWANCE and low <= upper + ROUNDING_ALLOWANCE
    agreement = "yes" if is_consistent else "no"
    return [task, f"{(lower + upper) / 2:.9f}", f"{upper - lower:.1g}", seconds, sampled, agreement]


def main():
    policy_paths = list_policy_paths()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", choices=policy_paths, metavar="TASK")
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--timeout", type=float, default=120)
    arguments = parser.parse_args()
    load_markov_kernels()
    rows = [
        compare_returns(task, policy_paths[task], arguments.episodes, arguments.timeout)
        for task in arguments.tasks or policy_paths
    ]
    print_table("Expected returns", ["task", "exact", "width", "seconds", "sampled", "agree"], rows)
    return int(any(row[-1] == "no" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
