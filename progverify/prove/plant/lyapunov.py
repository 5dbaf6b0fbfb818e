"""Searches for a quadratic Lyapunov function, one level set of which is a safe invariant.

The relaxation of a step depends on the ellipsoid, so the search alternates: it relaxes the pieces
of a slightly larger ellipsoid, and then fits a better one within that by semidefinite programming.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
from scipy import linalg

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import InvariantEllipsoid, InvariantTarget
from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.ellipsoid import Ellipsoid, RelaxedPiece
from progverify.check.plant.handover import build_invariant_obligation
from progverify.check.plant.step_relaxation import (
    StepRelaxer,
    collect_bounded_terms,
    list_numeric_states,
    list_switches,
)
from progverify.domains import intervals
from progverify.domains.intervals import Array
from progverify.model.plant.interval_analysis import enclose_constant
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term
from progverify.prove.plant.ellipsoid_fitting import fit_ellipsoid
from progverify.prove.plant.ellipsoid_pieces import EllipsoidPartition, get_noise_length
from progverify.prove.plant.ellipsoid_stages import schedule_stages
from progverify.prove.plant.handover import iter_handover_reports
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.plant.switch_points import list_switch_points
from progverify.prove.reports import ProgressReport, ReportStream

METHOD_NAME = "Lyapunov function"
_MAX_DIMENSION = 16
# The ellipsoid must contain the probe runs from one of these steps on. They are tried in order.
_FIRST_STEPS = (1, 16, 128, 512)
_PROBE_STEP_COUNT, _MAX_POINTS = 128, 96
_MAX_ROUNDS, _MAX_STALLED_ROUNDS = 30, 4
# A margin within this of zero may be due to the relaxations, which are for a larger ellipsoid.
_AMPLE_MARGIN = 0.5
# How far an ellipsoid may grow in one round, and how far it reaches beyond the probe runs.
_GROWTH_FACTOR, _POINT_MARGIN = 1.2, 1.1
# The limit on the entries of the pieces' matrices in one semidefinite program.
_MAX_PROGRAM_ENTRIES = 2_500


def select_ellipsoid_states(obligation: PlantObligation) -> list[int]:
    """Return the indices of the numeric states, except for those that only schedule the loop.

    Such a state is an integer or a param, or stays within known bounds on its own.
    """
    system, states = obligation.system, list_numeric_states(obligation)

    def is_scheduling(state: Term) -> bool:
        sources = set(system.compute_cone_of_influence([state])) - system.params
        is_bounded = obligation.analysis.invariant_bounds.get_magnitude(state) < 2**30
        return is_bounded and sources.intersection(states) <= {state}

    return [
        index
        for index, state in enumerate(states)
        if state.sort == "real" and state not in system.params and not is_scheduling(state)
    ]


def is_lyapunov_applicable(obligation: PlantObligation) -> bool:
    return (
        len(obligation.state_terms) <= 2 * _MAX_DIMENSION
        and 0 < len(select_ellipsoid_states(obligation)) <= _MAX_DIMENSION
    )


class _EllipsoidSearch:
    def __init__(self, obligation: PlantObligation, first_step: int, probes: Array) -> None:
        """`probes` has the bounded terms of the probe runs, by step and then by run."""
        self._obligation, self._first_step = obligation, first_step
        self._probes = probes[first_step:]
        self._relaxer = StepRelaxer(obligation, first_step)
        self._splitter = CaseSplitter(self._relaxer)
        self._variables = np.array(select_ellipsoid_states(obligation))
        switch_points = list_switch_points(obligation, self._splitter)
        self._partition = EllipsoidPartition(self._splitter, switch_points)
        self._center, self._matrix = self._linearize_at_equilibrium()
        self._max_decay = 1 - abs(np.linalg.eigvals(self._matrix)).max()
        # The least fraction by which a step without noise is to shrink the ellipsoid.
        self._decay = self._max_decay / 20
        points = self._probes[:, :, self._variables].reshape(-1, len(self._variables))
        self._points = (points - self._center) * _POINT_MARGIN
        self._limits = self._list_limits()

    def _linearize_at_equilibrium(self) -> tuple[Array, Array]:
        """Return an equilibrium of the mean step near the probe runs' end, and its Jacobian."""
        relaxer, variables = self._relaxer, self._variables
        point = self._probes[-1].mean(0)[: relaxer.dimension]
        bounds = np.tile(intervals.UNBOUNDED, len(relaxer.terms))
        means = intervals.to_midpoint_radius(relaxer.variable_bounds)[0]
        is_real = [term.sort == "real" for term in relaxer.variables]
        inputs = np.where(is_real, means, relaxer.variable_bounds[0])
        for _ in range(3):
            bounds[:, : len(point)] = point + intervals.OUTWARD_SIGNS * 1e-6 * (1 + abs(point))
            step = relaxer.relax_step(
                bounds, np.zeros(bounds.shape[1], bool), np.array([inputs] * 2)
            )
            matrix = step.next_state[1][np.ix_(variables, variables)] * step.scale[variables]
            residual = (step.next_state[0] - point)[variables]
            point[variables] += np.linalg.solve(np.eye(len(matrix)) - matrix, residual)
        return point[variables], matrix

    def _list_limits(self) -> list[tuple[int, float]]:
        """Return terms that the property compares with a constant that no probe run crosses."""
        obligation, limits = self._obligation, []
        indices = {term: index for index, term in enumerate(self._relaxer.terms)}
        for switch in list_switches(obligation):
            if switch.operator in ("lt", "le") and switch not in obligation.step_terms:
                for operand, other in (switch.arguments, switch.arguments[::-1]):
                    if other.operator == "const" and operand in indices:
                        value = float(enclose_constant(other)[0, 0])
                        signs = np.sign(self._probes[:, :, indices[operand]] - value)
                        if abs(signs.mean()) == 1:
                            limits.append((indices[operand], value))
        return limits

    def _linearize_limits(self, ellipsoid: Ellipsoid, piece: RelaxedPiece) -> Iterator[Array]:
        """Yield rows r for which r @ z < 1 keeps the terms of `piece` within their limits."""
        constants, slopes, errors = ellipsoid.linearize_outputs(piece.step)
        for index, value in self._limits:
            for row in np.flatnonzero(piece.step.output_indices == index):
                distance = abs(value - constants[row])
                yield slopes[row] / max(distance - errors[row], distance / 4)

    def _fit_shape(
        self, design: Ellipsoid, pieces: list[RelaxedPiece]
    ) -> tuple[Array, float] | None:
        """Return a shape within about `design`, which has `pieces`, and its margin."""
        size = len(self._variables)
        noise = max(map(get_noise_length, pieces))
        decay = min(max(1.3 * noise, self._decay), 0.9 * self._max_decay)
        # Pieces with similar excess are often similar, so the others are sampled evenly.
        pieces = sorted(pieces, key=lambda piece: -piece.image.estimate_excess())
        count = max(_MAX_PROGRAM_ENTRIES // (size + 1) ** 2, 8) // 2
        pieces = pieces[:count] + pieces[count :: max(len(pieces) // count, 1)]
        points = np.linalg.solve(design.shape, self._points.T).T
        points = points[np.argsort(-np.linalg.norm(points, axis=1))]
        points = np.vstack([points[:_MAX_POINTS], points[:: len(points) // _MAX_POINTS + 1]])
        limits = [row for piece in pieces for row in self._linearize_limits(design, piece)]
        slabs = [piece.image.slabs[:, 0, 1:] for piece in pieces]
        extents = np.unique(np.vstack([design.shape, *slabs]), axis=0)
        extents = extents / (np.linalg.norm(extents, axis=1, keepdims=True) + 1e-300)
        limit_rows = np.unique(np.reshape(limits, (-1, size)), axis=0)
        if (fit := fit_ellipsoid(pieces, decay, points, limit_rows, extents)) is None:
            return None
        return design.shape @ np.linalg.inv(np.linalg.cholesky(fit[0])).T, fit[1]

    def _enclose_points(self, shape: Array, may_be_larger: bool = False) -> Array:
        """Scale `shape` so that the ellipsoid just contains the probe runs."""
        length = np.linalg.norm(np.linalg.solve(shape, self._points.T), axis=0).max()
        return shape * max(length, float(may_be_larger))

    def _create_ellipsoid(self, shape: Array, zoom: float = 1.0) -> Ellipsoid:
        return Ellipsoid(self._relaxer, self._variables, self._center, shape, zoom)

    def _build_candidate(self, shape: Array, must_shrink: bool) -> InvariantEllipsoid | None:
        create_ellipsoid = partial(self._create_ellipsoid, shape)
        arguments = create_ellipsoid, self._splitter, self._partition.cuts, self._first_step
        if (stages := schedule_stages(*arguments) if must_shrink else ()) is None:
            return None
        return InvariantEllipsoid(
            tuple(self._variables.tolist()),
            tuple(self._center.tolist()),
            tuple(map(tuple, shape.tolist())),
            tuple(self._partition.splits),
            stages,
        )

    def iter_candidates(self) -> Iterator[InvariantEllipsoid]:
        hull = np.array([self._probes.min((0, 1)), self._probes.max((0, 1))])
        must_shrink = self._relaxer.relax_step(hull, np.zeros(hull.shape[1], bool)).may_fail
        reads_clock = self._relaxer.clock in self._relaxer.variables
        if (must_shrink and not reads_clock) or not self._max_decay > 0:
            return
        if must_shrink:
            self._decay = self._max_decay / 3
        covariance = self._points.T @ self._points / len(self._points)
        covariance += np.diag(1e-4 * np.diag(covariance) + 1e-18 * (1 + self._center**2))
        shape = np.linalg.cholesky(linalg.solve_discrete_lyapunov(self._matrix, covariance))
        shape = self._enclose_points(shape)
        margins: list[float] = []
        while len(margins) < _MAX_ROUNDS:
            design = self._create_ellipsoid(shape * _GROWTH_FACTOR)
            pieces = self._partition.relax_pieces(design)
            if not pieces:
                return
            noise = max(map(get_noise_length, pieces.values()))
            # The program takes the noise as fixed, and so would always prefer a larger ellipsoid.
            may_grow = noise > self._decay / 2 and self._partition.has_additive_noise(
                pieces, self._create_ellipsoid(2 * design.shape)
            )
            if (fit := self._fit_shape(design, list(pieces.values()))) is None:
                return
            shape, margin = self._enclose_points(fit[0], may_grow), fit[1]
            if margin > -_AMPLE_MARGIN and (candidate := self._build_candidate(shape, must_shrink)):
                yield candidate
            margins.append(margin)
            if must_shrink:
                factor = 1 + margin / 2 if margin > 0 else 0.8 if noise < self._decay / 2 else 1.0
                self._decay = min(self._decay * factor, self._max_decay)
            is_refined = noise > self._decay / 4 and (must_shrink or margin < _AMPLE_MARGIN)
            is_refined = is_refined and self._partition.bisect_noisy_pieces(design, pieces)
            earlier = max(margins[:-_MAX_STALLED_ROUNDS], default=-np.inf)
            if not is_refined and max(margins) < earlier + 0.2 * abs(earlier):
                return


def _search_target(checker: PlantChecker, seed: int) -> InvariantTarget | None:
    obligation = build_invariant_obligation(checker.obligation)
    steps = iter_probe_bounds(obligation, collect_bounded_terms(obligation), seed, False)
    points: list[Array] = []
    for first_step in _FIRST_STEPS:
        step_count = first_step + _PROBE_STEP_COUNT
        points += (bounds.mean(0) for bounds in islice(steps, step_count - len(points)))
        if len(points) < step_count or len(points[-1]) < len(points[0]):
            return None
        probes = np.nan_to_num(points)
        with suppress(EvidenceRejectedError, np.linalg.LinAlgError):
            for ellipsoid in _EllipsoidSearch(obligation, first_step, probes).iter_candidates():
                with suppress(EvidenceRejectedError):
                    checker.check_invariant_target(target := InvariantTarget(first_step, ellipsoid))
                    return target
    return None


def prove_by_lyapunov_function(checker: PlantChecker, seed: int) -> ReportStream:
    with np.errstate(all="ignore"):
        target = _search_target(checker, seed)
    if target is None:
        yield ProgressReport(METHOD_NAME, "no invariant ellipsoid was found")
    else:
        yield from iter_handover_reports(checker, target, METHOD_NAME)
