"""The features of a fitted program, as numeric columns and as expressions."""

from collections.abc import Collection, Sequence

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, Expr
from progverify.syntax.typed import PID_HISTORY, Symbol
from progverify.transforms.cnf import build_comparison
from progverify.transforms.holes import ValuedHole

_SIGNIFICANT_DIGITS, _MAX_SENSOR_MAGNITUDE = 4, 1e12


def create_rounded_hole(value: float, scale: float) -> ValuedHole:
    return ValuedHole(value=float(f"{value:.{_SIGNIFICANT_DIGITS}g}"), scale=float(scale) or 1.0)


class FeatureExtractor:
    """Computes feature columns from sensor readings.

    The columns are, in order: each numeric sensor; its decrease over the last step; the windowed
    sum that `PID` takes of it; and an indicator for each boolean sensor and each enum value.
    """

    def __init__(self, sensors: Sequence[Symbol], hidden_names: Collection[str] = ()) -> None:
        """The sensors in `hidden_names` get no column."""
        readable = {
            index: sensor for index, sensor in enumerate(sensors) if sensor.name not in hidden_names
        }
        self._numeric_sensors = {
            index: nodes.Name(sensor.name)
            for index, sensor in readable.items()
            if sensor.type.is_numeric
        }
        self._indicator_expressions: dict[tuple[int, int], Expr] = {}
        for sensor_index, sensor in readable.items():
            name = nodes.Name(sensor.name)
            if sensor.type == BOOL:
                self._indicator_expressions[sensor_index, 1] = name
            self._indicator_expressions |= {
                (sensor_index, value_index): build_comparison(name, "==", nodes.Name(value_name))
                for value_index, value_name in enumerate(sensor.type.members)
            }
        self.numeric_count = len(self._numeric_sensors)
        indicator_columns = range(
            3 * self.numeric_count, 3 * self.numeric_count + len(self._indicator_expressions)
        )
        # The columns that a guard may test, without and with history.
        self.memoryless_columns = [*range(self.numeric_count), *indicator_columns]
        self.history_columns = [*range(2 * self.numeric_count), *indicator_columns]

    def compute_features(self, sensors: Array) -> Array:
        """Return a row of features for each step of one episode's `sensors`."""
        current = np.nan_to_num(sensors[:, list(self._numeric_sensors)]).clip(
            -_MAX_SENSOR_MAGNITUDE, _MAX_SENSOR_MAGNITUDE
        )
        steps = np.arange(len(sensors))
        lagged = [current[(steps - lag).clip(0)] for lag in range(PID_HISTORY + 1)]
        indicators = [
            sensors[:, sensor_index] == value_index
            for sensor_index, value_index in self._indicator_expressions
        ]
        return np.column_stack([current, lagged[1] - current, sum(lagged), *indicators])

    def _get_sensor_expression(self, column: int) -> Expr:
        return list(self._numeric_sensors.values())[column % self.numeric_count]

    def build_guard(self, column: int, threshold: float, std: float) -> Expr:
        """Build the condition that `column` exceeds `threshold`."""
        if column >= 3 * self.numeric_count:
            return list(self._indicator_expressions.values())[column - 3 * self.numeric_count]
        name = self._get_sensor_expression(column)
        decrease = nodes.Chain((nodes.Call("prev", (name,)), name), ("-",))
        return build_comparison(
            name if column < self.numeric_count else decrease,
            ">",
            create_rounded_hole(threshold, std / 2),
        )

    def build_terms(self, weights: dict[int, float], scales: Array) -> list[Expr]:
        """Build a term per sensor in `weights`: a product, or with history a `PID` about 0."""
        terms: list[Expr] = []
        for sensor in sorted({column % self.numeric_count for column in weights}):
            columns = [sensor + group * self.numeric_count for group in (0, 2, 1)]
            if weights.keys().isdisjoint(columns[1:]):
                terms.append(
                    nodes.Chain(
                        (
                            create_rounded_hole(weights[sensor], scales[sensor]),
                            self._get_sensor_expression(sensor),
                        ),
                        ("*",),
                    )
                )
                continue
            gains = [
                create_rounded_hole(sign * weights[column], scales[column])
                if column in weights
                else nodes.Integer(0)
                for column, sign in zip(columns, (-1, -1, 1), strict=True)
            ]
            terms.append(
                nodes.Call("PID", (self._get_sensor_expression(sensor), nodes.Integer(0), *gains))
            )
        return terms
