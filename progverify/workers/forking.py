"""Forks children that hold only their own pipes and that cannot outlive their parent.

Every pipe is registered here, and each fork, from any thread, closes in the child the connections
that were not passed to it. So end-of-file on a pipe always means that its one peer is gone.
"""

import fcntl
import os
import signal
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from progverify.workers.memory import OUT_OF_MEMORY_STATUS, get_peak_memory

_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# Seconds between checks of a child's memory: enough to allocate about 100 MB.
_MEMORY_POLL_INTERVAL = 0.05

# Held while a pipe is opened or closed, and during a fork. A finalizer may re-enter it.
_LOCK = threading.RLock()
_open_connections: set[Connection] = set()
# The connections that the child of the fork in progress keeps.
_inherited_connections: set[Connection] = set()


def open_pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    """Like `multiprocessing.Pipe`. Close both ends with `close_connections`."""
    with _LOCK:
        connections = Pipe(duplex)
        _open_connections.update(connections)
    return connections


def close_connections(*connections: Connection) -> None:
    with _LOCK:
        for connection in connections:
            connection.close()
            _open_connections.discard(connection)


def _close_foreign_connections() -> None:
    close_connections(*(_open_connections - _inherited_connections))
    _LOCK.release()


os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_close_foreign_connections
)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Block SIGINT, SIGTERM and SIGHUP in this thread, whose handlers may raise."""
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, *_TERMINATION_SIGNALS})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


def fork_process(inherited: Collection[Connection]) -> int:
    """Like `os.fork`, but the child keeps `inherited`. Call it inside `defer_signals`."""
    with _LOCK, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        _inherited_connections.update(inherited)
        try:
            return os.fork()
        finally:
            _inherited_connections.clear()


def leave_signals_to_parent() -> None:
    """In a child: ignore the process group's signals that the parent handles.

    SIGINT stays blocked, because Z3 installs a handler of its own. The others get an empty handler,
    which, unlike a mask or SIG_IGN, is not inherited by a program that a simulator starts.
    """
    signal.set_wakeup_fd(-1)
    for signal_number in _TERMINATION_SIGNALS:
        if callable(signal.getsignal(signal_number)):
            signal.signal(signal_number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _TERMINATION_SIGNALS)


def start_watchdog(sentinel: Connection, memory_limit: int | None) -> None:
    """In a child: exit when `sentinel` closes, or after growing by `memory_limit` bytes.

    `sentinel` is the read end of a pipe that the parent holds open and never writes to.
    """
    if hasattr(fcntl, "F_SETSIG"):
        # Linux then sends the signal itself, even if native code holds the GIL. PR_SET_PDEATHSIG
        # would also fire when the forking thread exits, and a child may be used after that.
        fcntl.fcntl(sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(sentinel, fcntl.F_SETFL, os.O_ASYNC)
    max_memory = None if memory_limit is None else get_peak_memory() + memory_limit
    threading.Thread(target=_run_watchdog, args=(sentinel, max_memory), daemon=True).start()


def _run_watchdog(sentinel: Connection, max_memory: int | None) -> NoReturn:
    status = 1
    try:
        while not sentinel.poll(None if max_memory is None else _MEMORY_POLL_INTERVAL):
            if max_memory is not None and get_peak_memory() > max_memory:
                status = OUT_OF_MEMORY_STATUS
                break
    finally:
        os._exit(status)
