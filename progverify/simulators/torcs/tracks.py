"""A track's geometry, as arrays that compiled code reads."""

import math
import os
from ctypes import byref, c_float, c_int, c_void_p
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from progverify.simulators.torcs import library as lib
from progverify.simulators.torcs.library import Struct

# The columns of `Track.segments`: the index of the first gate and the number of gates; the extent,
# in the segment's unit (meters on a straight, radians on a curve); the meters and radians per unit;
# and the width, heading and distance from the start line at the segment's start.
(
    FIRST_GATE,
    GATE_COUNT,
    EXTENT,
    METERS_PER_UNIT,
    RADIANS_PER_UNIT,
    WIDTH,
    HEADING,
    DISTANCE,
    COLUMN_COUNT,
) = range(9)
# A curve's edges are approximated by chords that span at most this angle.
_CHORD_RADIANS = 0.02


def read_track_xml(path: Path) -> str:
    """The XML in `path`, with relative entity paths made absolute."""
    directory = os.fsencode(path.absolute().parent).decode("latin-1")
    return path.read_text("latin-1").replace('SYSTEM "../', f'SYSTEM "{directory}/../')


class Track:
    """A gate is a line across the road, as (left x, left y, right x, right y)."""

    # TORCS holds one track at a time, and frees it when it builds the next.
    _loaded_track: Track | None = None

    def __init__(self, xml: str, friction_scale: float = 1.0) -> None:
        self._xml = xml
        self._friction_scale = friction_scale
        self._functions = lib.load_functions()
        self.load_struct()
        self.segments = np.zeros((len(self._segment_structs), COLUMN_COUNT))
        gates = list[list[float]]()
        position = Struct.allocate_zeroed(lib.POSITION_SIZE)
        for segment, row in zip(self._segment_structs, self.segments, strict=True):
            turn_sign = {lib.RIGHT: -1, lib.LEFT: 1, lib.STRAIGHT: 0}[
                segment[lib.SEGMENT_TYPE, c_int]
            ]
            length, width = (
                segment[offset, c_float] for offset in (lib.SEGMENT_LENGTH, lib.SEGMENT_WIDTH)
            )
            extent = (segment[lib.ARC, c_float] if turn_sign else length) or 1e-9
            gate_count = math.ceil(extent / _CHORD_RADIANS) if turn_sign else 1
            heading = self._compute_pose(position, segment, 0, 0)[3]
            row[:] = (
                len(gates),
                gate_count,
                extent,
                length / extent,
                turn_sign,
                width,
                heading,
                segment[lib.FROM_START, c_float],
            )
            for segment_offset in np.arange(gate_count) * extent / gate_count:
                gates.append(
                    [
                        coordinate
                        for side in (width, 0)
                        for coordinate in self._compute_pose(
                            position, segment, segment_offset, side
                        )[:2]
                    ]
                )
        self.gates = np.array(gates)
        curve_radii = self.segments[self.segments[:, RADIANS_PER_UNIT] != 0, METERS_PER_UNIT]
        self.min_radius = float(curve_radii[curve_radii > 0].min(initial=math.inf))

    def load_struct(self) -> None:
        if Track._loaded_track is self:
            return
        with NamedTemporaryFile("w", encoding="latin-1", suffix=".xml") as file:
            print(self._xml, file=file, flush=True)
            self.struct = Struct(self._functions["build"](os.fsencode(file.name)))
            Track._loaded_track = self
        self.length = self.struct[lib.TRACK_LENGTH, c_float]
        segment_count = self.struct[lib.SEGMENT_COUNT, c_int]
        if not (0 < segment_count < 10**6 and 10 < self.length < 10**6):
            raise lib.create_version_error("its track struct has a different layout")
        ring = [Struct(self.struct[lib.LAST_SEGMENT, c_void_p])]
        for _ in range(segment_count):
            ring.append(Struct(ring[-1][lib.NEXT_SEGMENT, c_void_p]))
        self._segment_structs = sorted(ring[1:], key=lambda segment: segment[lib.SEGMENT_ID, c_int])
        for surface in map(Struct, {segment[lib.SURFACE, c_void_p] for segment in ring}):
            surface[lib.FRICTION, c_float] *= self._friction_scale
        self.friction = Struct(ring[0][lib.SURFACE, c_void_p])[lib.FRICTION, c_float]

    def _compute_pose(
        self, position: Struct, segment: Struct, segment_offset: float, from_right: float
    ) -> tuple[float, ...]:
        position[lib.SEGMENT, c_void_p] = segment.address
        position[lib.TO_START, c_float], position[lib.TO_RIGHT, c_float] = (
            segment_offset,
            from_right,
        )
        x, y = c_float(), c_float()
        functions = self._functions
        functions["locate"](position.address, byref(x), byref(y), 0)
        return (
            x.value,
            y.value,
            functions["height"](position.address),
            functions["heading"](position.address),
        )

    def set_position(
        self, position: Struct, distance: float, track_pos: float
    ) -> tuple[float, ...]:
        """Write `position`, and return its x, y, height and heading."""
        distance %= self.length
        segment_index = np.searchsorted(self.segments[:, DISTANCE], distance, side="right") - 1
        row = self.segments[segment_index]
        segment_offset = (distance - row[DISTANCE]) / row[METERS_PER_UNIT]
        from_right = row[WIDTH] * (1 + track_pos) / 2
        return self._compute_pose(
            position, self._segment_structs[segment_index], segment_offset, from_right
        )
