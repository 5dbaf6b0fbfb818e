"""Child processes: their pipes, their lifetime, their signals and their memory."""

import os
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from progverify.workers import memory
from progverify.workers.actor import ProcessActor
from progverify.workers.process_group import (
    ProcessGroup,
    SuspendRequest,
    WorkerExit,
    WorkerTask,
    get_core_count,
)

IMPORTS = f"""\
import ctypes, os, signal, threading, time
from {ProcessGroup.__module__} import WorkerTask, ProcessGroup
from {ProcessActor.__module__} import ProcessActor
"""
# PyDLL keeps the GIL during a call, so no Python thread in these children can run.
BLOCKED_CHILDREN_SCRIPT = """
def block_with_gil():
    os.write(1, b"started\\n")
    ctypes.PyDLL(None).sleep(120)

def run_group():
    barrier.wait()
    nested_task = WorkerTask(lambda: ProcessGroup([WorkerTask(block_with_gil)], 120))
    list(ProcessGroup([WorkerTask(block_with_gil), nested_task], 120))

barrier = threading.Barrier(8)
for _ in range(8):
    threading.Thread(target=run_group).start()
"""
SIGNAL_HANDLER_SCRIPT = """
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.default_int_handler)
actor = ProcessActor(lambda: abs)
try:
    print(actor(-1), flush=True)
    while True:
        time.sleep(0.01)
except KeyboardInterrupt:
    print(actor(-2), flush=True)
    actor.close()
"""


@contextmanager
def start_script(script):
    command = [sys.executable, "-c", IMPORTS + script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def list_pipe_inodes():
    inodes = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            inodes.add(os.readlink(f"/proc/self/fd/{name}"))
    return {inode for inode in inodes if inode.startswith(("pipe:", "socket:"))}


@pytest.mark.skipif(sys.platform != "linux", reason="needs F_SETSIG")
def test_descendants_that_hold_the_gil_exit_when_the_parent_is_killed():
    with start_script(BLOCKED_CHILDREN_SCRIPT) as process:
        assert [process.stdout.readline() for _ in range(16)] == [b"started\n"] * 16
        process.kill()
        # Every descendant holds stdout, so end-of-file means that all have exited.
        assert select.select([process.stdout], [], [], 30)[0]
        assert process.stdout.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_children_forked_from_several_threads_share_no_pipe():
    barrier, initial_inodes = threading.Barrier(8), list_pipe_inodes()

    def start_actor(_):
        barrier.wait()
        return ProcessActor(lambda: list_pipe_inodes)

    with ThreadPoolExecutor(8) as executor:
        actors = list(executor.map(start_actor, range(8)))
    # The threads that forked them have exited, and the children still answer.
    inode_sets = [actor() - initial_inodes for actor in actors]
    assert [len(inodes) for inodes in inode_sets] == [3] * 8
    assert len(set().union(*inode_sets)) == 3 * 8
    for actor in actors:
        actor.close()
    assert list_pipe_inodes() <= initial_inodes


def test_finalizing_a_forked_copy_of_an_actor_leaves_the_original_alive():
    actor = ProcessActor(lambda: abs)
    with ProcessGroup([WorkerTask(lambda: [actor.close()])], 60) as process_group:
        assert list(process_group) == [None]
    assert actor(-3) == 3


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_child_survives_a_group_signal_that_the_parent_handles(signal_number):
    with start_script(SIGNAL_HANDLER_SCRIPT) as process:
        assert process.stdout.readline() == b"1\n"
        os.killpg(process.pid, signal_number)
        assert process.stdout.readline() == b"2\n"
        assert process.wait(60) == 0


def allocate_and_block():
    """Allocate up to 2 GiB, since a child may first reuse free pages of a large parent's heap."""
    buffers = []
    for _ in range(64):
        buffers.append(b"x" * 2**25)
        threading.Event().wait(0.05)
    threading.Event().wait(120)
    yield len(buffers)


def raise_memory_error():
    raise MemoryError


@pytest.mark.parametrize("task", [allocate_and_block, raise_memory_error])
def test_task_over_its_memory_limit_exits_and_the_others_finish(monkeypatch, task):
    monkeypatch.setattr(memory, "divide_memory_budget", lambda _: 2**25)
    with ProcessGroup([WorkerTask(task), WorkerTask(lambda: ["finished"])], 60) as process_group:
        messages = list(process_group)
    assert set(map(str, messages)) == {"finished", "ran out of memory (its limit is 32 MiB)"}
    assert sum(isinstance(message, WorkerExit) for message in messages) == 1


def test_nested_groups_divide_their_parents_memory_budget(monkeypatch):
    monkeypatch.setattr(memory, "_get_total_memory", lambda: 2**34)
    with ProcessGroup(
        [WorkerTask(lambda: [memory.divide_memory_budget(4)])] * 2, 60
    ) as process_group:
        assert list(process_group) == [3 * 2**29] * 2
    assert memory.divide_memory_budget(1_000) == memory.MIN_MEMORY_LIMIT


def test_process_group_skips_time_during_which_no_task_runs():
    def wait_forever():
        signal.pause()
        yield

    tasks = [WorkerTask(wait_forever, 3_600), WorkerTask(lambda: ["started"], 3_600.01)]
    with ProcessGroup(tasks, 60) as group:
        assert next(iter(group)) == "started"


@pytest.mark.skipif(get_core_count() < 2, reason="a core is reserved only if there are several")
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs processor affinity")
def test_process_group_reserves_a_core_until_its_task_ends():
    core_count = get_core_count()
    reader, writer = os.pipe()

    def wait_for_other_task():
        os.read(reader, 1)
        yield from ()

    def report_core_counts():
        yield get_core_count()
        os.write(writer, b"x")
        while get_core_count() < core_count:
            os.sched_yield()
        yield get_core_count()

    tasks = [
        WorkerTask(wait_for_other_task, reserved_core_seconds=3_600),
        WorkerTask(report_core_counts),
    ]
    with ProcessGroup(tasks, 60) as group:
        assert list(group) == [core_count - 1, core_count]
    os.close(reader)
    os.close(writer)


@pytest.mark.skipif(sys.platform != "linux", reason="reads a process's state from /proc")
def test_suspend_request_stops_other_tasks_until_the_next_message(monkeypatch):
    monkeypatch.setattr("progverify.workers.process_group._MAX_SUSPENDED_SECONDS", 3_600)
    pid_reader, pid_writer = os.pipe()
    reader, writer = os.pipe()

    def wait_for_input():
        os.write(pid_writer, str(os.getpid()).encode())
        yield os.read(reader, 16).decode()

    def suspend_other_task():
        status_path = Path("/proc", os.read(pid_reader, 16).decode(), "status")
        yield SuspendRequest()
        while "(stopped)" not in status_path.read_text():
            os.sched_yield()
        os.write(writer, b"resumed")
        yield "suspended"

    with ProcessGroup([WorkerTask(wait_for_input), WorkerTask(suspend_other_task)], 60) as group:
        assert list(group) == ["suspended", "resumed"]
    for descriptor in (pid_reader, pid_writer, reader, writer):
        os.close(descriptor)
