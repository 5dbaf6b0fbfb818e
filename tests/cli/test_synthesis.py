"""The `synthesize` command's output, exit status and input errors."""

import json
import subprocess
import sys

import pytest

import progverify
from progverify import InputError
from tests.render.svg import read_svg_labels
from tests.typecheck.test_diagnostics import assert_input_error

MAZE_SPEC = "use karel.maze\nproperty solves: eventually solved\n"
OPEN_LOOP_SPEC = "input x in [-1, 1]\naction u\nproperty p: always abs(u - x) <= 0.1\n"


def test_synthesize_writes_a_policy_that_verify_proves(command, tmp_path):
    process = command(
        "synthesize",
        "m.spec",
        "-o",
        "m.karel",
        "--json",
        "--plot",
        "c.svg",
        files={"m.spec": MAZE_SPEC},
    )
    record = json.loads(process.stdout)
    assert process.returncode == 0 and "candidates" in process.stderr
    assert (record["output"], record["mean_return"], record["verdicts"]) == (
        "m.karel",
        1,
        {"solves": "proved"},
    )
    assert record["candidates"] > 0 and record["seconds"] > 0 and record["stopped_because"]
    expected_labels = {"m.spec", "seconds", "candidates", "mean return", "best that is proved"}
    assert expected_labels <= read_svg_labels(tmp_path / "c.svg")
    assert command("verify", "m.spec", "m.karel").returncode == 0


def test_synthesize_prints_a_repair_as_a_diff(command):
    files = {"s.spec": OPEN_LOOP_SPEC, "old.ctl": "u = 1.5*x"}
    process = command(
        "synthesize",
        "s.spec",
        "--repair",
        "old.ctl",
        "-o",
        "new.ctl",
        "--candidates",
        500,
        files=files,
    )
    assert process.returncode == 0 and "-u = 1.5*x\n+u = 1" in process.stdout


def test_synthesize_reports_an_uncertified_result(command, tmp_path):
    files = {"s.spec": "use karel.maze\nproperty quick: eventually solved within 1 steps"}
    process = command("synthesize", "s.spec", "-o", "p.machine", "--timeout", 2, files=files)
    assert process.returncode == 1 and "p.machine is not certified" in process.stdout
    assert progverify.load_policy(tmp_path / "p.machine")


@pytest.mark.parametrize(
    ("spec", "settings", "expected_message"),
    [
        (MAZE_SPEC, {"output": "p.ctl"}, "should end in .karel or .machine"),
        (OPEN_LOOP_SPEC, {"output": "p.karel"}, "should end in .ctl or .machine"),
        (OPEN_LOOP_SPEC, {"output": "no/such/p.ctl"}, "cannot write"),
        (OPEN_LOOP_SPEC, {"method": "serch"}, "did you mean `search`?"),
        (OPEN_LOOP_SPEC, {"options": {"island": 4}}, "did you mean `islands`?"),
        (OPEN_LOOP_SPEC, {"options": {"modes": "2.5"}}, "integer from 1 to 32"),
        (OPEN_LOOP_SPEC, {"options": {"target": "nan"}}, "must be a number"),
        (OPEN_LOOP_SPEC, {"candidates": 0}, "must be an integer from 1"),
        (OPEN_LOOP_SPEC, {"sketch": "u = x"}, "has no hole"),
        (OPEN_LOOP_SPEC, {"sketch": "u = ??[2, 1]"}, "is empty"),
        (OPEN_LOOP_SPEC, {"sketch": "u = ??[1/3, 1/3]"}, "no float64"),
        (
            "param k = 1\n" + OPEN_LOOP_SPEC,
            {"sketch": "let k = 10\nu = ??[0, k]"},
            "the policy's `k`",
        ),
        (OPEN_LOOP_SPEC, {"sketch": "u = x^??"}, "must be a constant"),
        (OPEN_LOOP_SPEC, {"sketch": "DEF run m( ?? m)"}, "not a grid world"),
        (OPEN_LOOP_SPEC, {"repair": "u = ??"}, "pass it with --sketch"),
        (OPEN_LOOP_SPEC, {"repair": "u = y"}, "unknown name `y`"),
        (OPEN_LOOP_SPEC, {"repair": "u = 1", "sketch": "u = ??"}, "cannot both"),
        (MAZE_SPEC, {"sketch": "DEF run m( ?? mve m)"}, "did you mean `move`?"),
        (
            MAZE_SPEC,
            {"repair": "DEF run m( IF c( frontIsClr c) i( move i) m)"},
            "did you mean `frontIsClear`?",
        ),
        (MAZE_SPEC, {"repair": "mode a { u = 1 }\nstart -> a"}, "this is a controller"),
        ("use karel.maze", {"repair": "DEF run m( move m)"}, "nothing to repair"),
        ("input x in [0, 1]\naction u", {}, "any policy would do"),
        ("use karel", {}, "any policy would do"),
        ("input x in [0, 1]\nreward x", {}, "no action"),
    ],
)
def test_synthesize_rejects_invalid_arguments_before_searching(spec, settings, expected_message):
    policies = {
        name: progverify.parse_policy(text)
        for name, text in settings.items()
        if name in ("sketch", "repair")
    }
    with pytest.raises(InputError) as error_info:
        progverify.synthesize(progverify.parse_spec(spec), **settings | policies)
    assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    ("spec", "name", "text", "expected_message"),
    [
        (OPEN_LOOP_SPEC, "d.csv", "§", "no demonstration"),
        (OPEN_LOOP_SPEC, "d.csv", "x,u\n1,2\n§3\n", "1 cells, and the heading has 2"),
        (OPEN_LOOP_SPEC, "d.csv", "x,u\n1,2\n3,§two\n", "`u` is `two` here"),
        (OPEN_LOOP_SPEC, "d.csv", "x,u\n§nan,2\n", "should be a number"),
        (OPEN_LOOP_SPEC, "d.csv", "§xx,u\n1,2\n", "did you mean `xx`?"),
        (OPEN_LOOP_SPEC, "d.csv", "§x,u,u\n1,2,3\n", "two columns"),
        (OPEN_LOOP_SPEC, "d.json", '{"steps": [§}', "not JSON"),
        (OPEN_LOOP_SPEC, "d.json", '§{"mean_return": 1}', "run --trace --json"),
        (MAZE_SPEC, "d.json", '§{"steps": [{"x": 1}]}', "no value for `row`"),
    ],
)
def test_synthesize_reports_the_position_of_a_demonstration_error(
    spec, name, text, expected_message, tmp_path
):
    def synthesize_from_demo(content):
        (tmp_path / name).write_text(content)
        progverify.synthesize(progverify.parse_spec(spec), demos=tmp_path / name)

    assert_input_error(synthesize_from_demo, text, expected_message)


def test_command_that_loaded_triton_exits_without_leak_warnings():
    pytest.importorskip("triton")
    script = "import triton; from progverify.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "--version"], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
