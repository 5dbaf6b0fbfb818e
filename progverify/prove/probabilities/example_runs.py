"""Finds the runs that illustrate a refuted probability bound, or a fault."""

from contextlib import suppress
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ExplicitStateProof
from progverify.check.explicit.exploration import explore_states
from progverify.check.explicit.graph import FAULT
from progverify.check.explicit.violations import find_sink_run
from progverify.check.probability_rules import ProbabilisticClaim
from progverify.check.probability_vacuity import build_proof_rules, build_sure_property
from progverify.check.probability_values import iter_models
from progverify.errors import InputError, InternalError
from progverify.model.plant.finite.obligations import build_episode_property
from progverify.syntax.typed import PlantProblem, ProbabilityBound, Property
from progverify.syntax.typed_world import GridProblem


def find_example_run(problem: PlantProblem | GridProblem, claim: ProbabilisticClaim) -> Any:
    """Return the trace of a run that counts against a refuted `claim`, or None."""
    if isinstance(claim, ProbabilityBound):
        prop = build_sure_property(claim)
    else:
        # An expected return is refuted by a fault in an episode.
        assert isinstance(problem, PlantProblem)
        prop = build_episode_property(problem)
    if prop is not None:
        with suppress(EvidenceRejectedError):
            checker = build_proof_rules(problem, prop).build_main_goal().checkers[0]
            return checker.check_evidence(ExplicitStateProof()).trace
    return None


def report_grid_fault(problem: GridProblem, event: Property | None, max_states: int) -> None:
    """Raise `InputError` with the first fault of the models of `event`, which must have one."""
    from progverify.check.grid.explicit_models import list_outcomes
    from progverify.check.grid.markov_models import list_sampled_valuations
    from progverify.reference.expressions import EvaluationError
    from progverify.reference.grid.choices import ScriptedChooser
    from progverify.reference.grid.params import describe_valuation
    from progverify.reference.grid.run import GridRun

    valuations = list_sampled_valuations(problem.world)
    for valuation, (_, model) in zip(valuations, iter_models(problem, event), strict=True):
        exploration = explore_states(model, max_states)
        if path := find_sink_run(exploration.graph, model.condition.bound, (FAULT,)):
            chooser = ScriptedChooser(list_outcomes(exploration, path))
            run = GridRun(problem, valuation, chooser, track_rewards=event is None)
            try:
                run.start()
                while not run.is_done and run.t <= len(path.prefix):
                    run.execute_call()
            except EvaluationError as fault:
                context = f"at step {run.t}, with {describe_valuation(problem.world, valuation)}"
                raise InputError(f"{fault.reason} {context}", fault.position) from None
    raise InternalError("a run with a fault does not replay")
