"""Graph algorithms, against scipy and against enumeration of paths."""

import itertools

import numpy as np
import pytest
from scipy.sparse import csgraph, csr_array

from progverify.check.explicit.components import compute_components
from progverify.check.explicit.graph import (
    ROOT,
    SATISFIED,
    VIOLATED,
    EdgeLabels,
    RunCondition,
    StateGraph,
)
from progverify.check.explicit.paths import get_edge_source
from progverify.check.explicit.violations import find_violating_run


def build_random_graph(rng, forward_probability):
    """Label n has the duration n. Each node has an edge to the next, so all are reachable."""
    node_count = ROOT + int(rng.integers(2, 9))
    rows = [[] for _ in range(ROOT)]
    for node in range(ROOT, node_count):
        forward = [*range(node + 1, node_count), SATISFIED]
        others = [*range(ROOT + 1, node_count), VIOLATED]
        rows.append([forward[0]])
        for _ in range(rng.integers(3)):
            rows[-1].append(rng.choice(forward if rng.random() < forward_probability else others))
    targets = np.array(list(itertools.chain(*rows)), np.uint32)
    labels = EdgeLabels(np.ones((2, 2)), np.zeros((2, 2)), np.arange(2), np.zeros(2, int), None)
    label_ids = rng.integers(2, size=len(targets)).astype(np.uint32)
    return StateGraph(np.cumsum([0, *map(len, rows)]), targets, label_ids, labels)


def test_components_agree_with_scipy():
    rng = np.random.default_rng(0)
    for _ in range(200):
        graph = build_random_graph(rng, 0.5)
        shape = (graph.node_count,) * 2
        matrix = csr_array((np.ones(len(graph.targets)), graph.targets, graph.offsets), shape)
        expected = csgraph.connected_components(matrix.toarray(), connection="strong")[1]
        component_ids, order = compute_components(graph)
        assert (np.equal.outer(expected, expected) == np.equal.outer(*[component_ids] * 2)).all()
        sources = np.repeat(np.arange(graph.node_count), np.diff(graph.offsets))
        assert (component_ids[graph.targets] <= component_ids[sources]).all()
        assert sorted(order) == list(range(graph.node_count))
        assert list(component_ids[order]) == sorted(component_ids)


def has_violation(graph, condition, node=ROOT, duration=0, path=()):
    if duration > condition.bound or node in path:
        return condition.must_stop
    return node == VIOLATED or any(
        has_violation(
            graph, condition, graph.targets[edge], duration + graph.label_ids[edge], (*path, node)
        )
        for edge in range(graph.offsets[node], graph.offsets[node + 1])
    )


@pytest.mark.parametrize("must_stop", [False, True])
def test_bounded_violations_agree_with_enumeration(must_stop):
    rng, verdicts = np.random.default_rng(1), set()
    for _ in range(400):
        graph = build_random_graph(rng, 0.8)
        condition = RunCondition(int(rng.integers(5)), must_stop)
        run = find_violating_run(graph, condition)
        assert (run is not None) == has_violation(graph, condition)
        verdicts.add(run is None)
        edges = run.prefix + run.cycle * 2 if run else []
        sources = [get_edge_source(graph, edge) for edge in edges]
        assert sources == [ROOT, *graph.targets[edges]][: len(edges)]
    assert verdicts == {False, True}
