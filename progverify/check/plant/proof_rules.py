"""The proof obligations of a property of a plant."""

from collections.abc import Iterator
from dataclasses import replace

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import IntervalBoundsProof, SingleStepProof
from progverify.check.obligations import (
    CheckedEvidence,
    ObligationKind,
    ProofGoal,
    build_recurrence_goal,
    build_termination_property,
    build_trigger_goal,
    build_trigger_property,
)
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.feasibility import FeasibilityChecker
from progverify.check.plant.replay import PlantTrace
from progverify.model.monitor import compile_monitor
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.model.temporal_triggers import iter_temporal_triggers
from progverify.model.triggers import find_conditional_clauses
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import Expr, PlantProblem, Property
from progverify.syntax.typed_formulas import accepts_deadline, add_invariant, impose_deadline
from progverify.syntax.typed_logic import conjoin, disjoin, negate
from progverify.typecheck.expression_limits import iter_reads

PlantProofGoal = ProofGoal[PlantChecker | FeasibilityChecker]


class PlantProofRules:
    """The caller must have proved `lemmas`. They and `prop` belong to `builder`'s problem."""

    def __init__(
        self, builder: ObligationBuilder, prop: Property, lemmas: tuple[Property, ...] = ()
    ) -> None:
        self.obligation_builder = builder
        self.prop, self.lemmas = prop, lemmas
        self.problem = builder.system.problem
        self.monitor = compile_monitor(prop)

    def impose_deadline(self, steps: int) -> PlantProofRules:
        """Return the rules of a property that implies this one: it with `within steps` added."""
        if not accepts_deadline(self.prop) or not 0 <= steps <= MAX_INTEGER:
            raise EvidenceRejectedError("the deadline does not fit the property")
        bounded = impose_deadline(self.prop, steps)
        problem = replace(self.problem, properties=(*self.lemmas, bounded))
        return PlantProofRules(ObligationBuilder(lower_exact(problem)), bounded, self.lemmas)

    def build_main_goal(self) -> PlantProofGoal:
        builder, prop = self.obligation_builder, self.prop
        obligation = builder.build_obligation(prop)
        checkers = [PlantChecker(obligation, prop, ObligationKind.PROPERTY)]
        if self.lemmas:
            # A lemma helps induction, but its states and comparisons can hinder other methods.
            obligation = builder.assume_lemmas(obligation, self.lemmas)
            checkers.append(PlantChecker(obligation, prop, ObligationKind.PROPERTY_GIVEN_LEMMAS))
        return ProofGoal("the property", tuple(checkers))

    def iter_side_goals(self, main: CheckedEvidence[PlantTrace]) -> Iterator[PlantProofGoal]:
        monitor = self.monitor
        lemmas = self.lemmas if main.kind is ObligationKind.PROPERTY_GIVEN_LEMMAS else ()
        is_unreachable = monitor.is_negated and main.trace is None
        # A proof of either kind rules out a fault at every step.
        covers_all_steps = any(not compile_monitor(lemma).has_deadline for lemma in lemmas) or (
            not monitor.is_negated and not monitor.must_stop and not monitor.has_deadline
        )
        if not (is_unreachable or covers_all_steps):
            yield from self._iter_definedness_goals()
        # These two kinds of evidence cover every step, whether or not the run has ended. A lemma
        # and the state of a monitor may depend on its ending.
        ignores_done = isinstance(main.evidence, IntervalBoundsProof | SingleStepProof)
        # Halting violates a basic `always`, but only ends the run for a property with `final`.
        problem = self.problem
        can_end = problem.done_conditions if monitor.final else problem.spec_done_conditions
        if can_end and (lemmas or monitor.final or not ignores_done):
            yield from self._iter_vacuity_goals()
        # A replayed run is itself a witness that runs exist.
        if problem.all_assumptions and main.trace is None:
            description = "that the assumptions allow a start, and an input at every step"
            yield ProofGoal(description, (FeasibilityChecker(self.obligation_builder),))

    def _iter_definedness_goals(self) -> Iterator[PlantProofGoal]:
        builder = self.obligation_builder
        prop = self.prop
        false = builder.terms.false
        if self.monitor.is_negated:
            obligation = builder.build_initial_definedness()
            if obligation.violation is not false:
                checker = PlantChecker(obligation, prop, ObligationKind.INITIAL_DEFINEDNESS)
                yield ProofGoal("that every initial value is defined", (checker,))
        obligation = builder.build_definedness(prop)
        if obligation.violation is false:
            return
        checkers = [PlantChecker(obligation, prop, ObligationKind.DEFINEDNESS)]
        truncated = builder.stop_at_overflow(obligation)
        if truncated.stop_condition is not obligation.stop_condition:
            checkers.append(
                PlantChecker(truncated, prop, ObligationKind.DEFINEDNESS_UNTIL_OVERFLOW)
            )
        description = "that no run ever divides by zero or leaves a function's domain"
        yield ProofGoal(description, tuple(checkers))

    def _iter_vacuity_goals(self) -> Iterator[PlantProofGoal]:
        problem, prop, monitor = self.problem, self.prop, self.monitor
        halting_count = len(problem.done_conditions) - len(problem.spec_done_conditions)
        without_done = replace(problem, done_conditions=problem.done_conditions[:halting_count])
        # Without `done` a machine may still halt, which would again end the run too early.
        not_halted = [negate(condition) for condition in without_done.done_conditions]

        actions = {action.symbol for action in problem.actions}

        def build_goal(trigger: Expr, implication: Property) -> PlantProofGoal:
            # At the step where a machine halts, an action has only a placeholder value.
            needs_guard = monitor.final and any(
                read.symbol in actions for read in iter_reads(trigger, is_delayed=False)
            )
            reached = conjoin([*not_halted, trigger]) if needs_guard else trigger
            untriggered = build_trigger_property(prop, reached)
            return build_trigger_goal(
                trigger,
                _build_checker(problem, untriggered, ObligationKind.TRIGGER_REACHABLE),
                _build_checker(without_done, implication, ObligationKind.HOLDS_WITHOUT_DONE),
            )

        if monitor.final:
            for trigger in iter_temporal_triggers(prop.unguarded or prop):
                yield build_goal(trigger, add_invariant(prop, conjoin(not_halted)))
        elif monitor.is_safety and monitor.invariant:
            for clause in find_conditional_clauses(monitor.invariant):
                implication = replace(prop, hold=conjoin([*not_halted, clause.condition]))
                yield build_goal(clause.trigger, implication)
        elif monitor.recurrence:
            hold = disjoin([negate(disjoin(problem.done_conditions)), monitor.recurrence])
            ends_at_goal = replace(prop, operator=TemporalOperator.ALWAYS, hold=hold, goal=None)
            yield build_recurrence_goal(
                _build_checker(problem, ends_at_goal, ObligationKind.ENDS_AT_GOAL),
                _build_checker(
                    problem, build_termination_property(prop), ObligationKind.INFINITE_RUN
                ),
                _build_checker(without_done, prop, ObligationKind.HOLDS_WITHOUT_DONE),
            )


def _build_checker(problem: PlantProblem, prop: Property, kind: ObligationKind) -> PlantChecker:
    """Return a checker for `prop`, a derived property that the spec does not state."""
    builder = ObligationBuilder(lower_exact(replace(problem, properties=(prop,))))
    return PlantChecker(builder.build_obligation(prop), prop, kind)
