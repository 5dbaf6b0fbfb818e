"""The features of scikit-learn's trees, each with test values for every case that they separate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.importers.definitions import Definitions
from progverify.importers.network_evaluation import evaluate_vector
from progverify.importers.network_printer import NetworkPrinter
from progverify.importers.sampling import find_boundaries
from progverify.importers.sklearn_estimator import FittedEstimator
from progverify.importers.target import encode_label, list_discrete_values
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.syntax.typed import Symbol


@dataclass(frozen=True)
class Feature:
    """Test values in three encodings, and the `operand` that is compared with thresholds.

    `readings` are the sensor's, `inputs` are for `predict`, and `codes` are what the nodes compare.
    For a numeric sensor, a categorical feature's last value stands for every unknown category.
    A feature without an `operand` is tested by listing readings.
    """

    sensor: Symbol
    readings: list[float]
    inputs: list[Any]
    codes: Array
    is_categorical: bool = False
    operand: Expr | None = None


def _list_discrete_readings(sensor: Symbol) -> list[float]:
    return [float(index) for index in range(len(list_discrete_values(sensor)))]


def _list_boundary_readings(thresholds: Array, encode: Callable[[Array], Array]) -> list[float]:
    """The adjacent float64 readings on both sides of each threshold of the monotone `encode`."""
    below = find_boundaries(lambda readings: encode(readings) <= thresholds, len(thresholds))
    below = below[~np.isnan(below)]
    readings = np.unique(np.concatenate([[-1, 0, 1], below, np.nextafter(below, np.inf)]))
    # `predict` rejects a reading that overflows.
    return readings[np.isfinite(encode(readings))].tolist()


def _build_categorical_feature(sensor: Symbol, categories: list[Any]) -> Feature:
    """scikit-learn encodes a category as its index, and an unknown category as NaN."""
    categories = [category for category in categories if category == category]
    codes = {encode_label(category, sensor): index for index, category in enumerate(categories)}
    if len(codes) < len(categories):
        raise InputError(f"two categories of the tree are the same value of `{sensor.name}`")
    if sensor.type.is_numeric:
        readings = [*codes, 2 * max(map(abs, codes), default=0.0) + 1]
    else:
        readings = _list_discrete_readings(sensor)
    is_text = any(isinstance(category, str) for category in categories)
    inputs = []
    for reading in readings:
        if reading in codes:
            inputs.append(categories[codes[reading]])
        else:
            inputs.append(f"<{reading}>" if is_text else reading)
    encoded = np.array([codes.get(reading, np.nan) for reading in readings], float)
    return Feature(sensor, readings, inputs, encoded, True)


def _collect_categories(fitted: FittedEstimator) -> dict[int, list[Any]]:
    """The categories of each categorical feature, by its index."""
    if (mask := getattr(fitted.estimator, "is_categorical_", None)) is None:
        return {}
    if fitted.features is not fitted.input:
        raise InputError("`categorical_features` after a scaler cannot be imported")
    if (encoder := getattr(fitted.estimator, "_categorical_encoder", None)) is None:
        hint = "a member of an ensemble sees only the ensemble's category codes"
        raise InputError("this tree has categorical features without their categories", hint=hint)
    categories = (column.tolist() for column in encoder.categories_)
    return dict(zip(np.flatnonzero(mask).tolist(), categories, strict=True))


def build_features(
    fitted: FittedEstimator,
    sensors: Sequence[Symbol],
    thresholds: Sequence[Array],
    is_float32: bool,
    definitions: Definitions,
) -> list[Feature]:
    """A feature for each of `sensors`. If `is_float32`, the trees round it before they compare."""

    def encode_readings(index: int, readings: Array) -> Array:
        rows = np.broadcast_to(readings[:, None], (len(readings), len(sensors)))
        values = evaluate_vector(fitted.features, rows).values[:, index]
        with np.errstate(over="ignore"):
            return values.astype(np.float32).astype(float) if is_float32 else values

    categories = _collect_categories(fitted)
    printer = NetworkPrinter([fitted.features], sensors, definitions)
    features = []
    for index, sensor in enumerate(sensors):
        if index in categories:
            features.append(_build_categorical_feature(sensor, categories[index]))
            continue
        encode, operand = partial(encode_readings, index), None
        if sensor.type.is_numeric:
            readings = _list_boundary_readings(np.unique(thresholds[index]), encode)
            operand = printer.build_element(fitted.features, index)
            operand = nodes.Call("float32", (operand,)) if is_float32 else operand
        else:
            readings = _list_discrete_readings(sensor)
        codes = encode(np.array(readings))
        features.append(Feature(sensor, readings, readings, codes, operand=operand))
    return features
