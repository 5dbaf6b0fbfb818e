"""Certifies published policies: ARCH-COMP's networks, learnt trees, and linear and nonlinear loops.

    benchmarks/certification.py CASES [TABLE ...] [--baseline PYTHON]

CASES has the directories arch, trees, textbook, linear and nonlinear. Their specs give each
property's true verdict in an `# expect` comment. PYTHON is an interpreter with an earlier release.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import measure_call, print_table, read_expected_verdicts

import progverify
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.plant.run_search import RunSearch
from progverify.typecheck.dispatch import build_problem

# For each instance: the seconds of the fastest entry in ARCH-COMP 2026, and those of CORA.cpp, from
# the README of CORA-COMP/CORA.cpp. Both are from other machines.
PUBLISHED_SECONDS = {
    "acc": (0.49, 0.27),
    "airplane": (1.92, 0.57),
    "attitude": (5.23, 0.44),
    "balancing": (None, 32.7),
    "docking": (None, None),
    "double_pendulum_less": (67.3, 42.3),
    "double_pendulum_more": (0.39, 0.11),
    "nav_robust": (2.27, 0.31),
    "nav_standard": (135, 4.62),
    "quad": (33.4, 1.98),
    "single_pendulum": (4.08, 0.04),
    "tora_remain": (2.85, 1.38),
    "tora_sigmoid": (0.146, 0.30),
    "tora_tanh": (0.115, 0.17),
    "unicycle": (7.09, 0.45),
}
# A claim for each instance that gets weaker as `bound` grows, and a range that has its extreme.
TIGHT_CLAIMS = {
    "acc": ("always x4 + 1.4*x5 - x1 <= bound for 50 steps", -40, 0),
    "attitude": ("abs(x4) <= bound at step 30", 0, 1),
    "double_pendulum_less": ("always abs(x3) <= bound and abs(x4) <= bound for 20 steps", 0, 3),
    "nav_robust": ("abs(x1) <= bound and abs(x2) <= bound at step 30", 0, 1),
    "nav_standard": ("abs(x1) <= bound and abs(x2) <= bound at step 30", 0, 1),
    "quad": ("x3 <= bound at step 50", 0, 2),
    "single_pendulum": ("always t >= 10 implies x1 <= bound for 20 steps", 0, 2),
    "tora_remain": ("always abs(x1) <= bound and abs(x2) <= bound for 20 steps", 0, 2),
    "tora_sigmoid": ("abs(x2) <= bound at step 10", 0, 2),
    "tora_tanh": ("abs(x2) <= bound at step 10", 0, 2),
    "unicycle": ("abs(x1) <= bound at step 50", 0, 1),
}
# Prints the verdicts of a second, warm call for each spec. It also runs under earlier releases.
VERIFY_SCRIPT = """
import json, sys, progverify
for path in sys.argv[1:]:
    progverify.verify(path)
    for result in progverify.verify(path):
        print(json.dumps([path, result.property, result.verdict, result.seconds]), flush=True)
