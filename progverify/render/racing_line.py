"""Plots the racing line of a TORCS episode."""

from collections.abc import Sequence
from os import PathLike

from progverify.errors import InputError
from progverify.render.plots import save_figure
from progverify.results import Step

# The speed in km/h that a `speedX` of 1 represents.
_KMH_PER_SPEED_UNIT = 300


def write_line(steps: Sequence[Step] | None, path: str | PathLike[str]) -> None:
    """Plot the racing line of a TORCS episode from above, colored by speed.

    - `steps`: `Score.steps` from `run(..., trace=True)`.
    - `path`: a .png, .svg or .pdf file.
    """
    if not (steps and steps[0].keys() >= {"east", "north", "speedX", "lapped", "lap_time"}):
        raise InputError("only a traced run in TORCS has a line to draw")
    from matplotlib.figure import Figure

    east, north, speeds = ([step[name] for step in steps] for name in ("east", "north", "speedX"))
    figure = Figure((6.4, 4.8), layout="constrained")
    axes = figure.subplots()
    scatter = axes.scatter(
        east,
        north,
        s=6,
        c=[_KMH_PER_SPEED_UNIT * speed for speed in speeds],
        cmap="turbo",
        rasterized=True,
    )
    figure.colorbar(scatter, label="km/h")
    axes.plot(east[-1], north[-1], "k|" if steps[-1]["lapped"] else "kx", markersize=14)
    title = f"a lap of {steps[-1]['lap_time']:.1f} s" if steps[-1]["lapped"] else "no lap"
    axes.set(title=title, aspect="equal", xlabel="metres east", ylabel="metres north")
    save_figure(figure, path)
