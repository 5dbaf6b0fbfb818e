import json
import subprocess
import sys
from dataclasses import replace

import distributed
import pytest

import progverify
from tests.check.plant.plants import SPLIT_PLANT


@pytest.fixture(scope="module")
def local_cluster(tmp_path_factory):
    """Yield a client, the address of a scheduler on loopback, and a function to start a worker."""
    directory, processes = tmp_path_factory.mktemp("cluster"), []

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", "--scheduler-file=scheduler.json"]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
        return processes[-1]

    def start_worker(thread_count=1):
        return start_process("worker", f"--nthreads={thread_count}", "--no-nanny")

    try:
        start_process("scheduler", "--port=0")
        # Branch and bound stays local unless the cluster has several threads.
        start_worker(2)
        with distributed.Client(scheduler_file=directory / "scheduler.json", timeout=60) as client:
            client.wait_for_workers(1, 60)
            yield client, client.scheduler.address, start_worker
    finally:
        for process in processes:
            process.kill()
            process.wait()


def get_task_count(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.slow
def test_verify_many_returns_every_verdict_after_worker_is_killed(local_cluster, tmp_path):
    client, address, start_worker = local_cluster
    extra_worker, pairs = start_worker(), []
    client.wait_for_workers(2, 60)
    for upper_bound in range(16):
        text = f"input p in [0, {upper_bound}]\naction u\npolicy {{ p }}\n"
        text += "property small: always u <= 8"
        pairs.append((progverify.parse_spec(text), None))
    pairs += [("examples.harvester", None), (tmp_path / "missing.spec", None)]
    results = []
    with progverify.cluster(address):
        for result in progverify.verify_many(pairs):
            results.append(result)
            if len(results) == 2:
                assert sum(map(bool, (client.processing() | client.has_what()))) == 2
                extra_worker.kill()
    assert [result.verdict for result in results[:16]] == ["proved"] * 9 + ["refuted"] * 7
    assert all(results[16:-1]) and "missing.spec" in str(results[-1])
    assert progverify.recheck(results[-2].certificate)
    assert len(client.nthreads()) == 1


def test_verify_sends_cells_of_single_spec_to_cluster(local_cluster, decide, monkeypatch):
    # Otherwise this proof ends before the workers start.
    monkeypatch.setattr("progverify.prove.plant.flowpipe.BRIEF_WORK", 0)
    client, address, _ = local_cluster
    initial_count = get_task_count(client)
    with progverify.cluster(address):
        result = decide(SPLIT_PLANT, "always x <= 2.05 for 1 steps")
    assert result.verdict == "proved"
    assert get_task_count(client) > initial_count + 1
    assert progverify.recheck(result.certificate)


@pytest.mark.parametrize("name", ["servo", "shuttle", "propel_prior"])
def test_cluster_score_equals_local_score(local_cluster, name):
    def compute_score():
        episodes = 2 if name == "propel_prior" else 3_000
        return replace(
            progverify.run(f"examples.{name}", episodes=episodes, horizon=300), seconds=0
        )

    with progverify.cluster(local_cluster[1]):
        cluster_result = compute_score()
    assert cluster_result == compute_score()


def test_synthesize_runs_islands_on_cluster(local_cluster):
    with progverify.cluster(local_cluster[1]):
        maze = progverify.synthesize("karel.maze", options={"target": 1, "islands": 2})
        cluster_result = progverify.synthesize("cartpole", candidates=300)
        with pytest.raises(progverify.InputError, match="runs on one machine"):
            progverify.synthesize("karel.maze", method="leaps")
    assert maze.mean_return > 0.99
    assert cluster_result.text == progverify.synthesize("cartpole", candidates=300).text


def test_cluster_option_verifies_remotely_and_rejects_invalid_address(local_cluster, command):
    client, address, _ = local_cluster
    initial_count = get_task_count(client)
    # A single pair would be verified in the command's own process.
    process = command("verify", *["examples.pendulum"] * 2, "--cluster", address, "--json")
    assert get_task_count(client) == initial_count + 2
    assert {json.loads(line)["verdict"] for line in process.stdout.splitlines()} == {"proved"}
    process = command("run", "examples.servo", "--cluster", "nonsense://127.0.0.1:1")
    assert process.returncode == 2 and "cannot reach a scheduler" in process.stderr
