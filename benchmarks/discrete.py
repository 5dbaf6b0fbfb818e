"""The default search on Gymnasium's discrete tasks, and on FrozenLake written as a plant.

    python benchmarks/discrete.py [--seeds N] [--first-seed N] [--timeout S] [--jobs N] [TASK...]

A task is chosen by any part of its name. The search sees only `reset` and `step`. Afterwards the
policy's expected return is computed from the task's transition table, beside the optimum of any
policy, including those that read the step number. Blackjack has no table, and is sampled.
"""

import argparse
import os
import statistics

import gymnasium
import numpy as np
from common import print_table

import progverify

FROZEN_LAKE_PLANT = """
state s: int = 0
input slip: int in [-1, 1]
sensor obs = s
action act: int in [0, 3]
step {
  let d = mod(act + slip, 4)
  let r = floor(s/4)
  let c = mod(s, 4)
  s' = if d == 0 then 4*r + max(c - 1, 0) else if d == 1 then 4*min(r + 1, 3) + c
    else if d == 2 then 4*r + min(c + 1, 3) else 4*max(r - 1, 0) + c
}
reward if s' == 15 then 1 else 0
done when s == 5 or s == 7 or s == 11 or s == 12 or s == 15
horizon 100
"""
ENVIRONMENT_IDS = (
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
    "Taxi-v4",
    "Blackjack-v1",
)
# The horizon of a task with no time limit.
DEFAULT_HORIZON = 2_000
SAMPLED_EPISODE_COUNT, SCORING_SEED = 60_000, 2**40


def compute_expected_return(environment, actions=None):
    """The value of `actions`, which has one for each state, or else of the optimal policy."""
    table = environment.unwrapped.P
    shape = len(table), environment.action_space.n
    probabilities, rewards = np.zeros((*shape, len(table))), np.zeros(shape)
    for state, action in np.ndindex(shape):
        for probability, target, reward, is_terminal in table[state][action]:
            probabilities[state, action, target] += probability * (not is_terminal)
            rewards[state, action] += probability * reward
    values = np.zeros(len(table))
    for _ in range(environment.spec.max_episode_steps or DEFAULT_HORIZON):
        action_values = rewards + probabilities @ values
        values = action_values[range(len(table)), actions] if actions else action_values.max(1)
    return environment.unwrapped.initial_state_distrib @ values


def score_policy(environment, policy):
    spec = f"gym:{environment.spec.id}"
    if not hasattr(environment.unwrapped, "P"):
        score = progverify.run(spec, policy, episodes=SAMPLED_EPISODE_COUNT, seed=SCORING_SEED)
        return score.mean_return
    select_action = progverify.as_callable(spec, policy)
    actions = [int(select_action({"obs": state})["act"]) for state in environment.unwrapped.P]
    return compute_expected_return(environment, actions)


def measure_task(spec, environment, arguments):
    returns, cpu_seconds, results = [], [], []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        start_seconds = sum(os.times()[:4])
        results.append(
            progverify.synthesize(spec, seed=seed, timeout=arguments.timeout, jobs=arguments.jobs)
        )
        cpu_seconds.append(sum(os.times()[:4]) - start_seconds)
        returns.append(score_policy(environment, results[-1].policy))
    has_table = hasattr(environment.unwrapped, "P")
    return [
        f"{min(returns):.4f}",
        f"{statistics.median(returns):.4f}",
        f"{compute_expected_return(environment):.4f}" if has_table else "",
        statistics.median(result.simulator_steps or 0 for result in results) or "",
        max(result.seconds for result in results),
        statistics.median(cpu_seconds),
        statistics.median(len(result.text.splitlines()) for result in results),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    tasks = {"FrozenLake as a plant": (progverify.parse_spec(FROZEN_LAKE_PLANT), "FrozenLake-v1")}
    tasks |= {f"gym:{name}": (f"gym:{name}", name) for name in ENVIRONMENT_IDS}
    rows = [
        [name, *measure_task(spec, gymnasium.make(environment_id), arguments)]
        for name, (spec, environment_id) in tasks.items()
        if any(part in name for part in arguments.tasks)
    ]
    headings = [
        "task",
        "worst",
        "median",
        "optimum",
        "steps",
        "max seconds",
        "CPU seconds",
        "lines",
    ]
    print_table(f"Expected return over {arguments.seeds} seeds", headings, rows)


if __name__ == "__main__":
    main()
