"""The obligations of a plant, restated over a `FiniteSystem`."""

from collections.abc import Sequence
from dataclasses import dataclass

from progverify.model.plant.faults import build_fault_condition, create_overflow_rule
from progverify.model.plant.finite.rewriting import build_defined_condition
from progverify.model.plant.finite.system import FiniteSystem
from progverify.model.plant.interval_analysis import IntervalAnalysis
from progverify.model.plant.obligations import PlantObligation
from progverify.model.sampling_ranges import DEFAULT_HORIZON
from progverify.model.terms import Term
from progverify.syntax import nodes
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_logic import TRUE, disjoin

# No identifier has a space, so no property of a spec has this name.
_EPISODE_NAME = "expected return"


@dataclass(frozen=True)
class FiniteObligation:
    """The fields mean what they do in `PlantObligation`, except that settling is stated exactly.

    If there is a `settled_condition`, every infinite run must have it true from some step on.
    """

    violation: Term
    final_violation: Term
    stop_condition: Term
    bound: int | None
    must_stop: bool
    recurrence_goal: Term | None
    settled_condition: Term | None


def list_obligation_roots(obligation: PlantObligation) -> Sequence[Term]:
    """Return the terms that a `FiniteSystem` needs for `restate_obligation`."""
    roots = obligation.violation, obligation.final_violation, obligation.stop_condition
    return [*roots, *filter(None, (obligation.recurrence_goal, obligation.settled_condition))]


def restate_obligation(obligation: PlantObligation, system: FiniteSystem) -> FiniteObligation:
    rewrite = system.rewrite_term
    recurrence, settled = obligation.recurrence_goal, obligation.settled_condition
    return FiniteObligation(
        rewrite(obligation.violation),
        rewrite(obligation.final_violation),
        rewrite(obligation.stop_condition),
        obligation.bound,
        obligation.must_stop and settled is None,
        recurrence and rewrite(recurrence),
        # The condition need not have a value before the run settles.
        settled and build_defined_condition(system.terms, rewrite(settled)),
    )


def build_possible_overflow(analysis: IntervalAnalysis) -> Term:
    """Return the condition under which a violation assumes that the policy's `@` overflows.

    It is necessary for that overflow but not sufficient, so it must not count toward a probability.
    """
    system = analysis.system
    rule = create_overflow_rule(system.terms, analysis.invariant_bounds)
    return build_fault_condition(
        system.terms,
        system.policy_terms,
        lambda term: rule(term) if term.operator == "dot" else None,
    )


def build_episode_property(problem: PlantProblem) -> Property:
    """Return an invariant up to the horizon, which only a fault in an episode violates."""
    # An episode evaluates `done` at its last step too, and `always true` does not.
    hold = disjoin([*problem.done_conditions, TRUE])
    horizon = DEFAULT_HORIZON if problem.horizon is None else problem.horizon
    syntax = nodes.Property(_EPISODE_NAME, TemporalOperator.ALWAYS, hold.syntax, None, None)
    return Property(_EPISODE_NAME, TemporalOperator.ALWAYS, hold, None, horizon, syntax)
