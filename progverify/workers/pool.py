"""Distributes a list of tasks among child processes, and yields their messages in task order."""

import math
import multiprocessing
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from progverify.errors import WorkerExitError
from progverify.workers.cluster import get_active_cluster
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask


def run_ordered[Message](
    tasks: Sequence[Callable[[], Iterable[Message]]],
    worker_count: int,
    deadline: float = math.inf,
    isolate: bool = False,
    allow_cluster: bool = False,
) -> Generator[Message]:
    """Yield each task's messages as soon as those of all earlier tasks have been yielded.

    Raises `TimeoutError` at the `deadline`, which is by `time.monotonic`. With no deadline, work
    for one core runs in this process, unless `isolate` is set. With `allow_cluster` the tasks must
    be picklable, and are sent to the active cluster if there is one.
    """
    if allow_cluster and (cluster := get_active_cluster()):
        yield from cluster.run_ordered(tasks, deadline)
        return
    if deadline == math.inf and not isolate and (worker_count == 1 or len(tasks) < 2):
        for task in tasks:
            yield from task()
        return
    next_task_index: Any = multiprocessing.get_context("fork").Value("q", 0)

    def run_tasks() -> Iterator[tuple[int, list[Message]]]:
        """Yield (task index, [message]) for each message, and (task index, []) at a task's end."""
        while True:
            with next_task_index.get_lock():
                index = next_task_index.value
                next_task_index.value += 1
            if index >= len(tasks):
                return
            yield from ((index, [message]) for message in tasks[index]())
            yield index, []

    buffered_messages: dict[int, deque[list[Message]]] = defaultdict(deque)
    next_output_index = 0
    worker_tasks = [WorkerTask(run_tasks)] * min(worker_count, len(tasks))
    with ProcessGroup(
        worker_tasks, deadline - time.monotonic(), limit_memory=False
    ) as process_group:
        for report in process_group:
            if isinstance(report, WorkerExit):
                raise WorkerExitError(report.status)
            task_index, task_messages = report
            buffered_messages[task_index].append(task_messages)
            while buffered_messages[next_output_index]:
                messages = buffered_messages[next_output_index].popleft()
                if not messages:
                    next_output_index += 1
                yield from messages
    if next_output_index < len(tasks):
        raise TimeoutError if process_group.timed_out else WorkerExitError(0)
