"""Installed away from the checkout, the package runs its bundled examples."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.paths import ROOT_DIRECTORY


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


@pytest.mark.parametrize("source_kind", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_package_verifies_bundled_example(tmp_path, source_kind):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT_DIRECTORY, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source_kind == "wheel":
        run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", copy)
        (source,) = copy.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            run_command("git", *author, *step, cwd=copy)
        source = f"git+{copy.as_uri()}"
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    run_command(sys.executable, "-m", "pip", "install", *flags, source)
    shutil.rmtree(copy)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    probe = run_command(
        sys.executable, "-c", "import progverify.files as f; print(f.SPEC_DIRECTORY)", **options
    )
    assert probe.stdout.startswith(str(site))
    process = run_command(site / "bin" / "progverify", "verify", "examples.pendulum", **options)
    assert "proved" in process.stdout
    assert 0 < (site / "progverify/learn/embedding/karel.safetensors").stat().st_size < 10**7
