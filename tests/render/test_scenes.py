"""Pictures of worlds other than Karel's: layers, tiles, text, GIFs and plots."""

import json
from itertools import repeat

import pytest
from PIL import Image, ImageSequence

import progverify
from progverify import InputError
from progverify.fuzz.karel.oracle import WorldCase, run_reference_episode
from progverify.render import layers
from progverify.render.grid_text import format_grid_trace
from progverify.render.plots import build_results_figure
from progverify.render.scenes import build_scene
from progverify.typecheck.grid.problems import check_grid_world

ROOM = """\
param height = 1
param width = 5
grid terrain[r, c]: {floor, wall, lava} = if c == 4 then wall else if c == 3 then lava else floor
state row = 0
state col = 0
state facing: {east, south, west, north} = east
state has_key = false
state key_color: {red, yellow} = yellow
action forward { col = col + 1 }
action pickup { has_key = true }
"""
LAYERS = """\
layer ground[r, c] = terrain[r, c]
layer key[r, c] = [key_color, c == 1 and not has_key]
"""
LAMPS = """\
param height = 1
param width = 3
grid lamp[r, c] = c == 2
grid visits[r, c] = 0
state index = 0
action hop { visits[0, index] = visits[0, index] + 6; index = 1 - index }
action flip { lamp[0, index] = not lamp[0, index] }
"""
KEY_PROGRAM = "DEF run m( pickup forward forward m)"


def record_steps(spec, program):
    problem = WorldCase(spec, program).problem()
    run, steps = run_reference_episode(problem, 100, repeat(0))
    params = {"height": run.state.height, "width": run.state.width}
    return layers.add_layers(problem.world, params, steps)


def format_trace(spec, program):
    return format_grid_trace({}, record_steps(spec, program), None, False)


def test_text_draws_layers_with_a_legend_and_the_changed_states():
    assert format_trace(ROOM + LAYERS, KEY_PROGRAM) == [
        "start        path         step 3",
        "> K . L #    > o o L #    . . > L #",
        "legend: K yellow key, L lava, # wall",
        "changed: has_key false -> true",
        "actions: pickup forward*2",
    ]


def test_text_draws_the_grids_of_a_world_without_layers():
    assert format_trace(ROOM, KEY_PROGRAM)[1:3] == [
        "> . . L #    > o o L #    . . > L #",
        "legend: L lava, # wall",
    ]


def test_text_of_a_world_without_an_agent_has_a_table_of_states():
    lines = format_trace(LAMPS, "DEF run m( hop hop hop flip m)")
    assert lines[:3] == ["start    step 4", ". . L    + 6 L", "legend: L lamp, 1-9 visits"]
    assert lines[3].split() == ["t", "index", "solved", "failed", "action"]


def test_layer_of_a_karel_task_is_drawn_over_walls_and_markers():
    spec = 'use karel\nmap ["#>2.."]\nlayer exit[r, c] = c == 4'
    assert format_trace(spec, "DEF run m( m)")[1:3] == [
        "# > 2 . E    # > 2 . E    # > 2 . E",
        "legend: 1-9 markers, # wall, E exit",
    ]


def test_world_with_nothing_to_draw_has_no_scene(tmp_path):
    steps = record_steps(LAMPS.replace("c == 2", "false"), "DEF run m( m)")
    assert build_scene(steps) is None
    with pytest.raises(InputError, match="`layer` declarations"):
        progverify.write_gif(steps, tmp_path / "a.gif")


def test_labels_with_one_initial_get_distinct_symbols():
    labels = ["door", "red_door", "blue_door", "open_red_door", "agent", "north"]
    scene = build_scene([{"action": None, "object": [labels]}])
    assert [tile.symbol for tile in scene.legend] == ["D", "R", "B", "O", "a", "^"]
    assert scene.legend[1].color == scene.legend[3].color != scene.legend[2].color


@pytest.mark.parametrize(
    "expression",
    [
        "count(i, j: j <= c and visits[i, j] > 0) + t",
        "floor(visits[r, c - 1] / 4) - mod(c + index, 2)",
        "if any(i, j: lamp[i, j] and all(k, m: m >= j or not lamp[k, m]) and j == c) then 7 else 0",
    ],
)
def test_layer_values_match_the_reference_semantics(expression):
    spec, actions = f"{LAMPS}layer value[r, c] = {expression}", ["hop", "flip", "hop", "hop"]
    steps = record_steps(spec, f"DEF run m( {' '.join(actions)} m)")
    cells = steps[0]["layer.value"]
    for t, step in enumerate(steps):
        for _, row, column, value in step.get("layers.changes", ()):
            cells[row][column] = value
        problem = WorldCase(spec, f"DEF run m( {' '.join(actions[:t])} m)").problem()
        state, (layer,) = run_reference_episode(problem, 100, [])[0].state, problem.world.layers
        expected = [
            state.evaluate_expression(
                layer.values[0], dict(zip(layer.indices, (0, c), strict=True))
            )
            for c in range(3)
        ]
        assert cells == [[value or None for value in expected]]


def test_layers_past_the_evaluation_limit_are_omitted(monkeypatch):
    monkeypatch.setattr(layers, "MAX_CELL_EVALUATIONS", 14)
    assert record_steps(ROOM + LAYERS, KEY_PROGRAM) == record_steps(ROOM, KEY_PROGRAM)


def test_later_layer_replaces_an_earlier_one_and_keeps_its_index():
    spec = progverify.parse_spec(ROOM + LAYERS + "layer ground[r, c] = [true, key_color]")
    actual = [(layer.name, len(layer.values)) for layer in check_grid_world(spec).world.layers]
    assert actual == [("ground", 2), ("key", 2)]


def test_gif_draws_each_tile_in_its_color_and_a_legend(tmp_path):
    steps = json.loads(json.dumps(record_steps(ROOM + LAYERS, KEY_PROGRAM)))
    progverify.write_gif(steps, tmp_path / "a.gif")
    # Each cell is 48 pixels wide, and these points are clear of the letters and the agent.
    points = [(48 * column + 40, 8) for column in range(5)] + [(8, 73), (8, 95), (8, 117)]
    with Image.open(tmp_path / "a.gif") as image:
        colors = [
            [bytes(frame.convert("RGB").getpixel(point)).hex() for point in points]
            for frame in ImageSequence.Iterator(image)
        ]
    floor, key, lava, wall = "faf8f2", "f5d84a", "f0b43c", "4a4f58"
    assert colors[0] == [floor, key, floor, lava, wall, key, lava, wall]
    assert colors[1] == [floor, floor, floor, lava, wall, key, lava, wall]


def test_counterexample_is_plotted_and_replayed_with_its_layers():
    spec = progverify.parse_spec(ROOM + LAYERS + "property p: always col < 2")
    (result,) = progverify.verify(spec, progverify.parse_policy(KEY_PROGRAM), jobs=1)
    assert LAYERS in result.counterexample.replay
    (axes,) = build_results_figure([result]).subfigs[0].axes
    assert [(text.get_text(), text.get_position()) for text in axes.texts] == [
        ("K", (1, 0)),
        ("L", (3, 0)),
    ]
    labels = [text.get_text() for text in axes.get_legend().texts]
    assert labels == ["K yellow key", "L lava", "wall"]
    assert [[0, 0], [0, 0], [1, 0], [2, 0]] in [line.get_xydata().tolist() for line in axes.lines]
