"""Standard output and standard error, with write failures that map to an exit status.

typer and rich both turn a `BrokenPipeError` into exit status 1, which means "refuted", so these
streams raise no `OSError`.
"""

import io
import os
import sys
from collections.abc import Buffer
from typing import TextIO

from progverify.errors import InputError
from progverify.files import convert_write_error

_STDOUT, _STDERR = 1, 2


class StandardStream(io.FileIO):
    """Records its first write error, and discards all later data.

    Only standard output raises that error: the loss of a progress message must not end a search.
    """

    write_error: InputError | None = None

    def write(self, data: Buffer, /) -> int:
        if self.write_error is None:
            try:
                return super().write(data)
            except OSError as error:
                is_stdout = self.fileno() == _STDOUT
                name = "standard output" if is_stdout else "standard error"
                self.write_error = convert_write_error(name, error)
                if is_stdout:
                    raise self.write_error from None
        return memoryview(data).nbytes


def install_standard_streams() -> tuple[StandardStream, StandardStream]:
    """Replace `sys.stdout` and `sys.stderr`, and return their raw streams."""
    # If the descriptor is closed, a write to standard output fails with EBADF, as results would
    # be lost, and a write to standard error is discarded.
    sys.stdout, raw_stdout = _wrap_descriptor(_STDOUT, sys.__stdout__, os.O_RDONLY)
    sys.stderr, raw_stderr = _wrap_descriptor(_STDERR, sys.__stderr__, os.O_WRONLY)
    return raw_stdout, raw_stderr


def _wrap_descriptor(
    descriptor: int, original: TextIO | None, null_flags: int
) -> tuple[TextIO, StandardStream]:
    """`original` is None if `descriptor` is closed. It then becomes the null device."""
    if original is None:
        os.dup2(os.open(os.devnull, null_flags), descriptor)
    raw_stream = StandardStream(descriptor, "w", closefd=False)
    text_stream = io.TextIOWrapper(
        io.BufferedWriter(raw_stream),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=True,
    )
    return text_stream, raw_stream
