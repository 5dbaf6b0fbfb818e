"""Bounds the return of every episode of a plant, by interval analysis of its reward."""

from progverify.model.plant.interval_analysis import IntervalAnalysis
from progverify.model.plant.lowering import lower_exact
from progverify.model.sampling_ranges import DEFAULT_HORIZON
from progverify.syntax.typed import PlantProblem

# With a longer horizon, only the bounds that hold at every step are used.
_MAX_UNROLLED_STEPS = 1_000


def compute_return_limits(problem: PlantProblem) -> tuple[float, float]:
    """Either limit may be infinite."""
    horizon = DEFAULT_HORIZON if problem.horizon is None else problem.horizon
    if horizon == 0:
        return 0.0, 0.0
    system = lower_exact(problem)
    analysis = IntervalAnalysis(system)
    bounds = analysis.invariant_bounds
    if horizon <= _MAX_UNROLLED_STEPS:
        bounds = analysis.compute_bounds_up_to(horizon - 1)
    low, high = bounds.get_endpoints(system.reward)
    if problem.done_conditions:
        low, high = min(low, 0.0), max(high, 0.0)
    return horizon * low, horizon * high
