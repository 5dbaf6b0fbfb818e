"""`synthesize -o` loses neither its result, nor an input, nor the policy that it replaces."""

import shutil
from pathlib import Path

import pytest

from progverify import InputError, load_policy, parse_policy, parse_spec, synthesize

SPEC = "input x in [-1, 1]\naction u\nproperty p: always abs(u - x) <= 0.1\n"
UNSATISFIABLE_SPEC = SPEC + "property q: always u > 5\n"
MAZE_SPEC = "use karel.maze\nproperty p: always true\n"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_uncertified_result_keeps_each_previous_policy_in_its_own_backup(command):
    files = {"s.spec": UNSATISFIABLE_SPEC, "a.ctl": "u = 77 # new\r\n", "a.ctl.1.bak": "u = 1"}
    process = command("synthesize", "s.spec", "-o", "a.ctl", "--timeout", 1, files=files)
    assert process.returncode == 1 and "a.ctl is kept as a.ctl.2.bak" in process.stdout
    assert Path("a.ctl.1.bak").read_bytes() == b"u = 1"
    assert Path("a.ctl.2.bak").read_bytes() == b"u = 77 # new\r\n"


@pytest.mark.parametrize(
    ("spec", "expected_backup"),
    [(SPEC, None), ("input x in [-1, 1]\naction u\nreward -abs(u - x)", "a.ctl.1.bak")],
)
def test_backup_is_made_only_for_an_uncertified_result(spec, expected_backup):
    Path("a.ctl").write_text("u = 7")
    result = synthesize(parse_spec(spec), "a.ctl", sketch=parse_policy("u = ??*x"), candidates=200)
    assert result.backup == expected_backup and Path("a.ctl").read_text() == result.text
    assert len(list(Path().iterdir())) == 1 + bool(expected_backup)


@pytest.mark.parametrize(
    ("spec", "name", "content"),
    [
        (SPEC, "a.ctl", b"\xef\xbb\xbf# gain\r\nu   =  1.00 * x + 0*1e0\r\n"),
        (SPEC, "a.machine", b'mode m "mode.ctl" # file\nstart   -> m\nm -> m'),
        (MAZE_SPEC, "a.karel", b"# turn\nDEF run m(\n   turnLeft  turnRight m)"),
    ],
)
def test_repair_in_place_leaves_a_proved_policy_byte_for_byte(spec, name, content):
    Path("mode.ctl").write_text("u = x")
    Path(name).write_bytes(content)
    result = synthesize(parse_spec(spec), name, repair=name)
    assert (result.stopped_because, result.diff, result.backup) == ("it needs no repair", "", None)
    assert result.certified and Path(name).read_bytes() == content


def test_repair_of_a_proved_policy_copies_its_text_to_another_output():
    Path("a.ctl").write_text("u   =  x # as typed")
    synthesize(parse_spec(SPEC), "b.ctl", repair="a.ctl")
    assert Path("b.ctl").read_text() == "u   =  x # as typed"


@pytest.mark.parametrize(("parameter", "gain"), [("repair", "1.5"), ("sketch", "??")])
def test_repair_and_sketch_keep_comments(parameter, gain):
    Path("a.ctl").write_text(f"# header\nu = {gain}*x  # gain\n")
    result = synthesize(parse_spec(SPEC), "b.ctl", candidates=500, **{parameter: "a.ctl"})
    text = Path("b.ctl").read_text()
    assert result.certified and text.startswith("# header\n") and text.endswith("# gain\n")
    assert load_policy("b.ctl").tree == result.policy.tree


@pytest.mark.parametrize(
    ("spec_line", "content", "arguments"),
    [
        ("", "u = ??*x", {"sketch": "a.ctl"}),
        ('policy "a.ctl"', "u = ??*x", {}),
        ('policy { mode m "a.ctl"\nstart -> m }', "u = x", {}),
        ("", "u = x", {"prior": "a.ctl", "method": "propel"}),
        ("", "x,u\n1,1\n", {"demos": "link.csv"}),
    ],
)
def test_output_that_is_an_input_is_rejected(spec_line, content, arguments):
    Path("a.ctl").write_text(content)
    Path("link.csv").symlink_to("a.ctl")
    with pytest.raises(InputError, match="it is the input"):
        synthesize(parse_spec(SPEC + spec_line), "a.ctl", **arguments)
    assert Path("a.ctl").read_text() == content


def test_output_may_replace_the_specs_own_policy():
    Path("a.ctl").write_text("u = 7")
    result = synthesize(parse_spec(SPEC + 'policy "a.ctl"'), "a.ctl", candidates=200)
    assert Path("a.ctl").read_text() == result.text != "u = 7"


def test_failed_write_raises_an_error_that_carries_the_policy():
    Path("out").mkdir()
    with pytest.raises(InputError, match="cannot write") as error_info:
        synthesize(
            parse_spec(SPEC),
            "out/a.ctl",
            sketch=parse_policy("u = ??[1.05, 1.05]*x"),
            progress=lambda _: shutil.rmtree("out", ignore_errors=True),
        )
    assert error_info.value.text == "u = 1.05*x\n"
    assert error_info.value.policy.tree == parse_policy(error_info.value.text).tree


def test_command_prints_the_policy_when_the_device_is_full(command):
    files = {"s.spec": SPEC, "a.ctl": "u = x  # kept\n"}
    process = command("synthesize", "s.spec", "--repair", "a.ctl", "-o", "/dev/full", files=files)
    assert (process.returncode, process.stdout) == (2, "u = x  # kept\n")
    assert "cannot write /dev/full" in process.stderr
