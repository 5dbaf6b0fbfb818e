"""Plots a search's learning curve, and a policy's scores at longer horizons."""

import math
from collections.abc import Mapping
from os import PathLike
from typing import Any

from progverify.render.plots import VERDICT_COLORS, save_figure
from progverify.results import Score, Stage, Synthesis


def write_curve(synthesis: Synthesis, path: str | PathLike[str]) -> None:
    """Plot a search's best return against the elapsed time and the number of candidates.

    For PROPEL, the plot shows each stage against the iteration instead: its lap time in TORCS, or
    else its return.

    - `synthesis`: the result of `synthesize`.
    - `path`: a .png, .svg or .pdf file.
    """
    from matplotlib.figure import Figure

    figure = Figure((9.6, 3.7), layout="constrained")
    figure.suptitle(synthesis.spec, parse_math=False)
    if synthesis.iterations:
        _draw_iterations(figure.subplots(), synthesis.iterations)
        return save_figure(figure, path)
    lines = [("best_return", "best candidate", "0.45")]
    if synthesis.verdicts:
        lines.append(("proved_return", "best that is proved", VERDICT_COLORS["proved"]))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, x_field in zip(panels, ("seconds", "candidates"), strict=True):
        for y_field, label, color in lines:
            milestones = [
                milestone
                for milestone in synthesis.curve
                if getattr(milestone, y_field) is not None
            ]
            x_values = [getattr(milestone, x_field) for milestone in milestones]
            y_values = [getattr(milestone, y_field) for milestone in milestones]
            axes.step(x_values, y_values, ".-", where="post", color=color, label=label)
        if synthesis.mean_return is not None:
            label = "result, on fresh episodes"
            axes.axhline(synthesis.mean_return, linestyle=":", color="black", label=label)
        axes.set_xlabel(x_field)
    figure.axes[0].set_ylabel("mean return")
    figure.axes[0].legend(loc="lower right")
    return save_figure(figure, path)


def _draw_iterations(axes: Any, iterations: list[dict[str, Stage]]) -> None:
    """A stage that finished no lap leaves a gap."""
    is_race = any(stage.lap_seconds for stages in iterations for stage in stages.values())
    field, label = (
        ("lap_seconds", "lap time in seconds") if is_race else ("mean_return", "mean return")
    )
    for name in iterations[-1]:
        values = [getattr(stages.get(name), field, None) for stages in iterations]
        axes.plot([math.nan if value is None else value for value in values], "o-", label=name)
    axes.set(xlabel="iteration", ylabel=label)
    axes.locator_params("x", integer=True)
    axes.legend()


def write_horizons(scores: Mapping[str, Mapping[float, Score]], path: str | PathLike[str]) -> None:
    """Plot the mean return and mean progress of policies against the horizon.

    - `scores`: for each line's label, a mapping from a multiple of the horizon to the `Score` at
      that horizon, as in `{"policy": {1: score, 4: longer_score}}`.
    - `path`: a .png, .svg or .pdf file.
    """
    from matplotlib.figure import Figure

    figure = Figure((9.6, 3.7), layout="constrained")
    for axes, field in zip(figure.subplots(1, 2), ("return", "progress"), strict=True):
        for name, scores_by_multiple in scores.items():
            means = [
                getattr(scores_by_multiple[multiple], f"mean_{field}")
                for multiple in sorted(scores_by_multiple)
            ]
            axes.plot(sorted(scores_by_multiple), means, ".-", label=name.replace("$", r"\$"))
        ticks = sorted(
            {multiple for scores_by_multiple in scores.values() for multiple in scores_by_multiple}
        )
        axes.set(xscale="log", xlabel="times the horizon", ylabel=f"mean {field}")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    save_figure(figure, path)
