"""The law that every enclosure of a probability or an expected return contains its exact value.

A case is a small random state graph. The oracle unrolls its bound, and solves it in rationals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.graph import (
    FAULT,
    RECURRING,
    ROOT,
    SATISFIED,
    UNFINISHED,
    UNMARKED,
    VIOLATED,
    EdgeLabels,
    RunCondition,
    StateGraph,
)
from progverify.check.explicit.markov.analysis import iter_enclosures
from progverify.check.explicit.markov.bounded import ZeroDurationCycleError
from progverify.check.explicit.markov.chain import RunFaultError, build_chain
from progverify.domains.exact import round_down, round_up
from progverify.fuzz.oracle import Disagreement

_MAX_WIDTH = fmpq(1, 10**9)


class Edge(NamedTuple):
    target: int
    probability: fmpq
    reward: fmpq = fmpq(0)
    duration: int = 1
    mark: int = UNMARKED


# A node and an elapsed duration, or None for a run that is cut off.
_State = tuple[int, int] | None
_UnrolledGraph = dict[_State, list[tuple[_State, Edge]]]


@dataclass(frozen=True)
class MarkovCase:
    # The edges of each node from `ROOT` on.
    rows: list[list[Edge]]
    condition: RunCondition
    is_return: bool


def build_labels(edges: Sequence[Edge]) -> EdgeLabels:
    """Return one label for each of `edges`."""
    return EdgeLabels(
        np.array([(round_down(edge.probability), round_up(edge.probability)) for edge in edges]),
        np.array([(round_down(edge.reward), round_up(edge.reward)) for edge in edges]),
        np.array([edge.duration for edge in edges], np.int64),
        np.array([edge.mark for edge in edges], np.int64),
        lambda label: (edges[label].probability, edges[label].reward),
    )


def build_graph(rows: list[list[Edge]]) -> StateGraph:
    edges = [edge for row in rows for edge in row]
    return StateGraph(
        np.cumsum([0] * (ROOT + 1) + [len(row) for row in rows]),
        np.array([edge.target for edge in edges], np.uint32),
        np.arange(len(edges), dtype=np.uint32),
        build_labels(edges),
    )


def sample_markov_case(rng: Random) -> MarkovCase:
    is_return = rng.random() < 0.4
    last_node = ROOT + rng.randint(2, 9)
    sinks = [SATISFIED, SATISFIED if is_return else VIOLATED] * rng.choice([0, 1, 1, 2])
    sinks += [FAULT, VIOLATED] * (rng.random() < 0.15)
    durations = rng.choice([[1], [0, 1], [0, 0, 1, 2, 5], [1, 3]])
    rewards = rng.choice([[0, 0, 0, 1], [0, fmpq(1, 3), -2, 10]])
    rows, nodes = [], [ROOT]
    for node in nodes:
        weights = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
        # Nodes with no backward edge separate the components.
        first_target = rng.choice([ROOT + 1, max(node, ROOT + 1)])
        row = []
        for weight in weights:
            target = rng.choice([*sinks, *range(first_target, last_node + 1)])
            if target > nodes[-1]:
                nodes.append(target := nodes[-1] + 1)
            probability, reward = fmpq(weight, sum(weights)), fmpq(rng.choice(rewards))
            duration = rng.choice(durations) if node > ROOT else 0
            mark = rng.choice([UNMARKED, UNMARKED, RECURRING, UNFINISHED])
            row.append(Edge(target, probability, reward, duration, mark))
        rows.append(row)
    bound = rng.choice([None, None, 0, 1, 4, 9])
    kind = None if is_return else rng.choice([None, "stop", "stop", "recur", "settle"])
    condition = RunCondition(bound, kind == "stop", kind == "recur", kind == "settle")
    return MarkovCase(rows, condition, is_return)


def check_markov_case(case: MarkovCase) -> None:
    expected = solve_exactly(case)
    try:
        chain = build_chain(build_graph(case.rows), case.condition, case.is_return)
        enclosures = list(iter_enclosures(chain, prefers_exact=False))
    except EvidenceRejectedError as error:
        if isinstance(error, ZeroDurationCycleError) and case.is_return and expected != "fault":
            return
        if expected != ("fault" if isinstance(error, RunFaultError) else "infinite"):
            raise Disagreement(f"the value is {expected}, but {error}:\n{case}") from None
        return
    if isinstance(expected, str) or enclosures[0].width > _MAX_WIDTH or enclosures[-1].width > 0:
        raise Disagreement(f"the value is {expected}, but is enclosed by {enclosures}:\n{case}")
    for enclosure in enclosures:
        if any(enclosure.decide_comparison(strict, expected) for strict in "<>"):
            raise Disagreement(f"{enclosure} does not contain {expected}:\n{case}")


def solve_exactly(case: MarkovCase) -> fmpq | str:
    """Return the value at `ROOT`, or "fault" or "infinite"."""
    graph = _unroll_bound(case)
    nodes = {state[0] for state in graph if state}
    if FAULT in nodes or (case.is_return and VIOLATED in nodes):
        return "fault"
    reachable = {state: _collect_reachable(graph, state) for state in graph}
    indices = {state: index for index, state in enumerate(graph)}
    matrix, constants = fmpq_mat(len(graph), len(graph)), fmpq_mat(len(graph), 1)
    for state, row in indices.items():
        matrix[row, row] = 1
        if any(state not in reachable[other] for other in reachable[state]):
            for successor, edge in graph[state]:
                matrix[row, indices[successor]] -= edge.probability
                if case.is_return and successor:
                    constants[row, 0] += edge.probability * edge.reward
            continue
        repeated_edges = [edge for other in reachable[state] for _, edge in graph[other]]
        if not case.is_return:
            constants[row, 0] = int(_is_satisfied(state, repeated_edges, case.condition))
        elif any(edge.reward for edge in repeated_edges):
            return "infinite"
    return matrix.solve(constants)[indices[ROOT, 0], 0]


def _unroll_bound(case: MarkovCase) -> _UnrolledGraph:
    graph: _UnrolledGraph = {None: []}
    bound, pending = case.condition.bound, [(ROOT, 0)]
    while pending:
        node, time = state = pending.pop()
        graph[state] = []
        for edge in case.rows[node - ROOT] if node >= ROOT else ():
            arrival_time = 0 if bound is None else time + edge.duration
            successor = (edge.target, arrival_time) if arrival_time <= (bound or 0) else None
            graph[state].append((successor, edge))
            if successor and successor not in graph:
                pending.append(successor)
    return graph


def _collect_reachable(graph: _UnrolledGraph, state: _State) -> set[_State]:
    visited, pending = {state}, [state]
    while pending:
        successors = {successor for successor, _ in graph[pending.pop()]} - visited
        visited |= successors
        pending += successors
    return visited


def _is_satisfied(state: _State, repeated_edges: list[Edge], condition: RunCondition) -> bool:
    """Decide a run that ends in `state`, or takes each of `repeated_edges` infinitely often."""
    if state is None:
        return not condition.must_stop
    if not repeated_edges:
        return state[0] == SATISFIED
    marks = {edge.mark for edge in repeated_edges}
    is_finite = not any(edge.duration for edge in repeated_edges)
    return not (
        condition.must_stop
        or (condition.must_recur and RECURRING not in marks)
        or (UNFINISHED in marks and (condition.must_settle or is_finite))
    )
