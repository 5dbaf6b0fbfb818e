"""Shortest and longest paths in a state graph. A path is a list of edge indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from progverify.check.explicit.graph import ROOT, StateGraph
from progverify.jit.intrinsics import jit_function
from progverify.jit.uncompiled import select_kernel

UNREACHABLE = 2**62


@jit_function
def _relax_edges(
    offsets: Any,
    targets: Any,
    label_ids: Any,
    weights: Any,
    distances: Any,
    parent_edges: Any,
    queue: Any,
    is_queued: Any,
) -> None:
    """The Bellman-Ford algorithm with a circular queue, from the node in `queue[0]`."""
    head, tail = 0, 1
    while head != tail:
        source = queue[head]
        head = head + 1 if head + 1 < len(queue) else 0
        is_queued[source] = False
        for edge in range(offsets[source], offsets[source + 1]):
            target, weight = targets[edge], weights[label_ids[edge]]
            if weight >= 0 and distances[source] + weight < distances[target]:
                distances[target], parent_edges[target] = distances[source] + weight, edge
                if not is_queued[target]:
                    queue[tail], is_queued[target] = target, True
                    tail = tail + 1 if tail + 1 < len(queue) else 0


@jit_function
def _accumulate_lengths(
    offsets: Any, targets: Any, label_ids: Any, durations: Any, order: Any, lengths: Any
) -> None:
    for index in range(len(order)):
        source = order[index]
        for edge in range(offsets[source], offsets[source + 1]):
            length = durations[label_ids[edge]] + lengths[targets[edge]]
            lengths[source] = max(lengths[source], length)


def get_edge_source(graph: StateGraph, edge: int) -> int:
    return int(np.searchsorted(graph.offsets, edge, side="right")) - 1


@dataclass(frozen=True, eq=False)
class ShortestPaths:
    graph: StateGraph
    origin: int
    # `UNREACHABLE` for a node with no path.
    distances: NDArray[np.int64]
    parent_edges: NDArray[np.int64]

    def get_path_to(self, node: int) -> list[int]:
        assert self.distances[node] < UNREACHABLE
        path = []
        while node != self.origin:
            path.append(int(self.parent_edges[node]))
            node = get_edge_source(self.graph, path[-1])
        return path[::-1]


def compute_shortest_paths(
    graph: StateGraph, origin: int = ROOT, weights: NDArray[np.int64] | None = None
) -> ShortestPaths:
    """`weights` has the length of each label, by default its duration, or -1 to omit it."""
    node_count = graph.node_count
    distances = np.full(node_count, UNREACHABLE, np.int64)
    parent_edges, queue = np.empty(node_count, np.int64), np.empty(node_count + 1, np.uint32)
    distances[origin], queue[0] = 0, origin
    select_kernel(_relax_edges)(
        graph.offsets,
        graph.targets,
        graph.label_ids,
        graph.labels.durations if weights is None else weights,
        distances,
        parent_edges,
        queue,
        np.zeros(node_count, np.bool_),
    )
    return ShortestPaths(graph, origin, distances, parent_edges)


def compute_longest_durations(graph: StateGraph, order: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Return the greatest duration of a path from each node of an acyclic `graph`.

    `order` lists each node after its successors, as `compute_components` does.
    """
    lengths = np.zeros(graph.node_count, np.int64)
    select_kernel(_accumulate_lengths)(
        graph.offsets, graph.targets, graph.label_ids, graph.labels.durations, order, lengths
    )
    return lengths


def build_longest_path(graph: StateGraph, lengths: NDArray[np.int64]) -> list[int]:
    """Return a path from the root to a sink, with the duration `lengths[ROOT]`."""
    node, path = ROOT, []
    while node >= ROOT:
        edges = slice(*graph.offsets[node : node + 2].tolist())
        totals = graph.labels.durations[graph.label_ids[edges]] + lengths[graph.targets[edges]]
        path.append(edges.start + int(totals.argmax()))
        node = int(graph.targets[path[-1]])
    return path
