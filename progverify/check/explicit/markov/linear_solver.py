"""Approximates the expected sum of a vector along the runs of a Markov chain. It is untrusted.

Components are solved in reverse topological order: by Gaussian elimination if they are small, by
Gauss-Seidel iteration if that converges quickly, and otherwise by `multigrid`.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from progverify.check.explicit.markov.chain import MarkovChain
from progverify.jit.intrinsics import jit_function, jit_internal, to_int64
from progverify.jit.uncompiled import select_kernel

if TYPE_CHECKING:
    from progverify.check.explicit.markov.multigrid import ComponentSolver

Vector = NDArray[np.float64]
# `offsets`, `targets`, `label_ids` and `labels.probabilities` of a graph.
_Edges = tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[np.uint32], Vector]

# Elimination is tried first up to the first size, and after Gauss-Seidel up to the second.
_MAX_DIRECT_SIZE, _MAX_DENSE_SIZE = 32, 512
# `multigrid` costs about as much as this many sweeps.
_MAX_SWEEP_COUNT = 200
# The rate of convergence is measured over this many sweeps.
_SWEEP_BATCH_SIZE = 6
# Rounding prevents changes smaller than about this fraction of the greatest value.
RELATIVE_PRECISION = 1e-15


class LinearSolver:
    def __init__(self, chain: MarkovChain) -> None:
        self._chain = chain
        # Sweeps in the order of the nodes' indices have far fewer cache misses.
        self._order = np.empty_like(chain.order)
        select_kernel(_sort_components)(
            chain.component_ids, chain.order, np.empty_like(chain.order), self._order
        )
        size = min(chain.graph.node_count, _MAX_DENSE_SIZE)
        self._workspace = np.empty(size * (size + 2))
        # By the position in `_order` of the component's first node.
        self._component_solvers: dict[int, ComponentSolver] = {}

    def solve_system(self, constants: Vector, tolerance: float) -> Vector:
        """Solve y = `constants` + P y, with y = 0 at settled nodes. `tolerance` is a residual."""
        chain, graph = self._chain, self._chain.graph
        solution = np.zeros(graph.node_count)
        start = 0
        with np.errstate(all="ignore"):
            while True:
                start, end = select_kernel(_solve_components)(
                    (graph.offsets, graph.targets, graph.label_ids, graph.labels.probabilities),
                    chain.component_ids,
                    self._order,
                    chain.is_settled,
                    constants,
                    solution,
                    self._workspace,
                    tolerance,
                    start,
                )
                if start == end:
                    return solution
                if start not in self._component_solvers:
                    from progverify.check.explicit.markov.multigrid import ComponentSolver

                    self._component_solvers[start] = ComponentSolver(chain, self._order[start:end])
                self._component_solvers[start].solve_component(constants, solution, tolerance)
                start = end


@jit_function
def _sort_components(
    component_ids: NDArray[np.uint32],
    order: NDArray[np.uint32],
    next_positions: NDArray[np.uint32],
    sorted_order: NDArray[np.uint32],
) -> None:
    """Copy `order` to `sorted_order`, with the nodes of each component in ascending order."""
    for position in range(len(order) - 1, -1, -1):
        next_positions[component_ids[order[position]]] = position
    for node in range(len(order)):
        sorted_order[next_positions[component_ids[node]]] = node
        next_positions[component_ids[node]] += 1


@jit_function
def _solve_components(
    edges: _Edges,
    component_ids: NDArray[np.uint32],
    order: NDArray[np.uint32],
    is_settled: NDArray[np.bool_],
    constants: Vector,
    solution: Vector,
    workspace: Vector,
    tolerance: float,
    start: int,
) -> tuple[int, int]:
    """Solve the components from position `start` of `order` on.

    Return the positions that delimit the first one that is left unsolved, or an empty range.
    """
    while start < len(order):
        end = start + 1
        while end < len(order) and component_ids[order[end]] == component_ids[order[start]]:
            end += 1
        nodes = order[start:end]
        if is_settled[nodes[0]]:
            pass
        elif len(nodes) == 1:
            solution[nodes[0]] = _solve_node(edges, to_int64(nodes[0]), constants, solution)
        elif len(nodes) <= _MAX_DIRECT_SIZE or not _iterate_gauss_seidel(
            edges, nodes, constants, solution, tolerance
        ):
            if len(nodes) > _MAX_DENSE_SIZE:
                return start, end
            _solve_dense(edges, component_ids, nodes, constants, solution, workspace)
        start = end
    return start, start


@jit_internal
def _solve_node(edges: _Edges, node: int, constants: Vector, solution: Vector) -> float:
    offsets, targets, label_ids, probabilities = edges
    total, exit_probability = constants[node], 0.0
    for edge in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
        if targets[edge] != node:
            probability = probabilities[label_ids[edge], 1]
            total += probability * solution[targets[edge]]
            exit_probability += probability
    # In a sweep, this division need not wait for the value of the previous node.
    return total * (1 / exit_probability)


@jit_internal
def _iterate_gauss_seidel(
    edges: _Edges, nodes: NDArray[np.uint32], constants: Vector, solution: Vector, tolerance: float
) -> bool:
    """Sweep in alternating directions. Return False once convergence is predicted to be slow."""
    previous_total = math.inf
    for sweep in range(1, 2 * _MAX_SWEEP_COUNT):
        max_change = total_change = max_value = 0.0
        for index in range(len(nodes)):
            node = to_int64(nodes[len(nodes) - 1 - index if sweep % 2 else index])
            value = _solve_node(edges, node, constants, solution)
            change = abs(value - solution[node])
            solution[node] = value
            total_change += change
            max_change, max_value = max(max_change, change), max(max_value, abs(value))
        target_change = max(tolerance, RELATIVE_PRECISION * max_value)
        if max_change <= target_change:
            return True
        if sweep % _SWEEP_BATCH_SIZE == 0:
            reduction = (total_change / previous_total) ** (_MAX_SWEEP_COUNT / _SWEEP_BATCH_SIZE)
            if not max_change * reduction <= target_change:
                return False
            previous_total = total_change
    return False


@jit_internal
def _solve_dense(
    edges: _Edges,
    component_ids: NDArray[np.uint32],
    nodes: NDArray[np.uint32],
    constants: Vector,
    solution: Vector,
    matrix: Vector,
) -> None:
    """Eliminate without subtraction, as Grassmann, Taksar and Heyman (1985) do.

    A row of `matrix` has the probability of each node, that of leaving them all, and the constant.
    """
    offsets, targets, label_ids, probabilities = edges
    size = len(nodes)
    width = size + 2
    for index in range(size * width):
        matrix[index] = 0.0
    for row in range(size):
        solution[nodes[row]] = row
    for row in range(size):
        node = to_int64(nodes[row])
        matrix[row * width + size + 1] = constants[node]
        for edge in range(offsets[node], offsets[node + 1]):
            target, probability = targets[edge], probabilities[label_ids[edge], 1]
            if component_ids[target] == component_ids[node]:
                matrix[row * width + to_int64(solution[target])] += probability
            else:
                matrix[row * width + size] += probability
                matrix[row * width + size + 1] += probability * solution[target]
    for pivot in range(size):
        pivot_row = matrix[pivot * width + pivot + 1 : (pivot + 1) * width]
        exit_probability = 0.0
        for column in range(len(pivot_row) - 1):
            exit_probability += pivot_row[column]
        for column in range(len(pivot_row)):
            pivot_row[column] /= exit_probability
        for row in range(pivot + 1, size):
            factor = matrix[row * width + pivot]
            if factor != 0:
                updated_row = matrix[row * width + pivot + 1 : (row + 1) * width]
                for column in range(len(pivot_row)):
                    updated_row[column] += factor * pivot_row[column]
    for row in range(size - 1, -1, -1):
        total = matrix[row * width + size + 1]
        for column in range(row + 1, size):
            total += matrix[row * width + column] * solution[nodes[column]]
        solution[nodes[row]] = total
