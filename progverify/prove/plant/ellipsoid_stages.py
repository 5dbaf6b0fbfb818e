"""Schedules the shrinking of an ellipsoid, until it is small enough for a settling property."""

import math
from bisect import bisect_left
from collections.abc import Callable

from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.ellipsoid import Ellipsoid
from progverify.check.plant.lyapunov import (
    MAX_STAGE_STEPS,
    MAX_STAGES,
    bound_growth,
    list_piece_cuts,
)
from progverify.domains.intervals import Interval

# The relaxations' errors shrink with the ellipsoid. So a stage ends at this fraction of its size,
# or once a step gains less than this fraction of what the first one did.
_STAGE_FRACTION = 0.55
_MIN_PROGRESS = 1e-4
# The checker's relaxations differ slightly, as they are for fewer step numbers.
_SAFETY_FACTOR = 1 + 1e-6


def _may_fail(ellipsoid: Ellipsoid, splitter: CaseSplitter, steps: tuple[float, float]) -> bool:
    (cuts,) = list_piece_cuts(splitter, ())
    piece = ellipsoid.relax_piece(splitter, splitter.restrict_steps(cuts, steps))
    return piece is not None and piece.step.may_fail


def _find_deadline(ellipsoid: Ellipsoid, splitter: CaseSplitter, first_step: int) -> int:
    """The first step at which `ellipsoid` is too large for the property."""
    steps = range(first_step, MAX_STAGES * MAX_STAGE_STEPS)
    return first_step + bisect_left(
        steps, True, key=lambda step: _may_fail(ellipsoid, splitter, (first_step, step))
    )


def schedule_stages(
    create_ellipsoid: Callable[[float], Ellipsoid],
    splitter: CaseSplitter,
    piece_cuts: list[Interval],
    first_step: int,
) -> tuple[tuple[int, float], ...] | None:
    """Return stages after which no step fails, or None. `create_ellipsoid` takes a zoom."""
    stages: list[tuple[int, float]] = []
    step, zoom = first_step, 1.0
    deadline = _find_deadline(create_ellipsoid(zoom), splitter, first_step)
    while len(stages) <= MAX_STAGES:
        ellipsoid = create_ellipsoid(zoom)
        if step >= deadline and _may_fail(ellipsoid, splitter, (step, step)):
            return None
        growth = bound_growth(ellipsoid, splitter, piece_cuts, (step, math.inf))
        length, step_count = growth.bound_next_length(1.0), 1
        if not length < 1 - _MIN_PROGRESS:
            return None
        if not growth.may_fail:
            return tuple(stages)
        min_progress = _STAGE_FRACTION * (1 - length)
        while length > _STAGE_FRACTION and step_count not in (deadline - step, MAX_STAGE_STEPS):
            if not length - (next_length := growth.bound_next_length(length)) > min_progress:
                break
            length, step_count = next_length, step_count + 1
        step, zoom = step + step_count, zoom / (length * _SAFETY_FACTOR)
        stages.append((step_count, zoom))
    return None
