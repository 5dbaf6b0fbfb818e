"""Formats a trace of a grid world as text."""

import itertools
import textwrap
from collections.abc import Sequence

from progverify.render.scenes import AGENT_SYMBOL, DIRECTION_SYMBOLS, Cell, Scene, build_scene
from progverify.render.tables import format_cell, format_trace_table
from progverify.results import Step

_LINE_WIDTH = 86
# An abbreviated list of actions keeps this many entries at each end.
_HEAD_TAIL_ACTION_COUNT = 24
# The picture or the list of actions shows these keys of a step.
_DRAWN_KEYS = ("row", "col", "action", "mode")


def format_frame(
    scene: Scene, cells: list[list[int]], t: int, overlay: dict[Cell, str] | None = None
) -> list[str]:
    """The symbols of `cells`, which are those of step `t`. `overlay` overrides cells."""
    overlay = dict(overlay or {})
    if scene.poses:
        agent_row, agent_column, facing = scene.poses[t]
        overlay[agent_row, agent_column] = DIRECTION_SYMBOLS[facing] if facing else AGENT_SYMBOL
    return [
        " ".join(
            overlay.get((row, column)) or scene.tiles[tile_index].symbol
            for column, tile_index in enumerate(tile_indices)
        )
        for row, tile_indices in enumerate(cells)
    ]


def _wrap_entries(title: str, entries: Sequence[str]) -> list[str]:
    """List `entries` after `title`, breaking lines only between entries."""
    text = ", ".join(entry.replace(" ", "\N{NO-BREAK SPACE}") for entry in entries)
    lines = textwrap.wrap(
        f"{title}: {text}", _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines] if entries else []


def format_legend(scene: Scene) -> list[str]:
    return _wrap_entries("legend", [f"{tile.symbol} {tile.label}" for tile in scene.legend])


def _select_scalars(step: Step) -> Step:
    return {name: value for name, value in step.items() if not isinstance(value, list)}


def _format_changed_states(scene: Scene, steps: Sequence[Step]) -> list[str]:
    """The initial and final value of each state that differs between them, except the agent's."""
    drawn_keys = (*_DRAWN_KEYS, "facing") if scene.poses[0][2] else _DRAWN_KEYS
    entries = [
        f"{name} {format_cell(value)} -> {format_cell(steps[-1][name])}"
        for name, value in _select_scalars(steps[0]).items()
        if name not in drawn_keys and value != steps[-1][name]
    ]
    return _wrap_entries("changed", entries)


def _format_panels(scene: Scene, loop: int | None) -> list[str]:
    """The initial grid, the agent's path and the final grid, side by side if they fit."""
    *_, final_cells = scene.iter_frames()
    last_step = len(scene.changes) - 1
    panels = {"start": format_frame(scene, scene.cells, 0)}
    if scene.poses:
        path = {pose[:2]: "o" for pose in scene.poses}
        if loop is not None:
            path |= {pose[:2]: "@" for pose in scene.poses[loop:]}
        title = "path" if loop is None else "path (@ loop)"
        panels[title] = format_frame(scene, scene.cells, 0, path)
    panels[f"step {last_step}"] = format_frame(scene, final_cells, last_step)
    columns = [[title, *rows] for title, rows in panels.items()]
    widths = [max(map(len, column)) + 4 for column in columns]
    if sum(widths) > _LINE_WIDTH + 4:
        return [line for column in columns for line in column]
    return [
        "".join(map(str.ljust, row, widths, strict=True)).rstrip()
        for row in zip(*columns, strict=True)
    ]


def format_grid_trace(
    params: Step, steps: Sequence[Step], loop: int | None, show_all_steps: bool
) -> list[str]:
    """Format the pictures, and then the actions or, if there is no agent, a table of the states."""
    scene = build_scene(steps)
    if scene is None:
        return format_trace_table(params, list(map(_select_scalars, steps)), show_all_steps)
    heading = ", ".join(f"{name} = {format_cell(value)}" for name, value in params.items())
    lines = textwrap.wrap(heading, _LINE_WIDTH) + _format_panels(scene, loop) + format_legend(scene)
    if not scene.poses:
        return lines + format_trace_table({}, list(map(_select_scalars, steps)), show_all_steps)
    if scene.legend:
        lines += _format_changed_states(scene, steps)
    action_steps = steps[:-1]
    lines += _format_actions("actions", action_steps[:loop], show_all_steps)
    if loop is not None:
        lines += _format_actions("then for ever", action_steps[loop:], show_all_steps)
    return lines


def _format_actions(title: str, steps: Sequence[Step], show_all_steps: bool) -> list[str]:
    entries = []
    for mode, mode_steps in itertools.groupby(steps, lambda step: step.get("mode")):
        if mode is not None:
            entries.append(f"[{mode}]")
        for action, repeats in itertools.groupby(step["action"] for step in mode_steps):
            count = len(list(repeats))
            entries.append(action if count == 1 else f"{action}*{count}")
    if not show_all_steps and len(entries) > 3 * _HEAD_TAIL_ACTION_COUNT:
        entries[_HEAD_TAIL_ACTION_COUNT:-_HEAD_TAIL_ACTION_COUNT] = ["..."]
    return textwrap.wrap(
        f"{title}: {' '.join(entries) or 'none'}", _LINE_WIDTH, subsequent_indent="  "
    )
