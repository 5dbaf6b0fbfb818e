"""Graph analysis of a Markov chain: finds the nodes whose value needs no arithmetic.

A run almost surely enters a bottom component, and then takes each of its edges infinitely often.
So the labels of those edges decide whether the run satisfies its `RunCondition`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.components import compute_components
from progverify.check.explicit.graph import (
    FAULT,
    RECURRING,
    ROOT,
    SATISFIED,
    TRUNCATED,
    UNFINISHED,
    VIOLATED,
    EdgeLabels,
    RunCondition,
    StateGraph,
)
from progverify.check.explicit.markov.durations import compute_longest_duration
from progverify.check.explicit.violations import find_sink_run
from progverify.jit.intrinsics import jit_function, to_int64
from progverify.jit.uncompiled import select_kernel

# Flags of a label. A node has the first two if an edge that it can reach has them.
_HAS_DURATION, _HAS_REWARD, _IS_RECURRING, _IS_UNFINISHED = 1, 2, 4, 8
_INHERITED_FLAGS = _HAS_DURATION | _HAS_REWARD
# Flags of a node: the outcomes that have a positive probability from it.
_CAN_SATISFY, _CAN_VIOLATE, _CAN_FAULT, _CAN_DIVERGE = 16, 32, 64, 128


class RunFaultError(EvidenceRejectedError):
    """A fault leaves the value undefined. `hint` is the `GraphRun` that has it."""


@dataclass(frozen=True, eq=False)
class MarkovChain:
    """The value of a node is its expected return if `is_return`, and else its probability.

    A run ends at its first settled node, and then adds that node's `settled_values` to its rewards.
    If `bound` is None, almost every run reaches a settled node. Otherwise a run that is cut off
    adds `cutoff_value`. Rewards count only if `is_return`.
    """

    graph: StateGraph
    is_return: bool
    component_ids: NDArray[np.uint32]
    order: NDArray[np.uint32]
    is_settled: NDArray[np.bool_]
    # 0 or 1. It is 0 at a node that is not settled, and at every node if `is_return`.
    settled_values: NDArray[np.uint8]
    bound: int | None
    cutoff_value: int

    @property
    def rewards(self) -> NDArray[np.float64]:
        rewards = self.graph.labels.rewards
        return rewards if self.is_return else np.zeros_like(rewards)


def build_chain(graph: StateGraph, condition: RunCondition, is_return: bool) -> MarkovChain:
    """Raises `RunFaultError`, or `EvidenceRejectedError` if a return has no finite value."""
    assert condition.bound is not None or not (graph.targets == TRUNCATED).any()
    component_ids, order = compute_components(graph)
    cutoff_outcome = _CAN_VIOLATE if condition.must_stop else _CAN_SATISFY
    flags = np.zeros(graph.node_count, np.uint8)
    flags[SATISFIED] = _CAN_SATISFY
    flags[VIOLATED] = _CAN_FAULT if is_return else _CAN_VIOLATE
    flags[FAULT] = _CAN_FAULT
    flags[TRUNCATED] = cutoff_outcome
    bottom_outcomes = [_get_bottom_outcome(condition, is_return, item) for item in range(16)]
    select_kernel(_propagate_flags)(
        graph.offsets,
        graph.targets,
        graph.label_ids,
        _compute_label_flags(graph.labels),
        component_ids,
        order,
        np.array(bottom_outcomes, np.uint8),
        flags,
    )
    bound = condition.bound
    faults = (FAULT, VIOLATED) if is_return else (FAULT,)
    if flags[ROOT] & _CAN_FAULT and (run := find_sink_run(graph, bound, faults)):
        raise RunFaultError("a run has a fault", run)
    # A run is cut off before any fault, so a node that can fault has `cutoff_outcome`.
    flags[flags & _CAN_FAULT != 0] |= cutoff_outcome
    outcomes = flags & (_CAN_SATISFY | _CAN_VIOLATE)
    is_settled = flags & _HAS_REWARD == 0 if is_return else outcomes != _CAN_SATISFY | _CAN_VIOLATE
    if bound is not None:
        is_unaffected = (outcomes == cutoff_outcome) | (flags & _HAS_DURATION == 0)
        is_settled_in_bound = is_settled & (is_unaffected | is_return)
        if compute_longest_duration(graph, component_ids, order, is_settled_in_bound) > bound:
            is_settled = is_settled_in_bound
        else:
            bound = None
    settled_values = (is_settled & (outcomes == _CAN_SATISFY) & (not is_return)).view(np.uint8)
    if bound is None and flags[ROOT] & _CAN_DIVERGE:
        raise EvidenceRejectedError("the return is not finite: some runs are rewarded for ever")
    cutoff_value = int(not is_return and not condition.must_stop)
    return MarkovChain(
        graph, is_return, component_ids, order, is_settled, settled_values, bound, cutoff_value
    )


def _compute_label_flags(labels: EdgeLabels) -> NDArray[np.uint8]:
    return (
        _HAS_DURATION * (labels.durations > 0)
        + _HAS_REWARD * labels.rewards.any(axis=1)
        + _IS_RECURRING * (labels.marks == RECURRING)
        + _IS_UNFINISHED * (labels.marks == UNFINISHED)
    ).astype(np.uint8)


def _get_bottom_outcome(condition: RunCondition, is_return: bool, label_flags: int) -> int:
    """Return the outcome of a run in a bottom component whose edges have `label_flags`."""
    if is_return:
        return _CAN_DIVERGE if label_flags & _HAS_REWARD else _CAN_SATISFY
    if condition.must_stop:
        return _CAN_VIOLATE
    has_duration = label_flags & _HAS_DURATION
    if has_duration and condition.bound is not None:
        return _CAN_SATISFY
    if condition.must_recur and not label_flags & _IS_RECURRING:
        return _CAN_VIOLATE
    if label_flags & _IS_UNFINISHED and (condition.must_settle or not has_duration):
        return _CAN_VIOLATE
    return _CAN_SATISFY


@jit_function
def _propagate_flags(
    offsets: NDArray[np.int64],
    targets: NDArray[np.uint32],
    label_ids: NDArray[np.uint32],
    label_flags: NDArray[np.uint8],
    component_ids: NDArray[np.uint32],
    order: NDArray[np.uint32],
    bottom_outcomes: NDArray[np.uint8],
    flags: NDArray[np.uint8],
) -> None:
    """Set the `flags` of each node from `ROOT` on. They must be 0 on entry."""
    start = to_int64(0)
    while start < len(order):
        end = start
        edge_flags = successor_flags = to_int64(0)
        while end < len(order) and component_ids[order[end]] == component_ids[order[start]]:
            node = to_int64(order[end])
            for edge in range(offsets[node], offsets[node + 1]):
                edge_flags |= to_int64(label_flags[label_ids[edge]])
                successor_flags |= to_int64(flags[targets[edge]])
            end += 1
        if order[start] >= ROOT:
            # Every node of an earlier component has an outcome, so its flags are not 0.
            if successor_flags == 0:
                successor_flags = to_int64(bottom_outcomes[edge_flags])
            for position in range(start, end):
                flags[order[position]] = successor_flags | (edge_flags & _INHERITED_FLAGS)
        start = end
