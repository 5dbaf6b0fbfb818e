"""Hash tables that number distinct rows of int64 values in the order of their insertion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from progverify.jit.intrinsics import jit_function, jit_inline, to_int64
from progverify.jit.uncompiled import select_kernel

_MULTIPLIER = 0x2545F4914F6CDD1D
_ID_MASK = 2**32 - 1
_INITIAL_CAPACITY = 384
# Arrays double up to this length, and by half from there on.
_FAST_GROWTH_LIMIT = 2**24


@jit_inline
def mix_hash(value: int) -> int:
    value = (value ^ (value >> 31)) * _MULTIPLIER
    return value ^ ((value >> 32) & _ID_MASK)


@jit_inline
def hash_row(rows: Any, index: int) -> int:
    digest = to_int64(1)
    for column in range(rows.shape[1]):
        digest = mix_hash(digest + rows[index, column])
    return mix_hash(digest)


@jit_inline
def intern_row(rows: Any, buckets: Any, row_count: int, digest: int) -> int:
    """Return the first index of `rows[row_count]`, whose hash is `digest`, in `rows`.

    A bucket is 0 if it is empty. Otherwise it has 32 bits of a row's hash, and its index plus 1.
    """
    width, mask = rows.shape[1], len(buckets) - 1
    tag, position = digest & ~_ID_MASK, digest & mask
    while buckets[position]:
        if buckets[position] & ~_ID_MASK == tag:
            index, column = (buckets[position] & _ID_MASK) - 1, 0
            while column < width and rows[index, column] == rows[row_count, column]:
                column += 1
            if column == width:
                return index
        position = (position + 1) & mask
    buckets[position] = tag | (row_count + 1)
    return row_count


@jit_function
def _insert_rows(rows: Any, buckets: Any, start: int, end: int) -> None:
    for index in range(start, end):
        intern_row(rows, buckets, index, hash_row(rows, index))


def grow_array(array: NDArray[Any]) -> None:
    """Lengthen `array` in place, with zeros. It must have no views."""
    length = 2 * len(array) if len(array) < _FAST_GROWTH_LIMIT else len(array) * 3 // 2
    array.resize((length, *array.shape[1:]), refcheck=False)


class RowTable:
    """The arrays of `intern_row`. The rows before `first_index` are not in the table."""

    def __init__(self, width: int, first_index: int = 0) -> None:
        self.rows = np.zeros((_INITIAL_CAPACITY, width), np.int64)
        self.buckets = np.zeros(0, np.int64)
        self._first_index = first_index

    def reserve_rows(self, row_count: int, free_count: int) -> None:
        """Make room for `free_count` rows after the first `row_count`."""
        while row_count + free_count > len(self.rows):
            grow_array(self.rows)
        if 4 * len(self.rows) > 3 * len(self.buckets):
            self.buckets = np.zeros(1 << (len(self.rows) * 4 // 3 - 1).bit_length(), np.int64)
            select_kernel(_insert_rows)(self.rows, self.buckets, self._first_index, row_count)

    def replace_rows(self, rows: NDArray[np.int64]) -> None:
        """Use `rows` from the next call of `reserve_rows` on."""
        self.rows, self.buckets = rows, np.zeros(0, np.int64)
