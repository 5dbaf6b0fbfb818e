"""Animates a trace of a grid world, as a GIF or in the terminal."""

import io
import time
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from progverify.errors import InputError
from progverify.files import require_output, write_atomically
from progverify.outputs import GIF_FILE
from progverify.render.grid_text import format_frame, format_legend
from progverify.render.scenes import (
    AGENT_COLOR,
    FLOOR_COLOR,
    MARKER_COLOR,
    WALL_COLOR,
    Scene,
    Tile,
    build_scene,
)
from progverify.results import Step

# A longer trace is subsampled at a fixed stride.
MAX_FRAMES = 400
_FRAME_SECONDS, _LAST_FRAME_SECONDS = 0.1, 1.5
# In pixels. `_IMAGE_SIZE` is the target for the longer side, and the caption is below the grid.
_IMAGE_SIZE, _MIN_IMAGE_WIDTH, _CAPTION_HEIGHT = 480, 240, 22
# In pixels. Each entry of the legend is a tile and its label, below the caption.
_LEGEND_TILE_SIZE, _LEGEND_ENTRY_WIDTH = 18, 144
_TEXT_COLOR, _LINE_COLOR = "#1e1e1e", "#dcd8cc"
_BASE_COLORS = FLOOR_COLOR, WALL_COLOR, MARKER_COLOR, AGENT_COLOR, _TEXT_COLOR, _LINE_COLOR
_DIRECTION_VECTORS = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}

Point = tuple[int, int]


def _require_scene(steps: Sequence[Step]) -> Scene:
    if (scene := build_scene(steps)) is None:
        hint = "a grid world is drawn from its grids, or from its `layer` declarations"
        raise InputError("only a traced run of a world with a picture can be animated", hint=hint)
    return scene


