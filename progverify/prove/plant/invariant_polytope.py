"""Invariant polytope search by preimage iteration from the safe set, until a fixpoint."""

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Facet, InvariantPolytope
from progverify.check.plant.checker import PlantChecker
from progverify.domains.intervals import Array
from progverify.model.plant.obligations import PlantObligation
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.prove.plant.counterexamples import (
    choices_from_floats,
    minimize_counterexample,
    try_replay,
)
from progverify.prove.plant.linearization import PiecewiseAffineModel, linearize_closed_loop
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream

METHOD_NAME = "invariant polytope"
MAX_FACETS = 6_000
# The slack at each facet for rounding and for the linear programs' tolerance, as a fraction of the
# magnitude of the states.
_FACET_SLACK = 1e-6
# An otherwise unbounded state variable is bounded by this multiple of its largest probed value.
_ARTIFICIAL_BOUND_FACTOR = 16.0


class _ReachableStateExcludedError(Exception):
    """The facet with `normal`, a preimage over `depth` steps, excludes a visited state."""

    def __init__(self, normal: Array, depth: int) -> None:
        self.normal, self.depth = normal, depth


def prove_by_invariant_polytope(checker: PlantChecker, seed: int) -> ReportStream:
    obligation = checker.obligation
    with np.errstate(all="ignore"):
        dynamics = linearize_closed_loop(obligation, seed) if obligation.state_terms else None
    if dynamics is None:
        return
    from progverify.prove.plant.linear_program import SolverError, call_in_solver_thread

    try:
        polytope = call_in_solver_thread(
            lambda: _PreimageIteration(obligation, dynamics).compute_polytope()
        )
        if polytope is None:
            yield ProgressReport(METHOD_NAME, f"none was found with up to {MAX_FACETS:,} facets")
            return
        yield ProgressReport(
            METHOD_NAME, f"one with {len(polytope.facets):,} facets was being checked"
        )
        yield EvidenceReport(METHOD_NAME, checker.check_proof(polytope))
    except (EvidenceRejectedError, SolverError) as error:
        yield ProgressReport(METHOD_NAME, str(error))
    except _ReachableStateExcludedError as excluded:
        yield from _falsify_from_corner(checker, excluded)


def _falsify_from_corner(
    checker: PlantChecker, excluded: _ReachableStateExcludedError
) -> ReportStream:
    """Replay from the corner of the initial set that violates the facet most, as it may fail."""
    system = checker.obligation.system
    problem = system.problem
    slopes = dict(zip(checker.obligation.state_terms, excluded.normal, strict=True))
    start = []
    for choice in problem.start_choices:
        low, high = compute_sampling_bounds(choice)
        start.append(high if slopes.get(system.values[choice.symbol], 0) > 0 else low)
    for side in (0, 1):
        inputs = [[compute_sampling_bounds(choice)[side] for choice in problem.inputs]] * (
            2 * excluded.depth + 2
        )
        if evidence := try_replay(checker, choices_from_floats(problem, start, inputs)):
            yield EvidenceReport(METHOD_NAME, minimize_counterexample(checker, evidence))
            return
    yield ProgressReport(METHOD_NAME, "no convex set of safe states contains every run")


class _PreimageIteration:
    def __init__(self, obligation: PlantObligation, dynamics: PiecewiseAffineModel) -> None:
        from progverify.prove.plant.linear_program import IncrementalLinearProgram

        self.obligation, self.dynamics = obligation, dynamics
        self.ranges = np.hstack(
            [
                obligation.analysis.invariant_bounds.get_interval(term)
                for term in obligation.state_terms
            ]
        )
        self.scale = np.maximum(abs(dynamics.visited_states).max(0), 1e-9)
        self.linear_program = IncrementalLinearProgram(self.ranges)
        self.facets: list[tuple[Array, float, int]] = []

    def _add_constraint(self, function: Array, depth: int) -> list[int]:
        """Ensure `function` <= 0, adding a facet if needed. Return the facets that imply it."""
        normal, constant = self.dynamics.maximize_over_inputs(function)
        magnitude = float(abs(normal) @ self.scale)
        if magnitude == 0:
            return []
        normal, offset = normal / magnitude, -constant / magnitude - _FACET_SLACK
        maximum, support = self.linear_program.maximize(normal)
        if maximum <= offset:
            return support
        # The SMT solver is much faster on short numerals, and the slack covers the rounding.
        quantum = 2.0 ** np.floor(
            np.log2(_FACET_SLACK / 8 / len(normal) / _ARTIFICIAL_BOUND_FACTOR / self.scale)
        )
        normal = np.rint(normal / quantum) * quantum
        offset = float(np.floor((offset - _FACET_SLACK) * 2.0**24) / 2.0**24)
        if not (self.dynamics.visited_states @ normal <= offset).all():
            raise _ReachableStateExcludedError(normal, depth)
        self.linear_program.add_constraint(normal, offset)
        self.facets.append((normal, offset, depth))
        return [len(self.facets) - 1]

    def compute_polytope(self) -> InvariantPolytope | None:
        dynamics, state_count = self.dynamics, len(self.scale)
        for constraint in dynamics.constraints:
            self._add_constraint(constraint, 0)
        box = np.tile([[-np.inf], [np.inf]], state_count)
        for index, term in enumerate(self.obligation.state_terms):
            if (
                term is not self.obligation.system.clock
                and not np.isfinite(self.ranges[:, index]).all()
            ):
                box[:, index] = np.array([-2, 2]) * _ARTIFICIAL_BOUND_FACTOR * self.scale[index]
                for side in (-1, 1):
                    constraint = np.zeros(dynamics.affine_maps.shape[2])
                    constraint[[0, 1 + index]] = -_ARTIFICIAL_BOUND_FACTOR * self.scale[index], side
                    self._add_constraint(constraint, 0)
        facets: list[Facet] = []
        while len(facets) < len(self.facets) <= MAX_FACETS:
            normal, offset, depth = self.facets[len(facets)]
            support: list[int] = []
            for affine_map in dynamics.affine_maps:
                preimage = normal @ affine_map
                preimage[0] -= offset
                support += self._add_constraint(preimage, depth + 1)
            facets.append(Facet(tuple(normal.tolist()), offset, tuple(dict.fromkeys(support))))
        if len(self.facets) > MAX_FACETS:
            return None
        return InvariantPolytope(tuple(map(tuple, box.T.tolist())), tuple(facets))
