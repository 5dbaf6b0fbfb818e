"""Compiled dynamic programming for one lookup table on an estimated model.

A pair is `state*action_count + action`. Its edges are from `offsets[pair]` up to the next offset.
"""

from typing import Any, NamedTuple

from progverify.domains.intervals import Array
from progverify.jit.intrinsics import jit_function

# Iteration stops once the remaining probability, or the relative change of a value, is below this.
_EPSILON = 1e-12


class SparseModel(NamedTuple):
    """State 0 is the start. The probability that a pair lacks is that of ending the episode."""

    offsets: Array
    targets: Array
    probabilities: Array
    # The mean reward of each state and action.
    rewards: Array
    horizon: int


@jit_function
def propagate_occupancy(model: Any, table: Any, masses: Any, visits: Any) -> None:
    """Add each state's expected number of visits to `visits`. `masses` has two rows of zeros."""
    action_count = model.rewards.shape[1]
    masses[0, 0] = 1.0
    for step in range(model.horizon):
        total, row = 0.0, step % 2
        for state in range(len(table)):
            mass = masses[row, state]
            if mass > 0.0:
                pair = state * action_count + table[state]
                for edge in range(model.offsets[pair], model.offsets[pair + 1]):
                    masses[1 - row, model.targets[edge]] += mass * model.probabilities[edge]
                visits[state] += mass
                total += mass
                masses[row, state] = 0.0
        if total < _EPSILON:
            break


@jit_function
def compute_action_values(
    model: Any, table: Any, discount: float, values: Any, action_values: Any
) -> None:
    """Fill `action_values` with the discounted Q-function of `table`. `values` starts at zero."""
    action_count = model.rewards.shape[1]
    is_last = False
    for iteration in range(model.horizon + 1):
        is_last |= iteration == model.horizon
        for state in range(len(table)):
            first_action = 0 if is_last else table[state]
            for action in range(first_action, action_count if is_last else first_action + 1):
                pair, total = state * action_count + action, 0.0
                for edge in range(model.offsets[pair], model.offsets[pair + 1]):
                    total += model.probabilities[edge] * values[model.targets[edge]]
                action_values[state, action] = model.rewards[state, action] + discount * total
        if is_last:
            break
        is_last = True
        for state in range(len(table)):
            value = action_values[state, table[state]]
            is_last &= abs(value - values[state]) <= _EPSILON * abs(value)
            values[state] = value
