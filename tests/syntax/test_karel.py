"""Parsing and diagnostics of Karel programs, machines and grid worlds."""

import gc

import pytest
import z3

import progverify
from progverify import InputError
from progverify.syntax.karel.printer import format_indented_form, format_token_form
from progverify.syntax.machine_nodes import Transition
from progverify.syntax.parser import parse_program
from progverify.typecheck.machines import find_dead_transitions
from tests.typecheck.test_diagnostics import assert_input_error

TOKENS = (
    "DEF run m( WHILE c( markersPresent c) w( IFELSE c( not c( frontIsClear c) c) i( turnLeft i)"
    " ELSE e( move e) w) REPEAT R=2 r( putMarker r) m)"
)
INDENTED = """\
DEF run()
  WHILE markersPresent
    IF NOT frontIsClear
      turnLeft
    ELSE
      move
  REPEAT(2)
    putMarker"""
MODES = "mode a { DEF run m( move m) }\nmode b { DEF run m( turnLeft m) }\n"


@pytest.mark.parametrize(
    "text",
    [
        TOKENS.lower(),
        TOKENS.replace("( ", "(").replace("run", "run()"),
        TOKENS.replace(" ", "\r\n\t"),
        TOKENS.replace(" REPEAT", " m) # then\nDEF run m( REPEAT"),
        INDENTED,
        "\ufeff" + INDENTED.replace("  ", "\t").replace("\n", "  \r\n\r\n").upper(),
        INDENTED.replace("  REPEAT", "DEF run()\n  REPEAT"),
    ],
)
def test_parse_policy_normalizes_equivalent_karel_spellings(text):
    program = progverify.parse_policy(text).tree
    assert (format_token_form(program), format_indented_form(program)) == (TOKENS, INDENTED)


def test_parse_spec_accepts_indented_program_in_policy_block():
    inline = INDENTED.replace("\n", "\n  ")
    spec = progverify.parse_spec(f"use karel\npolicy {{\n  {inline}  # done }}\n}}")
    assert spec.own_policy().tree == parse_program(TOKENS)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("DEF run m( WHILE c( frontIsClear c) w( move\n §) m)", "`w)`"),
        ("DEF run m( REPEAT §r( move r) m)", "`R=n`"),
        ("DEF run m( §mvoe m)", "did you mean `move`?"),
        ("DEF run m( IF c( §move c) i( i) m)", "no perception `move`"),
        ("DEF run m( §?? m)", "not filled"),
        ("DEF run()\n  WHILE frontIsClear\n  §move", "an indented block"),
        ("DEF run()\n  IF frontIsClear\n      move\n    §move", "matches no enclosing block"),
        ("§u = 1", "this is a controller"),
        (MODES + "start -> §c", "no mode `c`"),
        (MODES + "start -> a\n§stop -> a", "none leaves `stop`"),
        (MODES + "start -> §a: 0.5, b: 0.6", "add up to 1.1"),
        (MODES + "start -> a: §-0.5, b: 1.5", "from 0 to 1"),
        (MODES + "start -> a\n§start -> b when frontIsClear", "can never fire"),
        (
            MODES + "start -> a when markersPresent\nstart -> b when noMarkersPresent\n§start -> a",
            "can never fire",
        ),
        (MODES + "§start -> a when leftIsClear and not leftIsClear", "never true"),
        (MODES + "start -> a when §row > 1", "cannot read the state"),
        (MODES + 'mode §a "a.karel"\nstart -> a', "already a mode"),
        ('mode a §"gone.karel"\nstart -> a', "cannot read"),
        ("§" + MODES + "a -> b", "no transition from `start`"),
    ],
)
def test_run_reports_position_and_message_for_invalid_policy(text, expected_message):
    assert_input_error(
        lambda policy_text: progverify.run("karel", progverify.parse_policy(policy_text)),
        text,
        expected_message,
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('§map ["###", "#.#"]', "no robot"),
        ('map ["####", "#>#§"]', "has 3 cells"),
        ('map ["#>§<#"]', "second robot"),
        ('map ["#>§x#"]', "has no `x`"),
        ("after §mvoe { }", "did you mean `move`?"),
        ("start { §height = 3 }", "cannot be assigned"),
        ("start { §solved = true }", "set by `solved when`"),
        ("start { §reward 1 }", "belongs to an action"),
        ("start { §else { } }", "follows no `if`"),
        ("start { choose §k }", "needs a range"),
        ("start { row = §wall }", "is a grid"),
        ("start { row = floor(1 / §col) }", "only params"),
        ("start { row = mod(col, §count(r, c: r == 0)) }", "only params"),
        ("perception §FrontIsClear = true", "cannot distinguish"),
        ("action move { } §action move { }", "already given"),
        ("state §x = 0.5", "not a real"),
        ("§input x in [0, 1]", "no place for this line"),
        ("require §height > 9", "requires `height > 9`"),
        ("param §width = 999999", "from 1 to 1,000,000 cells"),
    ],
)
def test_parse_spec_reports_position_and_message_for_invalid_grid(text, expected_message):
    assert_input_error(progverify.parse_spec, "use karel\n" + text, expected_message)


def test_parse_spec_rejects_map_if_task_start_assigns_other_state():
    assert_input_error(progverify.parse_spec, 'use karel.maze\n§map ["#>1#"]', "cannot take a map")


def test_parse_program_rejects_nesting_above_limit():
    with pytest.raises(InputError, match="levels deep"):
        parse_program("DEF run m(" + " REPEAT R=2 r(" * 100_000)


def test_find_dead_transitions_reuses_one_z3_context():
    transitions = [
        Transition("a", (), progverify.parse_policy(guard).tree.statements[0].value)
        for guard in ("x > 1", "x > 2")
    ]

    def count_contexts():
        return sum(type(instance) is z3.Context for instance in gc.get_objects())

    gc.disable()
    try:
        initial_count = count_contexts()
        for _ in range(5):
            assert [
                transition for transition, _ in find_dead_transitions(transitions)
            ] == transitions[1:]
        assert count_contexts() <= initial_count + 1
    finally:
        gc.enable()
