"""Encloses the value of a Markov chain that has a bound, by propagating probability mass forwards.

A mass is the probability of being at a node at an elapsed duration. It is stored as a midpoint and
a radius, which bounds the labels' widths and every rounding error so far.
"""

import math
from typing import NamedTuple

import numpy as np
from flint import fmpq
from numpy.typing import NDArray

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.components import compute_components
from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.markov.chain import MarkovChain
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.check.explicit.markov.rounding import UNDERFLOW_ERROR, UNIT_ROUNDOFF, add_exactly
from progverify.domains.exact import approximate_float, to_exact
from progverify.jit.intrinsics import jit_function, jit_inline, to_int64
from progverify.jit.uncompiled import select_kernel

# The rows of `totals`, after those for the masses that end with the values 0 and 1.
_DROPPED, _REWARD = 2, 3
# What `_propagate_masses` returns.
_COMPLETE, _SLOW_CYCLE, _OVER_LIMIT = range(3)
# Radii are rounded to nearest, fewer than 10 times for each edge that is followed. Up to
# `_MAX_EDGE_VISITS`, this factor makes up for that.
_RADIUS_FACTOR, _MAX_EDGE_VISITS = fmpq(101, 100), 2**42
# The most masses that may be on edges with a duration above 1. Each takes 24 bytes.
_MAX_DELAYED_MASSES = 2**26
# At one elapsed duration, cycles of zero duration may expand each node this often on average.
_MAX_EXPANSIONS_PER_NODE = 1000


class ZeroDurationCycleError(EvidenceRejectedError):
    """The chain needs the elapsed duration in its state, because of a cycle of zero duration."""


class _Buffers(NamedTuple):
    # The masses at the current elapsed duration, and at the next.
    masses: NDArray[np.float64]
    next_masses: NDArray[np.float64]
    # Ring buffers of the nodes whose mass has a nonzero radius.
    queue: NDArray[np.uint32]
    next_queue: NDArray[np.uint32]
    # Linked lists of the delayed masses, by their arrival time modulo the length. Index 0 is null.
    list_heads: NDArray[np.int64]
    # For each delayed mass: its node and the index of the next one; its midpoint and its radius.
    delayed_links: NDArray[np.uint32]
    delayed_masses: NDArray[np.float64]
    # Each row is a sum, the compensation for its rounding, and a radius.
    totals: NDArray[np.float64]


def compute_bounded_enclosure(chain: MarkovChain, negligible_value: float) -> Enclosure:
    """The masses dropped at one elapsed duration add at most about `negligible_value` to the width.

    Raises `ZeroDurationCycleError`, or `EvidenceRejectedError` past a limit.
    """
    graph, bound = chain.graph, chain.bound
    assert bound is not None
    if not np.isfinite(chain.rewards).all():
        raise EvidenceRejectedError("a reward overflows float64")
    max_value = _compute_max_return(chain, bound) if chain.is_return else fmpq(1)
    durations = graph.labels.durations
    max_duration = int(durations[durations <= bound].max(initial=0))
    max_delayed_count = len(graph.targets) * max_duration * _MAX_EXPANSIONS_PER_NODE
    capacity = min(max_delayed_count, _MAX_DELAYED_MASSES) if max_duration > 1 else 1
    # The operating system provides these arrays' pages only when they are written.
    buffers = _Buffers(
        np.zeros((graph.node_count, 2)),
        np.zeros((graph.node_count, 2)),
        np.empty(graph.node_count, np.uint32),
        np.empty(graph.node_count, np.uint32),
        np.zeros(max_duration + 1, np.int64),
        np.empty((capacity, 2), np.uint32),
        np.empty((capacity, 2)),
        np.zeros((4, 3)),
    )
    with np.errstate(all="ignore"):
        status = select_kernel(_propagate_masses)(
            graph.offsets,
            graph.targets,
            graph.label_ids,
            durations,
            _build_label_table(chain),
            chain.is_settled,
            chain.settled_values,
            bound,
            chain.cutoff_value,
            negligible_value / max(approximate_float(max_value), 1.0),
            buffers,
        )
    if status == _SLOW_CYCLE:
        raise ZeroDurationCycleError("runs stay too long in a cycle that takes no step")
    if status == _OVER_LIMIT:
        raise EvidenceRejectedError("the model has too many states for its bound")
    zero, one, dropped, reward = map(_enclose_total, buffers.totals)
    if chain.is_return:
        error = dropped.upper * max_value
        return Enclosure(reward.lower - error, reward.upper + error)
    return Enclosure(
        max(fmpq(0), one.lower, 1 - zero.upper - dropped.upper),
        min(fmpq(1), 1 - zero.lower, one.upper + dropped.upper),
    )


