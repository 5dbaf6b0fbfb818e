"""Solves a small Markov chain by state elimination, in rationals or in Arb balls.

Rationals decide a comparison with a threshold that equals the value, and solve a chain that is too
ill-conditioned for float64. Balls are faster for a bound of many steps.
"""

import heapq
from dataclasses import dataclass, field
from functools import cache

from flint import arb, ctx, fmpq

from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.markov.chain import MarkovChain
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.domains.exact import ExactNumber, PrecisionError, get_rational_bounds

_BALL_BITS = 192
# An operation on a rational counts once more for each multiple of this many bits.
_BITS_PER_OPERATION = 256
# Building an edge takes about as long as this many operations.
_OPERATIONS_PER_EDGE = 8


@dataclass(slots=True)
class _Equation:
    """A state's value is `constant` plus the weighted sum of the values of its `successors`."""

    constant: ExactNumber
    # The probability of the edges that end a run.
    exit_probability: ExactNumber
    successors: dict[int, ExactNumber] = field(default_factory=dict)
    predecessors: set[int] = field(default_factory=set)
    # A self-loop is not stored: it has the probability that the other edges leave.
    has_self_loop: bool = False

    @property
    def fill_count(self) -> int:
        return len(self.predecessors) * len(self.successors)


def solve_by_elimination(
    chain: MarkovChain, max_operations: int, uses_balls: bool = False
) -> Enclosure | None:
    """Return None after `max_operations`, or if the result is a ball with no rational bounds.

    `ROOT` must not be settled. The enclosure is a point unless `uses_balls`, or a label is a ball.
    """
    max_edges = max_operations // _OPERATIONS_PER_EDGE
    if chain.graph.node_count > max_edges:
        return None
    with ctx.workprec(_BALL_BITS):
        equations = _build_equations(chain, max_edges, uses_balls)
        value = _eliminate_states(equations, max_operations) if equations else None
    try:
        return None if value is None else Enclosure(*get_rational_bounds(value))
    except PrecisionError:
        return None


def _build_equations(
    chain: MarkovChain, max_edges: int, uses_balls: bool
) -> list[_Equation] | None:
    """Return an equation for each reachable (node, elapsed duration), with `ROOT` first."""
    graph, bound = chain.graph, chain.bound
    zero = arb(0) if uses_balls else fmpq(0)

    @cache
    def get_label(label: int) -> tuple[ExactNumber, ExactNumber, int]:
        probability, reward = graph.labels.get_exact_values(label)
        duration = 0 if bound is None else int(graph.labels.durations[label])
        return zero + probability, zero + reward if chain.is_return else zero, duration

    @cache
    def list_edges(node: int) -> list[tuple[int, bool, int, tuple[ExactNumber, ExactNumber, int]]]:
        edges = slice(graph.offsets[node], graph.offsets[node + 1])
        targets = graph.targets[edges]
        columns = targets, chain.is_settled[targets], chain.settled_values[targets]
        labels = map(get_label, graph.label_ids[edges].tolist())
        return list(zip(*(column.tolist() for column in columns), labels, strict=True))

    states, indices = [(ROOT, 0)], {(ROOT, 0): 0}
    equations = [_Equation(zero, zero)]
    for index, (node, time) in enumerate(states):
        max_edges -= int(graph.offsets[node + 1] - graph.offsets[node])
        if max_edges < 0:
            return None
        equation = equations[index]
        for target, is_settled, value, (probability, reward, duration) in list_edges(node):
            is_cut_off = bound is not None and time + duration > bound
            equation.constant += probability * (
                chain.cutoff_value if is_cut_off else reward + value
            )
            if is_cut_off or is_settled:
                equation.exit_probability += probability
                continue
            state = target, time + duration
            if state not in indices:
                indices[state] = len(states)
                states.append(state)
                equations.append(_Equation(zero, zero))
            _add_edge(equations, index, indices[state], probability)
    return equations


def _add_edge(equations: list[_Equation], source: int, target: int, weight: ExactNumber) -> None:
    if source == target:
        equations[source].has_self_loop = True
    else:
        successors = equations[source].successors
        successors[target] = successors[target] + weight if target in successors else weight
        equations[target].predecessors.add(source)


def _eliminate_states(equations: list[_Equation], max_operations: int) -> ExactNumber | None:
    """Eliminate all states but the first, in the order of least fill, and return its value."""
    heap = [(equation.fill_count, -index) for index, equation in enumerate(equations) if index]
    heapq.heapify(heap)
    while heap:
        fill_count, negated_index = heapq.heappop(heap)
        index, pivot = -negated_index, equations[-negated_index]
        # Only an eliminated state has no predecessor.
        if not pivot.predecessors or fill_count != pivot.fill_count:
            continue
        # Dividing by a ball that contains 1 would double the radii at each step.
        total = fmpq(1)
        if pivot.has_self_loop:
            total = sum(pivot.successors.values(), pivot.exit_probability)
        # A zero-duration cycle that no run leaves has a reward, so the return is not finite.
        if not total > 0:
            return None
        bit_count = sum(
            item.height_bits() for item in (total, pivot.constant) if isinstance(item, fmpq)
        )
        max_operations -= (fill_count + 2) * (1 + bit_count // _BITS_PER_OPERATION)
        if max_operations < 0:
            return None
        for source in pivot.predecessors:
            equation = equations[source]
            factor = equation.successors.pop(index) / total
            equation.constant += factor * pivot.constant
            equation.exit_probability += factor * pivot.exit_probability
            for target, probability in pivot.successors.items():
                _add_edge(equations, source, target, factor * probability)
        for target in pivot.successors:
            equations[target].predecessors.remove(index)
        for neighbor in {*pivot.predecessors, *pivot.successors} - {0}:
            heapq.heappush(heap, (equations[neighbor].fill_count, -neighbor))
        pivot.predecessors.clear()
    assert not equations[0].has_self_loop, "no edge leads to the root"
    return equations[0].constant
