"""Enforces deadlines that exclude numba's compilation time."""

import multiprocessing
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from numba.core.event import Listener, install_listener

from progverify.errors import WorkerExitError
from progverify.synth.search import SearchBudget
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask

# numba holds this re-entrant lock while it compiles a function or loads one from its cache.
_COMPILE_EVENT = "numba:compiler_lock"
_POLL_SECONDS = 0.02


class _CompileListener(Listener):  # type: ignore[misc]
    """Extends `budget` by the duration of each compilation in this process."""

    def __init__(self, budget: SearchBudget) -> None:
        self._budget, self._depth, self._start_time = budget, 0, 0.0

    def on_start(self, event: Any) -> None:
        if not self._depth:
            self._start_time = time.monotonic()
        self._depth += 1

    def on_end(self, event: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._budget.extend_deadline(time.monotonic() - self._start_time)


class _SharedCompileCounter(Listener):  # type: ignore[misc]
    """Counts the compilations in progress in the forked processes that inherit it."""

    def __init__(self) -> None:
        self._counter: Any = multiprocessing.get_context("fork").Value("q", 0)

    def on_start(self, event: Any) -> None:
        with self._counter.get_lock():
            self._counter.value += 1

    def on_end(self, event: Any) -> None:
        with self._counter.get_lock():
            self._counter.value -= 1

    def is_compiling(self) -> bool:
        # Reads without the lock, which a killed process may still hold.
        return bool(self._counter.get_obj().value)


def exclude_compile_time(budget: SearchBudget) -> AbstractContextManager[Any]:
    """Within the block, the deadline of `budget` is extended by each compilation."""
    return install_listener(_COMPILE_EVENT, _CompileListener(budget))


def iterate_in_child[Message](
    task: Callable[[], Iterable[Message]], budget: SearchBudget
) -> Generator[Message]:
    """Yield the messages of `task`, which runs in a child process.

    At the deadline of `budget` the child is killed and `TimeoutError` is raised. The deadline is
    extended while the child compiles.
    """
    compile_counter = _SharedCompileCounter()

    def run_task() -> Iterator[Message]:
        with install_listener(_COMPILE_EVENT, compile_counter):
            yield from task()

    with ProcessGroup([WorkerTask(run_task)], _POLL_SECONDS) as process_group:
        while True:
            poll_start_time = time.monotonic()
            process_group.deadline, process_group.timed_out = poll_start_time + _POLL_SECONDS, False
            for message in process_group:
                if isinstance(message, WorkerExit):
                    raise WorkerExitError(message.status)
                yield message
            if not process_group.timed_out:
                return
            if compile_counter.is_compiling():
                budget.extend_deadline(time.monotonic() - poll_start_time)
            elif budget.remaining_seconds <= 0:
                raise TimeoutError
