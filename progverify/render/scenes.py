"""Reduces a trace of a grid world to one tile per cell, which every kind of picture draws."""

import itertools
import re
import string
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from progverify.results import Step
from progverify.typecheck.grid.maps import ROBOT_DIRECTIONS

# The keys of a step that hold a layer's cells, and the changes to all layers.
LAYER_PREFIX, LAYER_CHANGES = "layer.", "layers.changes"
DIRECTION_SYMBOLS = {facing: symbol for symbol, facing in ROBOT_DIRECTIONS.items()}
# The symbol of an agent that has no direction.
AGENT_SYMBOL = "A"
FLOOR_COLOR, WALL_COLOR, MARKER_COLOR, AGENT_COLOR = "#faf8f2", "#4a4f58", "#f0b43c", "#2468c8"
_BLANK_VALUES = (False, None, "none", "empty", "floor")
# All are light enough for black text.
_NAMED_COLORS = {
    "red": "#f2726a",
    "green": "#62c370",
    "blue": "#7fb2f5",
    "purple": "#bf94e8",
    "yellow": "#f5d84a",
    "orange": "#f5a04a",
    "grey": "#b4b8bf",
    "gray": "#b4b8bf",
}
_DEFAULT_COLORS = (MARKER_COLOR, "#6cc9c0", "#ee9cc4", "#b5cf6b", "#c9a98a", "#a5a9ea")
# The text form uses these letters for the agent, its path and an arrow.
_RESERVED_LETTERS = AGENT_SYMBOL + "ov"
# The legend's symbol for the one int grid whose cells are written as digits.
_DIGITS = "1-9"

Cell = tuple[int, int]
# The row, the column and the direction, which is None if the world has no `facing`.
AgentPose = tuple[int, int, str | None]


@dataclass(frozen=True)
class Tile:
    """`shape` is "floor", "block", "square", "diamond" or an arrow's direction.

    `symbol` is its text form, and `text` is written on its picture.
    """

    label: str
    symbol: str
    shape: str
    color: str
    text: str = ""


_FLOOR = Tile("", ".", "floor", FLOOR_COLOR)


@dataclass(frozen=True)
class Scene:
    """`cells` has each cell's initial index into `tiles`, of which the first is the floor."""

    tiles: list[Tile]
    cells: list[list[int]]
    # For each step: the row, the column and the new tile of each cell that differs from before.
    changes: list[list[tuple[int, int, int]]]
    # One for each step, or none if the world has no agent.
    poses: list[AgentPose]
    legend: list[Tile]

    def iter_frames(self) -> Iterator[list[list[int]]]:
        """Yield the cells at each step. The same matrix is mutated and yielded again."""
        cells = [list(row) for row in self.cells]
        for step_changes in self.changes:
            for row, column, tile_index in step_changes:
                cells[row][column] = tile_index
            yield cells


def is_blank(value: object) -> bool:
    """Whether a cell with `value` shows what is under it. This includes 0."""
    return value in _BLANK_VALUES


def _is_karel_world(step: Step) -> bool:
    has_grids = all(isinstance(step.get(name), list) for name in ("wall", "markers"))
    return has_grids and _has_agent(step) and _has_direction(step)


def _has_agent(step: Step) -> bool:
    return all(type(step.get(name)) is int for name in ("row", "col"))


def _has_direction(step: Step) -> bool:
    return isinstance(facing := step.get("facing"), str) and facing in DIRECTION_SYMBOLS


def _select_grid_keys(step: Step) -> list[str]:
    """The keys of the matrices to draw, from the bottom one to the top one."""
    keys = [key for key, value in step.items() if isinstance(value, list)]
    layer_keys = [key for key in keys if key.startswith(LAYER_PREFIX)]
    if _is_karel_world(step):
        # The other grids of a Karel task are its bookkeeping.
        return ["markers", "wall", *layer_keys]
    return layer_keys or keys


