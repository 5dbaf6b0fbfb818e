"""Verifies an approximate solution of a Markov chain that has no bound.

The residual of a vector y at node i is the sum of p * (r + y[j] - y[i]) over the edges to each j.
If y is exact at the settled nodes, its error is the expected sum of the residuals along a run.

Let w be 0 at the settled nodes. Its drift at i is the sum of p * (w[i] - w[j]), so w[i] is the
expected sum of the drifts along a run. If at every other node the residual's magnitude is at most
k times the drift, then y - k * w and y + k * w enclose the solution.
"""

import math

import numpy as np
from numpy.typing import NDArray

from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.markov.chain import MarkovChain
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.check.explicit.markov.rounding import UNDERFLOW_ERROR, UNIT_ROUNDOFF, add_exactly
from progverify.domains.exact import to_exact
from progverify.jit.intrinsics import jit_function, to_int64
from progverify.jit.uncompiled import select_kernel

Vector = NDArray[np.float64]
# Covers the rounding of an error bound itself, and terms of second order, for up to 2^32 edges.
_SLACK_FACTOR = 1 + 2.0**-16
# What `_bound_residuals` computes: a residual, an upper bound on it, or one on its magnitude.
_ESTIMATE, _UPPER_BOUND, _MAGNITUDE_BOUND = range(3)


def compute_residuals(chain: MarkovChain, values: Vector) -> Vector:
    """Return the approximate residuals of `values`, which are 0 at the settled nodes."""
    return _evaluate_residuals(chain, chain.rewards, values, np.zeros(len(values)), _ESTIMATE)


class VerifiedResiduals:
    """Bounds on the residuals of the unrounded sum `values + corrections`.

    The constructor overwrites both vectors at the settled nodes.
    """

    def __init__(self, chain: MarkovChain, values: Vector, corrections: Vector) -> None:
        np.copyto(values, chain.settled_values, where=chain.is_settled)
        np.copyto(corrections, 0.0, where=chain.is_settled)
        self._chain = chain
        self._root_terms = float(values[ROOT]), float(corrections[ROOT])
        # Upper bounds on the residuals' magnitudes. An overflow gives infinity or NaN.
        self.magnitudes = _evaluate_residuals(
            chain, chain.rewards, values, corrections, _MAGNITUDE_BOUND
        )

    def enclose_value(self, weights: Vector) -> Enclosure | None:
        """Enclose the value at `ROOT`, with `weights` as w. None if a drift may not be positive."""
        chain = self._chain
        np.copyto(weights, 0.0, where=chain.is_settled)
        no_rewards = np.zeros_like(chain.graph.labels.rewards)
        # With no rewards, the residual of w is its negated drift.
        ratios = _evaluate_residuals(
            chain, no_rewards, weights, np.zeros(len(weights)), _UPPER_BOUND
        )
        np.copyto(ratios, -1.0, where=chain.is_settled)
        if not ratios.max() < 0:
            return None
        with np.errstate(all="ignore"):
            np.divide(self.magnitudes, ratios, out=ratios)
        factor = math.nextafter(-float(ratios.min()), math.inf)
        root_weight = float(weights[ROOT])
        if not all(map(math.isfinite, (factor, root_weight, *self._root_terms))):
            return None
        center = sum(map(to_exact, self._root_terms))
        radius = to_exact(factor) * to_exact(root_weight)
        return Enclosure(center - radius, center + radius)


def _evaluate_residuals(
    chain: MarkovChain, rewards: Vector, values: Vector, corrections: Vector, mode: int
) -> Vector:
    graph = chain.graph
    results = np.zeros(graph.node_count)
    with np.errstate(all="ignore"):
        select_kernel(_bound_residuals)(
            graph.offsets,
            graph.targets,
            graph.label_ids,
            graph.labels.probabilities,
            rewards,
            chain.is_settled,
            values,
            corrections,
            mode,
            results,
        )
    return results


@jit_function
def _bound_residuals(
    offsets: NDArray[np.int64],
    targets: NDArray[np.uint32],
    label_ids: NDArray[np.uint32],
    probabilities: Vector,
    rewards: Vector,
    is_settled: NDArray[np.bool_],
    values: Vector,
    corrections: Vector,
    mode: int,
    results: Vector,
) -> None:
    """Write what `mode` selects about the residual of each node that is not settled."""
    for node in range(len(is_settled)):
        if is_settled[node]:
            continue
        total = compensation = scale = label_error = 0.0
        for edge in range(offsets[node], offsets[node + 1]):
            target, label = targets[edge], label_ids[edge]
            low, high = probabilities[label, 0], probabilities[label, 1]
            reward = rewards[label, 0]
            difference = values[target] - values[node]
            correction = corrections[target] - corrections[node]
            total, error = add_exactly(total, low * (reward + difference + correction))
            compensation += error
            magnitude = abs(reward) + abs(difference) + abs(correction)
            scale += high * magnitude
            label_error += (high - low) * magnitude + high * (rewards[label, 1] - reward)
        total += compensation
        # Each term has four roundings. By Ogita, Rump and Oishi (2005), the compensated sum of n
        # terms adds one more, and (n * u)^2 times the sum of their magnitudes. One more is for
        # the addition of `radius` below.
        count_error = to_int64(offsets[node + 1] - offsets[node]) * UNIT_ROUNDOFF
        relative_error = 6 * UNIT_ROUNDOFF + count_error * count_error
        radius = (relative_error * scale + label_error) * _SLACK_FACTOR + UNDERFLOW_ERROR
        if mode == _MAGNITUDE_BOUND:
            total = abs(total)
        results[node] = total if mode == _ESTIMATE else total + radius
