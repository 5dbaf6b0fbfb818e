"""Explicit-state model checking of a grid world, for one valuation of its params at a time."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import GridChoices
from progverify.check.explicit.exploration import ExplicitModel, Exploration, explore_states
from progverify.check.explicit.graph import FAULT, RunCondition
from progverify.check.explicit.violations import find_sink_run, find_violating_run
from progverify.check.grid.explicit_models import list_outcomes
from progverify.check.grid.policy_compiler import CompiledPolicy, PolicyCompiler
from progverify.check.grid.replay import replay_grid_run
from progverify.check.obligations import CheckedEvidence, ObligationKind
from progverify.errors import InternalError
from progverify.model.grid.obligations import GridObligation
from progverify.reference.grid.params import ParamValuation, build_valuation
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed_formulas import derive_property

if TYPE_CHECKING:
    from progverify.check.grid.checker import CheckedGridEvidence, GridChecker


class ExplicitStateChecker:
    def __init__(self, checker: GridChecker) -> None:
        self._checker = checker

    @cached_property
    def _compiled_policy(self) -> CompiledPolicy:
        must_end_at_goal = self._checker.kind is ObligationKind.ENDS_AT_GOAL
        compiler = PolicyCompiler(
            self._checker.unbounded_obligation, must_end_at_goal=must_end_at_goal
        )
        return compiler.compile_policy()

    @cached_property
    def _unmonitored_policy(self) -> CompiledPolicy:
        return PolicyCompiler(GridObligation(self._checker.problem, None)).compile_policy()

    def build_model(self, valuation: ParamValuation) -> ExplicitModel:
        return self._compiled_policy.build_model(
            valuation, self._checker.build_run_condition(valuation)
        )

    def find_counterexample(
        self, params: dict[str, int], max_states: int
    ) -> CheckedGridEvidence | None:
        if (valuation := build_valuation(self._checker.problem.world, params)) is None:
            return None
        monitor = self._checker.obligation.monitor
        exploration = explore_states(self.build_model(valuation), max_states, True)
        if counterexample := self._extract_counterexample(exploration, params):
            return counterexample
        if self._checker.obligation.has_fallible_action and (
            monitor.goal or monitor.has_deadline or self._checker.lemmas
        ):
            del exploration
            self._check_faults(params, valuation, max_states)
        return None

    def _extract_counterexample(
        self, exploration: Exploration, params: dict[str, int]
    ) -> CheckedGridEvidence | None:
        is_almost_sure = self._checker.obligation.monitor.is_almost_sure
        run = find_violating_run(exploration.graph, exploration.model.condition, is_almost_sure)
        if run is None:
            return None
        choices = GridChoices(params, list_outcomes(exploration, run))
        try:
            if not run.is_certain:
                return self._checker.replay_run(choices)
            trace = replay_grid_run(self._checker.unbounded_obligation, self._checker.prop, choices)
        except EvidenceRejectedError as rejection:
            if self._checker.kind is ObligationKind.ENDS_AT_GOAL:
                raise EvidenceRejectedError("a run may end short of the goal") from None
            raise InternalError(f"a failing run does not replay: {rejection}") from None
        if trace.has_probabilistic_loop:
            note = "; with some probability, no draws can save a run"
            trace = replace(trace, reason=trace.reason + note)
        return CheckedEvidence(self._checker.kind, trace.choices, trace)

    def _check_faults(
        self, params: dict[str, int], valuation: ParamValuation, max_states: int
    ) -> None:
        """Raise `InputError` if any run has a fault, even after it has met the property."""
        policy = self._unmonitored_policy
        model = policy.build_model(valuation, RunCondition())
        exploration = explore_states(model, max_states, stops_at_violation=True)
        if run := find_sink_run(exploration.graph, None, (FAULT,)):
            trivial_invariant = derive_property(self._checker.prop, TemporalOperator.ALWAYS)
            choices = GridChoices(params, list_outcomes(exploration, run))
            replay_grid_run(policy.obligation, trivial_invariant, choices)
            raise InternalError("a run with a fault does not replay")
