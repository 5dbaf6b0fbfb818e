"""Template polyhedra for switched loops: propagation, a fixpoint, and refinement of normals."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PolyhedraProof, PolyhedraTemplate, Polyhedron
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.polyhedra.images import Key, Polyhedra, PolyhedraStepper
from progverify.check.plant.polyhedra.pieces import PiecewiseAbstraction, list_coordinate_terms
from progverify.check.plant.polyhedra.simplex import FEASIBILITY_TOLERANCE, create_axis_normals
from progverify.domains.intervals import OUTWARD_SIGNS, Array
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.findings import SafeSteps
from progverify.prove.plant.polyhedra_normals import NormalSelector, PathTracer, scale_normals
from progverify.prove.plant.probe_runs import iter_probe_bounds
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.process_group import lower_priority

METHOD_NAME = "template polyhedra"
_MAX_DIMENSION, _MAX_TERM_COUNT = 8, 4_000
_PROBE_STEP_COUNT = 100
# The CPU seconds at normal priority, by whether the loop is small enough for other methods too.
_SMALL_DIMENSION, _PRIORITY_TIMEOUTS = 3, {True: 0.5, False: 15.0}
# The box is the hull of the probe runs times the first factor. A side that a polyhedron exceeds
# is multiplied by the second.
_BOX_INFLATION_FACTOR, _BOX_GROWTH_FACTOR = 1.6, 1.6
# Covers the differences between the checker's linear programs and those of the search.
_SLACK = 3 * FEASIBILITY_TOLERANCE
# A polyhedron that grows in a fixpoint iteration is enlarged by this much more. The step is
# divided by 4 whenever a polyhedron meets the unsafe states, since the margin may be small.
_WIDENING_STEP = 2e-3
_NORMALS_PER_ROUND, _PATH_LENGTH = 60, 300
# For each round, the limit on sweeps of the fixpoint iteration. Early rounds mostly find normals.
_MAX_SWEEPS = (6, 9, 50, 60, 80, 100, 150, 200)
# In one sweep, the polyhedra of age 0 are visited up to this many times.
_INNER_SWEEPS = 8
# Beyond this bound in steps, an invariant is tried before propagation to the bound.
_SHORT_BOUND, _MAX_STEPS = 64, 1_000


@dataclass(frozen=True)
class _Config:
    history_length: int
    age_count: int = 1
    frame_count: int = 1
    # The number of steps before the invariant, or None to propagate until every run ends.
    prefix_length: int | None = None
    # The configuration with the least time times this weight runs next.
    weight: float = 1.0


def _list_configs(obligation: PlantObligation) -> list[_Config]:
    configs = []
    is_short = obligation.bound is not None and obligation.bound <= _SHORT_BOUND
    if obligation.is_invariant:
        weight = 8.0 if is_short else 1.0
        configs += [_Config(1, 1, 1, 0, 64 * weight), _Config(2, 30, 10, 15, weight)]
    if obligation.must_stop or (obligation.bound or _MAX_STEPS) < _MAX_STEPS:
        weight = 1.0 if is_short or obligation.must_stop else 16.0
        configs += [_Config(8, weight=weight), _Config(4, 30, 10, weight=2 * weight)]
    return sorted(configs, key=lambda config: config.weight)


def is_polyhedra_applicable(obligation: PlantObligation) -> bool:
    """Whether the loop is small, and its next state depends on a guard."""
    terms, system = list_coordinate_terms(obligation), obligation.system
    real_terms = [term for term in terms if term.sort == "real"]
    return (
        not obligation.is_open_loop
        and len(terms) <= _MAX_DIMENSION
        and len(obligation.cone_of_influence) <= _MAX_TERM_COUNT
        and bool(_list_configs(obligation))
        and any(
            term.operator in ("lt", "le", "sign")
            for term in system.compute_cone_of_influence(real_terms)
        )
    )


class _Search:
    """The box and the normals of one configuration, which each failed round refines."""

    def __init__(self, obligation: PlantObligation, config: _Config, states: Array) -> None:
        self.obligation, self.config = obligation, config
        self.seconds, self.round_count, self.last_safe_step = 0.0, 0, -1
        self._states, low, high = states, states.min(0), states.max(0)
        self._center = (low + high) / 2
        self._radius = _BOX_INFLATION_FACTOR * (high - low) / 2 + 1e-6 * abs(self._center) + 1e-9
        self._widening_step = _WIDENING_STEP
        # In the units of the states, because the box changes.
        self._normals: Array | None = None
        # The polyhedra of each step in this round. The fixpoint iteration changes the last.
        self._steps: list[Polyhedra] = []

    def run_round(self) -> PolyhedraProof | None:
        self.round_count += 1
        box = tuple(map(tuple, (self._center + OUTWARD_SIGNS * self._radius).T.tolist()))
        abstraction = PiecewiseAbstraction(self.obligation, box)
        selector = NormalSelector(abstraction, self._states)
        normals = (
            selector.create_initial_normals()
            if self._normals is None
            else scale_normals(self._normals * abstraction.radius)
        )
        frames = selector.create_frames(normals, self.config.frame_count)
        template = PolyhedraTemplate(
            box,
            tuple(tuple(map(tuple, frame.tolist())) for frame in frames),
            self.config.history_length,
            self.config.age_count,
        )
        stepper, failure = PolyhedraStepper(abstraction, template, _SLACK), None
        try:
            if proof := self._find_proof(stepper):
                return proof
        except EvidenceRejectedError as rejection:
            if (failure := rejection.hint) is None:
                raise
            self._widening_step /= 4 if len(failure[1]) else 1
        axes = create_axis_normals(abstraction.dimension)
        extents = np.array([offsets[: len(axes)] for offsets in self._steps[-1].values()])
        keys = list(self._steps[-1])
        # For each coordinate, the side on which the polyhedra reach furthest.
        sides = extents.max(0).reshape(2, -1).argmax(0) * len(box) + np.arange(len(box))
        starts = [(keys[extents[:, side].argmax()], axes[side]) for side in sides]
        starts += [(failure[0], normal) for normal in failure[1][-4:]] if failure else []
        candidates = np.vstack([axes, *self._trace_paths(stepper, starts)])
        normals = selector.extend_normals(normals, candidates, _NORMALS_PER_ROUND)
        self._normals = normals / abstraction.radius
        is_exceeded = (extents > 1).any(0).reshape(2, -1).any(0)
        self._radius = np.where(is_exceeded, _BOX_GROWTH_FACTOR, 1.0) * self._radius
        return None

    def _find_proof(self, stepper: PolyhedraStepper) -> PolyhedraProof | None:
        prefix_length = self.config.prefix_length
        self._steps = steps = [stepper.compute_initial_polyhedra()]
        for step in range(_MAX_STEPS if prefix_length is None else prefix_length):
            successors = stepper.advance_polyhedra(steps[-1], step == self.obligation.bound)
            self.last_safe_step = max(self.last_safe_step, step)
            if not successors:
                return PolyhedraProof(stepper.template, step + 1)
            steps.append(successors)
        max_sweeps = _MAX_SWEEPS[self.round_count - 1]
        if prefix_length is None or not _iterate_to_fixpoint(
            stepper, steps[-1], max_sweeps, self._widening_step
        ):
            return None
        invariant = (Polyhedron(key, tuple(offsets.tolist())) for key, offsets in steps[-1].items())
        return PolyhedraProof(stepper.template, prefix_length, tuple(invariant))

    def _trace_paths(
        self, stepper: PolyhedraStepper, starts: list[tuple[Key, Array]]
    ) -> Iterator[Array]:
        tracer = PathTracer(stepper)
        if len(self._steps) - 1 == self.config.prefix_length:
            steps = [tracer.index_transitions(self._steps[-1])] * _PATH_LENGTH
        else:
            steps = list(map(tracer.index_transitions, self._steps[-2::-1][:_PATH_LENGTH]))
        for key, normal in starts:
            yield from tracer.trace_normals(steps, key, normal)


def _iter_sweep(pending: set[Key]) -> Iterator[Key]:
    """Remove and yield keys in ascending order, including those that are added meanwhile.

    Cycles among the keys of age 0 are short, so those keys are visited several times.
    """
    for sweep in range(_INNER_SWEEPS, -1, -1):
        key: Key = ()
        while later := [other for other in pending if other > key and not (sweep and other[0])]:
            pending.remove(key := min(later))
            yield key


def _iterate_to_fixpoint(
    stepper: PolyhedraStepper, polyhedra: Polyhedra, max_sweeps: int, widening_step: float
) -> bool:
    """Enlarge `polyhedra`, and return whether they have become inductive."""
    # The greatest bounds that any image has had so far.
    pending, images = set(polyhedra), dict(polyhedra)
    for _ in range(max_sweeps):
        for key in _iter_sweep(pending):
            stepper.check_polyhedron(key, polyhedra[key])
            for successor in stepper.add_successors(key, polyhedra[key], images):
                if (images[successor] > polyhedra.get(successor, -np.inf)).any():
                    pending.add(successor)
                    # Every cycle of keys passes through the first frame.
                    step = 0.0 if stepper.get_frame_index(successor) else widening_step
                    # The cycles among the keys of age 0 are short, and are widened more often.
                    polyhedra[successor] = images[successor] + (step if successor[0] else step / 3)
    return not pending


def prove_by_template_polyhedra(checker: PlantChecker, seed: int) -> ReportStream:
    obligation = checker.obligation
    step_count = min(_PROBE_STEP_COUNT, (obligation.bound or _PROBE_STEP_COUNT) + 1)
    with np.errstate(all="ignore"):
        probes = iter_probe_bounds(obligation, list_coordinate_terms(obligation), seed, False)
        states = np.vstack([bounds.mean(0) for bounds in islice(probes, step_count)])
    if not (abs(states) < 1e50).all():
        return
    searches = [_Search(obligation, config, states) for config in _list_configs(obligation)]
    is_small = states.shape[1] <= _SMALL_DIMENSION
    priority_deadline = time.process_time() + _PRIORITY_TIMEOUTS[is_small]
    last_safe_step = -1
    while searches:
        search = min(searches, key=lambda search: (search.seconds + 0.05) * search.config.weight)
        start_time = time.process_time()
        try:
            with np.errstate(all="ignore"):
                proof = search.run_round()
            if proof:
                yield EvidenceReport(METHOD_NAME, checker.check_proof(proof))
                return
            if search.round_count == len(_MAX_SWEEPS):
                searches.remove(search)
        except EvidenceRejectedError:
            searches.remove(search)
        search.seconds += time.process_time() - start_time
        if time.process_time() > priority_deadline:
            lower_priority()
        if search.last_safe_step > last_safe_step:
            last_safe_step = search.last_safe_step
            yield ProgressReport(METHOD_NAME, SafeSteps(last_safe_step))
