"""A sequential portfolio for grid worlds, limited by state and attempt counts.

It is slower than the concurrent portfolio to return "unknown", but its result never depends on the
clock.
"""

import math
from functools import partial
from itertools import islice

from progverify.check.grid.checker import GridChecker
from progverify.check.grid.proof_rules import GridProofRules
from progverify.check.grid.replay import GridTrace
from progverify.check.grid.state_graph import MAX_GRAPH_NODES
from progverify.prove.grid import methods, parameter_sweep
from progverify.prove.lemmas import LemmaProver
from progverify.prove.reports import ReportStream
from progverify.prove.scheduler import Decision, MethodTask, SequentialScheduler, decide_with_tasks
from progverify.syntax.typed import Property
from progverify.syntax.typed_world import GridProblem
from progverify.workers.process_group import WorkerTask

# Per unit of `effort`: the states that a method may visit, and the attempts of the parameter sweep.
_SYMBOLIC_STATES_PER_EFFORT = 2_000
_CONCRETE_STATES_PER_EFFORT = 1_500_000
_ATTEMPTS_PER_EFFORT = 4


def decide_deterministically(
    problem: GridProblem, prop: Property, effort: int, seed: int
) -> Decision[GridTrace]:
    build_tasks = partial(_build_worker_tasks, effort=effort, seed=seed)

    def decide(prop: Property, lemmas: tuple[Property, ...], _: float) -> Decision[GridTrace]:
        rules = GridProofRules(problem, prop, lemmas)
        return decide_with_tasks(rules, SequentialScheduler(), build_tasks)

    return LemmaProver(problem.properties, decide).decide_property(prop, math.inf)


def _build_worker_tasks(checker: GridChecker, effort: int, seed: int) -> list[MethodTask]:
    obligation = checker.obligation
    if methods.has_fixed_size(obligation):
        max_states = min(effort * _CONCRETE_STATES_PER_EFFORT, MAX_GRAPH_NODES)
        abstraction_count = effort + 2
    else:
        max_states = min(effort * _SYMBOLIC_STATES_PER_EFFORT, MAX_GRAPH_NODES)
        abstraction_count = effort + len(methods.JOINED_ABSTRACTIONS)
    tasks: list[MethodTask] = [
        WorkerTask(partial(methods.check_abstraction, checker, abstraction, max_states))
        for abstraction in islice(methods.iter_abstractions(obligation), abstraction_count)
    ]
    if methods.has_finite_params(obligation):
        check_explicit_states = partial(
            methods.check_explicit_states, checker, max(max_states, _CONCRETE_STATES_PER_EFFORT)
        )
        # With randomly chosen cells there may be far too many grids to enumerate, so it runs later.
        tasks.insert(
            len(tasks) if obligation.generator.scatter_sites else 0,
            WorkerTask(check_explicit_states),
        )
    return [
        *tasks,
        WorkerTask(partial(_sweep_params, checker, seed, _ATTEMPTS_PER_EFFORT * effort)),
    ]


def _sweep_params(checker: GridChecker, seed: int, max_reports: int) -> ReportStream:
    yield from islice(parameter_sweep.ParameterSweep(checker, seed).iter_reports(), max_reports)
