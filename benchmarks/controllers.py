"""The time of each example's verdict, of large trees, and of the runner for controllers."""

import random
import tempfile

from common import measure_call, measure_process, print_table, read_expected_verdicts

import progverify
from progverify.domains.floats import FLOAT64
from progverify.reference.plant.run import PlantRun
from progverify.typecheck.plant.problems import check_plant_problem


def benchmark_verdicts():
    rows = []
    for name in progverify.list_specs():
        expected = read_expected_verdicts(progverify.load_spec(name).source.text)
        if expected:
            for result in progverify.verify(name, properties=list(expected), timeout=300):
                assert result.verdict == expected[result.property], (name, result.property)
                process_time = measure_process("verify", name, "--property", result.property)
                label = f"{name} {result.property}"
                rows.append([label, result.verdict, result.method, result.seconds, process_time])
    print_table("Verdicts", ["property", "verdict", "method", "in Python, s", "process, s"], rows)


def build_tree_text(rng, box, leaves):
    """Each leaf has its own gains, and stays within [-1, 1] only on its own part of the box."""
    if leaves == 1:
        gains = [rng.uniform(-0.9, 0.9) / len(box) / (high - low) for low, high in box]
        offset = -sum(gain * low for gain, (low, _) in zip(gains, box, strict=True))
        return " + ".join([*(f"{gain!r}*x{i}" for i, gain in enumerate(gains)), repr(offset)])
    axis, fraction = rng.randrange(len(box)), rng.uniform(0.3, 0.7)
    low, high = box[axis]
    threshold, count = (
        low + fraction * (high - low),
        min(max(round(leaves * fraction), 1), leaves - 1),
    )
    below = build_tree_text(rng, [*box[:axis], (low, threshold), *box[axis + 1 :]], count)
    above = build_tree_text(rng, [*box[:axis], (threshold, high), *box[axis + 1 :]], leaves - count)
    return f"(if x{axis} < {threshold!r} then {below} else {above})"


def benchmark_trees():
    head = "".join(f"input x{i} in [-1, 1]\n" for i in range(4))
    spec = progverify.parse_spec(head + "action u\nproperty bounded: always abs(u) <= 1")
    rows = []
    for leaves in (100, 1_000, 10_000):
        text = build_tree_text(random.Random(), [(-1.0, 1.0)] * 4, leaves)
        parsing, policy = measure_call(progverify.parse_policy, text)
        proving, (result,) = measure_call(progverify.verify, spec, policy, timeout=600)
        rows.append([f"{leaves:,}", result.verdict, result.method, parsing + proving])
    print_table(
        "Output bounds of a tree on four inputs", ["leaves", "verdict", "method", "s"], rows
    )


def measure_reference_rate(name, steps):
    spec = progverify.load_spec(name)
    problem = check_plant_problem(spec, spec.own_policy())

    def run_episode():
        run = PlantRun(problem, {x.symbol.name: 0.25 for x in problem.start_choices}, FLOAT64)
        for _ in range(steps):
            run.set_inputs({x.symbol.name: 0.0 for x in problem.inputs})
            run.read_sensors()
            run.run_policy()
            run.advance_step()

    return steps / measure_call(run_episode)[0]


def benchmark_runner(name="examples.servo"):
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (measure_process("run", name, cache=cache) for _ in range(2))
    progverify.run(name)
    seconds, score = measure_call(progverify.run, name, episodes=200_000, jobs=1)
    rate, baseline = (
        score.episodes * score.mean_steps / seconds,
        measure_reference_rate(name, 10_000),
    )
    headings = ["spec", "steps/s", "reference steps/s", "ratio", "first run, s", "warm run, s"]
    print_table(
        "The runner, on one core", headings, [[name, rate, baseline, rate / baseline, cold, warm]]
    )


if __name__ == "__main__":
    benchmark_verdicts()
    benchmark_trees()
    benchmark_runner()
