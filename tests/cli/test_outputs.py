"""Output files: what they may replace, streams, and output directories."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import progverify
from progverify import InputError, outputs
from progverify.files import require_output, write_atomically

SPEC = "param top = 1\ninput x in [0, 1]\naction u\nproperty small: always u <= top\n"
FILES = {
    "a.spec": SPEC,
    "good.ctl": "x",
    "other.spec": SPEC,
    "library.xml": SPEC,
    "user.spec": 'use "library.xml"\npolicy "good.ctl"',
    "world.spec": "use karel.playground\nproperty p: always row >= 0",
    "p.karel": "DEF run m( move m)",
    "m.machine": 'mode walk "p.karel"\nstart -> walk\nwalk -> stop',
    "k.csv": "0.5",
    "a-good-small.json": '{"format": "something else"}',
    "world-p-p.spec": SPEC,
    "proof-0001.smt2": "(assert true)",
}
SYMLINKS = {"link.png": "a.spec", "link.html": "other.spec", "link.ctl": "k.csv"}
HARD_LINKS = {"hard.xml": "good.ctl", "mode.dot": "p.karel", "mode.gif": "p.karel"}


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name, target in SYMLINKS.items():
        Path(name).symlink_to(target)
    for name, target in HARD_LINKS.items():
        Path(name).hardlink_to(target)


def read_directory(directory="."):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify --junit other.spec a.spec good.ctl", "is not a JUnit report"),
        ("verify user.spec --junit library.xml", "is the input library.xml"),
        ("verify user.spec --junit hard.xml", "is the input good.ctl"),
        ("verify a.spec good.ctl --plot link.png", "is the input a.spec"),
        ("verify a.spec good.ctl --report link.html", "is not an HTML report"),
        ("verify a.spec good.ctl --report r.html --junit r.html", "two options"),
        ("verify a.spec good.ctl --certificate .", "is not a certificate"),
        ("verify a.spec good.ctl --certificate a.spec/proofs", "not a writable directory"),
        ("verify world.spec p.karel --save .", "is not a saved run"),
        ("recheck proof.json --smtlib .", "is not a saved SMT-LIB script"),
        ("export a.spec --policy good.ctl --to c -o good.ctl", "is the input good.ctl"),
        ("export m.machine --to dot -o mode.dot", "is the input p.karel"),
        ("run karel.maze p.karel --gif p.karel", "is the input p.karel"),
        ("run karel.maze m.machine --gif mode.gif", "is the input p.karel"),
        ("run a.spec good.ctl --plot link.png", "is the input a.spec"),
        ("import k.csv a.spec -o link.ctl", "is the input k.csv"),
        ("embed -o p.karel", "is not an embedding"),
    ],
)
def test_command_refuses_to_replace_input_or_other_type(command, arguments, message):
    expected_files = read_directory()
    process = command(*arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert read_directory() == expected_files


def test_api_writers_refuse_to_replace_input_or_other_type():
    results = progverify.verify("user.spec")
    expected_files = read_directory()
    for write_output in (
        lambda: progverify.write_junit(results, "library.xml"),
        lambda: progverify.write_report(results, "other.spec"),
        lambda: progverify.write_plot(results, "link.png"),
        lambda: progverify.write_gif([], "p.karel"),
        lambda: progverify.write_machine("m.machine", "link.png"),
        lambda: progverify.write_horizons({}, "link.png"),
        lambda: progverify.export("user.spec", to="python", output="k.csv"),
    ):
        with pytest.raises(InputError, match=r"is the input|exists and is not"):
            write_output()
    assert read_directory() == expected_files


def test_writers_replace_empty_file_and_own_output_under_any_name():
    results = progverify.verify("user.spec")
    for write_output in (
        lambda: progverify.write_junit(results, "output"),
        lambda: progverify.write_report([], "output"),
        lambda: progverify.export("user.spec", to="c", output="output"),
        lambda: progverify.export("user.spec", to="python", output="output"),
    ):
        Path("output").write_text("")
        write_output()
        write_output()
        assert Path("output").stat().st_size > 0
    shutil.copy(Path(progverify.__file__).parent / "learn/embedding/karel.safetensors", "output")
    require_output(Path("output"), outputs.EMBEDDING_FILE)


def test_import_writes_to_fifo_without_replacing_it():
    os.mkfifo("fifo")
    with open(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        progverify.import_policy("k.csv", "a.spec", "fifo")
        assert "0.5" in reader.read()
    assert Path("fifo").is_fifo()


def test_write_atomically_writes_to_terminal_device():
    primary, secondary = os.openpty()
    with open(primary, "rb", buffering=0) as reader, open(secondary, "wb"):
        write_atomically(Path(os.ttyname(secondary)), "text")
        assert reader.read(4) == b"text"


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("export m.machine --to svg -o /dev/stdout", "<svg"),
        ("verify a.spec good.ctl --junit /dev/stdout", "<testsuites"),
    ],
)
def test_dev_stdout_appends_to_redirected_file(arguments, expected_text):
    with open("log.txt", "w") as log:
        print("first", file=log, flush=True)
        subprocess.run(
            [sys.executable, "-m", "progverify", *arguments.split()], stdout=log, check=True
        )
        print("last", file=log)
    text = Path("log.txt").read_text()
    assert text.startswith("first\n") and text.endswith("last\n") and expected_text in text


def test_verify_removes_only_the_certificate_of_the_refuted_pair(command):
    Path("b").mkdir()
    shutil.copy("good.ctl", "b")
    options = "--certificate", "proofs"
    assert command("verify", "a.spec", "good.ctl", "b/good.ctl", *options).returncode == 0
    expected_files = read_directory("proofs")
    assert expected_files.keys() == {"a-good-small.json", "a-good-small-2.json"}
    assert command("verify", "a.spec", "good.ctl", "--param", "top=0", *options).returncode == 1
    assert read_directory("proofs") == expected_files

    Path("b/good.ctl").write_text("2*x")
    process = command("verify", "./a.spec", Path("b/good.ctl").absolute(), *options)
    assert process.returncode == 1 and "removed proofs/a-good-small-2.json" in process.stderr
    del expected_files["a-good-small-2.json"]
    assert read_directory("proofs") == expected_files


def test_verify_removes_certificate_of_unknown_property_from_another_directory():
    Path("b").mkdir()
    Path("b/c.spec").write_text("state x in [0, 1]\nstep { x' = x }\nproperty p: always x <= 1")
    progverify.verify("b/c.spec")[0].certificate.save("b/c-p.json")
    Path("b/c.spec").write_text(
        "state x in [1, 2]\nstate y in [1, 2]\n"
        "step { x' = x + sin(x*y)^2 + 1; y' = y + cos(x*y)^2 }\n"
        "property p: always eventually sin(x*y) > 0.5"
    )
    arguments = "verify", "c.spec", "--certificate", ".", "--timeout", "0.1"
    assert subprocess.run([sys.executable, "-m", "progverify", *arguments], cwd="b").returncode == 3
    assert read_directory("b").keys() == {"c.spec"}


def test_verify_replaces_its_own_saved_run(command):
    files = {"world.spec": "use karel.maze\nproperty p: always row < 0"}
    for _ in range(2):
        arguments = "world.spec", "p.karel", "--property", "p", "--save", "runs"
        assert command("verify", *arguments, files=files).returncode == 1
    assert read_directory("runs").keys() == {"world-p-p.spec"}


def test_recheck_removes_stale_scripts_of_that_certificate_only(command):
    Path("a.spec").write_text(SPEC.replace("u <= top", "u - x <= 0.5\nassume x != 0.5"))
    progverify.verify("a.spec", "good.ctl")[0].certificate.save("proof.json")
    arguments = "recheck", "proof.json", "--smtlib", "queries"
    assert command(*arguments).returncode == 0
    expected_names = read_directory("queries").keys() | {"proof-2-0001.smt2"}
    for name in ("proof-0999.smt2", "proof-2-0001.smt2"):
        shutil.copy("queries/proof-0001.smt2", f"queries/{name}")
    assert command(*arguments).returncode == 0
    assert read_directory("queries").keys() == expected_names

    Path("proof.json").write_text(Path("proof.json").read_text().replace("<= 0.5", "<= -0.5"))
    assert command(*arguments).returncode == 1
    assert read_directory("queries").keys() == {"proof-2-0001.smt2"}
