"""Liveness checking: finds the nodes of an abstract state graph that may have infinite paths."""

import numpy as np

from progverify.check.grid.state_graph import StateGraph, is_action_node
from progverify.check.grid.state_space import StateSpace
from progverify.model.monitor import Status


def _compute_predecessors(graph: StateGraph) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in graph.nodes]
    for source, edges in enumerate(graph.edges):
        for target, _ in edges:
            predecessors[target].append(source)
    return predecessors


def find_nonterminating_nodes(space: StateSpace, graph: StateGraph) -> set[int]:
    """Return the nodes with an infinite path on which the recurring condition never holds."""
    out_degrees = []
    for product_state, edges in zip(graph.nodes, graph.edges, strict=True):
        is_recurring = space.state_labels[product_state[-1]][0] == Status.RECURRING
        out_degrees.append(0 if is_recurring else len(edges))
    predecessors = _compute_predecessors(graph)
    # Also the worklist: it grows during the loop.
    terminating = [node for node, degree in enumerate(out_degrees) if degree == 0]
    for node in terminating:
        for source in predecessors[node]:
            out_degrees[source] -= 1
            if out_degrees[source] == 0:
                terminating.append(source)
    return set(range(len(graph.nodes))).difference(terminating)


def find_unfinished_cycles(space: StateSpace, graph: StateGraph) -> set[int]:
    """Return the nodes of the strongly connected components that cycle through an UNFINISHED node.

    Only cycles with no action count, unless the monitor must settle: on those the run has ended.
    """
    if not any(status == Status.UNFINISHED for status, _ in space.state_labels):
        return set()
    from scipy.sparse import coo_array, csgraph

    must_settle = space.obligation.monitor.must_settle
    edges = [
        (source, target)
        for source, product_state in enumerate(graph.nodes)
        if must_settle or not is_action_node(space, product_state)
        for target, _ in graph.edges[source]
    ]
    if not edges:
        return set()
    matrix = coo_array(([1.0] * len(edges), np.array(edges).T), shape=(len(graph.nodes),) * 2)
    components = csgraph.connected_components(matrix, connection="strong")[1].tolist()
    unfinished_components = {
        components[source]
        for source, target in edges
        if components[source] == components[target] and _is_unfinished(space, graph, source)
    }
    return {node for node, component in enumerate(components) if component in unfinished_components}


def _is_unfinished(space: StateSpace, graph: StateGraph, node: int) -> bool:
    return space.state_labels[graph.nodes[node][-1]][0] == Status.UNFINISHED
