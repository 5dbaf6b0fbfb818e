"""Checks a step bound by a polynomial ranking function on an abstract state graph.

Each cut point of the graph has a potential: a polynomial in the symbolic slots that bounds the
number of remaining actions. Every path between cut points gives one condition: the potential at its
start is at least the number of its actions, plus the potential at its end. A path from an initial
node starts with the step bound as its potential, and a path to a final node ends with 0.

The potentials are nonnegative too. So no run, finite or not, takes more actions than the bound.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PolynomialRanking
from progverify.check.grid.abstract_state_space import AbstractStateSpace
from progverify.check.grid.handelman import (
    ExactPolynomial,
    SemialgebraicSet,
    expand_polynomial,
    get_polynomial_ring,
)
from progverify.check.grid.linear_constraints import (
    UNBOUNDED,
    AtomRenaming,
    FeasibilitySolver,
    LinearBounds,
    LinearExpression,
    eliminate_atom,
    rename_bounds,
)
from progverify.check.grid.state_graph import StateGraph, is_action_node
from progverify.check.grid.step_bounds import StepBound


class RankingCondition(NamedTuple):
    """On `domain`, potential(`source`) >= `action_count` + potential(`target`)(`target_values`).

    If `source` is None, its potential is `bound`. If `target` is None, its potential is 0.
    """

    domain: SemialgebraicSet
    source: int | None
    target: int | None
    action_count: int
    target_values: Sequence[ExactPolynomial] = ()
    bound: ExactPolynomial = None
    # If `source` is None: the values of the free params.
    param_values: Sequence[ExactPolynomial] = ()


class _Path(NamedTuple):
    """The atom `slot` is a slot's first value, and `~slot` its value when last reassigned."""

    last_node: int
    length: int
    action_count: int
    # For each symbolic slot: an atom, and that atom minus the slot's current value.
    slot_values: AtomRenaming
    bounds: LinearBounds


