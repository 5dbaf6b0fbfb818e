"""Input at each stated limit and past it, in a process whose memory is capped.

    python benchmarks/limits.py [NAME...]

The baseline is the first row. Status 2 is a refusal, and one that is not from 0 to 3 is a bug.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from common import print_table

MEMORY_LIMIT = 3 * 2**30
HEAD = "input x in [-1, 1]\naction u in [-1, 1]\nproperty p: always u <= 1\n"
KAREL = "use karel\nproperty p: always true\n"


def build_plant_case(policy):
    return "verify", {"a.spec": HEAD, "a.ctl": policy}


def build_doubling_case(times):
    lines = (f"def f{n + 1}(a) = f{n}(a) + f{n}(a + 1)\n" for n in range(times))
    return build_plant_case(f"def f0(a) = a\n{''.join(lines)}u = f{times}(x)")


def build_use_case(depth):
    files = {f"{n}.spec": f'use "{n + 1}.spec"' for n in range(depth)}
    return "verify 0.spec", {"a.ctl": "x"} | files | {f"{depth}.spec": HEAD}


def build_loop_case(depth):
    text = f"DEF run m( {'WHILE c( frontIsClear c) w( ' * depth}move{' w)' * depth} m)"
    return "verify", {"a.spec": KAREL, "a.karel": text}


def build_grid_case(side):
    command = f"run examples.harvester --episodes 1 --param height={side} --param width={side}"
    return command, {}


def build_model_case(depth):
    leaf = '{"children": [], "actual_label": [%d], "edge_label": "%s"}'
    split = '{"edge_label": "false", "split": {"lhs": {"coeff": 1, "var": 0}, '
    split += '"op": "<=", "rhs": %d}'
    opening = "".join(f'{split % n}, "children": [{leaf % (n, "true")}, ' for n in range(depth))
    text = opening + leaf % (0, "false") + "]}" * depth
    return "import a.json a.spec", {"a.json": text, "a.spec": HEAD}


# For each limit: a function from a size to a command and its files, and sizes at it and past it.
LIMITS = {
    "none": (lambda n: build_plant_case("x"), 1, 1),
    "bytes of comment": (lambda n: build_plant_case("x #".ljust(n, "-")), 2**25, 2**25 + 1),
    "brackets": (lambda n: build_plant_case("abs(" * n + "x" + ")" * n), 1_990, 1_000_000),
    "loops": (build_loop_case, 1_990, 200_000),
    "doublings of a def": (build_doubling_case, 14, 60),
    "terms": (lambda n: build_plant_case("+".join(["x"] * n)), 100_000, 4_000_000),
    "prev": (lambda n: build_plant_case(f"prev(x, {n})"), 1_000, 10**12),
    "exponent": (lambda n: build_plant_case(f"x^{n}"), 100, 10**12),
    "files used": (build_use_case, 99, 5_000),
    "side of a grid": (build_grid_case, 1_000, 10**6),
    "levels of a model": (build_model_case, 1_990, 100_000),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


def measure_command(command, files):
    """The status, the seconds of processor time, and the peak memory in MiB."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text, encoding="utf-8")
        file_arguments = [x for x in files if x.startswith("a.") and x not in command]
        with subprocess.Popen(
            [sys.executable, "-m", "progverify", *command.split(), *file_arguments],
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=set_resource_limits,
        ) as process:
            print(process.stderr.read().decode()[:300], end="", file=sys.stderr)
            _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


if __name__ == "__main__":
    rows = [
        [name, *(x for size in sizes for x in (size, *measure_command(*build_case(size))))]
        for name, (build_case, *sizes) in LIMITS.items()
        if name in (sys.argv[1:] or LIMITS)
    ]
    headings = ["Status", "s", "MiB"]
    print_table(
        f"Under a cap of {MEMORY_LIMIT >> 30} GiB",
        ["Limit", "Within", *headings, "Past", *headings],
        rows,
    )
