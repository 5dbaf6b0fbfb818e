"""Gymnasium spaces for a spec's sensors and actions, and the encoding of values in them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Action, Symbol

ScalarBounds = tuple[float, float]
# An int action with more values than this gets a `Box` space, not a `Discrete` one.
_MAX_DISCRETE_SIZE = 2**16


def _get_bounds(symbol: Symbol, limits: ScalarBounds | None) -> ScalarBounds:
    if not symbol.type.is_numeric:
        return 0, (len(symbol.type.members) or 2) - 1
    return limits or (-math.inf, math.inf)


def _build_box(bounds: Sequence[ScalarBounds]) -> spaces.Box:
    low, high = np.array(bounds, float).reshape(-1, 2).T
    return spaces.Box(low, high, dtype=np.float64)


def build_observation_space(
    sensors: Sequence[Symbol], ranges: Mapping[Symbol, ScalarBounds]
) -> spaces.Box:
    return _build_box([_get_bounds(sensor, ranges.get(sensor)) for sensor in sensors])


class ActionCodec:
    """Converts between a spec's actions and the elements of a Gymnasium space.

    The space is a `Box` if all actions are continuous, `Discrete` or `MultiDiscrete` if all are
    discrete, and otherwise a `Tuple` with one space for each action.
    """

    def __init__(self, actions: Sequence[Action]) -> None:
        self._symbols = [action.symbol for action in actions]
        self._bounds = bounds = [_get_bounds(action.symbol, action.limits) for action in actions]
        self._discrete_spaces = [
            spaces.Discrete(int(high - low) + 1, start=int(low))
            if symbol.type != REAL and high - low < _MAX_DISCRETE_SIZE
            else None
            for symbol, (low, high) in zip(self._symbols, bounds, strict=True)
        ]
        self.space: spaces.Space[Any]
        discrete_spaces = [space for space in self._discrete_spaces if space is not None]
        if len(discrete_spaces) == len(actions) <= 1:
            self.space = discrete_spaces[0] if discrete_spaces else spaces.Discrete(1)
        elif len(discrete_spaces) == len(actions):
            counts, starts = zip(
                *((space.n, space.start) for space in discrete_spaces), strict=True
            )
            self.space = spaces.MultiDiscrete(list(counts), start=list(starts))
        elif discrete_spaces:
            pairs = zip(self._discrete_spaces, bounds, strict=True)
            self.space = spaces.Tuple(
                [_build_box([limits]) if space is None else space for space, limits in pairs]
            )
        else:
            self.space = _build_box(bounds)

    def _encode_value(self, symbol: Symbol, bounds: ScalarBounds, value: Any) -> float:
        try:
            is_enum_value = isinstance(value, str)
            number = (
                symbol.type.members.index(value)
                if is_enum_value
                else np.asarray(value, float).item()
            )
        except TypeError, ValueError:
            number = math.nan
        is_valid = symbol.type.is_numeric or number in range(int(bounds[1]) + 1)
        if not (math.isfinite(number) and is_valid):
            raise InputError(f"`{symbol.name}` cannot be {value!r}")
        return number

    def to_array(self, action: Any) -> Array:
        """Encode an element of `space`, or a mapping from action names to values."""
        if isinstance(action, Mapping):
            action = [action.get(symbol.name) for symbol in self._symbols]
        values = action if isinstance(action, tuple | list) else np.ravel(action).tolist()
        if self._symbols and len(values) != len(self._symbols):
            raise InputError(f"there should be {len(self._symbols)} actions, not {len(values)}")
        return np.array(
            list(map(self._encode_value, self._symbols, self._bounds, values, strict=False)), float
        )

    def to_space_element(self, values: Mapping[str, Any]) -> Any:
        numbers = self.to_array(values)
        if isinstance(self.space, spaces.Tuple):
            pairs = zip(self._discrete_spaces, numbers, strict=True)
            return tuple(
                np.array([number]) if space is None else int(number) for space, number in pairs
            )
        return numbers.astype(self.space.dtype) if self.space.shape else int(numbers.sum())
