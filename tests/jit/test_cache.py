"""The cache of machine code and parser tables: damage, unwritable directories and keys."""

import ast
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import progverify
from progverify.cache_entries import CacheEntry
from progverify.jit import import_closure, intrinsics
from progverify.jit.cache import load_generated_module
from progverify.syntax import parser

PACKAGE_DIRECTORY = Path(progverify.__file__).parent
SPEC = "input p in [0, 1]\naction u\npolicy { 2*p }"
GENERATED_SOURCE = """\
from numba import cfunc

@cfunc("int64(int64)", cache=KEEP)
def triple(value):
    return 3 * value
"""


def flip_middle_bit(data):
    index = len(data) // 2
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PROGVERIFY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def load_and_check_artifacts():
    """Load a parser and a compiled function, bypassing the in-process caches."""
    expected_tree = parser.parse_spec(SPEC)
    parser._get_parser.cache_clear()
    assert parser.parse_spec(SPEC) == expected_tree
    function = load_generated_module.__wrapped__(GENERATED_SOURCE).triple
    assert function.ctypes(14) == 42
    return function.cache_hits


def test_damaged_entries_are_rebuilt(cache_directory, capfd):
    assert load_and_check_artifacts() == 0
    paths = list_files(cache_directory)
    assert len(paths) == 2
    for damage in (flip_middle_bit, lambda data: data[: len(data) // 2]):
        for path in paths:
            path.write_bytes(damage(path.read_bytes()))
        damaged = [path.read_bytes() for path in paths]
        assert load_and_check_artifacts() == 0
        assert all(path.read_bytes() not in damaged for path in paths)
        assert load_and_check_artifacts() == 1
    assert capfd.readouterr().err == ""


def test_entry_with_another_entrys_content_is_a_miss(cache_directory):
    CacheEntry("first", 1).write_payload(b"one")
    CacheEntry("second", 2).write_payload(b"two")
    shutil.copyfile(*list_files(cache_directory))
    assert CacheEntry("first", 1).read_payload() == b"one"
    assert CacheEntry("second", 2).read_payload() is None


def test_cache_directory_that_cannot_be_created_is_skipped(cache_directory, capfd):
    cache_directory.write_text("a regular file")
    assert load_and_check_artifacts() == 0
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("error_number", [errno.EROFS, errno.ENOSPC])
def test_failed_write_leaves_no_file(cache_directory, monkeypatch, error_number):
    def fail_replace(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "replace", fail_replace)
    CacheEntry("first", 1).write_payload(b"one")
    assert list_files(cache_directory) == []


def test_machine_code_is_recompiled_only_if_its_import_closure_changes(tmp_path, cache_directory):
    package = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "progverify")
    (package / "gain.py").write_text("GAIN = 2\n")
    (package / "constants.py").write_text("from progverify.gain import GAIN\n")
    (package / "scaling.py").write_text(
        f"from progverify.constants import GAIN\nfrom {intrinsics.__name__} import jit_function\n"
        "@jit_function\ndef scale(value):\n    return GAIN * value\n"
    )
    generated = "from progverify.constants import GAIN\n" + GENERATED_SOURCE.replace("3", "GAIN")
    script = (
        f"from {load_generated_module.__module__} import load_generated_module\n"
        "from progverify.scaling import scale\n"
        f"triple = load_generated_module({generated!r}).triple\n"
        "print(scale(1), triple.ctypes(1), len(scale.stats.cache_hits), triple.cache_hits)"
    )

    def run_script():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()

    assert run_script() == b"2 2 0 0".split()
    (package / "unrelated.py").write_text("GAIN = 3\n")
    assert run_script() == b"2 2 1 1".split()
    (package / "gain.py").write_text("GAIN = 50\n")
    assert run_script() == b"50 50 0 0".split()


def test_find_imports_covers_every_import_statement_in_the_package():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        source, expected = path.read_text("utf-8"), set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                expected.add(node.module)
                expected |= {
                    f"{node.module}.{alias.name}" for alias in node.names if alias.name != "*"
                }
        expected = {name for name in expected if name.partition(".")[0] == "progverify"}
        assert expected <= import_closure.find_imports(source), path
