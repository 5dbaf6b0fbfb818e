"""Chooses the sensor readings at which a controller is compared with the original model."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from progverify.domains.floats import FLOAT64
from progverify.domains.intervals import Array
from progverify.importers.target import ImportTarget, list_discrete_values
from progverify.importers.validation import decode_value
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.reference.expressions import EvaluationError, Value
from progverify.reference.plant.run import PlantRun
from progverify.syntax.nodes import INT, REAL
from progverify.syntax.typed import Choice, PlantProblem, Symbol, SymbolKind

_MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 64, 500
# The reference semantics evaluates about this many expression nodes in half a second.
_OPERATION_BUDGET = 150_000
# The number of initial states from which the ranges of the sensors are estimated.
_START_COUNT = 32
# A bound above this stands for an unbounded range, as in a `gym:` spec, and is replaced by 10.
_UNBOUNDED_MAGNITUDE, _UNBOUNDED_REPLACEMENT = 1e30, 10.0
_SIGN_BIT = np.int64(-(2**63))


def compute_sample_count(operation_count: int) -> int:
    """The number of samples for a controller that evaluates `operation_count` nodes for each."""
    affordable_count = _OPERATION_BUDGET // max(operation_count, 1)
    return min(max(affordable_count, _MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)


def _sample_choice(choice: Choice, rng: np.random.Generator) -> Value:
    low, high = compute_sampling_bounds(choice)
    if low < -_UNBOUNDED_MAGNITUDE:
        low = min(high, 0.0) - _UNBOUNDED_REPLACEMENT
    if high > _UNBOUNDED_MAGNITUDE:
        high = max(low, 0.0) + _UNBOUNDED_REPLACEMENT
    if choice.symbol.type == REAL:
        return float(rng.uniform(low, high))
    return decode_value(float(np.floor(rng.uniform(low, high + 1))), choice.symbol)


def _estimate_ranges(
    problem: PlantProblem, sensors: Sequence[Symbol], rng: np.random.Generator
) -> Array:
    """The least and greatest reading of each of the numeric `sensors` in sampled initial states."""
    rows = []
    for _ in range(_START_COUNT):
        start, inputs = (
            {choice.symbol.name: _sample_choice(choice, rng) for choice in choices}
            for choices in (problem.start_choices, problem.inputs)
        )
        with suppress(EvaluationError, KeyError):  # A sensor has no value after a fault.
            run = PlantRun(problem, start, FLOAT64)
            run.set_inputs(inputs)
            run.read_sensors()
            rows.append([float(run.frames[0][sensor]) for sensor in sensors])
    readings = np.array(rows or [[0.0] * len(sensors)])
    return np.array([readings.min(axis=0), readings.max(axis=0)])


def sample_readings(
    target: ImportTarget, sensors: Sequence[Symbol], count: int, thresholds: Iterable[float] = ()
) -> Array:
    """`count` rows of readings, of which the first is all zeros. The seed is fixed.

    A state leaves its initial range during a run, so half of the rows are drawn from wider ranges.
    In every third row, about half of the real readings are at or adjacent to one of `thresholds`.
    """
    rng = np.random.default_rng(0)
    numeric_sensors = [sensor for sensor in sensors if sensor.type.is_numeric]
    bounds = _estimate_ranges(target.problem, numeric_sensors, rng)
    ranges = dict(zip(numeric_sensors, bounds.T.tolist(), strict=True))
    centers = np.array(sorted(set(thresholds)), float)
    edges = np.concatenate([centers, np.nextafter(centers, -np.inf), np.nextafter(centers, np.inf)])
    rows = np.zeros((count, len(sensors)))
    for sensor, column in zip(sensors, rows[1:].T, strict=True):
        if not sensor.type.is_numeric:
            column[:] = rng.integers(len(list_discrete_values(sensor)), size=len(column))
            continue
        low, high = ranges[sensor]
        column[:] = rng.uniform(low, high, len(column))
        if sensor.kind is not SymbolKind.INPUT:
            column[::2] += rng.normal(0, max(high - low, 1.0), len(column[::2]))
        if len(edges):
            is_replaced = (np.arange(len(column)) % 3 == 0) & (rng.random(len(column)) < 0.5)
            column[is_replaced] = rng.choice(edges, is_replaced.sum())
        if sensor.type == INT:
            column[:] = np.round(column)
    return rows + 0.0  # A reading is never a negative zero.


def find_boundaries(predicate: Callable[[Array], NDArray[np.bool]], count: int) -> Array:
    """For each of `count` monotone predicates, the greatest float64 at which it is true.

    `predicate` maps an argument for each to a result for each. The boundary of a predicate that
    does not change from true to false is NaN.
    """

    def to_floats(ordinals: NDArray[np.int64]) -> Array:
        return np.where(ordinals < 0, -ordinals | _SIGN_BIT, ordinals).view(np.float64)

    high = np.full(count, np.finfo(np.float64).max).view(np.int64)
    low = -high
    with np.errstate(all="ignore"):
        has_boundary = predicate(to_floats(low)) & ~predicate(to_floats(high))
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            is_true = predicate(to_floats(middle))
            low, high = np.where(is_true, middle, low), np.where(is_true, high, middle)
    return np.where(has_boundary, to_floats(low), np.nan)