class _TileSet:
    """Creates a tile for each value when it is first visible."""

    def __init__(self, keys: Sequence[str], is_karel_world: bool) -> None:
        self.tiles, self.legend = [_FLOOR], dict[str, Tile]()
        self._keys = keys
        self._is_karel_world = is_karel_world
        self._index_by_tile = {_FLOOR: 0}
        self._index_by_values: dict[tuple[Any, ...], int] = {}
        self._colors = itertools.cycle(_DEFAULT_COLORS[1:] if is_karel_world else _DEFAULT_COLORS)
        if is_karel_world:
            self.legend["markers"] = Tile("markers", _DIGITS, "diamond", MARKER_COLOR)

    def resolve_tile(self, values: tuple[Any, ...]) -> int:
        """Return the index of the tile for a cell that has `values` in the drawn matrices."""
        if values not in self._index_by_values:
            tile = self._create_top_tile(values)
            if self._index_by_tile.setdefault(tile, len(self.tiles)) == len(self.tiles):
                self.tiles.append(tile)
            self._index_by_values[values] = self._index_by_tile[tile]
        return self._index_by_values[values]

    def _create_top_tile(self, values: tuple[Any, ...]) -> Tile:
        for key, value in zip(self._keys[::-1], values[::-1], strict=True):
            if is_blank(value) or (self._is_karel_world and key == "markers" and value < 0):
                continue
            is_count = type(value) is int
            label = value if isinstance(value, str) else key.removeprefix(LAYER_PREFIX)
            if label not in self.legend:
                self.legend[label] = self._create_legend_entry(label, is_count)
            tile = self.legend[label]
            if tile.shape != "diamond" or not is_count:
                return tile
            digit = "+" if value > 9 else "-" if value < 0 else str(value)
            symbol = digit if tile.symbol == _DIGITS else tile.symbol
            return replace(tile, symbol=symbol, text="" if value == 1 else str(value))
        return _FLOOR

    def _create_legend_entry(self, label: str, is_count: bool) -> Tile:
        words = re.findall(r"[^\W_]+", label.lower())
        used_symbols = {tile.symbol for tile in self.legend.values()}
        if words[-1:] in (["wall"], ["walls"]) and "#" not in used_symbols and not is_count:
            return Tile(label, "#", "block", WALL_COLOR)
        color = next((_NAMED_COLORS[word] for word in words if word in _NAMED_COLORS), None)
        if label in DIRECTION_SYMBOLS and not is_count:
            return Tile(label, DIRECTION_SYMBOLS[label], label, AGENT_COLOR)
        symbol = _choose_letter(words, used_symbols)
        color = color or next(self._colors)
        if is_count:
            return Tile(label, symbol if _DIGITS in used_symbols else _DIGITS, "diamond", color)
        return Tile(label, symbol, "square", color, symbol)


def _choose_letter(words: Sequence[str], used_symbols: Collection[str]) -> str:
    """Prefer the initial of the last word that is not a color, which is usually the noun."""
    ordered_words = sorted(words, key=lambda word: word not in _NAMED_COLORS)[::-1]
    initials = "".join(word[0] for word in ordered_words)
    letters = initials.upper() + initials + "".join(ordered_words).upper() + string.ascii_letters
    unavailable = {*used_symbols, *_RESERVED_LETTERS}
    return next((char for char in letters if char.isalpha() and char not in unavailable), "?")


def _apply_step(grids: dict[str, list[list[Any]]], step: Step) -> Iterator[Cell]:
    """Update `grids` to their values at `step`, and yield each cell that this writes."""
    for key in grids.keys() & step.keys():
        for row, (old_row, new_row) in enumerate(zip(grids[key], step[key], strict=True)):
            if old_row != new_row:
                old_row[:] = new_row
                yield from ((row, column) for column in range(len(new_row)))
    for changes in (step.get("changes"), step.get(LAYER_CHANGES)):
        for key, row, column, value in changes if isinstance(changes, list) else ():
            if key in grids:
                grids[key][row][column] = value
                yield row, column


def build_scene(steps: Sequence[Step]) -> Scene | None:
    """Return None if the trace has no grid, or if its picture would stay empty."""
    if not steps or "action" not in steps[0] or not (keys := _select_grid_keys(steps[0])):
        return None
    first_step, is_karel_world = steps[0], _is_karel_world(steps[0])
    tile_set = _TileSet(keys, is_karel_world)
    grids = {key: [list(row) for row in first_step[key]] for key in keys}
    initial_cells = [
        [tile_set.resolve_tile(values) for values in zip(*rows, strict=True)]
        for rows in zip(*grids.values(), strict=True)
    ]
    cells, changes = [list(row) for row in initial_cells], list[list[tuple[int, int, int]]]()
    for step in steps:
        changes.append([])
        for row, column in sorted(set(_apply_step(grids, step))):
            tile_index = tile_set.resolve_tile(tuple(grid[row][column] for grid in grids.values()))
            if tile_index != cells[row][column]:
                cells[row][column] = tile_index
                changes[-1].append((row, column, tile_index))
    poses: list[AgentPose] = []
    if _has_agent(first_step):
        has_direction = all(map(_has_direction, steps))
        poses = [
            (step["row"], step["col"], step["facing"] if has_direction else None) for step in steps
        ]
    elif len(tile_set.tiles) == 1:
        return None
    # Karel's own picture is in the notation of maps, and has no legend.
    has_legend = not is_karel_world or keys[-1].startswith(LAYER_PREFIX)
    legend = list(tile_set.legend.values()) if has_legend else []
    return Scene(tile_set.tiles, initial_cells, changes, poses, legend)
