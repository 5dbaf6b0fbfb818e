"""Plots programs and search trajectories in a two-dimensional projection of an embedding."""

# Reading a signature would otherwise load torch, which may not be installed.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from progverify.errors import InputError
from progverify.render.plots import require_image_output, save_figure
from progverify.results import Retrieved
from progverify.syntax.karel import nodes
from progverify.typecheck.loading import Policy, require_karel_program

if TYPE_CHECKING:
    from progverify.learn.embedding.decoders import Embedding

_STATEMENT_LABELS = {
    nodes.ActionCall: "an action",
    nodes.While: "WHILE",
    nodes.If: "IF",
    nodes.Repeat: "REPEAT",
}


def _compute_principal_axes(vectors: Any) -> Any:
    """The first two principal axes of `vectors`, without centering, as columns."""
    import numpy as np

    return np.linalg.eigh(vectors.T @ vectors)[1][:, :-3:-1]


def write_latent_plot(
    embedding: Embedding, path: str | PathLike[str], policies: Sequence[Policy]
) -> None:
    """Draw the programs on their first two principal components."""
    if not policies:
        raise InputError("there is no program to draw")
    vectors = embedding.encode(policies)
    bodies = [require_karel_program(policy).body for policy in policies]
    import numpy as np
    from matplotlib.figure import Figure

    vectors -= vectors.mean(axis=0)
    points = vectors @ _compute_principal_axes(vectors)
    figure = Figure((9.6, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    for kind, name in _STATEMENT_LABELS.items():
        mask = np.array(
            [any(isinstance(statement, kind) for statement in body[:1]) for body in bodies]
        )
        left.scatter(*points[mask].T, s=4, label=name)
    left.legend(title="begins with", markerscale=3)
    call_counts = [len(list(nodes.iter_calls(body))) for body in bodies]
    figure.colorbar(right.scatter(*points.T, s=4, c=call_counts), label="actions and conditions")
    figure.supxlabel("first principal component")
    figure.supylabel("second")
    save_figure(figure, path)


def write_paths(retrievals: Mapping[str, Retrieved], path: str | PathLike[str]) -> None:
    """Plot the trajectory in latent space of the search for each retrieved mode.

    - `retrievals`: results of `retrieve_modes`, by title. Each gets one panel.
    - `path`: a .png, .svg or .pdf file.
    """
    require_image_output(path)
    if not retrievals or not all(retrieved.vectors.size for retrieved in retrievals.values()):
        raise InputError("there are paths only for modes that were retrieved from an embedding")
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure((4.8 * len(retrievals), 4.4), layout="constrained")
    panels = figure.subplots(1, len(retrievals), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, retrieved) in zip(panels, retrievals.items(), strict=True):
        unit_vectors = retrieved.vectors / np.linalg.norm(retrieved.vectors, axis=1, keepdims=True)
        for name, points in zip(
            retrieved.modes, retrieved.paths @ _compute_principal_axes(unit_vectors), strict=True
        ):
            (line,) = axes.plot(*points.T, ".-", label=name)
            axes.plot(*points[-1], "*", markersize=14, color=line.get_color())
        cosines = (unit_vectors @ unit_vectors.T)[np.triu_indices(len(unit_vectors), 1)]
        subtitle = f"\nmean cosine between modes: {cosines.mean():.2f}" if len(cosines) else ""
        axes.set_title(title + subtitle, parse_math=False)
        axes.plot(0, 0, "ko")
    panels[0].legend()
    save_figure(figure, path)