def _compute_max_return(chain: MarkovChain, bound: int) -> fmpq:
    """Return an upper bound on the sum of the magnitudes of any run's rewards."""
    graph = chain.graph
    magnitudes = np.abs(chain.rewards).max(axis=1)
    has_zero_duration = graph.labels.durations == 0
    edges = np.flatnonzero((has_zero_duration & (magnitudes > 0))[graph.label_ids])
    sources, targets = np.searchsorted(graph.offsets, edges, "right") - 1, graph.targets[edges]
    if (chain.component_ids[sources] == chain.component_ids[targets]).any():
        component_ids, _ = compute_components(graph, has_zero_duration)
        if (component_ids[sources] == component_ids[targets]).any():
            raise ZeroDurationCycleError("a cycle that takes no step has a reward")
    # At each elapsed duration, a run takes each of `edges` at most once, and one other reward.
    return to_exact(float(magnitudes.max())) * (bound + 1) * (len(edges) + 1)


def _build_label_table(chain: MarkovChain) -> NDArray[np.float64]:
    """Return `_multiply_mass`'s three factors for each label's probability, and for its reward."""
    columns = []
    for intervals in chain.graph.labels.probabilities, chain.rewards:
        low, high = intervals.T
        rounding_error = np.where(np.abs(low) == 1, 0.0, UNIT_ROUNDOFF * np.abs(low))
        columns += [low, np.abs(intervals).max(axis=1), high - low + rounding_error]
    return np.column_stack(columns)


def _enclose_total(row: NDArray[np.float64]) -> Enclosure:
    if not all(map(math.isfinite, row)):
        raise EvidenceRejectedError("the return overflows float64")
    total, compensation, radius = map(to_exact, row.tolist())
    center = total + compensation
    return Enclosure(center - radius * _RADIUS_FACTOR, center + radius * _RADIUS_FACTOR)


@jit_inline
def _multiply_mass(
    mass: float, radius: float, factor: float, magnitude: float, error: float
) -> tuple[float, float]:
    """Multiply by a number of at most `magnitude`. `error` covers its width and the rounding."""
    return mass * factor, radius * magnitude + mass * error + UNDERFLOW_ERROR


@jit_inline
def _add_to_total(totals: NDArray[np.float64], row: int, value: float, radius: float) -> None:
    totals[row, 0], error = add_exactly(totals[row, 0], value)
    totals[row, 1] += error
    totals[row, 2] += radius + UNIT_ROUNDOFF * abs(totals[row, 1])


@jit_inline
def _add_mass(
    masses: NDArray[np.float64],
    queue: NDArray[np.uint32],
    tail: int,
    node: np.uint32,
    mass: float,
    radius: float,
) -> int:
    """Add to the mass of `node`, queue it if it had none, and return the queue's new `tail`.

    It has no branch, which the processor would often mispredict.
    """
    old_mass, old_radius = masses[node, 0], masses[node, 1]
    total = old_mass + mass
    # The error of a sum is also at most either operand.
    masses[node, 0] = total
    masses[node, 1] = old_radius + (radius + min(old_mass, UNIT_ROUNDOFF * total))
    queue[np.uint32(tail)] = node
    tail += to_int64(old_radius == 0)
    return tail * to_int64(tail != len(queue))


