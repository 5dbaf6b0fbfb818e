"""Simulation-based falsification: the tasks that search for a failing run and replay it.

The compiled runner searches briefly in this process if its code is cached, and then in a worker.
Another worker tries a few runs in the reference semantics, which needs no compilation.
"""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.obligations import ObligationKind
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.replay import replay_plant_run
from progverify.domains.floats import FLOAT64
from progverify.prove.plant.corner_runs import (
    SHORT_RUN_STEPS,
    iter_initial_runs,
    iter_overflow_runs,
    may_loop,
)
from progverify.prove.plant.counterexamples import minimize_counterexample, try_replay
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.prove.scheduler import MethodTask
from progverify.workers.process_group import SuspendRequest, WorkerTask, lower_priority

if TYPE_CHECKING:
    from progverify.prove.plant.run_search import RunSearch

METHOD_NAME = "falsification"
# The search in this process, in seconds: about as long as it takes to start the workers.
_BRIEF_SEARCH_TIMEOUT = 0.02
# Seconds for which the search has a core to itself. Unbounded properties get less, as their proofs
# often need a solver that starts late. Compiling a new plant adds the third.
_BOUNDED_CORE_SECONDS, _UNBOUNDED_CORE_SECONDS, _COMPILATION_CORE_SECONDS = 1.0, 0.25, 1.0
# If the brief search made this many runs, the shorter time is enough for a bounded property too.
_MANY_RUNS = 1_000
# A search that has interpreted its plant for this many CPU seconds compiles it.
_INTERPRETED_SECONDS = 1.0
# Gradient descent starts after this many CPU seconds of sampling, which finds most failures.
_DESCENT_DELAY = 0.05
# The search lowers its priority after this many times those seconds of CPU time.
_PRIORITY_TIMEOUT_FACTOR = 3
# The replay of a run that the brief search found has a core for at most this many seconds.
_REPLAY_CORE_SECONDS = 10.0
# CPU seconds for the runs in the reference semantics, and their delay if the runner is loaded.
_REFERENCE_RUNS_TIMEOUT, _REFERENCE_RUNS_DELAY = 1.5, 0.3

SearchStream = Iterator[EvidenceReport | ProgressReport | SuspendRequest]


class FalsificationTasks(NamedTuple):
    # Replays a run that the brief search found. It very likely decides the obligation.
    replay: MethodTask | None
    searches: list[MethodTask]


def start_falsification(checker: PlantChecker, seed: int, deadline: float) -> FalsificationTasks:
    """Search briefly, not past `deadline` by `time.monotonic`, and return tasks that continue.

    Nothing is compiled or replayed in this process, as neither could be interrupted.
    """
    reference_task = WorkerTask(partial(_try_reference_runs, checker, seed))
    if checker.obligation.is_open_loop:
        # A solver nearly always decides an open loop sooner than the runner is loaded.
        return FalsificationTasks(None, [WorkerTask(partial(falsify_property, checker, seed))])
    reserved_seconds = _get_core_seconds(checker)
    if (search := _load_cached_search(checker, seed)) is None:
        cold_task = WorkerTask(
            partial(_compile_and_search, checker, seed),
            reserved_core_seconds=reserved_seconds + _COMPILATION_CORE_SECONDS,
        )
        return FalsificationTasks(None, [reference_task, cold_task])
    search_task = WorkerTask(
        partial(_continue_search, checker, search), reserved_core_seconds=reserved_seconds
    )
    if may_loop(checker.obligation):
        # Only a replay detects a lasso, so the runner cannot select the runs that fail.
        return FalsificationTasks(None, [reference_task, search_task])
    # The runner misses a failure between the steps of a flow, or only in exact arithmetic.
    max_steps = math.inf if checker.obligation.system.flow else SHORT_RUN_STEPS
    searches = [
        search_task,
        WorkerTask(partial(_try_reference_runs, checker, seed, max_steps), _REFERENCE_RUNS_DELAY),
    ]
    timeout = min(_BRIEF_SEARCH_TIMEOUT, deadline - time.monotonic())
    if candidate := search.find_candidate(timeout):
        replay_task = WorkerTask(
            partial(_replay_candidate, checker, search, candidate),
            reserved_core_seconds=_REPLAY_CORE_SECONDS,
        )
        return FalsificationTasks(replay_task, searches)
    if search.run_count >= _MANY_RUNS:
        searches[0] = replace(search_task, reserved_core_seconds=_UNBOUNDED_CORE_SECONDS)
    return FalsificationTasks(None, searches)


