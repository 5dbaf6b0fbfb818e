"""Divides the machine's memory among child processes.

The limit is on resident memory, and a child that exceeds it exits. Under an rlimit, allocations
would fail inside Z3, LLVM and FLINT, which then abort or continue with a partial state.
"""

import errno
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

OUT_OF_MEMORY_STATUS = errno.ENOMEM
# Loading numba and compiling an environment takes about half of this.
MIN_MEMORY_LIMIT = 512 * 2**20
# A container's limit, under cgroup v2 and v1.
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# The bytes that this process may divide among its children, if its parent assigned any.
_assigned_budget: int | None = None


def get_peak_memory() -> int:
    """Return this process's peak resident set size in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _get_total_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            limits.append(int(Path(path).read_bytes()))
    return min(limits)


def divide_memory_budget(child_count: int) -> int:
    """Return the bytes for each child. A top-level process divides 3/4 of the machine's memory."""
    budget = _assigned_budget or _get_total_memory() * 3 // 4
    return max(budget // max(child_count, 1), MIN_MEMORY_LIMIT)


def assign_memory_budget(budget: int) -> None:
    """In a child: set the bytes that its own children divide."""
    global _assigned_budget
    _assigned_budget = budget
