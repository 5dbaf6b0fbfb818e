"""How many switching controllers for CartPole are proved safe for all time.

Each policy pushes by the sign of an LQR gain for random weights. The unsafe ones are such gains,
disturbed until some simulated run fails.
"""

import sys
from collections import Counter
from statistics import median

import numpy as np
from common import print_table
from scipy.linalg import solve_discrete_are

import progverify

INVARIANT = "abs(x) <= 2.4 and abs(theta) <= 0.2094"
SPEC = progverify.parse_spec(
    f"use examples.plants.cartpole\nproperty safe: always {INVARIANT}\nhorizon 5000"
)
TERMINATING_SPEC = progverify.parse_spec(
    f"use examples.plants.cartpole\ndone when not ({INVARIANT})"
)


def sample_lqr_gain(rng):
    """For the plant linearised at rest, with states x, v, theta, omega."""
    effective_length = 2 / 3 - 1 / 22
    rates = np.zeros((4, 4))
    rates[[0, 2, 3, 1], [1, 3, 2, 2]] = 1, 1, 9.8 / effective_length, -9.8 / effective_length / 22
    push = np.array(
        [[0], [(1 + 1 / effective_length / 22) / 1.1], [0], [-1 / 1.1 / effective_length]]
    )
    a, b = np.eye(4) + 0.02 * rates, 0.02 * push
    q, r = np.diag(10 ** rng.uniform(-1, 1, 4)), np.array([[10 ** rng.uniform(-2, 0)]])
    p = solve_discrete_are(a, b, q, r)
    return -np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)[0]


def iter_policies(rng, count, is_safe):
    while count:
        gain = sample_lqr_gain(rng) * (1 if is_safe else np.exp(rng.normal(0, 1, 4)))
        names = ("x", "v", "theta", "omega")
        total = " + ".join(f"{k:.4g}*{name}" for k, name in zip(gain, names, strict=True))
        policy = progverify.parse_policy(f"if {total} > 0 then 10 else -10")
        score = progverify.run(TERMINATING_SPEC, policy, episodes=200, horizon=5_000)
        if (score.mean_steps == 5_000) == is_safe:
            count -= 1
            yield policy


if __name__ == "__main__":
    rng, rows = np.random.default_rng(), []
    counts = [int(x) for x in sys.argv[1:]] or (30, 200)
    for name, count, timeout in zip(("safe", "unsafe"), counts, (20, 3), strict=True):
        policies = iter_policies(rng, count, is_safe=name == "safe")
        results = [progverify.verify(SPEC, x, timeout=timeout)[0] for x in policies]
        verdicts = Counter(result.verdict for result in results)
        verdict_counts = [verdicts[x] for x in ("proved", "refuted", "unknown")]
        rows.append([name, count, *verdict_counts, median(result.seconds for result in results)])
    headings = ["in simulation", "policies", "proved", "refuted", "unknown", "median s"]
    print_table("Switching policies for CartPole", headings, rows)
