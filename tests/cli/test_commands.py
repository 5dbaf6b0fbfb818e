"""The commands' exit statuses, output and process cleanup."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

SPEC = "input x in [0, 1]\naction u\nproperty small: always u <= 1\n"
# No method can prove or refute this property.
UNDECIDED_SPEC = """
state x in [1, 2]
state y in [1, 2]
step { x' = x + sin(x*y)^2 + 1; y' = y + cos(x*y)^2 }
property p: always eventually sin(x*y) > 0.5
"""


def test_verify_exit_status_reflects_the_verdict(command):
    files = {"a.spec": SPEC, "good.ctl": "x", "bad.ctl": "2*x", "hard.spec": UNDECIDED_SPEC}
    assert command("verify", "a.spec", "good.ctl", files=files).returncode == 0
    refuted = command("verify", "a.spec", "--policy", "bad.ctl")
    assert refuted.returncode == 1
    assert "`u <= 1` fails at step 0 by" in refuted.stdout
    unknown = command("verify", "hard.spec", "--timeout", "1")
    assert unknown.returncode == 3
    assert "out of time" in unknown.stdout


@pytest.mark.parametrize(
    ("files", "expected_location"),
    [
        ({"a.spec": "state x in [0, 1\nstate y = 0"}, "a.spec:2:1"),
        ({"a.spec": 'use "b.spec"', "b.spec": '\nuse "a.spec"'}, "b.spec:2:5"),
        ({"a.spec": SPEC + 'policy "gone.ctl"'}, "a.spec:4:8"),
        ({"a.spec": b"state x = 0 # caf\xe9"}, "a.spec:1:18"),
        ({}, "cannot read a.spec"),
    ],
)
def test_verify_exits_2_with_the_location_of_an_input_error(command, files, expected_location):
    process = command("verify", "a.spec", files=files)
    assert (process.returncode, process.stdout) == (2, "")
    assert expected_location in process.stderr


def test_verify_continues_after_an_invalid_policy_file(command):
    files = {"a.spec": SPEC, "broken.ctl": "x +", "bad.ctl": "2*x"}
    process = command("verify", "a.spec", "broken.ctl", "bad.ctl", "--json", files=files)
    (record,) = map(json.loads, process.stdout.splitlines())
    assert process.returncode == 2
    assert (record["policy"], record["property"]) == ("bad.ctl", "small")
    assert record["verdict"] == "refuted"
    assert record["counterexample"]["steps"][-1]["u"] > 1
    assert {"spec", "scope", "method", "seconds"} <= record.keys()


def test_run_prints_the_score_and_trace_as_json(command):
    process = command("run", "examples.servo", "--episodes", 3, "--horizon", 5, "--trace", "--json")
    record = json.loads(process.stdout)
    assert (record["episodes"], record["mean_steps"], len(record["steps"])) == (3, 5, 6)
    assert record["steps"][0].keys() == {"x", "v", "gust", "noise", "position", "u"}


def test_fmt_rewrites_a_file_and_list_prints_bundled_specs(command, tmp_path):
    assert command("fmt", "a.ctl", "--check", files={"a.ctl": "u=1+x"}).returncode == 1
    assert command("fmt", "a.ctl", "--write").returncode == 0
    assert (tmp_path / "a.ctl").read_text() == "u = 1 + x\n"
    assert "examples.servo" in command("list").stdout


def test_open_loop_verification_imports_no_numba_torch_or_scipy():
    code = (
        "import sys, progverify\n"
        "assert progverify.verify('examples.pirl_aalborg', properties=['steer_bound'])[0]\n"
        "assert not {'numba', 'torch', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def count_live_processes(group_id):
    listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True)
    rows = [line.split() for line in listing.stdout.splitlines()]
    return sum(row[0] == str(group_id) and row[1][0] != "Z" for row in rows)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("signal_number", [None, signal.SIGINT, signal.SIGKILL])
def test_verify_leaves_no_process_after_a_timeout_or_signal(tmp_path, signal_number):
    (tmp_path / "hard.spec").write_text(UNDECIDED_SPEC)
    timeout = "600" if signal_number else "1"
    process = subprocess.Popen(
        [sys.executable, "-m", "progverify", "verify", "hard.spec", "--timeout", timeout],
        cwd=tmp_path,
        start_new_session=True,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    if signal_number:
        wait_until(lambda: count_live_processes(process.pid) > 2)
        os.kill(process.pid, signal_number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == {None: 3, signal.SIGINT: 130, signal.SIGKILL: -9}[signal_number]
    wait_until(lambda: count_live_processes(process.pid) == 0)
