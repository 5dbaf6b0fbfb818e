"""Lap time and crash statistics of racing episodes."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax.typed import PlantProblem


def compute_lap_statistics(problem: PlantProblem, last_rows: Array) -> dict[str, float | None]:
    """The median time of completed laps and the crash rate; empty if `problem` is not a race."""
    final_values = dict(
        zip((symbol.name for symbol in problem.displayed_symbols), last_rows.T, strict=True)
    )
    if not (problem.simulator and final_values.keys() >= {"lap_time", "lapped", "crashed"}):
        return {}
    lap_times = final_values["lap_time"][final_values["lapped"] > 0]
    median_lap_time = float(np.median(lap_times)) if len(lap_times) else None
    return {"lap_seconds": median_lap_time, "crash_rate": float(final_values["crashed"].mean())}
