"""Finds the step and the comparison at which a simulated run comes nearest to failing."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress

from progverify.check.value_conversion import from_number
from progverify.domains.floats import FLOAT64
from progverify.prove.findings import NearestApproach
from progverify.prove.plant.property_bounds import iter_inequalities
from progverify.reference.expressions import EvaluationError, Frame, evaluate
from progverify.syntax.nodes import INT
from progverify.syntax.typed import CLOCK, Expr, PlantProblem

# Runs one script up to a step. Returns its least margin, and that step's `displayed_symbols`.
SimulatePrefix = Callable[[int], tuple[float, list[float]]]
# The earlier steps that a comparison may read. Each costs one more run.
_MAX_HISTORY = 8


def find_nearest_approach(
    problem: PlantProblem, condition: Expr, simulate_prefix: SimulatePrefix, horizon: int
) -> NearestApproach | None:
    """Return None unless one of the inequalities of `condition` determines the run's margin."""
    inequalities = list(iter_inequalities(condition))
    if not inequalities or problem.history_depth > _MAX_HISTORY:
        return None
    margin, _ = simulate_prefix(horizon)
    step = bisect_left(range(horizon), True, key=lambda end: simulate_prefix(end)[0] <= margin)

    def build_frame(frame_step: int) -> Frame:
        pairs = zip(problem.displayed_symbols, simulate_prefix(frame_step)[1], strict=True)
        frame = {symbol: from_number(value, symbol.type) for symbol, value in pairs}
        return frame | {CLOCK: frame_step}

    frames = list(map(build_frame, range(max(step - problem.history_depth, 0), step + 1)))

    def evaluate_at_step(expr: Expr) -> float:
        return float(evaluate(expr, frames, len(frames) - 1, FLOAT64))

    with suppress(EvaluationError):
        for inequality in inequalities:
            if all(map(evaluate_at_step, inequality.premises)):
                left, right = map(evaluate_at_step, (inequality.left, inequality.right))
                # The margin of a comparison of integers is offset by a half.
                is_integer = inequality.left.type == inequality.right.type == INT
                tolerance = 0.5 if is_integer else 1e-12 * (abs(left) + abs(right))
                if abs(abs(left - right) - margin) <= tolerance:
                    return NearestApproach(inequality.format_text(), step, left, right)
    return None
