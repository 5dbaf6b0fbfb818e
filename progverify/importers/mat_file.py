"""Reads a gain matrix from a MAT-file of MATLAB or Octave."""

import faulthandler
import io
import math
import struct
import warnings
import zlib
from pathlib import Path

from progverify.errors import InputError, WorkerExitError
from progverify.files import MAX_FILE_BYTES, read_bytes
from progverify.importers.matrix_text import LabeledMatrix
from progverify.workers.pool import run_ordered

# Each gain is at least two operations of a controller, which has at most MAX_OPERATIONS.
_MAX_GAIN_COUNT = 1_000_000
_MAX_DECOMPRESSED_BYTES = 2 * MAX_FILE_BYTES
_NUMERIC_CLASSES = ("double", "single", "int", "uint")
# The layout of a level 5 MAT-file.
_HEADER_BYTES = 128
_TAG_BYTES = 8
_COMPRESSED_TYPE = 15
_SAVE_HINT = "write it with `save('K.mat', 'K', '-v7')`"


def read_mat_file(path: Path) -> LabeledMatrix:
    """The variable `K`, or else the only numeric variable."""
    data = read_bytes(path)
    try:
        # scipy's compiled reader crashes on some corrupt files, so it runs in a child process.
        [matrix] = run_ordered([lambda: [_load_matrix(path, data)]], 1, isolate=True)
    except WorkerExitError:
        raise InputError(f"{path} is a corrupt MAT-file", hint=_SAVE_HINT) from None
    return matrix


def _load_matrix(path: Path, data: bytes) -> LabeledMatrix:
    import scipy.io

    # The parent process reports a crash here as a corrupt file, with no stack dump.
    faulthandler.disable()
    try:
        major_version, _ = scipy.io.matlab.matfile_version(io.BytesIO(data))
        if major_version == 2:
            raise InputError(f"{path} is a -v7.3 MAT-file, which is HDF5", hint=_SAVE_HINT)
        if major_version == 1:
            _check_decompressed_size(path, data)
        with warnings.catch_warnings(action="error"):
            name = _select_variable(path, scipy.io.whosmat(io.BytesIO(data)))
            matrix = scipy.io.loadmat(io.BytesIO(data), variable_names=[name], spmatrix=False)[name]
    except InputError:
        raise
    except Exception as error:  # scipy raises many exception types for a corrupt file.
        raise InputError(f"{path} is not a readable MAT-file: {error}", hint=_SAVE_HINT) from None
    return LabeledMatrix(matrix, variable=name)


def _check_decompressed_size(path: Path, data: bytes) -> None:
    """scipy inflates a compressed variable with no limit."""
    tag_format = "<II" if data[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">II"
    offset, remaining_bytes = _HEADER_BYTES, _MAX_DECOMPRESSED_BYTES
    while offset < len(data):
        data_type, byte_count = struct.unpack_from(tag_format, data, offset)
        offset += _TAG_BYTES + byte_count
        if data_type == _COMPRESSED_TYPE:
            compressed = data[offset - byte_count : offset]
            remaining_bytes -= len(zlib.decompressobj().decompress(compressed, remaining_bytes + 1))
        if remaining_bytes < 0:
            message = f"{path} decompresses to more than {_MAX_DECOMPRESSED_BYTES // 2**20} MiB"
            raise InputError(message, hint=_SAVE_HINT)


def _select_variable(path: Path, variables: list[tuple[str, tuple[int, ...], str]]) -> str:
    candidates = [variable for variable in variables if variable[0] == "K"] or [
        variable
        for variable in variables
        if variable[2].startswith(_NUMERIC_CLASSES) and not variable[0].startswith("__")
    ]
    if len(candidates) != 1:
        names = ", ".join(variable[0] for variable in variables[:12]) or "none"
        message = f"{path} should hold one variable `K` or one numeric variable, and holds: {names}"
        raise InputError(message, hint=_SAVE_HINT)
    [(name, shape, matlab_class)] = candidates
    if not matlab_class.startswith(_NUMERIC_CLASSES):
        raise InputError(
            f"`{name}` in {path} is {matlab_class}, and should be a full numeric matrix"
        )
    if math.prod(shape) > _MAX_GAIN_COUNT:
        raise InputError(f"`{name}` in {path} has more than {_MAX_GAIN_COUNT:,} elements")
    return name
