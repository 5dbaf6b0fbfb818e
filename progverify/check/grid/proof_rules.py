"""The proof obligations of a property of a grid world."""

from collections.abc import Iterator
from dataclasses import replace

from progverify.check.grid.checker import GridChecker
from progverify.check.grid.replay import GridTrace
from progverify.check.obligations import (
    CheckedEvidence,
    ObligationKind,
    ProofGoal,
    build_recurrence_goal,
    build_termination_property,
    build_trigger_goal,
    build_trigger_property,
)
from progverify.model.monitor import compile_monitor
from progverify.model.temporal_triggers import iter_temporal_triggers
from progverify.model.triggers import find_conditional_clauses, restrict_to_clock
from progverify.syntax.typed import Expr, Property
from progverify.syntax.typed_logic import TRUE
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.expression_limits import LimitChecker
from progverify.typecheck.grid.expressions import PROPERTY
from progverify.typecheck.grid.history import (
    add_history_updates,
    eliminate_history,
    expand_clock_history,
)


class GridProofRules:
    """The caller must have proved `lemmas`."""

    def __init__(
        self, problem: GridProblem, prop: Property, lemmas: tuple[Property, ...] = ()
    ) -> None:
        self.problem, self.prop, self.lemmas = problem, prop, lemmas
        self.monitor = monitor = compile_monitor(prop)
        self._triggers: list[Expr] = []
        if monitor.final:
            self._triggers += iter_temporal_triggers(prop, self._expand_history)
        elif monitor.is_safety and monitor.invariant:
            clauses = find_conditional_clauses(self._expand_history(monitor.invariant))
            self._triggers += [clause.trigger for clause in clauses]

    def _expand_history(self, condition: Expr) -> Expr:
        expanded = expand_clock_history(condition, self.problem.history_bindings)
        LimitChecker().check_limits(expanded, PROPERTY)
        return expanded

    def build_main_goal(self) -> ProofGoal[GridChecker]:
        problem, prop, monitor = self.problem, self.prop, self.monitor
        checkers = [GridChecker(problem, prop)]
        if monitor.is_safety and monitor.has_deadline and not monitor.final:
            unbounded = replace(prop, bound=None, variable_bound=None)
            checkers.append(GridChecker(problem, unbounded, ObligationKind.UNBOUNDED_PROPERTY))
        if self.lemmas:
            kind = ObligationKind.PROPERTY_GIVEN_LEMMAS
            checkers.append(GridChecker(problem, prop, kind, self.lemmas))
        return ProofGoal("the property", tuple(checkers))

    def iter_side_goals(self, main: CheckedEvidence[GridTrace]) -> Iterator[ProofGoal[GridChecker]]:
        problem, prop, monitor = self.problem, self.prop, self.monitor
        # When a program ends the world no longer changes; only the step number would advance.
        for trigger in map(restrict_to_clock, self._triggers):
            if trigger is not TRUE:
                yield build_trigger_goal(trigger, self._build_trigger_checker(trigger))
        if monitor.recurrence and not monitor.final:
            terminates = build_termination_property(prop)
            yield build_recurrence_goal(
                GridChecker(problem, prop, ObligationKind.ENDS_AT_GOAL),
                GridChecker(problem, terminates, ObligationKind.INFINITE_RUN),
            )

    def _build_trigger_checker(self, trigger: Expr) -> GridChecker:
        """Return a checker for a run to `trigger`, in a world that stores its history too."""
        problem = self.problem
        bindings = list(problem.history_bindings)
        untriggered = build_trigger_property(self.prop, eliminate_history(trigger, bindings))
        world = add_history_updates(problem.world, bindings[len(problem.history_bindings) :])
        problem = replace(problem, world=world, history_bindings=tuple(bindings))
        return GridChecker(problem, untriggered, ObligationKind.TRIGGER_REACHABLE)
