"""Maps compiled functions over a thread pool, in a way that Ctrl-C can interrupt."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import TIMEOUT_MAX

import numpy as np

from progverify.domains.intervals import Array
from progverify.workers.cluster import get_active_cluster

# The items are sent to a cluster in this many chunks for each of its threads.
_CHUNKS_PER_THREAD = 4


def map_threaded[Item, Result](
    function: Callable[[Item, Array], Result],
    items: Iterable[Item],
    jobs: int,
    deadline: float = math.inf,
    allow_cluster: bool = False,
) -> Iterator[Result]:
    """Yield the results in order. `function` also gets a stop flag, which it must poll.

    Raises `TimeoutError` at the `deadline`, which is by `time.monotonic`. With `allow_cluster`,
    `function` must be picklable, and is sent to the active cluster if there is one.
    """
    if allow_cluster and (cluster := get_active_cluster()):
        items = list(items)
        chunk_size = -(-len(items) // (_CHUNKS_PER_THREAD * cluster.thread_count)) or 1
        chunks = (
            items[offset : offset + chunk_size] for offset in range(0, len(items), chunk_size)
        )
        yield from cluster.run_ordered(
            (partial(map_threaded, function, chunk, 1) for chunk in chunks), deadline
        )
        return
    stop_flag = np.zeros(1, np.int64)
    pending_futures: deque[Future[Result]] = deque()

    def wait_for_oldest() -> Result:
        return pending_futures.popleft().result(min(deadline - time.monotonic(), TIMEOUT_MAX))

    with ThreadPoolExecutor(jobs) as pool:
        try:
            for item in items:
                pending_futures.append(pool.submit(function, item, stop_flag))
                if len(pending_futures) > 2 * jobs:
                    yield wait_for_oldest()
            while pending_futures:
                yield wait_for_oldest()
        finally:
            stop_flag[0] = 1
