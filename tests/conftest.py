import gc
import os

import hypothesis
import pytest

import progverify
from tests.cli_process import run_cli

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """The collector would otherwise walk torch's and selenium's objects again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def command(tmp_path):
    """Runs the command line in an empty directory, after writing the given files there."""

    def run(*arguments, files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        process = run_cli(list(map(str, arguments)), tmp_path)
        assert "Traceback" not in process.stderr
        return process

    return run


@pytest.fixture
def decide():
    """The result for one property of a spec that is given as text."""

    def verify(spec, claim, timeout=60):
        text = f"{spec}\nproperty p: {claim}"
        (result,) = progverify.verify(progverify.parse_spec(text), timeout=timeout)
        return result

    return verify
