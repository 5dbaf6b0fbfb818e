"""Exit statuses, and the status for each way in which a command can end."""

import errno
import sys
from collections.abc import Callable
from enum import IntEnum

from progverify.cli.streams import install_standard_streams
from progverify.errors import ClosedPipeError, InputError, InternalError

# A library's temporary file or cache can fail with these too, which is not a bug.
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# A shell reports a process that signal N ended with this status plus N.
_SIGNAL_STATUS_BASE = 128


class ExitStatus(IntEnum):
    SUCCESS = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def run_command(command: Callable[[], object]) -> int:
    """Call a typer application and return the exit status. No exception gives `REFUTED`."""
    raw_streams = install_standard_streams()
    try:
        status = _call_application(command)
        sys.stdout.flush()
    except BaseException as error:
        status = _report_error(error)
    write_error = next((stream.write_error for stream in raw_streams if stream.write_error), None)
    if write_error is None or status in (ExitStatus.INTERNAL_ERROR, ExitStatus.INTERRUPTED):
        return status
    return (
        ExitStatus.CLOSED_PIPE if isinstance(write_error, ClosedPipeError) else ExitStatus.BAD_INPUT
    )


def _call_application(command: Callable[[], object]) -> int:
    """Only a `typer.Exit` carries a verdict: any other `SystemExit` is a library's."""
    import typer

    try:
        command()
    except SystemExit as request:
        if isinstance(request.__context__, typer.Exit):
            return request.__context__.exit_code
        if isinstance(request.__context__, typer.TyperException):
            return ExitStatus.BAD_INPUT
        if isinstance(request.code, int) and request.code > _SIGNAL_STATUS_BASE:
            return request.code
        raise
    return ExitStatus.SUCCESS


def _report_error(error: BaseException) -> ExitStatus:
    """Print `error` on standard error, unless it is a closed pipe or Ctrl-C."""
    if isinstance(error, ClosedPipeError):
        return ExitStatus.CLOSED_PIPE
    if _is_caused_by_interrupt(error):
        return ExitStatus.INTERRUPTED
    if isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS:
        error = InputError(f"cannot write {error.filename or 'a file'}: {error.strerror}")
    if isinstance(error, InputError):
        print(error, file=sys.stderr)
        return ExitStatus.BAD_INPUT
    print("internal error: this is a bug in progverify, and no verdict", file=sys.stderr)
    if isinstance(error, InternalError):
        print(error, file=sys.stderr)
    else:
        import traceback

        traceback.print_exception(error)
    return ExitStatus.INTERNAL_ERROR


def _is_caused_by_interrupt(error: BaseException) -> bool:
    """An extension module may raise its own exception from a `KeyboardInterrupt`."""
    return isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt)
