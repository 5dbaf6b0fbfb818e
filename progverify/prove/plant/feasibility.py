"""Vacuity check: searches for evidence that a spec's assumptions are satisfiable."""

from collections.abc import Iterator

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import FeasibleStart, PlantChoices
from progverify.check.obligations import UndischargedGoal
from progverify.check.plant.checker import CheckedPlantEvidence
from progverify.check.plant.feasibility import FeasibilityChecker, check_feasible_start
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.plant.corner_runs import iter_constant_input_runs
from progverify.prove.plant.counterexamples import complete_choices
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask


def prove_feasibility(
    builder: ObligationBuilder, timeout: float, seed: int
) -> CheckedPlantEvidence | UndischargedGoal:
    """Raises `InputError` if the assumptions are shown to be unsatisfiable."""
    with ProcessGroup(
        [WorkerTask(lambda: _search_evidence(builder, seed))], timeout
    ) as process_group:
        for result in process_group:
            if not isinstance(result, WorkerExit):
                return result
    return _build_undischarged_goal(
        "there was no time to show that the assumptions always allow some input"
    )


def _build_undischarged_goal(reason: str) -> UndischargedGoal:
    return UndischargedGoal(f"the property holds, but perhaps only vacuously: {reason}")


def _search_evidence(
    builder: ObligationBuilder, seed: int
) -> Iterator[CheckedPlantEvidence | UndischargedGoal]:
    checker = FeasibilityChecker(builder)
    try:
        hint = checker.start_hint
        yield checker.check_evidence(
            FeasibleStart(_find_feasible_start(builder, hint, seed) if hint else None)
        )
    except EvidenceRejectedError as rejection:
        yield _build_undischarged_goal(str(rejection))


def _find_feasible_start(builder: ObligationBuilder, hint: PlantChoices, seed: int) -> PlantChoices:
    problem = builder.system.problem
    for choices in iter_constant_input_runs(problem, 400, 1, seed):
        try:
            check_feasible_start(problem, choices)
        except EvidenceRejectedError:
            continue
        return choices
    choices = complete_choices(problem, hint)
    check_feasible_start(problem, choices)
    return choices
