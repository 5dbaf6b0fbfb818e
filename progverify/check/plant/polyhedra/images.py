"""Images of template polyhedra under a piecewise affine abstraction.

A set of states is a union with one polyhedron for each key (see `PolyhedraTemplate`). So runs that
switched alike are joined convexly, and others stay apart. Keys and normals affect only precision.
"""

from functools import cached_property

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PolyhedraTemplate
from progverify.check.plant.polyhedra.pieces import AffineMap, PiecewiseAbstraction, Region
from progverify.check.plant.polyhedra.simplex import (
    SUM_RELATIVE_ERROR,
    UNDERFLOW_ERROR,
    LinearPrograms,
    create_axis_normals,
    is_empty,
)
from progverify.domains.intervals import ROUND_UP_FACTOR, Array

MAX_NORMALS, MAX_POLYHEDRA, _MAX_FRAMES, _MAX_HISTORY_LENGTH = 2_048, 4_096, 64, 64
# The float64s that the cached linear programs may take (128 MiB).
_MAX_CACHE_ENTRIES = 2**24

Key = tuple[int, ...]
# For each key, the offsets of `normals @ x <= offsets`.
Polyhedra = dict[Key, Array]
INITIAL_KEY = (0,)


class _RegionFilter:
    """Selects the regions that may meet a polyhedron, by comparing the two bounding boxes."""

    def __init__(self, regions: list[Region], dimension: int) -> None:
        axes = create_axis_normals(dimension)
        self._minima = np.full((len(regions), len(axes)), np.inf)
        for minima, region in zip(self._minima, regions, strict=True):
            programs = LinearPrograms(region.normals, -axes, np.zeros(len(axes)))
            negated = programs.raise_maxima(region.offsets, np.full(len(axes), -np.inf))
            if negated is not None:
                minima[:] = -negated

    def select_indices(self, offsets: Array) -> list[int]:
        return (self._minima <= offsets[: self._minima.shape[1]]).all(1).nonzero()[0].tolist()


@np.errstate(all="ignore")
def pull_back_normals(normals: Array, step: AffineMap) -> tuple[Array, Array]:
    """Return C and d such that `normals @ y <= C @ x + d` whenever `step` maps x to y."""
    magnitudes = abs(step.matrix).sum(1) + abs(step.shift) + abs(step.noise).sum(1)
    if not (magnitudes < 2.0**200).all():
        return np.zeros_like(normals), np.full(len(normals), np.inf)
    rounding = abs(normals) @ magnitudes * SUM_RELATIVE_ERROR + UNDERFLOW_ERROR
    spread = (abs(normals @ step.noise).sum(1) + rounding) * ROUND_UP_FACTOR
    return normals @ step.matrix, normals @ step.shift + spread


def _convert_frames(template: PolyhedraTemplate, dimension: int) -> list[Array]:
    if not (
        0 < len(template.frames) <= min(template.age_count, _MAX_FRAMES)
        and 0 <= template.history_length <= _MAX_HISTORY_LENGTH
    ):
        raise EvidenceRejectedError("the number of frames or the history length is out of range")
    frames = []
    for normals in template.frames:
        if len(normals) > MAX_NORMALS or any(len(normal) != dimension for normal in normals):
            raise EvidenceRejectedError(
                f"a frame is not up to {MAX_NORMALS:,} normals with {dimension} entries each"
            )
        rows = np.array(normals, float).reshape(-1, dimension)
        if not (abs(rows) <= 1).all():
            raise EvidenceRejectedError("a normal has an entry that is not in [-1, 1]")
        frames.append(np.vstack([create_axis_normals(dimension), rows]))
    return frames


