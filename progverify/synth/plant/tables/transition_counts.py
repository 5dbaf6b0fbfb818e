"""Counts of sampled transitions, and the maximum-likelihood model that they give."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from progverify.domains.intervals import Array
from progverify.synth.plant.tables.planning_kernels import SparseModel
from progverify.synth.plant.tables.sampling_kernel import ACTION, END_KEY, SOURCE, START_KEY, TARGET


@dataclass(frozen=True)
class TransitionCounts:
    """`transitions` has distinct, sorted rows. A total reward is NaN if a sample had a fault."""

    transitions: Array
    counts: Array
    total_rewards: Array
    # The sum of the squared rewards.
    total_squares: Array


def count_transitions(transitions: Array, *columns: Array) -> TransitionCounts:
    """Merge the equal rows of `transitions`, and add up the other fields, which are `columns`."""
    keys = np.unique(transitions[:, [SOURCE, TARGET]])
    sources, targets = (keys.searchsorted(transitions[:, column]) for column in (SOURCE, TARGET))
    shape = len(keys), transitions[:, ACTION].max(initial=0) + 1, len(keys)
    edges = np.ravel_multi_index((sources, transitions[:, ACTION], targets), shape)
    distinct_edges = np.unique(edges)
    groups = distinct_edges.searchsorted(edges)
    sources, actions, targets = np.unravel_index(distinct_edges, shape)
    return TransitionCounts(
        np.column_stack([keys[sources], actions, keys[targets]]),
        *(np.bincount(groups, column) for column in columns),
    )


def merge_counts(parts: Iterable[TransitionCounts]) -> TransitionCounts:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return count_transitions(*map(np.concatenate, columns))


def collect_keys(parts: Iterable[TransitionCounts]) -> Array:
    """The sorted keys of the states. The first is `START_KEY`."""
    keys = np.unique(np.concatenate([part.transitions[:, [SOURCE, TARGET]] for part in parts]))
    return keys[keys >= START_KEY]


def estimate_model(
    samples: TransitionCounts, keys: Array, action_count: int, horizon: int
) -> tuple[SparseModel, Array]:
    """Return the model, and the sample count of each state and action.

    The reward is NaN for a pair that had a fault or that was never tried. Only a state that
    `samples` never reaches has rewards of 0 instead.
    """
    transitions, shape = samples.transitions, (len(keys), action_count)
    pairs = keys.searchsorted(transitions[:, SOURCE]) * action_count + transitions[:, ACTION]
    pair_counts, total_rewards = (
        np.bincount(pairs, weights, len(keys) * action_count)
        for weights in (samples.counts, samples.total_rewards)
    )
    rewards = np.divide(
        total_rewards, pair_counts, out=np.full_like(pair_counts, np.nan), where=pair_counts > 0
    ).reshape(shape)
    rewards[~np.isin(keys, collect_keys([samples]))] = 0.0
    is_edge = transitions[:, TARGET] != END_KEY
    model = SparseModel(
        offsets=pairs[is_edge].searchsorted(np.arange(len(pair_counts) + 1)),
        targets=keys.searchsorted(transitions[is_edge, TARGET]),
        probabilities=(samples.counts / pair_counts[pairs])[is_edge],
        rewards=rewards,
        horizon=horizon,
    )
    return model, pair_counts.reshape(shape)


def compute_standard_errors(
    samples: TransitionCounts, keys: Array, state_values: Array, pair_counts: Array
) -> Array:
    """The standard error of each pair's value, from the variance pooled over all pairs.

    It is 0 for a pair that was never tried.
    """
    transitions, rewards = samples.transitions, np.nan_to_num(samples.total_rewards)
    targets = transitions[:, TARGET]
    values = np.where(targets == END_KEY, 0, state_values[keys.searchsorted(targets)])
    pairs = (
        keys.searchsorted(transitions[:, SOURCE]) * pair_counts.shape[1] + transitions[:, ACTION]
    )
    totals = np.bincount(pairs, rewards + samples.counts * values, pair_counts.size)
    squares = np.nan_to_num(samples.total_squares) + values * (
        2 * rewards + samples.counts * values
    )
    counts = np.where(pair_counts, pair_counts, np.inf)
    variance = (squares.sum() - (totals**2 / counts.ravel()).sum()) / pair_counts.sum()
    return np.sqrt(max(variance, 0) / counts)
