"""Checks evidence for one obligation of a grid world, by model checking or by replay."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import (
    AbstractionProof,
    ExplicitStateProof,
    GridChoices,
    StepBoundProof,
)
from progverify.check.explicit.graph import MAX_STATES, RunCondition
from progverify.check.grid import liveness, state_graph
from progverify.check.grid.abstract_state_space import AbstractStateSpace
from progverify.check.grid.explicit_models import (
    build_run_condition,
    remove_step_bound,
)
from progverify.check.grid.joined_state_space import JoinedStateSpace
from progverify.check.grid.ranking_conditions import RankingConditions
from progverify.check.grid.replay import GridTrace, replay_grid_run
from progverify.check.grid.state_graph import MAX_GRAPH_NODES, StateGraph, has_fault_after_goal
from progverify.check.grid.state_space import StateSpace
from progverify.check.grid.step_bounds import StepBound, split_step_bounds
from progverify.check.grid.termination import find_unranked_component
from progverify.check.obligations import CheckedEvidence, ObligationKind
from progverify.model.grid.obligations import GridObligation
from progverify.model.monitor import Status
from progverify.reference.grid.params import (
    ParamValuation,
    iter_param_choices,
    list_first_valuations,
)
from progverify.syntax.typed import Property
from progverify.syntax.typed_world import GridProblem

# It imports numba, which the other kinds of evidence do not need.
if TYPE_CHECKING:
    from progverify.check.grid.explicit_states import ExplicitStateChecker

CheckedGridEvidence = CheckedEvidence[GridTrace]
GridProof = ExplicitStateProof | AbstractionProof | StepBoundProof


class GridChecker:
    """Every check returns the checked evidence or raises `EvidenceRejectedError`.

    A vacuous spec raises `InputError`, and so does a fault of the world in any run.
    """

    def __init__(
        self,
        problem: GridProblem,
        prop: Property,
        kind: ObligationKind = ObligationKind.PROPERTY,
        lemmas: tuple[Property, ...] = (),
    ) -> None:
        list_first_valuations(problem.world)
        self.prop = prop
        self.kind = kind
        self.problem, self.lemmas = problem, lemmas
        # The latest result of `build_ranking_conditions`, which a search and its check both need.
        self._ranking_cache: dict[AbstractionProof, RankingConditions] = {}
        self.obligation = GridObligation(problem, prop, lemmas)
        monitor = self.obligation.monitor
        # Whether a cycle with no RECURRING node is a violation.
        is_liveness = monitor.is_liveness and not monitor.must_settle
        self.is_liveness = is_liveness and kind is not ObligationKind.ENDS_AT_GOAL

    @cached_property
    def unbounded_obligation(self) -> GridObligation:
        """The obligation without its step bound, where the lengths of paths can decide that."""
        prop = remove_step_bound(self.prop)
        if prop is self.prop:
            return self.obligation
        return GridObligation(self.problem, prop, self.lemmas)

    def check_evidence(self, evidence: object) -> CheckedGridEvidence:
        if isinstance(evidence, GridChoices):
            return self.replay_run(evidence)
        if isinstance(evidence, GridProof):
            return self.check_proof(evidence)
        raise EvidenceRejectedError("the evidence is not about a grid world")

    def replay_run(self, choices: GridChoices) -> CheckedGridEvidence:
        trace = replay_grid_run(self.unbounded_obligation, self.prop, choices)
        if trace.has_probabilistic_loop:
            if self.obligation.monitor.is_almost_sure:
                raise EvidenceRejectedError("the run has probability zero")
            note = "; it has probability zero, as the same draws must come again and again"
            trace = replace(trace, reason=trace.reason + note)
        return CheckedEvidence(self.kind, trace.choices, trace)

    def check_proof(self, proof: GridProof, max_nodes: int = MAX_STATES) -> CheckedGridEvidence:
        """Check `proof`. Explicit-state checking returns a counterexample if it finds one.

        `max_nodes` limits the size of each state graph.
        """
        if isinstance(proof, AbstractionProof):
            self._check_abstraction(proof, min(max_nodes, MAX_GRAPH_NODES))
        elif isinstance(proof, StepBoundProof):
            conditions = self.build_ranking_conditions(proof.abstraction, max_nodes)
            conditions.check_rankings(proof.rankings, self.step_bounds)
        elif not isinstance(proof, ExplicitStateProof) or any(
            param.high is None for param in self.obligation.free_params
        ):
            raise EvidenceRejectedError("an unbounded param range cannot be enumerated")
        else:
            for params in iter_param_choices(self.obligation.problem.world):
                if counterexample := self.find_counterexample(params, max_nodes):
                    return counterexample
        return CheckedEvidence(self.kind, proof)

    def build_run_condition(self, valuation: ParamValuation) -> RunCondition:
        condition = build_run_condition(self.prop, self.unbounded_obligation, valuation)
        return replace(condition, must_recur=condition.must_recur and self.is_liveness)

    @cached_property
    def explicit_checker(self) -> ExplicitStateChecker:
        from progverify.check.grid.explicit_states import ExplicitStateChecker

        return ExplicitStateChecker(self)

    def find_counterexample(
        self, params: dict[str, int], max_states: int = MAX_STATES
    ) -> CheckedGridEvidence | None:
        """Return a run with `params` that decides the property, or None if no run does."""
        return self.explicit_checker.find_counterexample(params, max_states)

    @cached_property
    def step_bounds(self) -> list[StepBound]:
        return split_step_bounds(self.problem.world, self.prop)[1]

    def build_ranking_conditions(
        self, abstraction: AbstractionProof, max_nodes: int
    ) -> RankingConditions:
        """This also checks that `abstraction` proves the property without `step_bounds`."""
        if abstraction not in self._ranking_cache:
            untimed, _ = split_step_bounds(self.problem.world, self.prop)
            checker = GridChecker(self.problem, untimed, self.kind, self.lemmas)
            space, graph = checker._check_abstraction(abstraction, min(max_nodes, MAX_GRAPH_NODES))
            self._ranking_cache = {abstraction: RankingConditions(space, graph)}
        return self._ranking_cache[abstraction]

    def _check_abstraction(
        self, abstraction: AbstractionProof, max_nodes: int
    ) -> tuple[AbstractStateSpace, StateGraph]:
        if min(abstraction.value_bound, abstraction.window_radius, abstraction.edge_distance) < 0:
            raise EvidenceRejectedError("the abstraction has a negative distance")
        is_joined = abstraction.partition_radius is not None
        space_class = JoinedStateSpace if is_joined else AbstractStateSpace
        space = space_class(self.obligation, abstraction)
        graph = state_graph.explore_states(space, space.iter_initial_transitions(), max_nodes)
        if graph.failure_node is not None:
            raise EvidenceRejectedError("a failure is not ruled out")
        if not graph.nodes:
            raise EvidenceRejectedError("the abstraction has no initial state")
        if self.is_liveness and find_unranked_component(
            space, graph, liveness.find_nonterminating_nodes(space, graph)
        ):
            raise EvidenceRejectedError("no run fails, but one may be non-terminating")
        if find_unranked_component(space, graph, liveness.find_unfinished_cycles(space, graph)):
            raise EvidenceRejectedError("no run fails, but one may never settle or respond")
        self._check_final_states(space, graph)
        if has_fault_after_goal(space, graph, max_nodes):
            raise EvidenceRejectedError("a fault of the world after the goal is not ruled out")
        return space, graph

    def _check_final_states(self, space: StateSpace, graph: StateGraph) -> None:
        if self.kind is ObligationKind.ENDS_AT_GOAL:
            for node, edges in zip(graph.nodes, graph.edges, strict=True):
                if not edges and space.state_labels[node[-1]][0] != Status.RECURRING:
                    raise EvidenceRejectedError("a run may end short of the goal")