class PolyhedraStepper:
    """`abstraction` must be that of `template.box`. Each image is enlarged by `slack` >= 0."""

    def __init__(
        self, abstraction: PiecewiseAbstraction, template: PolyhedraTemplate, slack: float = 0.0
    ) -> None:
        self.abstraction, self.template, self._slack = abstraction, template, slack
        self._frames = _convert_frames(template, abstraction.dimension)
        # The programs for each key and piece, and the latest for each two frames and piece.
        self._programs: dict[tuple[Key, int], LinearPrograms] = {}
        self._latest_programs: dict[tuple[int, int, int], LinearPrograms] = {}
        self._unsafe_filters: dict[bool, _RegionFilter] = {}

    def get_frame_index(self, key: Key) -> int:
        return key[0] % len(self._frames)

    def get_normals(self, key: Key) -> Array:
        return self._frames[self.get_frame_index(key)]

    @cached_property
    def _piece_filter(self) -> _RegionFilter:
        regions = [piece.region for piece in self.abstraction.pieces]
        return _RegionFilter(regions, self.abstraction.dimension)

    def list_transitions(self, key: Key, offsets: Array) -> list[tuple[int, Key]]:
        """Return the index of each piece that may meet a polyhedron, and the key after it."""
        template, pieces, transitions = self.template, self.abstraction.pieces, []
        next_age = key[0] + 1 - (len(self._frames) if key[0] + 1 >= template.age_count else 0)
        for index in self._piece_filter.select_indices(offsets):
            modes = pieces[index].mode, *key[1:]
            is_periodic = len(modes) > template.history_length and modes[0] == modes[-1]
            age = next_age if is_periodic else 0
            transitions.append((index, (age, *modes[: template.history_length])))
        return transitions

    def compute_initial_polyhedra(self) -> Polyhedra:
        _, offsets = pull_back_normals(self.get_normals(INITIAL_KEY), self.abstraction.initial_set)
        return {INITIAL_KEY: offsets + self._slack}

    def _get_programs(self, key: Key, index: int, successor: Key) -> LinearPrograms:
        if (key, index) not in self._programs:
            entry_count = max(frame.size for frame in self._frames) * (
                self.abstraction.dimension + 4
            )
            if len(self._programs) * entry_count > _MAX_CACHE_ENTRIES:
                self._programs, self._latest_programs = {}, {}
            frames = self.get_frame_index(key), self.get_frame_index(successor), index
            if frames in self._latest_programs:
                programs = self._latest_programs[frames].fork()
            else:
                piece = self.abstraction.pieces[index]
                objectives, constants = pull_back_normals(self.get_normals(successor), piece.step)
                normals = np.vstack([self.get_normals(key), piece.region.normals])
                programs = LinearPrograms(normals, objectives, constants + self._slack)
            self._programs[key, index] = self._latest_programs[frames] = programs
        return self._programs[key, index]

    def add_successors(self, key: Key, offsets: Array, polyhedra: Polyhedra) -> set[Key]:
        """Enlarge `polyhedra` to contain the image of the part of a polyhedron within the box.

        Return the keys whose offsets were replaced.
        """
        replaced = set()
        for index, successor in self.list_transitions(key, offsets):
            previous = polyhedra.get(successor)
            if previous is None:
                previous = np.full(len(self.get_normals(successor)), -np.inf)
            maxima = self._get_programs(key, index, successor).raise_maxima(
                np.concatenate([offsets, self.abstraction.pieces[index].region.offsets]), previous
            )
            if maxima is not None and not (maxima <= previous).all():
                polyhedra[successor] = maxima
                replaced.add(successor)
        if len(polyhedra) > MAX_POLYHEDRA:
            raise EvidenceRejectedError(f"there are more than {MAX_POLYHEDRA:,} polyhedra")
        return replaced

    def check_polyhedron(self, key: Key, offsets: Array, is_final_step: bool = False) -> None:
        """Check that a polyhedron is in the box and has no violation.

        A rejection's hint is `key`, and the normals that point into the unsafe region, if any.
        """
        dimension, normals = self.abstraction.dimension, self.get_normals(key)
        if not (offsets[: 2 * dimension] <= 1).all():
            raise EvidenceRejectedError("a polyhedron is not within the box", (key, normals[:0]))
        regions = self.abstraction.get_unsafe_regions(is_final_step)
        if is_final_step not in self._unsafe_filters:
            self._unsafe_filters[is_final_step] = _RegionFilter(regions, dimension)
        for index in self._unsafe_filters[is_final_step].select_indices(offsets):
            region = regions[index]
            if not is_empty(
                np.vstack([normals, region.normals]), np.concatenate([offsets, region.offsets])
            ):
                hint = key, -region.normals[2 * dimension :]
                raise EvidenceRejectedError("a failure is not ruled out in a polyhedron", hint)

    def advance_polyhedra(self, polyhedra: Polyhedra, is_final_step: bool) -> Polyhedra:
        """Check the states of one step, and return those of the next."""
        successors: Polyhedra = {}
        for key, offsets in polyhedra.items():
            self.check_polyhedron(key, offsets, is_final_step)
            if not is_final_step:
                self.add_successors(key, offsets, successors)
        return successors
