"""Reachability analysis of a transition table: unreachable parts, deadlocks and livelocks."""

import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.graph import FAULT, ROOT, RunCondition
from progverify.check.explicit.paths import get_edge_source
from progverify.check.explicit.violations import CycleSearch
from progverify.check.grid import state_graph
from progverify.check.grid.abstract_state_space import AbstractStateSpace
from progverify.check.grid.policy_compiler import CompiledPolicy, PolicyCompiler
from progverify.model.grid import control_flow
from progverify.model.grid.obligations import GridObligation
from progverify.prove.grid.methods import has_finite_params, iter_abstractions
from progverify.prove.grid.sampled_models import SamplingCompiler
from progverify.reference.grid.params import ParamValuation, build_valuation, iter_param_choices
from progverify.syntax.machine_nodes import START
from progverify.syntax.statement_printer import format_statement_lines
from progverify.syntax.typed_world import GridProblem, TransitionTable
from progverify.workers.process_group import ProcessGroup, WorkerTask

# The analysis only produces warnings, so its timeout is short.
COVERAGE_TIMEOUT = 3.0
_SAMPLED_SETTING_COUNT, _SAMPLED_GRID_COUNT, _SAMPLED_STATE_LIMIT = 4, 8, 30_000
_EXHAUSTIVE_STATE_LIMIT = 1_000_000


@dataclass(frozen=True)
class _AnalysisComplete:
    """The last message of an analysis that has covered every run."""


def analyze_transition_coverage(problem: GridProblem, timeout: float, seed: int) -> list[str]:
    """Return the warnings that are found within `timeout` seconds.

    A mode or transition is reported as unreachable only if every run was explored.
    """
    table = problem.policy
    assert isinstance(table, TransitionTable)
    obligation = GridObligation(problem, None)
    with ProcessGroup(
        [WorkerTask(lambda: _CoverageAnalysis(obligation, table).iter_warnings(seed))],
        timeout,
    ) as process_group:
        messages = list(process_group)
    warnings = list(dict.fromkeys(message for message in messages if isinstance(message, str)))
    if _AnalysisComplete() not in messages:
        warnings.append(
            "the table was not analyzed in full, so it may have modes or rows never reached"
        )
    return warnings


class _CoverageAnalysis:
    def __init__(self, obligation: GridObligation, table: TransitionTable) -> None:
        self.obligation, self.table, self.code = obligation, table, obligation.cfg.code
        self.visited_nodes: set[int] = set()

    def _iter_valuations(self) -> Iterator[ParamValuation]:
        world = self.obligation.problem.world
        valuations = (build_valuation(world, values) for values in iter_param_choices(world))
        return (valuation for valuation in valuations if valuation is not None)

    def iter_warnings(self, seed: int) -> Iterator[str | _AnalysisComplete]:
        sampler, rng = SamplingCompiler(self.obligation), random.Random(seed)
        for valuation in islice(self._iter_valuations(), _SAMPLED_SETTING_COUNT):
            with suppress(EvidenceRejectedError):
                for model in sampler.iter_models(
                    valuation, RunCondition(), _SAMPLED_GRID_COUNT, rng
                ):
                    yield from self._analyze_model(sampler.policy, model, _SAMPLED_STATE_LIMIT)
        with suppress(EvidenceRejectedError):
            yield from self._explore_exhaustively()
            yield from self._iter_unreachable_warnings()
            yield _AnalysisComplete()

    def _explore_exhaustively(self) -> Iterator[str]:
        obligation = self.obligation
        if has_finite_params(obligation):
            with suppress(EvidenceRejectedError):
                policy = PolicyCompiler(obligation).compile_policy()
                for valuation in self._iter_valuations():
                    model = policy.build_model(valuation, RunCondition())
                    yield from self._analyze_model(policy, model, _EXHAUSTIVE_STATE_LIMIT)
                return
        space = AbstractStateSpace(obligation, next(iter_abstractions(obligation)))
        graph = state_graph.explore_states(space, space.iter_initial_transitions())
        if graph.failure_node is not None:
            raise EvidenceRejectedError("the world may have a fault")
        self.visited_nodes.update(
            node[0] for node, edges in zip(graph.nodes, graph.edges, strict=True) if edges
        )

    def _analyze_model(
        self, policy: CompiledPolicy, model: ExplicitModel, max_states: int
    ) -> Iterator[str]:
        """Record the nodes that `model` visits, and yield its deadlocks and livelocks."""
        exploration = explore_states(model, max_states)
        graph, nodes_by_address = exploration.graph, policy.nodes_by_address
        if (graph.targets == FAULT).any():
            raise EvidenceRejectedError("the world may have a fault")
        addresses = exploration.get_integer_values(policy.node_register)
        dispatch_addresses = exploration.get_integer_values(policy.dispatch_register)

        def list_mode_names(states: Iterable[int]) -> list[str]:
            distinct_addresses = np.unique(dispatch_addresses[list(states)]).tolist()
            dispatch_nodes = (nodes_by_address.get(address) for address in distinct_addresses)
            indices = {self.code[node + 1] if node else 0 for node in dispatch_nodes}
            return sorted(self.table.mode_names[index] for index in indices)

        first_targets = graph.targets[graph.offsets[ROOT + 1 : -1]]
        continuing_states = ROOT + 1 + np.flatnonzero(first_targets > ROOT)
        for address in np.unique(addresses[continuing_states]).tolist():
            self.visited_nodes.add(node := nodes_by_address[address])
            if node == control_flow.STUCK:
                for mode in list_mode_names(np.flatnonzero(addresses == address)):
                    yield f"a run can reach a state in which no row for `{mode}` applies"
        all_labels = np.ones(len(graph.labels.marks), np.bool_)
        if lasso := CycleSearch(graph, all_labels).find_lasso(all_labels, is_closed=True):
            modes = list_mode_names(get_edge_source(graph, edge) for edge in lasso.cycle)
            mode_list = ", ".join(f"`{mode}`" for mode in modes)
            yield f"a run can cycle through {mode_list} for ever, with no progress"

    def _iter_unreachable_warnings(self) -> Iterator[str]:
        visited_instructions = {
            (self.code[node], self.code[node + 1]) for node in self.visited_nodes
        }
        entered_modes = {START} | {
            name
            for index, transition in enumerate(self.table.transitions)
            if (control_flow.TRANSITION, index) in visited_instructions
            for name, _ in transition.targets
        }
        for mode in (name for name in self.table.modes if name not in entered_modes):
            yield f"the mode `{mode}` is never reached"
        for index, transition in enumerate(self.table.transitions):
            if (
                transition.origin in entered_modes
                and (control_flow.TRANSITION, index) not in visited_instructions
            ):
                text = " ".join(
                    line.strip() for line in format_statement_lines(transition.syntax, "")
                )
                line_number = transition.syntax.position.line
                yield f"the row `{text}`, on line {line_number}, is never reached"