def _sample_frames(scene: Scene) -> Iterator[tuple[int, list[list[int]]]]:
    """Yield the index and the cells of each step that is shown."""
    step_count = len(scene.changes)
    stride = -(-step_count // MAX_FRAMES)
    for t, cells in enumerate(scene.iter_frames()):
        if t % stride == 0 or t == step_count - 1:
            yield t, cells


def _format_caption(t: int, step: Step) -> str:
    outcome = next((name for name in ("solved", "failed", "stuck") if step.get(name)), "end")
    mode = f"{step['mode']}: " if "mode" in step else ""
    return f"{t}  {mode}{step['action'] or outcome}"


def write_gif(steps: Sequence[Step] | None, path: str | PathLike[str]) -> None:
    """Write a run in a grid world as an animated GIF.

    - `steps`: `Score.steps` from `run(..., trace=True)`, or the `steps` of a `Witness`. A run of
      more than 400 steps is subsampled.
    """
    require_output(Path(path), GIF_FILE)
    steps = steps or []
    scene = _require_scene(steps)
    renderer = _FrameRenderer(scene)
    first_image, *other_images = (
        renderer.render_frame(t, cells, _format_caption(t, steps[t]))
        for t, cells in _sample_frames(scene)
    )
    durations = [1000 * _FRAME_SECONDS] * len(other_images) + [1000 * _LAST_FRAME_SECONDS]
    data = io.BytesIO()
    first_image.save(
        data,
        "GIF",
        save_all=True,
        append_images=other_images,
        duration=durations,
        loop=0,
        optimize=False,
    )
    write_atomically(Path(path), data.getvalue())


class _FrameRenderer:
    """Draws a scene's steps as paletted images."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        colors = dict.fromkeys(
            [*_BASE_COLORS, *(tile.color for tile in scene.tiles + scene.legend)]
        )
        self._color_indices = {color: index for index, color in enumerate(colors)}

    def render_frame(self, t: int, cells: list[list[int]], caption: str) -> Any:
        from PIL import Image, ImageDraw

        scene, text_color = self._scene, self._color_indices[_TEXT_COLOR]
        cell_size = max(min(_IMAGE_SIZE // max(len(cells), len(cells[0])), 48), 1)
        height = len(cells) * cell_size
        width = max(len(cells[0]) * cell_size, _MIN_IMAGE_WIDTH)
        legend_columns = width // _LEGEND_ENTRY_WIDTH
        line_count = 1 + -(-len(scene.legend) // legend_columns)
        image = Image.new("P", (width, height + line_count * _CAPTION_HEIGHT))
        image.putpalette(bytes.fromhex("".join(color[1:] for color in self._color_indices)))
        draw = ImageDraw.Draw(image)
        self._draw_tiles(image, scene.tiles, cells, cell_size, (0, 0))
        if scene.poses:
            row, column, facing = scene.poses[t]
            center = (column + 0.5) * cell_size, (row + 0.5) * cell_size
            self._draw_arrow(draw, center, cell_size, facing)
        self._draw_labels(draw, scene.tiles, cells, cell_size, (0, 0))
        draw.text((6, height + _CAPTION_HEIGHT // 2), caption, text_color, anchor="lm")
        for index, tile in enumerate(scene.legend):
            line, entry = divmod(index, legend_columns)
            left, top = 6 + entry * _LEGEND_ENTRY_WIDTH, height + (1 + line) * _CAPTION_HEIGHT
            self._draw_tiles(image, [tile], [[0]], _LEGEND_TILE_SIZE, (left, top))
            self._draw_labels(draw, [tile], [[0]], _LEGEND_TILE_SIZE, (left, top))
            position = left + _LEGEND_TILE_SIZE + 4, top + _LEGEND_TILE_SIZE // 2
            draw.text(position, tile.label, text_color, anchor="lm")
        return image

    def _draw_tiles(
        self, image: Any, tiles: list[Tile], cells: list[list[int]], size: int, origin: Point
    ) -> None:
        """Draw the shapes of `cells`, except arrows, with `origin` as the top left pixel."""
        import numpy as np
        from PIL import Image

        y, x = np.abs(np.indices((size, size)) - (size - 1) / 2)
        floor = np.zeros((size, size), np.uint8)
        if size > 6:
            floor[0] = floor[:, 0] = self._color_indices[_LINE_COLOR]
        masks = {
            "block": True,
            "square": np.maximum(x, y) <= size * 0.42,
            "diamond": x + y <= size * 0.42 + 0.5,
        }
        tile_indices, sprite_indices = np.unique(cells, return_inverse=True)
        sprites = [
            np.where(masks.get(tile.shape, False), self._color_indices[tile.color], floor)
            for tile in (tiles[index] for index in tile_indices)
        ]
        pixels = np.array(sprites, np.uint8)[sprite_indices].transpose(0, 2, 1, 3)
        image_size = len(cells[0]) * size, len(cells) * size
        image.paste(Image.frombytes("P", image_size, pixels.tobytes()), origin)

    def _draw_labels(
        self, draw: Any, tiles: list[Tile], cells: list[list[int]], size: int, origin: Point
    ) -> None:
        """Draw the arrows and the texts of `cells`, if `size` leaves room for them."""
        for row, tile_indices in enumerate(cells if size > 6 else ()):
            for column, tile in enumerate(tiles[index] for index in tile_indices):
                center = origin[0] + (column + 0.5) * size, origin[1] + (row + 0.5) * size
                if tile.shape in _DIRECTION_VECTORS:
                    self._draw_arrow(draw, center, size, tile.shape)
                elif tile.text and size > 14:
                    draw.text(center, tile.text, self._color_indices[_TEXT_COLOR], anchor="mm")

    def _draw_arrow(
        self, draw: Any, center: tuple[float, float], size: int, direction: str | None
    ) -> None:
        """Draw a disc if `direction` is None."""
        radius, color = max(size * 0.34, 3), self._color_indices[AGENT_COLOR]
        if direction is None:
            draw.circle(center, radius, color)
            return
        dx, dy = _DIRECTION_VECTORS[direction]
        corners = [
            (dx, dy),
            (-0.8 * (dx + dy), -0.8 * (dy + dx)),
            (-0.8 * (dx - dy), -0.8 * (dy - dx)),
        ]
        draw.polygon([(center[0] + radius * x, center[1] + radius * y) for x, y in corners], color)


def play_animation(steps: Sequence[Step] | None) -> None:
    """Animate the steps on standard error."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    steps = steps or []
    scene, console = _require_scene(steps), Console(stderr=True)
    with Live(console=console, auto_refresh=False) as live:
        for t, cells in _sample_frames(scene):
            lines = [*format_frame(scene, cells, t), *format_legend(scene)]
            live.update(Text("\n".join([*lines, _format_caption(t, steps[t])])), refresh=True)
            if console.is_terminal:
                time.sleep(_FRAME_SECONDS)
