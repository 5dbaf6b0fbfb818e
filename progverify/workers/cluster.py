"""Sends tasks to the workers of a dask scheduler, where each is run in a child process."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from progverify.errors import InputError, WorkerExitError
from progverify.version import __version__
from progverify.workers.actor import ProcessActor

# The seconds that a scheduler may take to respond, and may be without a worker.
_CONNECT_TIMEOUT = 10.0
# The tasks that are submitted in advance, for each thread of the cluster.
_PENDING_TASKS_PER_THREAD = 4
_ACTIVE_CLUSTER: ContextVar[Cluster | None] = ContextVar("cluster", default=None)
# On a worker: each thread's child, which keeps what it has imported and compiled.
_THREAD_STATE = threading.local()


def _execute_task(version: str, task: bytes, timeout: float) -> bytes:
    """The worker never unpickles `task` or its messages itself, so no solver can block it."""
    if version != __version__:
        raise InputError(f"a worker has progverify {__version__}, and this is {version}")
    if not (hasattr(_THREAD_STATE, "child") and _THREAD_STATE.child.close.alive):
        import cloudpickle

        _THREAD_STATE.child = ProcessActor(
            lambda: lambda task: cloudpickle.dumps(list(pickle.loads(task)()))
        )
    return _THREAD_STATE.child(task, timeout=timeout)


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self.address, self.owner_pid = client, address, os.getpid()
        self.thread_count = self._count_threads()

    def _count_threads(self) -> int:
        try:
            self._client.wait_for_workers(1, _CONNECT_TIMEOUT)
            return sum(self._client.nthreads().values())
        except OSError:
            hint = f"start one with: dask worker {self.address}"
            raise InputError(f"the scheduler at {self.address} has no worker", hint=hint) from None

    def run_ordered[Message](
        self, tasks: Iterable[Callable[[], Iterable[Message]]], deadline: float
    ) -> Generator[Message]:
        """If a worker dies, the scheduler reassigns its task to another."""
        import cloudpickle

        pending_futures: deque[Any] = deque()
        try:
            for task in tasks:
                arguments = __version__, cloudpickle.dumps(task), deadline - time.monotonic()
                pending_futures.append(self._client.submit(_execute_task, *arguments, pure=False))
                if len(pending_futures) > _PENDING_TASKS_PER_THREAD * self.thread_count:
                    yield from self._wait_for_messages(pending_futures[0], deadline)
                    pending_futures.popleft()
            while pending_futures:
                yield from self._wait_for_messages(pending_futures[0], deadline)
                pending_futures.popleft()
        finally:
            for future in pending_futures:
                future.release()

    def _wait_for_messages(self, future: Any, deadline: float) -> list[Any]:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            while (timeout := deadline - time.monotonic()) > 0:
                try:
                    return pickle.loads(future.result(min(timeout, _CONNECT_TIMEOUT)))
                except TimeoutError:
                    self.thread_count = self._count_threads()
        except KilledWorker:
            raise WorkerExitError(1) from None
        except ModuleNotFoundError as error:
            hint = "install progverify on every machine of the cluster"
            raise InputError(f"a worker cannot run the task: {error}", hint=hint) from None
        except CancelledError, OSError:
            raise InputError(
                f"the connection to the scheduler at {self.address} was lost"
            ) from None
        raise TimeoutError


def get_active_cluster() -> Cluster | None:
    """Return None in a forked child, which inherits the cluster but not its client's threads."""
    cluster = _ACTIVE_CLUSTER.get()
    return cluster if cluster and cluster.owner_pid == os.getpid() else None


@contextmanager
def connect_cluster(address: str) -> Iterator[None]:
    """In this context, calls with `allow_cluster` send their tasks to the cluster at `address`."""
    import distributed

    try:
        client: Any = distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        hint = "`dask scheduler` prints its address, such as tcp://10.0.0.1:8786"
        raise InputError(f"cannot reach a scheduler at {address}: {error}", hint=hint) from None
    with client:
        token = _ACTIVE_CLUSTER.set(Cluster(client, address))
        try:
            yield
        finally:
            _ACTIVE_CLUSTER.reset(token)


def rejoin_cluster() -> AbstractContextManager[None]:
    """In a forked child, connect again to the cluster that was active in its parent, if any."""
    cluster = _ACTIVE_CLUSTER.get()
    is_inherited = cluster is not None and cluster.owner_pid != os.getpid()
    return connect_cluster(cluster.address) if cluster and is_inherited else nullcontext()
