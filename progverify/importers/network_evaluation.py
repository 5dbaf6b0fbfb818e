"""Evaluates a network, and estimates the rounding error of the original model's arithmetic."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.importers.network import (
    ELEMENTWISE_FUNCTIONS,
    Constant,
    Elementwise,
    Product,
    Selection,
    Vector,
    sort_vectors,
)

# Each operation is assumed to err by this many epsilons. Errors are combined as if independent, so
# the result is a generous estimate and not a bound. It decides only whether an import is rejected.
_EPSILONS_PER_OPERATION = 32


class Estimate(NamedTuple):
    """A row of float64 `values` for each input, and the rounding error of each in the original."""

    values: Array
    errors: Array


def _evaluate_elementwise(vector: Elementwise, operands: list[Estimate], unit: float) -> Estimate:
    function = ELEMENTWISE_FUNCTIONS[vector.operator]
    arguments = [operand.values for operand in operands]
    values = function(*arguments)
    # Runtimes approximate these two functions with a small absolute error, not a relative one.
    errors = unit * (np.ones_like(values) if vector.operator in ("tanh", "sigmoid") else values)
    for index, operand in enumerate(operands):
        changes = [
            abs(function(*arguments[:index], perturbed, *arguments[index + 1 :]) - values)
            for perturbed in (operand.values - operand.errors, operand.values + operand.errors)
        ]
        errors = np.hypot(errors, np.maximum(*changes))
    return Estimate(values, errors)


def _evaluate_operation(
    vector: Vector, estimates: Mapping[Vector, Estimate], rows: Array, unit: float
) -> Estimate:
    match vector:
        case Constant():
            values = np.broadcast_to(vector.values, (len(rows), vector.size))
            return Estimate(values, np.zeros_like(values))
        case Product():
            values, errors = estimates[vector.source]
            weights = vector.weights.T
            propagated = np.sqrt(errors**2 @ weights**2)
            return Estimate(
                values @ weights, np.hypot(propagated, unit * abs(values) @ abs(weights))
            )
        case Elementwise():
            operands = [estimates[operand] for operand in vector.operands]
            return _evaluate_elementwise(vector, operands, unit)
        case Selection():
            stacked = np.concatenate([estimates[source] for source in vector.sources], axis=-1)
            return Estimate(*stacked[..., list(vector.indices)])
    return Estimate(rows, unit * abs(rows))


def evaluate_vector(root: Vector, rows: Array, epsilon: float = 0.0) -> Estimate:
    """`root` for each of `rows`, in an original model whose machine epsilon is `epsilon`."""
    estimates: dict[Vector, Estimate] = {}
    unit = _EPSILONS_PER_OPERATION * epsilon
    with np.errstate(all="ignore"):
        for vector in sort_vectors([root]):
            estimates[vector] = _evaluate_operation(vector, estimates, rows, unit)
    return estimates[root]
