"""Tests of POMP's extraction of a state machine from modes and a selector."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import progverify
from progverify import InputError, extract_table, parse_policy, parse_spec, synthesize
from progverify.learn.pomp.minimization import minimize_machine
from progverify.learn.pomp.modes import collect_modes
from progverify.learn.pomp.option_env import OptionEnv
from progverify.learn.vector_env import CallLimits
from progverify.runner.grid import kernel
from progverify.syntax.machine_nodes import Mode
from progverify.syntax.statement_printer import unparse_tree
from progverify.transforms.reparse import reparse_policy

MODES = {
    name: parse_policy(f"DEF run m( {text} m)")
    for name, text in {"go": "move", "left": "turnLeft", "take": "pickMarker"}.items()
}


@pytest.fixture
def few_labels(monkeypatch):
    """A function is asked for one label at a time, and these small selectors need few."""
    monkeypatch.setattr("progverify.learn.pomp.extraction._LABELS_PER_ROUND", 1_500)


def format_transitions(policy):
    return [line for line in unparse_tree(policy.tree).splitlines() if "->" in line]


def record_actions(spec, policy, seed=0):
    return [
        step["action"]
        for step in progverify.run(
            spec, policy, episodes=1, trace=True, seed=seed, horizon=150
        ).steps
    ]


@pytest.mark.usefixtures("few_labels")
@pytest.mark.slow
def test_extract_table_reproduces_representable_selector():
    def select_mode(state):
        if state["mode"] == "go" and state["markersPresent"]:
            return "take"
        return "go" if state["frontIsClear"] else {"left": 3, "go": 1}

    transitions = format_transitions(extract_table("karel.harvester", MODES, select_mode))
    assert (
        "take -> go when frontIsClear" in transitions
        or "left -> go when frontIsClear" in transitions
    )
    assert "left -> go: 0.25, left: 0.75" in transitions
    assert all(
        line.startswith("go ->") and "arkersPresent" in line
        for line in transitions
        if "-> take" in line
    )


@pytest.mark.usefixtures("few_labels")
def test_extract_table_copies_mode_for_selector_with_history():
    history = []

    def select_mode(state):
        history[:] = [] if state["mode"] == "start" else [*history, state["mode"]]
        return "left" if history[-3:] == ["go"] * 3 else "go"

    table = extract_table("karel.harvester", MODES, select_mode, options={"memory": 3})
    assert format_transitions(table) == [
        "start -> go",
        "go -> go_2",
        "go_2 -> go_3",
        "go_3 -> left",
        "left -> go",
    ]


@pytest.mark.usefixtures("few_labels")
def test_extracted_guards_read_custom_sensors():
    spec = parse_spec(
        "use karel.harvester\nsensor x = col - 7\nsensor way = facing\nsensor y = row"
    )

    def select_mode(state):
        assert (
            state["wall"].shape == (8, 8) and state["wall"][0, 0] and state["x"] == state["col"] - 7
        )
        limits = {"east": state["x"] >= -2, "north": state["y"] <= 2, "west": state["x"] <= -5}
        return 1 if limits.get(state["way"], not state["frontIsClear"]) else 0

    table = extract_table(spec, MODES, select_mode)
    for seed in range(3):
        steps = progverify.run(spec, table, episodes=1, trace=True, seed=seed, horizon=60).steps
        turns = {
            (step["facing"], step["row" if step["facing"] in ("north", "south") else "col"])
            for step in steps
            if step["action"] == "turnLeft"
        }
        assert turns == {("east", 5), ("north", 2), ("west", 2), ("south", 6)}


@pytest.mark.parametrize(
    "output", ["fly", 4, None, {"go": -1}, {"go": 0}, {"go": float("nan")}, 1.5]
)
def test_extract_table_rejects_invalid_selector_output(output):
    with pytest.raises(InputError, match="the selector returned"):
        extract_table("karel.harvester", MODES, lambda state: output)


@pytest.mark.parametrize("sight", ["sensors", "world"])
@pytest.mark.slow
def test_ppo_selector_outperforms_uniform_selection(sight):
    modes = MODES | {"put": parse_policy("DEF run m( putMarker m)")}
    options = {"programs": modes, "choices": 70_000, "sight": sight, "calls": 100, "improving": 0}
    result = synthesize(
        "karel.top_off", method="pomp", options=options | {"passes": 1, "warm_ups": 0}
    )
    assert result.stages["modes"].mean_return < -0.5
    assert result.stages["selector"].mean_return > result.stages["modes"].mean_return + 0.5
    assert result.stages["extracted"].mean_return > 0.5


def test_trained_selector_extracts_only_with_its_training_modes():
    selector = progverify.train_selector("karel.harvester", MODES, options={"choices": 30_000})
    table = extract_table("karel.harvester", MODES, selector)
    assert progverify.run("karel.harvester", table).mean_return > 0.5
    for other_modes in ([MODES["go"]], dict(reversed(MODES.items()))):
        with pytest.raises(InputError, match="trained for other modes"):
            extract_table("karel.harvester", other_modes, selector)


@pytest.mark.usefixtures("few_labels")
@pytest.mark.slow
def test_table_search_enforces_property_that_selector_violates():
    spec = parse_spec("use karel.harvester\nproperty careful: always not bumped")
    options = {"programs": MODES, "passes": 1, "warm_ups": 0, "improving": 30_000}
    options["selector"] = lambda state: "take" if state["markersPresent"] else {"go": 2, "left": 1}
    result = synthesize(spec, method="pomp", options=options)
    assert progverify.verify(spec, result.stages["extracted"].policy)[0].verdict == "refuted"
    assert result.certified and result.mean_return > 0.5
    assert all(progverify.verify(spec, parse_policy(result.text)))


def test_table_search_does_not_copy_modes_if_property_reads_mode():
    spec = parse_spec("use karel.harvester\nproperty p: always not (mode == take and row == 1)")
    table = parse_policy(
        "mode go { DEF run m( move m) }\nmode left { DEF run m( turnLeft m) }\n"
        "mode take { DEF run m( pickMarker m) }\n"
        "start -> take\ntake -> go | left\ngo -> take\nleft -> take"
    )
    options = {"table": table, "passes": 1, "warm_ups": 0, "improving": 30_000}
    result = synthesize(spec, method="pomp", options=options)
    assert [
        statement.name for statement in result.policy.tree.statements if isinstance(statement, Mode)
    ] == list(MODES)
    assert result.certified and result.mean_return <= 30 / 36


MODE_BODIES = ["move", "turnLeft pickMarker"]


@settings(max_examples=25)
@given(st.data())
def test_minimize_machine_preserves_actions_and_is_idempotent(data):
    mode_count = data.draw(st.integers(1, 7))
    names = ["a", "a_2", "b_3", "b", "a_7", "c", "c_2"][:mode_count]
    lines = [
        "fuel 9",
        *(
            f"mode {name} {{ DEF run m( {data.draw(st.sampled_from(MODE_BODIES))} m) }}"
            for name in names
        ),
    ]
    for name in ["start", *names]:
        first, last = (data.draw(st.sampled_from([*names, *names, "stop"])) for _ in "ab")
        lines += [f"{name} -> {first} when frontIsClear", f"{name} -> {last}"][
            : data.draw(st.sampled_from([2, 2, 2, 1]))
        ]
    machine = parse_policy("\n".join(lines))
    minimized = reparse_policy(minimize_machine(machine.tree))
    assert record_actions("karel.harvester", minimized) == record_actions(
        "karel.harvester", machine
    )
    assert minimize_machine(minimized.tree) == minimized.tree


@pytest.mark.parametrize("fuel", [1, 7, 80])
def test_option_env_totals_match_equivalent_machine(fuel):
    spec = progverify.load_spec("karel.farmer", {"budget": 997})
    texts = [
        "REPEAT R=9 r( putMarker move r) turnLeft move",
        "WHILE c( frontIsClear c) w( pickMarker move w) turnLeft",
        "",
    ]
    modes = collect_modes([parse_policy(f"DEF run m( {text} m)") for text in texts], fuel)
    option_env, step_index = (
        OptionEnv(modes.create_task(spec, 1.0, 0), modes, 1, 0, CallLimits(), 0),
        0,
    )
    while option_env.vector_env.is_running.any():
        option_env.step(np.array([step_index % 3]))
        step_index += 1
    transitions = "start -> m1\nm1 -> m2\nm2 -> m3\nm3 -> m1"
    score = progverify.run(
        spec, parse_policy(unparse_tree(modes.build_machine([])) + transitions), episodes=1
    )
    totals = option_env.vector_env.totals[0, [kernel.RETURN, kernel.STEPS, kernel.CALLS]]
    assert totals == pytest.approx([score.mean_return, score.mean_steps, score.mean_calls])


CORRIDOR_SPEC = "use karel\nafter move { if col == 3 { reward 1 } }\nsolved when col == 3\n"
CORRIDOR_SPEC += "property g: eventually solved\n"
FORWARD_MACHINE = parse_policy("mode go { DEF run m( move m) }\nstart -> go\ngo -> go")
SINGLE_PASS_OPTIONS = {"passes": 1, "warm_ups": 0, "improving": 2_000, "choices": 1}


def test_pomp_only_verifies_table_if_improving_is_zero():
    result = synthesize(
        parse_spec(CORRIDOR_SPEC), method="pomp", options={"table": FORWARD_MACHINE, "improving": 0}
    )
    assert result.stopped_because != "the time ran out"
    assert result.certified and result.curve[-1].proved_return == 1


@pytest.mark.parametrize(
    ("forbidden_mode", "options"),
    [
        ("m1", {"programs": {"1": MODES["left"], "m1": MODES["go"]}}),
        ("go", {"programs": [FORWARD_MACHINE, FORWARD_MACHINE]}),
        (
            "m1",
            {
                "table": parse_policy(
                    "mode _a { DEF run m( turnLeft m) }\nmode m1 { DEF run m( move m) }\n"
                    "start -> m1\nm1 -> m1\n_a -> stop"
                )
            },
        ),
    ],
)
def test_pomp_does_not_rename_forbidden_mode(forbidden_mode, options):
    spec = parse_spec(f"{CORRIDOR_SPEC}property p: always mode != {forbidden_mode}")
    assert not synthesize(spec, method="pomp", options=SINGLE_PASS_OPTIONS | options).certified


def test_minimize_machine_does_not_reassign_mode_name():
    bodies = {"a": "move", "a_7": "move", "a_2": "turnLeft"}
    modes = "".join(f"mode {name} {{ DEF run m( {body} m) }}\n" for name, body in bodies.items())
    minimized = minimize_machine(
        parse_policy(f"{modes}start -> a\na -> a_7\na_7 -> a_2\na_2 -> a").tree
    )
    assert "mode a_2 { DEF run m( turnLeft m) }" in unparse_tree(minimized)


def test_pomp_excludes_mode_with_runtime_fault():
    spec = parse_spec("""
        param height = 2
        param width = 2
        state x = 0
        action inc { x = x + 1; reward 1 }
        action dec { choose y in 0..1 where x == 0 }
        solved when x == 3
        property g: eventually solved""")
    programs = {name: parse_policy(f"DEF run m( {name} m)") for name in ("inc", "dec")}
    assert synthesize(
        spec, method="pomp", options=SINGLE_PASS_OPTIONS | {"programs": programs}
    ).certified


def test_pomp_stops_calling_selector_after_timeout():
    calls = []
    options = {"programs": MODES, "selector": lambda state: calls.append(state) or "go"}
    synthesize(parse_spec(CORRIDOR_SPEC), method="pomp", options=options, timeout=1e-3)
    assert len(calls) < 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": FORWARD_MACHINE, "programs": MODES}, "takes no `programs`"),
        ({"selector": print}, "needs the `programs`"),
        ({"programs": [parse_policy("start -> stop")]}, "no mode"),
        (
            {"programs": [FORWARD_MACHINE, parse_policy("mode go { DEF run m( m) }\nstart -> go")]},
            "two different",
        ),
    ],
)
def test_pomp_rejects_inconsistent_stage_options(options, message):
    with pytest.raises(InputError, match=message):
        synthesize(parse_spec(CORRIDOR_SPEC), method="pomp", options=options)
