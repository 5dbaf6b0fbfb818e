"""Chooses the normals of template polyhedra, and refines them along the paths to a failure.

Normals are in the coordinates of a `PiecewiseAbstraction`. Each stands for itself and its negation.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.linalg import matrix_power

from progverify.check.plant.polyhedra.images import Key, Polyhedra, PolyhedraStepper
from progverify.check.plant.polyhedra.pieces import PiecewiseAbstraction
from progverify.check.plant.polyhedra.simplex import LinearPrograms
from progverify.domains.intervals import Array

_MAX_GUARD_COUNT, _CLOSED_LOOP_COUNT, _CLOSED_LOOP_STEPS = 8, 24, 200
# A normal is also pulled back through this many steps in which the mode is ignored.
_OPEN_LOOP_STEPS = (0, 4, 10)
# A guard is also pushed forward through this many.
_GUARD_AGES = (2, 6, 12)
# Frames follow dynamics only if none of their eigenvalues has a smaller magnitude.
_MIN_EIGENVALUE = 0.5
# Two normals whose cosine is closer to 1 than this are the same.
_PARALLEL_TOLERANCE = 1e-7


def scale_normals(normals: Array) -> Array:
    """Give each normal the greatest magnitude 1, and drop those that are zero or not finite."""
    magnitudes = abs(normals).max(1, keepdims=True)
    is_valid = (magnitudes[:, 0] > 1e-100) & np.isfinite(magnitudes[:, 0])
    return normals[is_valid] / magnitudes[is_valid]


class NormalSelector:
    """`states` are those of sampled runs."""

    def __init__(self, abstraction: PiecewiseAbstraction, states: Array) -> None:
        self._identity = identity = np.eye(abstraction.dimension)
        deviations = (states - states.mean(0)) / abstraction.radius
        # Angles are measured in coordinates in which the states are uncorrelated.
        self._metric = np.linalg.cholesky(deviations.T @ deviations / len(states) + 1e-6 * identity)
        self._pieces = pieces = abstraction.pieces
        matrices = [piece.step.matrix for piece in pieces] or [identity]
        self._open_loop = np.nan_to_num(np.mean(matrices, 0), posinf=0.0, neginf=0.0)
        is_invertible = abs(np.linalg.eigvals(self._open_loop)).min() > _MIN_EIGENVALUE
        self._inverse = np.linalg.inv(self._open_loop) if is_invertible else identity
        guards = [identity[:0], *(piece.region.normals[2 * len(identity) :] for piece in pieces)]
        self._guards = self.extend_normals(identity[:0], np.vstack(guards), _MAX_GUARD_COUNT)

    def extend_normals(self, normals: Array, candidates: Array, count: int) -> Array:
        """Append up to `count` candidates, each time the one at the greatest angle to the rest."""
        candidates = scale_normals(candidates)
        units = np.vstack([normals, candidates]) @ self._metric
        known, units = np.split(units / np.linalg.norm(units, axis=1)[:, None], [len(normals)])
        cosines = abs(units @ known.T).max(1, initial=0.0)
        indices: list[int] = []
        while len(indices) < count and cosines.min(initial=1.0) < 1 - _PARALLEL_TOLERANCE:
            indices.append(int(cosines.argmin()))
            cosines = np.maximum(cosines, abs(units @ units[indices[-1]]))
        return np.vstack([normals, candidates[indices]])

    def _iter_closed_loops(self) -> Iterator[Array]:
        """Yield the matrices of stable modes, and those of sliding along each guard."""
        steps = list({piece.mode: piece.step for piece in self._pieces}.values())[:_MAX_GUARD_COUNT]
        steps = [step for step in steps if np.isfinite([step.shift, *step.matrix]).all()]
        for step in steps:
            if abs(np.linalg.eigvals(step.matrix)).max() < 1:
                yield step.matrix
        jump = max((step.shift - steps[0].shift for step in steps), key=np.linalg.norm, default=0.0)
        for guard in self._guards:
            if abs(gain := (guard * jump).sum()) > 1e-6:
                yield (self._identity - np.outer(jump, guard) / gain) @ self._open_loop

    def create_initial_normals(self) -> Array:
        """Pull the axes and the guards back through the closed loops, and then the open loop."""
        chain = [self.extend_normals(self._identity, self._guards, _MAX_GUARD_COUNT)]
        for matrix in self._iter_closed_loops():
            chain.append(chain[0])
            for _ in range(_CLOSED_LOOP_STEPS):
                chain.append(scale_normals(chain[-1] @ matrix))
        base = self.extend_normals(chain[0], np.vstack(chain), _CLOSED_LOOP_COUNT)
        images = np.vstack(
            [base @ matrix_power(self._open_loop, count) for count in _OPEN_LOOP_STEPS]
            + [self._guards @ matrix_power(self._inverse, count) for count in _GUARD_AGES]
        )
        return self.extend_normals(self._identity, images, len(images))

    def create_frames(self, normals: Array, count: int) -> list[Array]:
        """Move `normals` with the dynamics, so that a periodic run's polyhedra lose no precision.

        Each frame also has the guards of the steps since the first.
        """
        frames = [scale_normals(normals)]
        while len(frames) < count:
            frames.append(scale_normals(np.vstack([frames[-1], self._guards]) @ self._inverse))
        return [np.vstack([frame, -frame]) for frame in frames]


@dataclass(frozen=True)
class _Transition:
    source: Key
    piece_index: int
    offsets: Array


class PathTracer:
    """Follows the bound on a normal back through the transitions that attain it.

    At each step, the dual solution combines facets of the source into the normal that would bound
    it exactly. Those normals are what the template lacks.
    """

    def __init__(self, stepper: PolyhedraStepper) -> None:
        self._stepper = stepper
        self._programs: dict[tuple[int, int], LinearPrograms] = {}

    def index_transitions(self, polyhedra: Polyhedra) -> dict[Key, list[_Transition]]:
        """Return the transitions from `polyhedra` that are feasible, by their target."""
        transitions, pieces = defaultdict(list), self._stepper.abstraction.pieces
        for key, offsets in polyhedra.items():
            for index, target in self._stepper.list_transitions(key, offsets):
                combined = np.concatenate([offsets, pieces[index].region.offsets])
                transition = _Transition(key, index, combined)
                if self._bound_normal(transition, self._stepper.get_normals(key)[0], -np.inf):
                    transitions[target].append(transition)
        return transitions

    def _bound_normal(
        self, transition: _Transition, normal: Array, minimum: float
    ) -> tuple[float, Array, Array] | None:
        """If `normal` exceeds `minimum` after `transition`, return its bound and dual solution."""
        piece = self._stepper.abstraction.pieces[transition.piece_index]
        objective, shift = (normal @ piece.step.matrix)[None], np.array([normal @ piece.step.shift])
        key = self._stepper.get_frame_index(transition.source), transition.piece_index
        if key not in self._programs:
            normals = np.vstack(
                [self._stepper.get_normals(transition.source), piece.region.normals]
            )
            self._programs[key] = LinearPrograms(normals, objective, shift)
        programs = self._programs[key]
        programs.set_objectives(objective, shift)
        maxima = programs.raise_maxima(transition.offsets, np.array([minimum]))
        if maxima is None or not maxima[0] > minimum:
            return None
        return maxima[0], *programs.get_multipliers(0)

    def trace_normals(
        self, steps: Sequence[dict[Key, list[_Transition]]], key: Key, normal: Array
    ) -> list[Array]:
        """Trace `normal` from the polyhedron `key` through `steps`, latest first.

        Return the normals that the path needs in the first frame.
        """
        path = []
        for transitions in steps:
            maximum, best = -np.inf, None
            for transition in transitions.get(key, ()):
                if solution := self._bound_normal(transition, normal, maximum):
                    maximum, best = solution[0], (transition.source, *solution[1:])
            if best is None:
                break
            key, basis, multipliers = best
            facets = self._stepper.get_normals(key)
            is_facet = basis < len(facets)
            normal = multipliers[is_facet] @ facets[basis[is_facet]]
            if not abs(normal).max() > 1e-9:
                break
            normal /= abs(normal).max()
            if self._stepper.get_frame_index(key) == 0:
                path.append(normal)
        return path
