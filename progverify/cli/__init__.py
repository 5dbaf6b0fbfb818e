"""The command line. Each command calls a function of the Python API and prints its result."""

import atexit
import gc
import os
import sys

from progverify.cli.exit_status import run_command


def _skip_final_collection() -> None:
    """Freeze the heap, unless triton is loaded: nanobind reports uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _run_application() -> object:
    # Imported inside `run_command`, so that an import error also gets the exit status of a bug.
    from progverify.cli.application import app

    return app(prog_name="progverify")


def main() -> None:
    # The work is parallelized over processes, so numpy's thread pool would only slow startup.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A short command mostly imports, which creates no garbage. Nor is a collection needed at exit.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)
    sys.exit(run_command(_run_application))
