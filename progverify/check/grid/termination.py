"""Proves termination on an abstract state graph, with linear ranking functions for each SCC.

Take a linear combination of the symbolic slots that no cycle of a strongly connected component
(SCC) increases. Along a run that stays in the SCC, either the combination decreases without bound,
and then the run eventually avoids every node at which it has a lower bound; or the run eventually
takes only edges on which it does not decrease. Each case leaves a smaller graph, which is checked
in the same way.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np

from progverify.check.grid.abstract_state_space import AbstractStateSpace
from progverify.check.grid.linear_constraints import UNBOUNDED, LinearCombination, add_scaled
from progverify.check.grid.state_graph import StateGraph

# The source node, the target node, and the increment of each symbolic slot.
ShiftEdge = tuple[int, int, tuple[int | None, ...]]
# A combination that increases by more than this along a path is assumed to increase on a cycle.
_MAX_POTENTIAL = 200


def find_unranked_component(
    space: AbstractStateSpace, graph: StateGraph, subset: set[int]
) -> list[ShiftEdge]:
    """Return the edges of an SCC in `subset` that has no ranking function, or [] if none."""
    edges = [
        (source, target, transition.shifts)
        for source in subset
        for target, transition in graph.edges[source]
        if target in subset
    ]
    worklist = list(_iter_sccs(edges))
    visited = set()
    while worklist:
        component = worklist.pop()
        if (key := frozenset(component)) not in visited:
            visited.add(key)
            if (subcomponents := _split_by_ranking_function(space, graph, component)) is None:
                return component
            worklist += subcomponents
    return []


def _iter_sccs(edges: list[ShiftEdge]) -> Iterator[list[ShiftEdge]]:
    """Yield the edges that are on cycles, grouped by strongly connected component."""
    if not edges:
        return
    from scipy.sparse import coo_array, csgraph

    nodes, endpoints = np.unique([edge[:2] for edge in edges], return_inverse=True)
    sources, targets = endpoints.reshape(-1, 2).T
    matrix = coo_array((np.ones(len(edges)), (sources, targets)), shape=(len(nodes),) * 2)
    labels = csgraph.connected_components(matrix, connection="strong")[1]
    groups: dict[int, list[ShiftEdge]] = defaultdict(list)
    for edge, source_label, target_label in zip(
        edges, labels[sources].tolist(), labels[targets].tolist(), strict=True
    ):
        if source_label == target_label:
            groups[source_label].append(edge)
    yield from groups.values()


def _split_by_ranking_function(
    space: AbstractStateSpace, graph: StateGraph, component: list[ShiftEdge]
) -> list[list[ShiftEdge]] | None:
    """Return the SCCs that remain after applying one ranking function, or None if it has none."""
    states = {graph.nodes[source][-1] for source, _, _ in component}
    bounds_by_state = {state: space.get_state_bounds(state) for state in states}
    for key in sorted(
        {key for bounds in bounds_by_state.values() for key in bounds},
        key=lambda key: (len(key), key),
    ):
        for side, measure in enumerate((key, add_scaled((), key, -1))):
            bounded_below = {
                state
                for state in states
                if abs(bounds_by_state[state].get(key, UNBOUNDED)[side]) < math.inf
            }
            nondecreasing = (
                _find_nondecreasing_edges(space, component, measure) if bounded_below else None
            )
            if nondecreasing is not None and len(nondecreasing) < len(component):
                unbounded_edges = [
                    edge for edge in component if graph.nodes[edge[0]][-1] not in bounded_below
                ]
                return [*_iter_sccs(nondecreasing), *_iter_sccs(unbounded_edges)]
    return None


def _find_nondecreasing_edges(
    space: AbstractStateSpace, component: list[ShiftEdge], measure: LinearCombination
) -> list[ShiftEdge] | None:
    """Find a potential for each node such that `measure` minus the potential never increases.

    Return the edges on which that difference is constant. Return None if no potential is found, if
    a slot of `measure` is reassigned, or if no edge decreases `measure`.
    """
    coefficients = [
        (space.symbolic_slots.index(atom), coefficient) for atom, coefficient in measure
    ]
    increments: dict[tuple[int | None, ...], int] = {(): 0}
    for shifts in {edge[2] for edge in component} - {()}:
        if any(shifts[index] is None for index, _ in coefficients):
            return None
        increments[shifts] = sum(
            int(coefficient) * (shifts[index] or 0) for index, coefficient in coefficients
        )
    if min(increments.values()) == 0:
        return None
    outgoing: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for source, target, shifts in component:
        outgoing[source].append((target, increments[shifts]))
    potentials = dict.fromkeys(outgoing, 0)
    queue = deque(outgoing)
    while queue:
        source = queue.popleft()
        for target, increment in outgoing[source]:
            if potentials[source] + increment > potentials[target]:
                potentials[target] = potentials[source] + increment
                if potentials[target] > _MAX_POTENTIAL:
                    return None
                queue.appendleft(target)
    return [
        edge
        for edge in component
        if potentials[edge[0]] + increments[edge[2]] == potentials[edge[1]]
    ]
