"""Replaces each `load("path")` in a source by the array in that file.

The values are then part of the text, so certificates and hashes include them.
"""

import re
from collections.abc import Callable
from pathlib import Path

from progverify.errors import InputError, Position, Source
from progverify.files import MAX_FILE_BYTES

# Returns the vector or the matrix in a file, with finite elements, or raises `InputError`.
MatrixReader = Callable[[Path], list[float] | list[list[float]]]

_LOAD_OR_SKIPPED = re.compile(r"""#.*|"[^"\n]*"|\bload\s*\(\s*"(?P<path>[^"\n]*)"\s*\)""", re.I)


def embed_matrices(source: Source, directory: Path, read_matrix: MatrixReader | None) -> Source:
    """Paths are relative to `directory`. Line numbers do not change."""
    if read_matrix is None or '"' not in source.text:
        return source
    length = len(source.text)

    def replace_load(match: re.Match[str]) -> str:
        nonlocal length
        if match["path"] is None:
            return match[0]
        position = Position(source, match.start("path") - 1)
        try:
            literal = repr(read_matrix(directory / match["path"]))
        except InputError as error:
            raise InputError(error.message, error.at or position, error.hint) from None
        length += len(literal)
        if length > MAX_FILE_BYTES:
            message = f"with these values, the text is larger than {MAX_FILE_BYTES // 2**20} MiB"
            raise InputError(message, position)
        return literal + "\n" * match[0].count("\n")

    return Source(source.name, _LOAD_OR_SKIPPED.sub(replace_load, source.text))
