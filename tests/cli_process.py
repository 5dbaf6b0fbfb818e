"""Runs the command line in a process of its own, without paying for its imports each time.

A new interpreter takes over a second to load the provers. So each command is forked from a server
that has loaded them and done nothing else. Tests of start-up itself use `subprocess` directly.
"""

import multiprocessing
import os
import subprocess
import sys
from tempfile import NamedTemporaryFile

from progverify.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["__main__", "tests.cli_preload"])


def run_cli(arguments, directory):
    """Return the `CompletedProcess` of `python -m progverify` with `arguments`, in `directory`."""
    # The server has loaded the kernels, which would hide a compilation that this option forbids.
    if "--no-jit" in arguments:
        command = [sys.executable, "-m", "progverify", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        process = _CONTEXT.Process(
            target=_run_main,
            args=(arguments, directory, dict(os.environ), stdout.name, stderr.name),
        )
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, stdout.read(), stderr.read()
        )


def _run_main(arguments, directory, environment, stdout_path, stderr_path):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, stdout_path), (2, stderr_path)):
        with open(path, "a") as stream:
            os.dup2(stream.fileno(), descriptor)
    sys.argv[:] = "progverify", *arguments
    main()
