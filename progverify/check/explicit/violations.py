"""Finds a run of a state graph that violates a `RunCondition`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from progverify.check.explicit.components import compute_components
from progverify.check.explicit.graph import (
    FAULT,
    RECURRING,
    ROOT,
    UNFINISHED,
    VIOLATED,
    RunCondition,
    StateGraph,
)
from progverify.check.explicit.paths import (
    UNREACHABLE,
    build_longest_path,
    compute_longest_durations,
    compute_shortest_paths,
    get_edge_source,
)
from progverify.jit.intrinsics import jit_function
from progverify.jit.uncompiled import select_kernel

LabelMask = NDArray[np.bool_]


@dataclass(frozen=True)
class GraphRun:
    """The edges of `prefix`, and then those of `cycle` for ever."""

    prefix: list[int]
    cycle: list[int]
    # Whether `prefix` has a positive probability, and every run that starts so is a violation.
    is_certain: bool = True


@jit_function
def _find_inner_edge(
    offsets: Any, targets: Any, label_ids: Any, component_ids: Any, is_selected: Any, is_open: Any
) -> int:
    """Return the first selected edge inside a component that is not open, or -1."""
    for source in range(len(component_ids)):
        component = component_ids[source]
        for edge in range(offsets[source], offsets[source + 1]):
            is_inner = component_ids[targets[edge]] == component
            if is_inner and is_selected[label_ids[edge]] and not is_open[component]:
                return edge
    return -1


@jit_function
def _mark_open_components(
    offsets: Any, targets: Any, label_ids: Any, component_ids: Any, is_included: Any, is_open: Any
) -> None:
    """A component is open if one of its nodes has an edge that is excluded or leaves it."""
    for source in range(len(component_ids)):
        for edge in range(offsets[source], offsets[source + 1]):
            is_inner = component_ids[targets[edge]] == component_ids[source]
            if not (is_inner and is_included[label_ids[edge]]):
                is_open[component_ids[source]] = True


class CycleSearch:
    """Searches the subgraph of the edges whose labels are included."""

    def __init__(self, graph: StateGraph, is_included: LabelMask) -> None:
        self.graph, self.is_included = graph, is_included
        self.component_ids, self.order = compute_components(graph, is_included)

    def find_lasso(self, is_selected: LabelMask, is_closed: bool) -> GraphRun | None:
        """Return a run that repeats a cycle with a selected edge.

        If `is_closed`, no edge of the whole graph leaves the cycle's component or is excluded.
        """
        graph = self.graph
        arrays = graph.offsets, graph.targets, graph.label_ids, self.component_ids
        is_open = np.zeros(graph.node_count, np.bool_)
        if is_closed:
            select_kernel(_mark_open_components)(*arrays, self.is_included, is_open)
        edge = select_kernel(_find_inner_edge)(*arrays, is_selected & self.is_included, is_open)
        if edge < 0:
            return None
        source, target = get_edge_source(graph, edge), int(graph.targets[edge])
        weights = np.where(self.is_included, 1, -1)
        cycle = [int(edge), *compute_shortest_paths(graph, target, weights).get_path_to(source)]
        return GraphRun(compute_shortest_paths(graph).get_path_to(source), cycle, is_closed)

    def find_preferred_lasso(self, is_selected: LabelMask, must_be_closed: bool) -> GraphRun | None:
        """Return a lasso in a closed component if there is one, and otherwise any."""
        lasso = self.find_lasso(is_selected, is_closed=True)
        return lasso if lasso or must_be_closed else self.find_lasso(is_selected, is_closed=False)


def find_sink_run(graph: StateGraph, bound: int | None, sinks: tuple[int, ...]) -> GraphRun | None:
    """Return a shortest run to the first of `sinks` that a run reaches within `bound`."""
    reached_sinks = [sink for sink in sinks if (graph.targets == sink).any()]
    if reached_sinks:
        paths = compute_shortest_paths(graph)
        for sink in reached_sinks:
            if paths.distances[sink] <= (UNREACHABLE if bound is None else bound):
                return GraphRun(paths.get_path_to(sink), [])
    return None


def find_violating_run(
    graph: StateGraph, condition: RunCondition, is_almost_sure: bool = False
) -> GraphRun | None:
    """Return a run that has a fault or violates `condition`, or None if there is none.

    If `is_almost_sure`, runs that never stop are allowed if they have probability zero.
    """
    if run := find_sink_run(graph, condition.bound, (FAULT, VIOLATED)):
        return run
    labels = graph.labels
    all_labels = np.ones(len(labels.marks), np.bool_)
    if condition.must_stop:
        search = CycleSearch(graph, all_labels)
        # In a finite Markov chain, almost every run enters a closed component.
        may_cycle = is_almost_sure and condition.bound is None
        lasso = search.find_preferred_lasso(all_labels, may_cycle)
        if lasso or condition.bound is None:
            return lasso
        lengths = compute_longest_durations(graph, search.order)
        is_late = lengths[ROOT] > condition.bound
        return GraphRun(build_longest_path(graph, lengths), []) if is_late else None
    is_unfinished = labels.marks == UNFINISHED
    has_infinite_condition = condition.must_recur or is_unfinished.any()
    assert not is_almost_sure and (condition.bound is None or not has_infinite_condition)
    if is_unfinished.any():
        search = CycleSearch(graph, all_labels if condition.must_settle else labels.durations == 0)
        if lasso := search.find_preferred_lasso(is_unfinished, must_be_closed=False):
            return lasso
    if condition.must_recur:
        search = CycleSearch(graph, labels.marks != RECURRING)
        return search.find_preferred_lasso(all_labels, must_be_closed=False)
    return None