"""


def format_verdicts(path, results):
    """Raise an error for a wrong verdict."""
    expected = read_expected_verdicts(path.read_text())
    for result in results:
        allowed = (expected.get(result.property, result.verdict), "unknown")
        assert result.verdict in allowed, (path, result.property, result.verdict)
    return ", ".join(dict.fromkeys(result.verdict for result in results))


def benchmark_arch(cases, _):
    rows = []
    for name, (best, cora) in PUBLISHED_SECONDS.items():
        path = cases / "arch" / f"{name}.spec"
        import_seconds, policy = measure_call(
            progverify.import_policy, path.with_suffix(".onnx"), path
        )
        if best:
            progverify.verify(path, policy)
        results = progverify.verify(path, policy, timeout=60 if best else 600)
        seconds = sum(result.seconds for result in results)
        published = [value or "" for value in (best, best and best / seconds, cora)]
        rows.append([name, format_verdicts(path, results), import_seconds, seconds, *published])
    headings = ["instance", "verdict", "import, s", "verify, s", "2026, s", "ratio", "CORA.cpp, s"]
    print_table("ARCH-COMP", headings, rows)


def find_simulated_extreme(text, policy, low, high):
    """The greatest `bound` that a simulated run violates, by bisection."""
    for _ in range(12):
        middle = (low + high) / 2
        problem = build_problem(progverify.parse_spec(text.format(bound=middle)), policy)
        (prop,) = problem.properties
        obligation = ObligationBuilder(lower_exact(problem)).build_obligation(prop)
        has_violation = RunSearch(obligation, prop, 0).find_candidate(0.25)
        low, high = (middle, high) if has_violation else (low, middle)
    return low


def benchmark_tight_bounds(cases, _):
    rows = []
    for name, (claim, low, high) in TIGHT_CLAIMS.items():
        path = cases / "arch" / f"{name}.spec"
        policy = progverify.import_policy(path.with_suffix(".onnx"), path)
        plant = re.sub(r"(?m)^property .*$", "", path.read_text())
        text = plant.replace("{", "{{").replace("}", "}}")
        text += f"param bound = {{bound}}\nproperty tight: {claim}"
        extreme = find_simulated_extreme(text, policy, low, high)
        rows.append([name, extreme])
        for sign in (1, -1):
            spec = progverify.parse_spec(text.format(bound=extreme + sign * 0.02 * abs(extreme)))
            (result,) = progverify.verify(spec, policy)
            assert sign > 0 or result.verdict != "proved", name
            rows[-1] += [result.verdict, result.seconds]
    headings = ["instance", "extreme", "2% above", "s", "2% below", "s"]
    print_table("Bounds near the simulated extreme", headings, rows)


def benchmark_trees(cases, _):
    rows = []
    for path in [*sorted(cases.glob("trees/*.spec")), *cases.glob("textbook/cartpole_tree*.spec")]:
        has_answer = read_expected_verdicts(path.read_text())
        progverify.verify(path, timeout=5)
        results = progverify.verify(path, timeout=60 if has_answer else 10)
        rows.append([path.stem, format_verdicts(path, results), results[0].seconds])
    print_table("Learnt trees", ["tree", "verdict", "s"], rows)


def benchmark_textbook(cases, _):
    rows = []
    for path in sorted(cases.glob("textbook/*.spec")):
        for result in progverify.verify(path, timeout=20):
            verdict = format_verdicts(path, [result])
            rows.append([f"{path.stem} {result.property}", verdict, result.method, result.seconds])
    rows.append(["median", "", "", statistics.median(row[-1] for row in rows)])
    print_table("Textbook loops", ["property", "verdict", "method", "s"], rows)


def benchmark_baseline(cases, baseline):
    paths = [*sorted(cases.glob("linear/*.spec")), *sorted(cases.glob("nonlinear/*.spec"))]
    old, new = (
        subprocess.check_output([python, "-P", "-c", VERIFY_SCRIPT, *paths], text=True).splitlines()
        for python in (baseline, sys.executable)
    )
    rows = []
    for (path, name, *old_result), (_, _, *new_result) in zip(
        map(json.loads, old), map(json.loads, new), strict=True
    ):
        label = f"{Path(path).parent.name}/{Path(path).stem} {name}"
        rows.append([label, *old_result, *new_result, old_result[1] / new_result[1]])
    medians = [statistics.median(row[column] for row in rows) for column in (2, 4, 5)]
    rows.append(["median", "", medians[0], "", *medians[1:]])
    print_table("Against the baseline", ["property", "baseline", "s", "now", "s", "ratio"], rows)


def build_linear_spec(dynamics, rng):
    """A loop whose bound is 30% above the exact worst case."""
    state_count = len(dynamics)
    actuation = rng.normal(size=(state_count, 2)) * 0.05
    gains = 0.3 * actuation.T @ dynamics
    power, noise_response, peak = np.eye(state_count), 0.0, 0.0
    for _ in range(2_000):
        peak = max(peak, np.max(noise_response + 0.1 * abs(power).sum(1)))
        noise_response = noise_response + 0.001 * abs(power).sum(1)
        power = power @ (dynamics - actuation @ gains)
    return f"""
        const A = {dynamics.tolist()}
        const B = {actuation.tolist()}
        const K = {gains.tolist()}
        state x[{state_count}] in [-0.1, 0.1]
        input w[{state_count}] in [-0.001, 0.001]
        action u[2]
        step {{ x' = A @ x + B @ u + w }}
        policy {{ u = -(K @ x) }}
        property safe: always max(abs(x)) <= {1.3 * peak}"""


def measure_tree_memory(process):
    """Poll the total proportional set size of `process` and its children, in MiB, until it ends."""
    import psutil

    root, peak = psutil.Process(process.pid), 0
    while True:
        try:
            members = [root, *root.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in members))
            process.wait(0.2)
            return peak / 2**20
        except subprocess.TimeoutExpired, psutil.NoSuchProcess:
            continue


def benchmark_large_loops(*_, state_count=200):
    rng, rows = np.random.default_rng(), []
    dense = rng.normal(size=(state_count, state_count))
    neighbors = np.eye(state_count, k=1) + np.eye(state_count, k=-1)
    for name, dynamics in {
        "dense, spectral radius 0.9": dense * 0.9 / abs(np.linalg.eigvals(dense)).max(),
        "chain, spectral radius 0.98": 0.5 * np.eye(state_count) + 0.24 * neighbors,
    }.items():
        with tempfile.NamedTemporaryFile("w", suffix=".spec") as file:
            file.write(build_linear_spec(dynamics, rng))
            file.flush()
            command = [sys.executable, "-m", "progverify", "verify", file.name, "--json"]
            process = subprocess.Popen(command, stdout=subprocess.PIPE)
            seconds, memory = measure_call(measure_tree_memory, process)
            result = json.loads(process.stdout.read())
        rows.append([name, result["verdict"], result["seconds"], seconds, memory])
    headings = ["dynamics", "verdict", "s", "process, s", "all processes, MiB"]
    print_table(f"Linear loops of {state_count} states", headings, rows)


TABLES = {
    "arch": benchmark_arch,
    "tight": benchmark_tight_bounds,
    "trees": benchmark_trees,
    "textbook": benchmark_textbook,
    "large": benchmark_large_loops,
    "baseline": benchmark_baseline,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--baseline", metavar="PYTHON")
    options = parser.parse_args()
    if "baseline" in options.tables and not options.baseline:
        parser.error("the table `baseline` needs --baseline")
    for table in options.tables or [
        name for name in TABLES if name != "baseline" or options.baseline
    ]:
        TABLES[table](options.cases, options.baseline)
