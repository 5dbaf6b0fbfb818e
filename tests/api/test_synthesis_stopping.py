"""`synthesize` returns its best policy after a signal or a timeout, at every stage."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import progverify
from progverify import parse_policy, parse_spec, synthesize
from progverify.synth import search

SPEC = "input x in [-1, 1]\naction u\nproperty p: always abs(u - x) <= 0.1\n"


@contextmanager
def start_search(spec, output_path, stderr):
    def reset_signals():
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, signal.SIG_DFL)

    options = ["--json", "--timeout", "600", "--option", "islands=2", "--episodes", "20"]
    with subprocess.Popen(
        [sys.executable, "-m", "progverify", "synthesize", spec, "-o", output_path, *options],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        start_new_session=True,
        preexec_fn=reset_signals,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_best_policy_was_written(process, spec, output_path):
    record = json.loads(process.communicate(timeout=120)[0])
    assert record["stopped_because"] == "it was interrupted" and record["episodes"] == 20
    assert progverify.run(spec, output_path, episodes=20).mean_return == record["mean_return"]


@pytest.mark.parametrize(
    ("spec", "name", "signal_number"),
    [("karel.one_stroke", "p.karel", signal.SIGINT), ("pendulum", "p.ctl", signal.SIGTERM)],
)
def test_signal_to_the_process_group_keeps_the_best_policy(spec, name, signal_number, tmp_path):
    with start_search(spec, tmp_path / name, subprocess.PIPE) as process:
        assert "best return" in process.stderr.readline()
        os.killpg(process.pid, signal_number)
        assert_best_policy_was_written(process, spec, tmp_path / name)
    assert process.returncode == 0


def test_sighup_with_a_closed_terminal_keeps_the_best_policy(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    master, slave = os.openpty()
    with start_search("pendulum", tmp_path / "p.ctl", slave) as process:
        os.close(slave)
        terminal_output = b""
        while b"best return" not in terminal_output:
            terminal_output += os.read(master, 4096)
        os.close(master)
        os.killpg(process.pid, signal.SIGHUP)
        assert_best_policy_was_written(process, "pendulum", tmp_path / "p.ctl")


class BlockingEnv(gymnasium.Env):
    """Calls `on_reset`, and then never returns."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, on_reset):
        self.on_reset = on_reset

    def reset(self, *, seed=None, options=None):
        self.on_reset()
        time.sleep(3_600)


@contextmanager
def install_handler(signal_number, handler):
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


@pytest.mark.parametrize("name", ["u.ctl", "u.machine"])
def test_ctrl_c_during_a_simulators_first_score_writes_a_policy(name, tmp_path):
    process_id, env_id = os.getpid(), f"Interrupting{Path(name).suffix[1:]}-v0"
    gymnasium.register(env_id, lambda: BlockingEnv(lambda: os.kill(process_id, signal.SIGINT)))
    with install_handler(signal.SIGINT, signal.default_int_handler):
        result = synthesize(f"gym:{env_id}", tmp_path / name)
    assert (result.stopped_because, result.score) == ("it was interrupted", None)
    assert progverify.load_policy(tmp_path / name).tree == result.policy.tree


def test_sigterm_reaches_the_callers_handler_after_the_output_is_written(tmp_path):
    output_path, written_texts = tmp_path / "p.ctl", []
    with install_handler(signal.SIGTERM, lambda *_: written_texts.append(output_path.read_text())):
        result = synthesize(
            "pendulum", output_path, progress=lambda _: signal.raise_signal(signal.SIGTERM)
        )
    assert (result.stopped_because, written_texts) == ("it was interrupted", [result.text])


def test_ignored_sighup_does_not_stop_the_search(tmp_path):
    with install_handler(signal.SIGHUP, signal.SIG_IGN):
        result = synthesize(
            parse_spec(SPEC),
            tmp_path / "p.ctl",
            sketch=parse_policy("u = ??*x"),
            progress=lambda _: signal.raise_signal(signal.SIGHUP),
        )
    assert result.stopped_because == "every property is proved"


def test_simulator_that_never_returns_times_out_with_no_score(monkeypatch):
    monkeypatch.setattr(search, "GRACE_SECONDS", 0.2)
    gymnasium.register("Blocking-v0", lambda: BlockingEnv(lambda: None))
    result = synthesize("gym:Blocking-v0", timeout=0.2)
    assert (result.stopped_because, result.score) == ("the time ran out", None)
    assert result.policy is not None


def test_final_score_reports_the_episodes_that_ended_before_the_timeout():
    spec = parse_spec("input x in [-1, 1]\naction u\nreward -abs(u - x)\nhorizon 20000")
    result = synthesize(spec, timeout=0.5, episodes=10**9)
    assert 0 < result.score.episodes < 10**9
    expected = progverify.run(spec, result.policy, episodes=result.score.episodes)
    assert result.mean_return == expected.mean_return


def test_properties_left_at_the_deadline_are_unknown(monkeypatch):
    monkeypatch.setattr(search, "GRACE_SECONDS", 0.0)
    result = synthesize(parse_spec(SPEC), repair=parse_policy("u = x"), timeout=1e-6)
    assert (result.verdicts, result.certified, result.text) == ({"p": "unknown"}, False, "u = x")


@pytest.mark.parametrize("machine", [False, True])
def test_timeout_before_a_first_score_in_a_grid_world_gives_a_valid_policy(machine, monkeypatch):
    def raise_timeout(_search):
        raise TimeoutError

    monkeypatch.setattr(
        "progverify.synth.grid.base_search.GridSearch._evaluate_initial_genome", raise_timeout
    )
    result = synthesize("karel.maze", machine=machine, episodes=1)
    assert (result.stopped_because, result.score.episodes) == ("the time ran out", 1)
    assert ("->" in result.text) == machine
