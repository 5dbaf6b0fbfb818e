"""Compares exact probabilities and returns with those of Storm, on `export --to prism`.

    benchmarks/storm.py [agreement] [speed] [capacity] [--count N] [--model NAME] [--cpu-time]

`agreement` has Storm solve small models in rational arithmetic. `speed` times both tools on models
of over a million states, from the model's text to the answer. Storm builds each one once, and gets
the time of its fastest solver that agrees to 1e-9, sound or not. `capacity`, which is not run by
default, solves a model of over 100 million states.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import storm_models
import stormpy
from common import print_table
from stormpy import environments
from stormpy.environments import EquationSolverType, NativeLinearEquationSolverMethod

import progverify
from progverify.check.explicit.exploration import explore_states
from progverify.check.explicit.graph import MAX_STATES, ROOT
from progverify.check.explicit.markov.loading import load_markov_kernels
from progverify.check.probability_values import iter_models
from progverify.prove.probabilities.exact import decide_in_process
from progverify.typecheck.dispatch import build_problem
from progverify.workers.memory import get_peak_memory

TOLERANCE = 1e-9
# Until one of Storm's solvers has agreed, each gets this multiple of progverify's wall time.
TIMEOUT_FACTOR = 3
# Each has a solver type, a method for `NATIVE`, and whether Storm must choose sound methods.
SOLVERS = {
    "topological": (EquationSolverType.TOPOLOGICAL, None, False),
    "topological, sound": (EquationSolverType.TOPOLOGICAL, None, True),
    "Gauss-Seidel": (EquationSolverType.NATIVE, "GAUSS_SEIDEL", False),
    "power": (EquationSolverType.NATIVE, "POWER", False),
    "optimistic": (EquationSolverType.NATIVE, "OPTIMISTIC_VALUE_ITERATION", True),
    "sound value iteration": (EquationSolverType.NATIVE, "SOUND_VALUE_ITERATION", True),
    "interval iteration": (EquationSolverType.NATIVE, "INTERVAL_ITERATION", True),
    "gmm++": (EquationSolverType.GMMXX, None, False),
    "Eigen": (EquationSolverType.EIGEN, None, False),
}


def load_problem(text):
    spec = progverify.parse_spec(text)
    return build_problem(spec, spec.own_policy())


def compute_bounds(problem, query):
    """Return the verified interval, or None if a run has a fault and so no return."""
    return decide_in_process(problem, query, MAX_STATES).judgement.bounds


def export_query(text, name):
    """Return the PRISM text of the model, and of the one property."""
    spec = progverify.parse_spec(text)
    return tuple(progverify.export(spec, to=to, property=name) for to in ("prism", "props"))


def build_storm_model(model_text, property_text, value_type):
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "model.prism")).write_text(model_text)
        program = stormpy.parse_prism_program(path)
    (prop,) = stormpy.parse_properties(property_text, program)
    return stormpy.build_model[value_type](program, [prop]), prop


def solve_in_storm(model, prop, environment):
    result = stormpy.model_checking(model, prop, only_initial_states=True, environment=environment)
    return float(result[model.initial_states[0]].value)


def measure_errors(text):
    """Yield the distance from Storm's exact value to the far end of each query's interval."""
    problem = load_problem(text)
    for query in problem.queries:
        if bounds := compute_bounds(problem, query):
            model, prop = build_storm_model(*export_query(text, query.name), stormpy.Rational)
            expected = solve_in_storm(model, prop, environments.exact())
            yield max(abs(end - expected) for end in bounds)


def report_agreement(count):
    groups = {
        f"FrozenLake {name}": [storm_models.build_frozen_lake(name)] for name in ("4x4", "8x8")
    }
    groups[f"{count} random plants"] = map(storm_models.build_random_plant, range(count))
    rows = []
    for name, texts in groups.items():
        errors = [error for text in texts for error in measure_errors(text)]
        rows.append([name, len(errors), sum(error <= TOLERANCE for error in errors), max(errors)])
    print_table("Agreement with Storm", ["models", "queries", "within 1e-9", "largest error"], rows)


def create_environment(solver_type, method, is_sound):
    environment = environments.sound() if is_sound else environments.Environment()
    environment.solver().set_linear_equation_solver_type(solver_type)
    native = environment.solver().native()
    if method:
        native.method = getattr(NativeLinearEquationSolverMethod, method)
    # An unsound method stops when a sweep changes little, so it needs a smaller threshold.
    native.precision = stormpy.Rational("1/1000000000" if is_sound else "1/1000000000000")
    native.relative_termination_criterion = False
    native.maximal_number_of_iterations = 10**9
    return environment


def time_solver(model, prop, solver, clock, timeout):
    """Return the seconds and the value, or None. Storm can be stopped only with its process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def solve():
        start_time = clock()
        value = solve_in_storm(model, prop, create_environment(*solver))
        sender.send((clock() - start_time, value))

    process = context.Process(target=solve)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def measure_speed(name, clock):
    text = storm_models.LARGE_MODELS[name](storm_models.LARGE_SIZES[name])
    start_time, wall_start = clock(), time.perf_counter()
    problem = load_problem(text)
    lower, upper = compute_bounds(problem, problem.queries[0])
    own_seconds = clock() - start_time
    timeout = TIMEOUT_FACTOR * (time.perf_counter() - wall_start)
    exported = export_query(text, "q")
    start_time = clock()
    model, prop = build_storm_model(*exported, float)
    build_seconds = clock() - start_time
    # If no solver finishes, the time and the ratio are lower bounds.
    solve_seconds, best_solver = TIMEOUT_FACTOR * own_seconds, "none in time"
    # Storm uses no equation solver for a step bound.
    solvers = list(SOLVERS.items())[: 1 if "<=" in exported[1] else None]
    for solver_name, solver in solvers:
        wall_start = time.perf_counter()
        result = time_solver(model, prop, solver, clock, timeout)
        seconds, value = result or (solve_seconds, None)
        if result:
            print(f"{name}, {solver_name}: {value!r} in {seconds:.3g} s", flush=True)
        if seconds < solve_seconds and lower - TOLERANCE <= value <= upper + TOLERANCE:
            solve_seconds, best_solver = seconds, solver_name
            timeout = 1.25 * (time.perf_counter() - wall_start)
    times = own_seconds, build_seconds, solve_seconds, (build_seconds + solve_seconds) / own_seconds
    return [name, model.nr_states, f"{lower:.10f}", upper - lower, *times, best_solver]


