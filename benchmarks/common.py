"""Timing and printing for the benchmarks."""

import os
import re
import subprocess
import sys
import time

from progverify.render.tables import align_columns


def read_expected_verdicts(spec_text):
    """Map each property that has an `# expect` comment to that verdict."""
    return dict(re.findall(r"(?m)^property (\w+):[^#]*# expect (\w+)", spec_text))


def measure_call(function, *arguments, **options):
    """Return the elapsed seconds and the result."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_time, result


def measure_process(*arguments, cache=None):
    """The time that a whole `progverify` process takes. A new `cache` directory makes it cold."""
    command = [sys.executable, "-m", "progverify", *map(str, arguments)]
    environment = os.environ | ({"PROGVERIFY_CACHE": str(cache)} if cache else {})
    seconds, process = measure_call(subprocess.run, command, capture_output=True, env=environment)
    assert process.returncode in (0, 1), process.stderr.decode()
    return seconds


def print_table(title, headings, rows):
    cells = [
        [f"{x:,.3g}" if isinstance(x, float) and x < 1e3 else _format_integer(x) for x in r]
        for r in rows
    ]
    print(
        f"\n{title}\n" + "\n".join(align_columns([headings, *cells], left_column_count=1)),
        flush=True,
    )


def _format_integer(value):
    return value if isinstance(value, str) else f"{value:,.0f}"