@jit_function
def _propagate_masses(
    offsets: NDArray[np.int64],
    targets: NDArray[np.uint32],
    label_ids: NDArray[np.uint32],
    durations: NDArray[np.int64],
    table: NDArray[np.float64],
    is_settled: NDArray[np.bool_],
    settled_values: NDArray[np.uint8],
    bound: int,
    cutoff_value: int,
    negligible_mass: float,
    buffers: _Buffers,
) -> int:
    """Move all the mass from `ROOT` into `buffers.totals`.

    No node before `ROOT` is queued, so a queue is never full.
    """
    masses, next_masses, queue, next_queue, list_heads, links, delayed_masses, totals = buffers
    node_count = len(is_settled)
    time = edge_visits = delayed_count = free_index = max_used_index = to_int64(0)
    tail = _add_mass(masses, queue, to_int64(0), np.uint32(ROOT), 1.0, UNDERFLOW_ERROR)
    while tail or delayed_count:
        slot = time % len(list_heads)
        while list_heads[slot]:
            index = list_heads[slot]
            mass, radius = delayed_masses[index, 0], delayed_masses[index, 1]
            tail = _add_mass(masses, queue, tail, links[index, 0], mass, radius)
            list_heads[slot], links[index, 1], free_index = links[index, 1], free_index, index
            delayed_count -= 1
        head = next_tail = expansion_count = to_int64(0)
        initial_count = tail
        while head != tail:
            node = queue[head]
            head = head + 1 if head + 1 < node_count else to_int64(0)
            mass, radius = masses[node, 0], masses[node, 1]
            masses[node, 0] = masses[node, 1] = 0.0
            expansion_count += 1
            if is_settled[node]:
                _add_to_total(totals, to_int64(settled_values[node]), mass, radius)
                continue
            if mass * max(initial_count, expansion_count) <= negligible_mass:
                _add_to_total(totals, to_int64(_DROPPED), mass, radius)
                continue
            if expansion_count > _MAX_EXPANSIONS_PER_NODE * node_count:
                return _SLOW_CYCLE
            start, end = offsets[node], offsets[to_int64(node) + 1]
            edge_visits += end - start
            node_reward = node_radius = 0.0
            for edge in range(np.uint64(start), np.uint64(end)):
                target, label = targets[edge], label_ids[edge]
                duration = durations[label]
                part, part_radius = _multiply_mass(
                    mass, radius, table[label, 0], table[label, 1], table[label, 2]
                )
                if duration > bound - time:
                    _add_to_total(totals, cutoff_value, part, part_radius)
                    continue
                if table[label, 4] != 0:
                    reward, reward_radius = _multiply_mass(
                        part, part_radius, table[label, 3], table[label, 4], table[label, 5]
                    )
                    node_reward += reward
                    node_radius += reward_radius + UNIT_ROUNDOFF * abs(node_reward)
                if target < ROOT:
                    _add_to_total(totals, to_int64(settled_values[target]), part, part_radius)
                elif duration == 1:
                    next_tail = _add_mass(
                        next_masses, next_queue, next_tail, target, part, part_radius
                    )
                elif duration == 0:
                    tail = _add_mass(masses, queue, tail, target, part, part_radius)
                else:
                    if free_index:
                        index, free_index = free_index, to_int64(links[free_index, 1])
                    else:
                        index = max_used_index = max_used_index + 1
                    if index == len(links):
                        return _OVER_LIMIT
                    slot = (time + duration) % len(list_heads)
                    links[index, 0], links[index, 1] = target, list_heads[slot]
                    delayed_masses[index, 0], delayed_masses[index, 1] = part, part_radius
                    list_heads[slot] = index
                    delayed_count += 1
            if node_radius != 0:
                _add_to_total(totals, to_int64(_REWARD), node_reward, node_radius)
        if edge_visits > _MAX_EDGE_VISITS:
            return _OVER_LIMIT
        masses, next_masses, queue, next_queue = next_masses, masses, next_queue, queue
        time, tail = time + 1, next_tail
    return _COMPLETE
