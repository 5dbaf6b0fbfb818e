"""Training variants of a track: scaled down, or with sharper curves, another width or less
friction.
"""

import re

import numpy as np

from progverify.domains.intervals import Array
from progverify.simulators.torcs.tracks import EXTENT, METERS_PER_UNIT, RADIANS_PER_UNIT, Track

# Each variant is (radius in meters, width in meters, friction scale). The radius is an upper bound
# on the minimum curve radius of a scaled track, and on the median radius of a sharpened track.
_SCALED_VARIANTS = ((12, 10, 0.85), (20, 10, 1), (25, 15, 0.85))
_SHARPENED_VARIANTS = ((15, 10, 0.9), (20, 13, 1), (30, 11, 0.9))
_MIN_RADIUS = 12
# `_close_loop` weights each straight by its length plus this many meters, so that a straight of
# length 0 can grow.
_STRAIGHT_WEIGHT_OFFSET = 1
_PROJECTION_COUNT = 500
_VALUE_PATTERN = r'[^>]*?\sval="\s*)([-+.\d]+)'
_LENGTH_PATTERN = re.compile(
    rf'(<attnum\s+name="(?:lg|(?:end )?radius|z (?:start|end)[ a-z]*)"{_VALUE_PATTERN}'
)
_WIDTH_PATTERN = re.compile(r'(?s)("Main Track".*?<attnum\s+name="width")[^>]*')
_FLAT_TRACK_TEMPLATE = """\
<?xml version="1.0" encoding="UTF-8"?>
<params name="variant" type="trackdef" mode="mw">
<section name="Header"><attnum name="version" val="4"/></section>
<section name="Surfaces"><section name="road"><attnum name="friction" val="1"/></section></section>
<section name="Main Track">
<attnum name="width" val="{width}"/><attstr name="surface" val="road"/>
<section name="Left Side"><attnum name="width" val="5"/></section>
<section name="Right Side"><attnum name="width" val="5"/></section>
<section name="Track Segments">{parts}</section>
</section>
</params>"""


def build_variants(xml: str, track: Track) -> list[Track]:
    """Scaling preserves the slopes; sharpening preserves the speed at which a curve is reached."""
    return [
        *(
            Track(_scale_track(xml, min(radius / track.min_radius, 1), width), friction_scale)
            for radius, width, friction_scale in _SCALED_VARIANTS
        ),
        *(
            Track(_sharpen_curves(track, radius, width), friction_scale * track.friction)
            for radius, width, friction_scale in _SHARPENED_VARIANTS
        ),
    ]


def _scale_track(xml: str, scale: float, width: float) -> str:
    """A uniformly scaled loop is still closed."""
    xml = _LENGTH_PATTERN.sub(lambda match: f"{match[1]}{scale * float(match[2]):f}", xml)
    return _WIDTH_PATTERN.sub(rf'\1 val="{width}"/', xml, count=1)


def _sharpen_curves(track: Track, max_median_radius: float, width: float) -> str:
    """The XML of a flat track with tighter curves. Straights change only to close the loop."""
    curve_indices = np.flatnonzero(
        track.segments[:, RADIANS_PER_UNIT] * track.segments[:, METERS_PER_UNIT]
    )
    turns, arcs, radii = track.segments[curve_indices][
        :, [RADIANS_PER_UNIT, EXTENT, METERS_PER_UNIT]
    ].T
    median_radius = np.quantile(radii, 0.5, weights=arcs, method="inverted_cdf")
    radii = np.maximum(radii * min(max_median_radius / median_radius, 1), _MIN_RADIUS)
    # The length of the straight before each curve, and of the one after the last curve.
    cumulative_straight_length = np.cumsum(
        track.segments[:, EXTENT] * (track.segments[:, RADIANS_PER_UNIT] == 0)
    )
    straights = np.diff(
        [0, *cumulative_straight_length[curve_indices], cumulative_straight_length[-1]]
    )
    headings = np.exp(1j * np.cumsum([0, *turns * arcs]))
    curve_displacement = np.sum(np.diff(headings) * radii * turns / 1j)
    straights = _close_loop(straights, headings, curve_displacement)
    sections = []
    for index, length in enumerate(straights):
        if length > 1e-3:
            sections.append(_format_section("str", lg=length))
        if index < len(arcs):
            sections.append(
                _format_section(
                    "lft" if turns[index] > 0 else "rgt", radius=radii[index], arc=arcs[index]
                )
            )
    return _FLAT_TRACK_TEMPLATE.format(
        width=width,
        parts="".join(
            f'<section name="{index}">{section}</section>' for index, section in enumerate(sections)
        ),
    )


def _close_loop(lengths: Array, headings: Array, curve_displacement: complex) -> Array:
    """Adjust `lengths` to cancel `curve_displacement`, by alternating projections."""
    directions = np.array([headings.real, headings.imag])
    weighted_directions = directions * (lengths + _STRAIGHT_WEIGHT_OFFSET)
    correction = np.linalg.solve(weighted_directions @ directions.T, weighted_directions)
    for _ in range(_PROJECTION_COUNT):
        lengths = np.maximum(
            lengths
            - (directions @ lengths + [curve_displacement.real, curve_displacement.imag])
            @ correction,
            0,
        )
    return lengths


def _format_section(segment_type: str, **sizes: float) -> str:
    attributes = (f'<attnum name="{name}" val="{value:.9f}"/>' for name, value in sizes.items())
    return f'<attstr name="type" val="{segment_type}"/>{"".join(attributes)}'
