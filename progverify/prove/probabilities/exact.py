"""Exact probabilities and expected returns of finite models, under a timeout."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.graph import MAX_STATES
from progverify.check.explicit.markov.chain import RunFaultError
from progverify.check.explicit.markov.loading import load_markov_kernels
from progverify.check.obligations import build_unknown_judgement
from progverify.check.probability_rules import ProbabilisticClaim, decide_probabilistic_claim
from progverify.check.verdicts import Verdict
from progverify.floating_point import use_default_mode
from progverify.prove.probabilities.example_runs import find_example_run, report_grid_fault
from progverify.prove.scheduler import Decision
from progverify.syntax.typed import PlantProblem, ProbabilityBound, Query
from progverify.syntax.typed_world import GridProblem
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask

METHOD_NAME = "Markov chain"
# The seconds for which a refutation waits for an example run.
_EXAMPLE_TIMEOUT = 2.0


def compute_exact_answer(
    problem: PlantProblem | GridProblem, query: Query, deadline: float
) -> Decision[Any]:
    """Answer a probabilistic `query` in a child process, until `deadline` by `time.monotonic`.

    If the model does not fit, the verdict is unknown and the judgement has no `bounds`. Raises
    `InputError` for a fault of a grid world.
    """
    return _decide_in_child(problem, query, deadline)


def decide_probability_bound(
    problem: PlantProblem | GridProblem, bound: ProbabilityBound, deadline: float
) -> Decision[Any]:
    """Like `compute_exact_answer`. An unknown with `bounds` is vacuous, or too close to decide."""
    return _decide_in_child(problem, bound, deadline)


@use_default_mode()
def decide_in_process(
    problem: PlantProblem | GridProblem, claim: ProbabilisticClaim, max_states: int
) -> Decision[Any]:
    """Like the two functions above, but with `max_states` as the only limit, and no example run."""
    try:
        judgement = decide_probabilistic_claim(problem, claim, max_states=max_states)
    except EvidenceRejectedError as rejection:
        if isinstance(rejection, RunFaultError) and isinstance(problem, GridProblem):
            report_grid_fault(problem, claim.event, max_states)
        judgement = build_unknown_judgement(str(rejection))
    return Decision(judgement, "none" if judgement.verdict is Verdict.UNKNOWN else METHOD_NAME)


def _iter_decisions(
    problem: PlantProblem | GridProblem, claim: ProbabilisticClaim
) -> Iterator[Decision[Any]]:
    """Yield the decision, and then a refutation again with an example run, if one is found."""
    decision = decide_in_process(problem, claim, MAX_STATES)
    yield decision
    judgement = decision.judgement
    if judgement.verdict is Verdict.REFUTED and (trace := find_example_run(problem, claim)):
        explanation = f"{judgement.explanation}; on the run shown, {trace.reason}"
        yield replace(decision, judgement=replace(judgement, explanation=explanation, trace=trace))


@use_default_mode()
def _decide_in_child(
    problem: PlantProblem | GridProblem, claim: ProbabilisticClaim, deadline: float
) -> Decision[Any]:
    # Compilation on a cold cache does not count against the timeout.
    timeout = deadline - time.monotonic()
    load_markov_kernels()
    decision, reason = None, "the Markov chain was not solved in time"
    with ProcessGroup([WorkerTask(lambda: _iter_decisions(problem, claim))], timeout) as group:
        for message in group:
            if isinstance(message, WorkerExit):
                reason = f"the analysis of the Markov chain {message}"
            else:
                decision = message
                group.deadline = min(group.deadline, time.monotonic() + _EXAMPLE_TIMEOUT)
    return decision or Decision(build_unknown_judgement(reason), "none")
