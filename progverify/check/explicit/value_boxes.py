"""Converts between exact numbers and the bits of registers."""

import math
import struct

import numpy as np
from flint import fmpq
from numpy.typing import NDArray

from progverify.domains.exact import (
    ExactNumber,
    approximate_float,
    round_down,
    round_up,
    to_exact,
)

# A quiet NaN. The index of a boxed number is added to it.
_FIRST_BOX = 0x7FF8 << 48


class ValueBoxes:
    """A number has one encoding, unless it is an Arb ball. No number is encoded as -0.0."""

    def __init__(self) -> None:
        self._numbers: list[ExactNumber] = []
        self._indices: dict[tuple[int, int], int] = {}

    def encode_value(self, value: float | ExactNumber) -> int:
        if not isinstance(value, float):
            value = to_exact(value)
            index = len(self._numbers)
            if isinstance(value, fmpq):
                nearest = approximate_float(value)
                if math.isfinite(nearest) and to_exact(nearest) == value:
                    return self.encode_value(nearest)
                index = self._indices.setdefault((int(value.p), int(value.q)), index)
            if index == len(self._numbers):
                self._numbers.append(value)
            return _FIRST_BOX + index
        return struct.unpack("q", struct.pack("d", value + 0.0))[0]

    def decode_value(self, bits: int) -> ExactNumber:
        if bits >= _FIRST_BOX:
            return self._numbers[bits - _FIRST_BOX]
        return to_exact(struct.unpack("d", struct.pack("q", bits))[0])

    def enclose_values(self, bits: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return a row of float64 bounds, (lower, upper), for each of the encoded values."""
        distinct_bits, indices = np.unique(bits, return_inverse=True)
        bounds = np.repeat(distinct_bits.view(np.float64)[:, None], 2, axis=1)
        for index in np.flatnonzero(distinct_bits >= _FIRST_BOX):
            value = self.decode_value(int(distinct_bits[index]))
            bounds[index] = round_down(value), round_up(value)
        return bounds[indices]
