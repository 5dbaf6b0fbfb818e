"""Reads the array of a `load("path")`, in any format that `import` reads as a matrix."""

from pathlib import Path

import numpy as np

from progverify.errors import InputError
from progverify.files import read_source
from progverify.importers.dispatch import TABLE_SUFFIXES, read_model
from progverify.importers.gain_matrix import convert_to_array
from progverify.importers.matrix_text import LabeledMatrix
from progverify.importers.target import ImportTarget
from progverify.tables import mask_comments

_MATRIX_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".npy", ".mat")


class _UnlabeledTarget(ImportTarget):
    """A target with no sensors. Where text has two readings, each of its lines is a row."""

    def __init__(self, line_count: int) -> None:
        self._line_count = line_count
        self._sensors, self._feature_renames, self.sensor_names = {}, {}, []
        self.has_explicit_features = self.has_ordered_features = False
        self.feature_count = 0

    def accepts_shape(self, row_count: int, column_count: int) -> bool:
        # One line such as `1,2;3,4` may be several rows, so the reader reports it as ambiguous.
        return row_count == self._line_count or self._line_count == 1


def read_constant_matrix(path: Path) -> list[float] | list[list[float]]:
    """A flat JSON list or a one-dimensional `.npy` array is a vector. Anything else is a matrix."""
    suffix, line_count = path.suffix.lower(), 0
    if suffix not in _MATRIX_SUFFIXES:
        hint = f"its name should end in {' or '.join(_MATRIX_SUFFIXES)}"
        raise InputError(f"cannot determine the format of {path}", hint=hint)
    if suffix in TABLE_SUFFIXES:
        lines = mask_comments(read_source(path).text, inline=True).splitlines()
        line_count = sum(1 for line in lines if line.strip())
    model = read_model(path, _UnlabeledTarget(line_count))
    values = model.values if isinstance(model, LabeledMatrix) else model
    try:
        matrix = convert_to_array(values)
    except InputError:
        matrix = np.zeros(0)
    with np.errstate(over="ignore"):
        numbers = matrix.astype(float)
    if not (numbers.size and np.isfinite(numbers).all()):
        raise InputError(f"{path} should hold a vector or a matrix of finite real numbers")
    return (numbers if np.ndim(values) == 2 else numbers[0]).tolist()  # type: ignore[arg-type]
