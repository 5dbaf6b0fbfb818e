"""Exit statuses after a failed write, a bug or Ctrl-C. None may be 1, which means "refuted"."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILE_SIZE_LIMIT = 2**30
VERIFY = "verify", "a.spec"


@pytest.fixture(autouse=True)
def create_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.spec").write_text("input x in [0, 1]\naction u\npolicy { x }\nproperty p: always u < 2")


@pytest.fixture
def closed_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as stream:
        yield stream


@pytest.fixture
def full_file():
    """Its offset is at `FILE_SIZE_LIMIT`, so a write fails as it does on a full disk."""
    with open("full", "wb") as stream:
        stream.seek(FILE_SIZE_LIMIT)
        yield stream


def run_main(*arguments, setup="", size_limit=FILE_SIZE_LIMIT, **streams):
    script = (
        "import resource, sys, progverify\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size_limit}, {size_limit}))\n"
        f"{setup}\nfrom progverify.cli import main\nmain()"
    )
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-Bc", script, *arguments], text=True, **streams)


@pytest.mark.parametrize(
    "arguments", [["--help"], VERIFY, ["export", "a.spec", "--to", "c", "-o", "/dev/stdout"]]
)
def test_closed_stdout_pipe_exits_141_silently(arguments, closed_pipe):
    process = run_main(*arguments, stdout=closed_pipe)
    assert (process.returncode, process.stderr) == (141, "")


def test_closed_stderr_pipe_exits_141(closed_pipe):
    assert run_main("verify", "missing.spec", stderr=closed_pipe).returncode == 141


def test_full_stdout_exits_2_and_still_writes_reports(full_file):
    process = run_main(*VERIFY, "--junit", "j.xml", stdout=full_file)
    assert process.returncode == 2
    assert process.stderr == "error: cannot write standard output: File too large\nsaved j.xml\n"
    assert 'name="p"' in Path("j.xml").read_text()


def test_full_stderr_exits_2_after_finishing(full_file):
    process = run_main(*VERIFY, "--certificate", "proofs", stderr=full_file)
    assert process.returncode == 2 and "proved" in process.stdout


def test_closed_stdout_descriptor_exits_2():
    command = "sh", "-c", '"$0" -m progverify list >&-', sys.executable
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2 and "cannot write standard output" in process.stderr


def test_failed_file_write_exits_2_and_keeps_old_file():
    assert run_main(*VERIFY, "--junit", "j.xml").returncode == 0
    expected_text = Path("j.xml").read_text()
    process = run_main(*VERIFY, "--junit", "j.xml", size_limit=50)
    assert process.returncode == 2 and "cannot write j.xml: File too large" in process.stderr
    assert sorted(os.listdir()) == ["a.spec", "j.xml"]
    assert Path("j.xml").read_text() == expected_text


@pytest.mark.parametrize(
    ("exception", "expected_status"),
    [
        ("ValueError()", 70),
        ("EOFError()", 70),
        ("BrokenPipeError(32, 'a pipe to a worker')", 70),
        ("SystemExit(1)", 70),
        ("SystemExit(0)", 70),
        ("OSError(28, 'No space left on device')", 2),
        ("KeyboardInterrupt()", 130),
        ("SystemError() from KeyboardInterrupt()", 130),
    ],
)
def test_uncaught_exception_never_exits_with_a_verdict(exception, expected_status):
    setup = f"def raise_error(): raise {exception}\nprogverify.list_specs = raise_error"
    process = run_main("list", setup=setup)
    assert process.returncode == expected_status
    assert ("this is a bug" in process.stderr) == (expected_status == 70)


def test_import_error_exits_70():
    assert run_main("list", setup="sys.modules['typer'] = None").returncode == 70
