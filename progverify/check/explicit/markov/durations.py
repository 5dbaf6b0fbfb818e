"""The longest duration of the runs of a graph that may have cycles."""

import numpy as np
from numpy.typing import NDArray

from progverify.check.explicit.graph import ROOT, StateGraph
from progverify.jit.intrinsics import jit_function, to_int64
from progverify.jit.uncompiled import select_kernel

# Greater than any bound. Adding a duration to it does not overflow.
_INFINITE_DURATION = 2**62


def compute_longest_duration(
    graph: StateGraph,
    component_ids: NDArray[np.uint32],
    order: NDArray[np.uint32],
    is_settled: NDArray[np.bool_],
) -> int:
    """Return the longest duration of a path from `ROOT` that stops at its first settled node.

    `is_settled` must be the same for all nodes of a component.
    """
    longest = np.zeros(graph.node_count, np.int64)
    select_kernel(_propagate_longest)(
        graph.offsets,
        graph.targets,
        graph.label_ids,
        graph.labels.durations,
        component_ids,
        order,
        is_settled,
        longest,
    )
    return int(longest[component_ids[ROOT]])


@jit_function
def _propagate_longest(
    offsets: NDArray[np.int64],
    targets: NDArray[np.uint32],
    label_ids: NDArray[np.uint32],
    durations: NDArray[np.int64],
    component_ids: NDArray[np.uint32],
    order: NDArray[np.uint32],
    is_settled: NDArray[np.bool_],
    longest: NDArray[np.int64],
) -> None:
    """`longest` is indexed by component, and must be 0 on entry."""
    for position in range(len(order)):
        node = to_int64(order[position])
        if is_settled[node]:
            continue
        component = component_ids[node]
        for edge in range(offsets[node], offsets[node + 1]):
            successor = component_ids[targets[edge]]
            duration = durations[label_ids[edge]]
            if successor == component and duration > 0:
                duration = _INFINITE_DURATION
            else:
                duration = min(duration + longest[successor], _INFINITE_DURATION)
            longest[component] = max(longest[component], duration)
