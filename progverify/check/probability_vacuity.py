"""A probability bound has the vacuity checks of the property that it would be with certainty."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ExplicitStateProof
from progverify.check.obligations import (
    WITNESS_KINDS,
    CheckedEvidence,
    ObligationKind,
    ProofGoal,
    ProofRules,
    UndischargedGoal,
    build_trigger_property,
    explain_unknown,
)
from progverify.model.monitor import compile_monitor
from progverify.syntax.events import select_event
from progverify.syntax.typed import PlantProblem, ProbabilityBound, Property
from progverify.syntax.typed_world import GridProblem


def build_sure_property(bound: ProbabilityBound) -> Property | None:
    """Return the property that `bound` requires of most runs, or None if it cannot be stated.

    An upper bound on reaching a goal is a lower bound on always avoiding it.
    """
    if bound.comparison in (">=", ">"):
        return bound.event
    monitor = compile_monitor(bound.event)
    if monitor.goal is None or monitor.is_goal_at_deadline:
        return None
    return build_trigger_property(bound.event, monitor.goal)


def build_proof_rules(problem: PlantProblem | GridProblem, prop: Property) -> ProofRules[Any, Any]:
    """Return the rules of `prop`, which `problem` need not state."""
    if isinstance(problem, GridProblem):
        from progverify.check.grid.proof_rules import GridProofRules

        return GridProofRules(select_event(problem, prop), prop)
    from progverify.check.plant.proof_rules import PlantProofRules
    from progverify.model.plant.lowering import lower_exact
    from progverify.model.plant.obligations import ObligationBuilder

    return PlantProofRules(ObligationBuilder(lower_exact(select_event(problem, prop))), prop)


def iter_vacuity_goals(
    problem: PlantProblem | GridProblem, bound: ProbabilityBound
) -> Iterator[ProofGoal[Any]]:
    if (prop := build_sure_property(bound)) is None:
        return
    main: CheckedEvidence[Any] = CheckedEvidence(ObligationKind.PROPERTY, ExplicitStateProof())
    for goal in build_proof_rules(problem, prop).iter_side_goals(main):
        if goal.vacuity_reason is not None:
            yield goal


def find_vacuity_reason(problem: PlantProblem | GridProblem, bound: ProbabilityBound) -> str | None:
    """Return why `bound` may hold only because runs end, or None if that is ruled out.

    The model is finite, so the checks need no search and no stored evidence.
    """
    for goal in iter_vacuity_goals(problem, bound):
        has_no_witness = False
        for checked in _iter_checked_evidence(problem, goal.checkers):
            if checked.is_conclusive:
                break
            has_no_witness |= checked.kind in WITNESS_KINDS and checked.trace is None
        else:
            return explain_unknown(goal, UndischargedGoal(goal.description, has_no_witness))
    return None


def _iter_checked_evidence(
    problem: PlantProblem | GridProblem, checkers: tuple[Any, ...]
) -> Iterator[CheckedEvidence[Any]]:
    for checker in checkers:
        try:
            yield checker.check_evidence(ExplicitStateProof())
        except EvidenceRejectedError:
            # `run` samples finitely many values of a range with no upper bound, but a proof cannot.
            for witness in _iter_witnesses(problem, checker):
                with suppress(EvidenceRejectedError):
                    yield checker.check_evidence(witness)


def _iter_witnesses(problem: PlantProblem | GridProblem, checker: Any) -> Iterator[object]:
    if checker.kind not in WITNESS_KINDS:
        return
    if isinstance(problem, GridProblem):
        from progverify.check.grid.default_evidence import iter_grid_witnesses

        yield from iter_grid_witnesses(checker)
    else:
        from progverify.check.plant.default_evidence import iter_plant_witnesses

        yield from iter_plant_witnesses(checker)