def report_speed(names, clock):
    headings = ["model", "states", "value", "width", "progverify", "Storm builds", "Storm solves"]
    rows = [measure_speed(name, clock) for name in names]
    print_table("Seconds against Storm", [*headings, "ratio", "Storm's solver"], rows)


def report_capacity(size, clock):
    problem = load_problem(storm_models.build_rover(size))
    (query,) = problem.queries
    start_time = clock()
    lower, upper = compute_bounds(problem, query)
    seconds, gigabytes = clock() - start_time, get_peak_memory() / 1e9
    ((_, model),) = iter_models(problem, query.event)
    state_count = explore_states(model).graph.node_count - ROOT - 1
    row = ["rover", state_count, f"{lower:.10f}", upper - lower, seconds, gigabytes]
    print_table("Capacity", ["model", "states", "value", "width", "seconds", "peak GB"], [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=["agreement", "speed", "capacity"])
    parser.add_argument("--count", type=int, default=100, help="the number of random plants")
    parser.add_argument("--model", action="append", choices=storm_models.LARGE_MODELS)
    parser.add_argument("--battery", type=int, default=storm_models.HUGE_ROVER_SIZE)
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, not wall time")
    arguments = parser.parse_args()
    parts = arguments.parts or ["agreement", "speed"]
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    load_markov_kernels()
    # The peak memory of this process is then that of the largest model alone.
    if "capacity" in parts:
        report_capacity(arguments.battery, clock)
    if "agreement" in parts:
        report_agreement(arguments.count)
    if "speed" in parts:
        report_speed(arguments.model or storm_models.LARGE_MODELS, clock)


if __name__ == "__main__":
    main()