def _load_cached_search(checker: PlantChecker, seed: int) -> RunSearch | None:
    """Return a search with the compiled plant or else the interpreter, if its code is cached."""
    from progverify.jit.cache import CacheMissError, forbid_compilation
    from progverify.prove.plant.run_search import RunSearch

    for is_interpreted in (False, True):
        with suppress(CacheMissError), forbid_compilation():
            return RunSearch(checker.obligation, checker.prop, seed, is_interpreted)
    return None


def _get_core_seconds(checker: PlantChecker) -> float:
    return _UNBOUNDED_CORE_SECONDS if checker.obligation.bound is None else _BOUNDED_CORE_SECONDS


def falsify_property(checker: PlantChecker, seed: int) -> SearchStream:
    """Try a few runs in the reference semantics, and then search at low priority."""
    yield from _try_reference_runs(checker, seed)
    lower_priority()
    yield from _compile_and_search(checker, seed)


def report_first_failure(checker: PlantChecker, runs: Iterable[PlantChoices]) -> ReportStream:
    """Report the first of `runs` that replays: at once, and again after minimizing it."""
    for choices in runs:
        if evidence := try_replay(checker, choices):
            if checker.kind is ObligationKind.PROPERTY:
                yield EvidenceReport(METHOD_NAME, evidence, is_provisional=True)
            # The witness of a vacuity check is never displayed.
            if checker.kind is ObligationKind.PROPERTY or checker.faults_only:
                evidence = minimize_counterexample(checker, evidence)
            yield EvidenceReport(METHOD_NAME, evidence)
            return


def _try_reference_runs(
    checker: PlantChecker, seed: int, max_steps: float = math.inf
) -> ReportStream:
    deadline = time.process_time() + _REFERENCE_RUNS_TIMEOUT
    runs = takewhile(
        lambda run: len(run.inputs) <= max_steps and time.process_time() < deadline,
        iter_initial_runs(checker.obligation, seed),
    )
    candidates = filter(partial(_may_fail, checker), runs)
    return report_first_failure(
        checker, chain(candidates, iter_overflow_runs(checker.obligation, seed))
    )


def _may_fail(checker: PlantChecker, choices: PlantChoices) -> bool:
    """Filter in float64 the runs that would be slow to replay in exact arithmetic."""
    obligation, problem = checker.obligation, checker.obligation.system.problem
    if not problem.flow and (may_loop(obligation) or len(choices.inputs) <= SHORT_RUN_STEPS):
        return True
    try:
        replay_plant_run(problem, checker.prop, choices, None, checker.faults_only, FLOAT64)
    except EvidenceRejectedError:
        return False
    return True


def _compile_and_search(checker: PlantChecker, seed: int) -> SearchStream:
    from progverify.prove.plant.run_search import RunSearch

    return _continue_search(checker, RunSearch(checker.obligation, checker.prop, seed))


def _replay_candidate(
    checker: PlantChecker, search: RunSearch, candidate: PlantChoices
) -> SearchStream:
    # The replay very likely decides the obligation, and its process may be at low priority by now.
    if not may_loop(checker.obligation):
        yield SuspendRequest()
    yield from report_first_failure(checker, search.simplify(candidate))


def _iter_candidates(checker: PlantChecker, search: RunSearch) -> Iterator[PlantChoices | None]:
    """Yield the results of gradient descents and of batches, which get equal amounts of time."""
    descent_time = time.process_time() + _DESCENT_DELAY
    descents = iter(()) if checker.faults_only else search.iter_descents()
    while not search.is_exhausted:
        yield search.run_batch()
        if (start_time := time.process_time()) < descent_time:
            continue
        yield from islice(descents, 1)
        descent_time = 2 * time.process_time() - start_time


def _continue_search(checker: PlantChecker, search: RunSearch) -> SearchStream:
    priority_deadline = time.process_time() + _PRIORITY_TIMEOUT_FACTOR * _get_core_seconds(checker)
    compilation_time = time.process_time() + _INTERPRETED_SECONDS
    for candidate in _iter_candidates(checker, search):
        if candidate:
            has_evidence = False
            for message in _replay_candidate(checker, search, candidate):
                has_evidence |= isinstance(message, EvidenceReport)
                yield message
            if has_evidence:
                return
        if summary := search.summarize_runs():
            yield ProgressReport(METHOD_NAME, summary)
        if time.process_time() > compilation_time:
            search.compile_plant()
        if time.process_time() > priority_deadline:
            lower_priority()
