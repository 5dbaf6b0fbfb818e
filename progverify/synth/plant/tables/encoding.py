"""Numbers the observations and the joint actions of a lookup table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, INT, REAL, Expr
from progverify.syntax.typed import Action, Symbol
from progverify.transforms.holes import ValuedHole, build_numeral

# The limits on the observations that occur, and on the joint actions.
MAX_TABLE_ROWS, _MAX_JOINT_ACTIONS = 4_096, 64
# The sensors that are not categories share this many cells. Each has from 2 to `_MAX_BINS` bins.
_MAX_CELLS, _MAX_BINS = 64, 8
# The bits of a key, and the maximum for one integer sensor.
_KEY_BITS, _MAX_SENSOR_BITS = 62, 20


@dataclass(frozen=True)
class SensorEncoding:
    """A code is the value minus `offset` or, if there are `thresholds`, the index of its bin."""

    symbol: Symbol
    radix: int
    offset: int = 0
    thresholds: tuple[float, ...] = ()


def _count_values(action: Action) -> float:
    if action.symbol.type.is_numeric:
        is_bounded = action.symbol.type == INT and action.limits
        return action.limits[1] - action.limits[0] + 1 if is_bounded and action.limits else math.inf
    return len(action.symbol.type.members) or 2


def _list_literals(action: Action) -> list[Expr]:
    if action.symbol.type == BOOL:
        return [nodes.Boolean(False), nodes.Boolean(True)]
    if action.limits and action.symbol.type == INT:
        return list(map(build_numeral, range(int(action.limits[0]), int(action.limits[1]) + 1)))
    return list(map(nodes.Name, action.symbol.type.members))


def _compute_thresholds(values: Array, bin_count: int) -> tuple[float, ...]:
    quantiles = np.quantile(values, np.arange(1, bin_count) / bin_count)
    return tuple(sorted({float(f"{quantile:.3g}") for quantile in quantiles}))


@dataclass(frozen=True)
class TableEncoding:
    """A key has the sensors' codes as its mixed-radix digits, the first being most significant."""

    sensors: tuple[SensorEncoding, ...]
    # The literal for each value of each action, by name.
    action_literals: dict[str, list[Expr]]

    @property
    def has_bins(self) -> bool:
        return any(sensor.thresholds for sensor in self.sensors)

    @property
    def joint_actions(self) -> Array:
        """A row for each action index, with the index of each action's literal."""
        value_indices = (range(len(literals)) for literals in self.action_literals.values())
        return np.array(list(itertools.product(*value_indices)))

    def decode_keys(self, keys: Array) -> Array:
        """Return a row of codes for each of `keys`."""
        return np.column_stack(np.unravel_index(keys, [sensor.radix for sensor in self.sensors]))

    def build_selector(self) -> tuple[nodes.Controller, Array]:
        """Return a controller whose holes select its actions, and their values by action index."""
        assignments, columns = [], []
        is_selected = nodes.Chain((ValuedHole(), nodes.Real(0.5)), (">",))
        for (name, literals), indices in zip(
            self.action_literals.items(), self.joint_actions.T, strict=True
        ):
            arms = tuple((is_selected, literal) for literal in literals)
            assignments.append(nodes.Assignment(name, nodes.If(arms, literals[0])))
            columns += [indices == index for index in range(len(literals))]
        return nodes.Controller(tuple(assignments)), np.column_stack(columns).astype(float)


def create_table_encoding(
    sensors: Sequence[Symbol], actions: Sequence[Action], observations: Mapping[str, Array]
) -> TableEncoding | None:
    """Returns None unless the actions are few and discrete, and some sensor is a category.

    An integer is a category if its `observations` span fewer than `MAX_TABLE_ROWS` values.
    """
    binned = [
        sensor
        for sensor in sensors
        if sensor.type == REAL or np.ptp(observations[sensor.name]) >= MAX_TABLE_ROWS
    ]
    if (
        math.prod(map(_count_values, actions)) > _MAX_JOINT_ACTIONS
        or len(binned) == len(sensors)
        or 2 ** len(binned) > _MAX_CELLS
    ):
        return None
    encodings = dict[Symbol, SensorEncoding]()
    for sensor in sensors:
        if sensor in binned:
            bin_count = min(int(_MAX_CELLS ** (1 / len(binned)) + 1e-9), _MAX_BINS)
            thresholds = _compute_thresholds(observations[sensor.name], bin_count)
            encodings[sensor] = SensorEncoding(sensor, len(thresholds) + 1, 0, thresholds)
        elif sensor.type != INT:
            encodings[sensor] = SensorEncoding(sensor, len(sensor.type.members) or 2)
    # An integer need not have a declared range, so each gets an equal part of the remaining bits.
    integers = [sensor for sensor in sensors if sensor not in encodings]
    free_bits = _KEY_BITS - sum(math.log2(encoding.radix) for encoding in encodings.values())
    if free_bits < 2 * len(integers):
        return None
    for sensor in integers:
        radix = 2 ** min(int(free_bits / len(integers)), _MAX_SENSOR_BITS)
        values = observations[sensor.name]
        offset = math.ceil((values.min() + values.max() - radix) / 2)
        encodings[sensor] = SensorEncoding(sensor, radix, offset)
    return TableEncoding(
        tuple(encodings[sensor] for sensor in sensors),
        {action.symbol.name: _list_literals(action) for action in actions},
    )
