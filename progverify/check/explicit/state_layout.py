"""Assigns each state register a bit field in the words of a packed state."""

import numpy as np
from numpy.typing import NDArray

# The sign bit is unused.
_WORD_BITS = 63
# The width that fits the codes of 0 and 1.
_MIN_WIDTH = 3
# A field that is too narrow gets this many bits more than it needs, so that it is seldom widened.
_EXTRA_BITS = 2


class StateLayout:
    """`fields` has a row for each state register: its word, its shift and its width."""

    def __init__(self, field_count: int) -> None:
        self._required_widths = [_MIN_WIDTH] * field_count
        self._assign_fields()

    def _assign_fields(self) -> None:
        """Fill the words in order, and divide each word's spare bits among its fields."""
        words: list[list[int]] = [[]]
        for width in self._required_widths:
            if sum(words[-1]) + width > _WORD_BITS:
                words.append([])
            words[-1].append(width)
        fields = []
        for word_index, word in enumerate(words):
            shift, spare_bits = 0, _WORD_BITS - sum(word)
            for width in word:
                padded_width = min(width + spare_bits // len(word), _WORD_BITS - 1)
                fields.append((word_index, shift, padded_width))
                shift += padded_width
        self.fields = np.array(fields, np.int64).reshape(-1, 3)
        self.word_count = len(words)

    def extract_codes(self, states: NDArray[np.int64], field: int) -> NDArray[np.int64]:
        return _extract_codes(states, self.fields[field])

    def widen_field(self, states: NDArray[np.int64], field: int, width: int) -> NDArray[np.int64]:
        """Give `field` at least `width` bits, and return `states` in the new layout."""
        old_fields = self.fields
        self._required_widths[field] = width + _EXTRA_BITS
        for index, old_field in enumerate(old_fields):
            used_width = int(_extract_codes(states, old_field).max()).bit_length()
            self._required_widths[index] = max(self._required_widths[index], used_width)
        self._assign_fields()
        new_states = np.zeros((len(states), self.word_count), np.int64)
        for old_field, (word, shift, _) in zip(old_fields, self.fields, strict=True):
            new_states[:, word] |= _extract_codes(states, old_field) << shift
        return new_states


def _extract_codes(states: NDArray[np.int64], field: NDArray[np.int64]) -> NDArray[np.int64]:
    word, shift, width = field.tolist()
    return (states[:, word] >> shift) & ((1 << width) - 1)
