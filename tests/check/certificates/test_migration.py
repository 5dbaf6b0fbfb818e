"""Version 1 certificates load through the migration, and are checked as strictly as version 2."""

import json
import subprocess
import sys

import pytest

import progverify
from progverify import Certificate, InputError
from tests.paths import DATA_DIRECTORY

RELEASED_DIRECTORY = DATA_DIRECTORY / "released"
VERSION_1_DIRECTORY = DATA_DIRECTORY / "version_1"


def load_json(name):
    return json.loads((RELEASED_DIRECTORY / f"{name}.json").read_text())


def recheck_json(data):
    return progverify.recheck(Certificate.from_json(json.dumps(data)))


@pytest.mark.parametrize(
    "path", sorted(RELEASED_DIRECTORY.glob("*.json")), ids=lambda path: path.stem
)
def test_released_certificate_holds_after_saving_as_version_2(path):
    migrated = Certificate.load(path)
    assert json.loads(migrated.to_json())["version"] == 2
    assert Certificate.from_json(migrated.to_json()) == migrated
    assert progverify.recheck(migrated).verdict == "holds"


@pytest.mark.parametrize(
    "path", sorted(VERSION_1_DIRECTORY.glob("*.json")), ids=lambda path: path.stem
)
def test_version_1_certificate_gets_the_verdict_that_its_name_starts_with(path):
    result = progverify.recheck(path)
    assert result.verdict == path.stem.partition("-")[0], result.reason


@pytest.mark.parametrize(
    ("name", "field", "value", "reason"),
    [
        ("counter-unrolling", "scope", "every step", "scope"),
        (
            "top_off-ends",
            "scope",
            "every run, every world and draw, every `size` from 1 up",
            "scope",
        ),
        ("unknown_walls-can_arrive", "scope", "every run", "scope"),
        ("counter-order", "assumptions", [], "assumptions"),
        ("counter-order", "claim", "always a == 0", "claim"),
        ("counter-order", "property", "missing", "no property"),
    ],
)
def test_altered_version_1_certificate_is_rejected(name, field, value, reason):
    result = recheck_json(load_json(name) | {field: value})
    assert result.verdict == "rejected"
    assert reason in result.reason


@pytest.mark.parametrize(
    "change",
    [
        {"grounds": None},
        {"grounds": {"class": "Grounds", "evidence": [{"class": "Missing"}]}},
        {"grounds": {"class": "Grounds", "evidence": [{"class": "Bounds", "extra": 1}]}},
        {"grounds": {"class": "Grounds", "evidence": [], "extra": 1}},
        {"subject": []},
        {"scope": 1},
        {"extra": 1},
    ],
    ids=str,
)
def test_malformed_version_1_certificate_is_an_input_error(change):
    with pytest.raises(InputError, match="malformed"):
        recheck_json(load_json("counter-order") | change)


@pytest.mark.parametrize(
    ("name", "other_family"), [("servo-safe", "grid"), ("top_off-ends", "plant")]
)
def test_recheck_imports_no_code_of_the_other_family(name, other_family):
    packages = ("reference", "typecheck", "model", "check")
    blocked = [f"progverify.{package}.{other_family}" for package in packages]
    # Blocking the imports covers the child process too.
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n"
        "from progverify.cli import main; main()"
    )
    subprocess.run(
        [sys.executable, "-c", script, "recheck", RELEASED_DIRECTORY / f"{name}.json"], check=True
    )
