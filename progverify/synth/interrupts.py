"""Turns SIGINT, SIGTERM and SIGHUP into a `KeyboardInterrupt`, at the points where that is safe."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

# A shell or a supervisor often sends SIGTERM or SIGHUP twice: to the process and to its group.
_DUPLICATE_SIGNAL_SECONDS = 1.0
_SHOULD_FORWARD = ContextVar("should_forward_termination", default=True)


class InterruptHandler:
    """A signal raises `KeyboardInterrupt` inside `enable()`, and is deferred outside it."""

    def __init__(self) -> None:
        self.was_received = False
        # The last SIGTERM or SIGHUP that was received.
        self.termination_signal: int | None = None
        self._termination_time = -math.inf
        self._is_enabled = self._is_pending = False
        self._process_id = os.getpid()

    def handle_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        # A forked worker inherits this handler. Its parent decides when it ends.
        if os.getpid() != self._process_id:
            return
        if signal_number != signal.SIGINT:
            if time.monotonic() < self._termination_time + _DUPLICATE_SIGNAL_SECONDS:
                return
            self.termination_signal, self._termination_time = signal_number, time.monotonic()
        self.was_received = self._is_pending = True
        self._raise_if_pending()

    def _raise_if_pending(self) -> None:
        if self._is_enabled and self._is_pending:
            self._is_pending = False
            raise KeyboardInterrupt

    @contextmanager
    def enable(self, discard_deferred: bool = False) -> Iterator[None]:
        """An interruptible block. A deferred signal raises on entry unless `discard_deferred`."""
        self._is_pending &= not discard_deferred
        try:
            self._is_enabled = True
            self._raise_if_pending()
            yield
        except KeyboardInterrupt:
            self.was_received = True
            raise
        finally:
            self._is_enabled = False


@contextmanager
def capture_interrupts(include_termination: bool) -> Iterator[InterruptHandler]:
    """Handle SIGINT and, with `include_termination`, SIGTERM and SIGHUP in the main thread.

    An ignored signal stays ignored, as under `nohup`. When the block has completed, a SIGTERM or
    SIGHUP is forwarded to its previous handler, so that the calling program still terminates.
    """
    interrupts, signal_numbers = InterruptHandler(), list[int]()
    if threading.current_thread() is threading.main_thread():
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal_numbers.append(signal.SIGINT)
        for number in (signal.SIGTERM, signal.SIGHUP) if include_termination else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                signal_numbers.append(number)
    previous_handlers = {
        number: signal.signal(number, interrupts.handle_signal) for number in signal_numbers
    }
    try:
        yield interrupts
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    if interrupts.termination_signal and _SHOULD_FORWARD.get():
        signal.raise_signal(interrupts.termination_signal)


@contextmanager
def consume_termination() -> Iterator[None]:
    """Do not forward a captured SIGTERM or SIGHUP: the caller prints the result and then exits."""
    with _SHOULD_FORWARD.set(False):
        yield
