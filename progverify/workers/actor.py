"""An actor: an object in a child process that serves one request at a time."""

import math
import time
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from progverify.errors import ProgverifyError, WorkerExitError
from progverify.workers.forking import close_connections, open_pipe
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask


def _stop_child(process_group: ProcessGroup[Any], requests: Connection) -> None:
    process_group.__exit__()
    close_connections(requests)


class ProcessActor:
    """`create_handler` is called in the child, and its result is called with each request."""

    def __init__(self, create_handler: Callable[[], Callable[..., Any]]) -> None:
        self._requests, child_end = open_pipe()

        def serve_requests() -> Iterator[tuple[Any, ProgverifyError | None]]:
            yield None, None
            handler = create_handler()
            while True:
                try:
                    yield handler(*child_end.recv()), None
                except ProgverifyError as error:
                    yield None, error

        self._group = ProcessGroup(
            [WorkerTask(serve_requests, connections=(child_end,))], math.inf, limit_memory=False
        )
        self.close = weakref.finalize(self, _stop_child, self._group, self._requests)
        try:
            next(iter(self._group))
        finally:
            close_connections(child_end)

    def __call__(self, *request: Any, timeout: float = math.inf) -> Any:
        """If the child exits, or does not reply within `timeout` seconds, the actor is closed."""
        self._group.deadline = time.monotonic() + timeout
        try:
            self._requests.send(request)
            report = next(iter(self._group), None)
        except OSError:
            report = next(iter(self._group), WorkerExit(0))
        except BaseException:
            self.close()
            raise
        if report is None or isinstance(report, WorkerExit):
            self.close()
            if self._group.timed_out:
                raise TimeoutError
            raise WorkerExitError(report.status if report else 0)
        result, error = report
        if error:
            raise error
        return result
