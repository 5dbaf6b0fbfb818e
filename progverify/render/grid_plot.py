"""Draws a run of a grid world on matplotlib axes."""

from typing import Any

from progverify.render.scenes import AGENT_COLOR, DIRECTION_SYMBOLS, FLOOR_COLOR, Scene, Tile

# For each shape: matplotlib's marker, and its size relative to a cell.
_MARKERS = {"block": ("s", 1.0), "square": ("s", 0.85), "diamond": ("D", 0.6)}
_MARKERS |= {direction: (symbol, 0.7) for direction, symbol in DIRECTION_SYMBOLS.items()}
# In points. A smaller cell has no room for text.
_MIN_LABELLED_CELL_SIZE = 8
_MAX_LEGEND_ENTRIES = 12


def _draw_tiles(axes: Any, scene: Scene, cell_size: float) -> None:
    import numpy as np
    from matplotlib.colors import to_rgb

    cells = np.array(scene.cells)
    fills = [to_rgb(tile.color if tile.shape == "block" else FLOOR_COLOR) for tile in scene.tiles]
    axes.imshow(np.round(255 * np.array(fills)).astype(np.uint8)[cells])
    indices_by_style: dict[tuple[str, str], list[int]] = {}
    for index, tile in enumerate(scene.tiles):
        if tile.shape not in ("floor", "block"):
            indices_by_style.setdefault((tile.shape, tile.color), []).append(index)
    for (shape, color), indices in indices_by_style.items():
        rows, columns = np.isin(cells, indices).nonzero()
        marker, scale = _MARKERS[shape]
        axes.plot(columns, rows, marker, color=color, markersize=cell_size * scale)
    if scene.legend and cell_size >= _MIN_LABELLED_CELL_SIZE:
        for (row, column), index in np.ndenumerate(cells):
            if text := scene.tiles[index].text:
                axes.text(column, row, text, ha="center", va="center_baseline", size=cell_size / 2)


def _draw_legend(axes: Any, tiles: list[Tile]) -> None:
    from matplotlib.lines import Line2D

    handles = [
        Line2D([], [], linestyle="", marker=_MARKERS[tile.shape][0], color=tile.color)
        for tile in tiles
    ]
    labels = [f"{tile.text} {tile.label}".strip() for tile in tiles]
    axes.legend(handles, labels, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def draw_scene(axes: Any, scene: Scene, loop: int | None, loop_color: str) -> str:
    """Draw the initial grid and the agent's path, and return a caption for them."""
    # In points. Tiles with letters are allowed to be larger.
    cell_size = min(150 / max(len(scene.cells), len(scene.cells[0])), 30 if scene.legend else 20)
    _draw_tiles(axes, scene, cell_size)
    initial_labels = {scene.tiles[index].label for row in scene.cells for index in set(row)}
    if legend := [tile for tile in scene.legend if tile.label in initial_labels]:
        _draw_legend(axes, legend[:_MAX_LEGEND_ENTRIES])
    if not scene.poses:
        return "the initial grid"
    ys, xs, directions = zip(*scene.poses, strict=True)
    axes.plot(xs, ys, color=AGENT_COLOR, linewidth=2)
    if loop is not None:
        axes.plot(xs[loop:], ys[loop:], color=loop_color, linewidth=2)
    for t, fill in ((0, "white"), (-1, AGENT_COLOR)):
        marker = DIRECTION_SYMBOLS.get(directions[t], "o")
        style = {"markersize": cell_size * 0.7, "color": fill, "markeredgecolor": AGENT_COLOR}
        axes.plot(xs[t], ys[t], marker, **style)
    loop_note = "" if loop is None else "; the loop is red"
    start_marker = "arrow" if directions[0] else "circle"
    return f"the initial grid, and the path from the hollow {start_marker}{loop_note}"