class RankingConditions:
    """`graph` must be a complete exploration of `space`, with no failure."""

    def __init__(self, space: AbstractStateSpace, graph: StateGraph) -> None:
        self.space, self.graph = space, graph
        slots = space.symbolic_slots
        atoms = [*slots, *(~slot for slot in slots)]
        self.ring = get_polynomial_ring(len(atoms) + 1)  # flint needs at least one variable.
        self._variables = dict(zip(atoms, self.ring.gens(), strict=False))
        self.slot_variables = [self._variables[slot] for slot in slots]
        self.initial_nodes = list(range(graph.initial_count))
        self._feasibility_solver = FeasibilitySolver()

    def check_rankings(
        self, rankings: Sequence[PolynomialRanking], bounds: Sequence[StepBound]
    ) -> None:
        """Raise `EvidenceRejectedError` unless each of `rankings` proves its one of `bounds`."""
        if len(rankings) != len(bounds):
            raise EvidenceRejectedError("each step bound needs one ranking function")
        for ranking, bound in zip(rankings, bounds, strict=True):
            self._check_ranking(ranking, bound)

    def _check_ranking(self, ranking: PolynomialRanking, bound: StepBound) -> None:
        if len(ranking.cut_points) != len(ranking.potentials):
            raise EvidenceRejectedError("each cut point needs one potential")
        if not all(0 <= node < len(self.graph.nodes) for node in ranking.cut_points):
            raise EvidenceRejectedError("a cut point is not a node of the abstraction")
        potentials = dict(zip(ranking.cut_points, ranking.potentials, strict=True))
        certificates = iter(ranking.certificates)
        for condition in self.iter_conditions(potentials.keys(), bound):
            if condition.source is None:
                slack = condition.bound
            else:
                potential = potentials[condition.source]
                slack = expand_polynomial(potential, self.slot_variables, self.ring)
            if condition.target is not None:
                potential = potentials[condition.target]
                slack = slack - expand_polynomial(potential, condition.target_values, self.ring)
            certificate = next(certificates, None)
            if certificate is None or not condition.domain.is_nonnegative(
                slack - condition.action_count, certificate
            ):
                raise EvidenceRejectedError("the ranking function does not bound the steps")
        if next(certificates, None) is not None:
            raise EvidenceRejectedError("the ranking has more certificates than conditions")

    def iter_conditions(
        self, cut_points: Collection[int], bound: StepBound
    ) -> Iterator[RankingCondition]:
        """Yield the conditions, in an order that depends only on the graph and the arguments."""
        for node in self.initial_nodes:
            state = self.space.states[self.graph.nodes[node][-1]]
            params = [
                self._variables.get(slot) or self.ring.constant(int(state[slot]))
                for slot in range(len(self.space.obligation.free_params))
            ]
            # The last variable of a bound is the step number, which it does not read.
            values = *params, self.ring.constant(0)
            for path in self._iter_paths([self._start_path(node)], cut_points):
                for piece in bound:
                    guards = [guard.compose(*values, ctx=self.ring) for guard in piece.guards]
                    yield self._build_condition(None, path, cut_points, guards)._replace(
                        bound=piece.value.compose(*values, ctx=self.ring), param_values=params
                    )
        for node in sorted(cut_points):
            yield RankingCondition(self.build_node_domain(node), node, None, 0)
            first_edges = list(self._iter_extensions(self._start_path(node)))
            for path in self._iter_paths(first_edges, cut_points):
                yield self._build_condition(node, path, cut_points, [])

    def build_node_domain(self, node: int) -> SemialgebraicSet:
        return self._build_domain(self._get_node_bounds(node), [])

    def _start_path(self, node: int) -> _Path:
        slot_values: AtomRenaming = {slot: (slot, 0) for slot in self.space.symbolic_slots}
        return _Path(node, 0, 0, slot_values, self._get_node_bounds(node))

    def _get_node_bounds(self, node: int) -> LinearBounds:
        return self.space.get_state_bounds(self.graph.nodes[node][-1])

    def _iter_paths(self, stack: list[_Path], cut_points: Collection[int]) -> Iterator[_Path]:
        """Extend the paths of `stack` until each is at a cut point or a final node."""
        while stack:
            path = stack.pop()
            if path.length > len(self.graph.nodes):
                raise EvidenceRejectedError("a cycle of the abstraction has no cut point")
            if path.last_node in cut_points or not self.graph.edges[path.last_node]:
                yield path
            else:
                stack += self._iter_extensions(path)

    def _iter_extensions(self, path: _Path) -> Iterator[_Path]:
        """Yield `path` extended by each edge, unless no values of the slots can follow it."""
        is_action = is_action_node(self.space, self.graph.nodes[path.last_node])
        for target, transition in self.graph.edges[path.last_node]:
            slot_values, bounds = dict(path.slot_values), dict(path.bounds)
            # A transition that does not call the world has no shifts.
            for slot, shift in zip(self.space.symbolic_slots, transition.shifts, strict=False):
                atom, offset = slot_values[slot]
                if shift is None:
                    slot_values[slot], bounds = (~slot, 0), eliminate_atom(bounds, ~slot)
                else:
                    slot_values[slot] = atom, offset - shift
            if self._assume_state_bounds(bounds, transition.state, slot_values):
                action_count = path.action_count + is_action
                yield _Path(target, path.length + 1, action_count, slot_values, bounds)

    def _assume_state_bounds(
        self, bounds: LinearBounds, state: int, slot_values: AtomRenaming
    ) -> bool:
        """Add the bounds of `state` to `bounds`. Return False if that is unsatisfiable."""
        state_bounds = rename_bounds(self.space.get_state_bounds(state), slot_values)
        tightened_key = None
        for key, (low, high) in sorted(state_bounds.items()):
            current = bounds.get(key, UNBOUNDED)
            bounds[key] = max(current[0], low), min(current[1], high)
            if bounds[key][0] > bounds[key][1]:
                return False
            if bounds[key] != current:
                tightened_key = key
        return tightened_key is None or self._feasibility_solver.is_feasible(
            bounds, tightened_key, *bounds[tightened_key]
        )

    def _build_condition(
        self,
        source: int | None,
        path: _Path,
        cut_points: Collection[int],
        guards: list[ExactPolynomial],
    ) -> RankingCondition:
        domain = self._build_domain(path.bounds, guards)
        target = path.last_node if path.last_node in cut_points else None
        values = [
            self._convert_expression((((atom, 1),), -offset))
            for atom, offset in path.slot_values.values()
        ]
        return RankingCondition(domain, source, target, path.action_count, values)

    def _build_domain(
        self, bounds: LinearBounds, guards: list[ExactPolynomial]
    ) -> SemialgebraicSet:
        equalities, inequalities = [], list(guards)
        for key, (low, high) in sorted(bounds.items()):
            value = self._convert_expression((key, 0))
            if low == high:
                equalities.append(value - int(low))
                continue
            if low > -math.inf:
                inequalities.append(value - int(low))
            if high < math.inf:
                inequalities.append(int(high) - value)
        return SemialgebraicSet(self.ring, equalities, inequalities)

    def _convert_expression(self, expression: LinearExpression) -> ExactPolynomial:
        combination, constant = expression
        total = self.ring.constant(fmpq(constant.numerator, constant.denominator))
        for atom, coefficient in combination:
            total += int(coefficient) * self._variables[atom]
        return total
