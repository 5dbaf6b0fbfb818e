"""The compiled runner on Karel, on one core, against the reference semantics."""

import random
import resource
import tempfile

from common import measure_call, measure_process, print_table

import progverify
from progverify.model.grid.control_flow import ControlFlowGraph
from progverify.reference.grid.params import get_call_budget, list_first_valuations
from progverify.reference.grid.run import GridRun
from progverify.runner.grid import kernel, scoring
from progverify.runner.grid import simulation as plans
from progverify.syntax.karel import nodes
from progverify.syntax.karel.printer import format_token_form
from progverify.typecheck.grid.problems import check_grid_problem, check_grid_world

# The probabilities with which lelis-research/prog_policies samples its first candidates.
STATEMENTS = {"while": 0.15, "repeat": 0.03, "pair": 0.5, "if": 0.08, "ifelse": 0.04, "act": 0.2}
ACTIONS = dict(zip(nodes.ACTIONS, (0.5, 0.15, 0.15, 0.1, 0.1), strict=True))
PERCEPTIONS = dict(zip(nodes.PERCEPTIONS, (0.5, 0.15, 0.15, 0.1, 0.1), strict=True))
MAX_DEPTH, MAX_SEQUENCE, MAX_TOKENS = 4, 6, 45


def sample_program(rng):
    def sample_key(weights):
        return rng.choices(list(weights), list(weights.values()))[0]

    def sample_condition():
        return nodes.Condition(sample_key(PERCEPTIONS), rng.random() < 0.1)

    def sample_body(depth, length=1, may_pair=True):
        weights = dict(STATEMENTS) if depth < MAX_DEPTH else {"pair": 0.5, "act": 0.2}
        weights["pair"] *= may_pair and length < MAX_SEQUENCE
        match sample_key(weights):
            case "pair":
                return sample_body(depth, length, False) + sample_body(depth, length + 1)
            case "while":
                return (nodes.While(sample_condition(), sample_body(depth + 1)),)
            case "repeat":
                return (nodes.Repeat(rng.randrange(20), sample_body(depth + 1)),)
            case "if" | "ifelse" as kind:
                otherwise = sample_body(depth + 1) if kind == "ifelse" else None
                return (nodes.If(sample_condition(), sample_body(depth + 1), otherwise),)
        return (nodes.ActionCall(sample_key(ACTIONS)),)

    while len(format_token_form(program := nodes.Program(sample_body(1))).split()) > MAX_TOKENS:
        pass
    return program


def measure_reference_episode(spec, policy, max_calls):
    """How many calls one episode makes in the reference semantics, up to `max_calls`."""
    problem = check_grid_problem(spec, policy)
    (valuation,) = list_first_valuations(problem.world, 1)

    def choose(total, can_happen):
        return random.choice([k for k in range(total) if can_happen(k)])

    def run_episode():
        run = GridRun(problem, valuation, choose)
        run.start()
        while (
            run.call_count < min(max_calls, get_call_budget(problem.world, valuation))
            and not run.is_done
        ):
            run.execute_call()
        return run.call_count

    return measure_call(run_episode)


def benchmark_long_episodes():
    """None of these runs repeats a state, so no call is skipped. Each time is a median of five."""
    rows = []
    for name, params, episodes in (
        ("examples.harvester", {"height": 100, "width": 100, "budget": 10**6}, 2_000),
        ("examples.farmer", {"rounds": 10_000}, 30),
        ("examples.seesaw", {"rounds": 10_000}, 100),
        ("examples.shuttle", {"rounds": 100_000}, 30),
        ("examples.doors", {"rounds": 10_000}, 100),
    ):
        spec = progverify.load_spec(name, params)
        progverify.run(spec, episodes=1)
        runs = [measure_call(progverify.run, spec, episodes=episodes, jobs=1) for _ in range(5)]
        seconds, score = sorted(runs, key=lambda run: run[0])[2]
        rate = episodes * score.mean_calls / seconds
        reference_seconds, calls = measure_reference_episode(spec, spec.own_policy(), 3_000)
        rows.append(
            [
                name,
                score.mean_calls,
                rate,
                calls / reference_seconds,
                rate * reference_seconds / calls,
            ]
        )
    print_table(
        "Long episodes", ["spec", "calls each", "calls/s", "reference calls/s", "ratio"], rows
    )


def benchmark_batches(count=200_000, worlds=16):
    spec, rng = progverify.load_spec("karel.harvester"), random.Random()
    policies = [progverify.Policy("candidate", sample_program(rng)) for _ in range(count)]
    progverify.run_many(spec, policies[:1])
    control = ControlFlowGraph(world := check_grid_world(spec).world)
    entries = [control.add_policy(policy.tree) for policy in policies]
    simulation = plans.GridSimulation(world, control, None, 0)
    linked, (means, _) = measure_call(scoring.score_policies, simulation, entries, worlds, 0, 1)
    batch_seconds, _ = measure_call(progverify.run_many, spec, policies, episodes=worlds, jobs=1)
    texts = [format_token_form(policy.tree) for policy in policies[:5_000]]
    parsing, _ = measure_call(list, map(progverify.parse_policy, texts))
    reference_seconds = (
        sum(measure_reference_episode(spec, x, 10_000)[0] for x in policies[:100]) * worlds / 100
    )
    rates = {
        "linked already": count / linked,
        "trees, through run_many": count / batch_seconds,
        "text": 1 / (batch_seconds / count + parsing / len(texts)),
    }
    rows = [
        [name, rate, 1 / reference_seconds, rate * reference_seconds]
        for name, rate in rates.items()
    ]
    calls = means[:, kernel.CALLS]
    title = (
        f"Random programs on {worlds} harvester worlds ({(calls == 10_000).mean():.0%} never end,"
        f" and the rest make {calls[calls < 5_000].mean():.1f} calls an episode)"
    )
    print_table(title, ["programs given as", "programs/s", "reference programs/s", "ratio"], rows)


def benchmark_processes():
    with tempfile.TemporaryDirectory() as cache:
        runs = {
            "first run": [],
            "again": [],
            "a new size": ["--param", "height=100", "--param", "width=100"],
        }
        rows = [
            [name, measure_process("run", "examples.harvester", *extra_arguments, cache=cache)]
            for name, extra_arguments in runs.items()
        ]
    print_table("progverify run examples.harvester", ["", "s"], rows)
    rows = []
    for rounds in (10, 1_000, 100_000, 1_000_000):
        score = progverify.run("examples.farmer", params={"rounds": rounds}, episodes=1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append([score.mean_calls, peak])
    print_table("Memory", ["calls in the episode", "peak MiB"], rows[1:])  # The first warms up.


if __name__ == "__main__":
    benchmark_processes()
    benchmark_long_episodes()
    benchmark_batches()
