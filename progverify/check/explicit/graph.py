"""The graph of a finite model's reachable states, and the condition on its runs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from progverify.domains.exact import ExactNumber

# With four edges each, this many states take about 14 GB.
MAX_STATES = 150_000_000
# The first nodes have no edges. A run ends in one of the first three; `FAULT` is an error in the
# spec. `TRUNCATED` replaces the successors of a state that no run reaches within the bound.
SATISFIED, VIOLATED, FAULT, TRUNCATED = range(4)
# Every run starts here. Its edges lead to the initial states, and have a duration of 0.
ROOT = 4
# The marks of an edge.
UNMARKED, RECURRING, UNFINISHED = range(3)


@dataclass(frozen=True)
class RunCondition:
    """Which runs satisfy a property. A run that ends in `SATISFIED` or `VIOLATED` has that outcome.

    A run whose total duration exceeds `bound` is cut off before the edge that exceeds it. It then
    satisfies the property unless `must_stop`. An infinite run that is not cut off satisfies it
    unless:

    - `must_stop`;
    - `must_recur`, and it takes only finitely many `RECURRING` edges;
    - it takes infinitely many `UNFINISHED` edges, and `must_settle` or its duration is finite.
    """

    bound: int | None = None
    must_stop: bool = False
    must_recur: bool = False
    must_settle: bool = False


@dataclass(frozen=True, eq=False)
class EdgeLabels:
    """The distinct labels of edges. A row of `probabilities` or `rewards` is (lower, upper)."""

    probabilities: NDArray[np.float64]
    rewards: NDArray[np.float64]
    durations: NDArray[np.int64]
    marks: NDArray[np.int64]
    # Returns the probability and the reward of a label, each as a rational or an Arb ball.
    get_exact_values: Callable[[int], tuple[ExactNumber, ExactNumber]]


@dataclass(frozen=True, eq=False)
class StateGraph:
    """The edges of node n have the indices from `offsets[n]` to `offsets[n + 1]`, exclusive.

    Every node from `ROOT` on is reachable, and has at least one edge. Two edges may have the same
    source and target. If the model has probabilities, they are positive and sum to 1 at each node.
    """

    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    label_ids: NDArray[np.uint32]
    labels: EdgeLabels

    @property
    def node_count(self) -> int:
        return len(self.offsets) - 1
