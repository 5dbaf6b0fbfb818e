"""Builds large state graphs whose values are known."""

import numpy as np
from flint import fmpq

from progverify.check.explicit.graph import ROOT, SATISFIED, VIOLATED, StateGraph
from progverify.fuzz.markov_law import Edge, build_labels


def build_uniform_graph(successors, start):
    """State i is node ROOT + 1 + i. Its equally likely edges have a reward and a duration of 1."""
    state_count, degree = successors.shape
    labels = [Edge(ROOT, fmpq(1), duration=0), Edge(ROOT, fmpq(1, degree), fmpq(1))]
    return StateGraph(
        np.concatenate([np.zeros(ROOT + 1, np.int64), 1 + degree * np.arange(state_count + 1)]),
        np.concatenate([[ROOT + 1 + start], successors.ravel()]).astype(np.uint32),
        (np.arange(successors.size + 1) > 0).astype(np.uint32),
        build_labels(labels),
    )


def build_random_walk(size, dimension_count, start):
    """A walk that succeeds past the top of the first axis, and fails below its bottom.

    It starts at index `start` of that axis. The other axes have reflecting ends.
    """
    nodes = ROOT + 1 + np.arange(size**dimension_count).reshape((size,) * dimension_count)
    columns = []
    for axis in range(dimension_count):
        for step, sink in (-1, VIOLATED), (1, SATISFIED):
            neighbors = nodes.take(np.clip(np.arange(size) + step, 0, size - 1), axis)
            columns.append(
                np.where(neighbors == nodes, sink, neighbors) if axis == 0 else neighbors
            )
    successors = np.stack([column.ravel() for column in columns], axis=1)
    return build_uniform_graph(successors, start * size ** (dimension_count - 1))
