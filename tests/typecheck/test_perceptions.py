"""Parameterised perceptions: both program syntaxes, guards, expressions and errors."""

import pytest

import progverify
from progverify.errors import InputError
from progverify.reference.grid.choices import ScriptedChooser
from progverify.reference.grid.params import build_valuation
from progverify.reference.grid.state import GridWorldState
from progverify.syntax.karel.printer import format_indented_form, format_token_form
from progverify.typecheck.grid.problems import check_grid_problem, check_grid_world

CORRIDOR = """\
param height = 1
param width = 5
grid object[r, c]: {empty, lava, ball} = if c == 1 then ball else if c == 4 then lava else empty
state col = 0
state facing: {north, east, south, west} = east
perception front(kind: {ball, lava}) = object[0, col + 1] == kind
action forward { if not front(ball) { col = col + 1 } }
action pickup { object[0, col + 1] = empty }
solved when front(lava)
"""
TOKEN_FORM = (
    "DEF run m( WHILE c( not c( front h( lava h) c) c) w( "
    "IF c( front h( ball h) c) i( pickup i) forward w) m)"
)
INDENTED_FORM = "DEF run()\n  WHILE NOT front(lava)\n    IF front(ball)\n      pickup\n    forward"


def evaluate_perceptions(declarations):
    world = check_grid_world(progverify.parse_spec(CORRIDOR + declarations)).world
    state = GridWorldState(world, build_valuation(world, {}), ScriptedChooser(()), False)
    state.initialize()
    return {item.symbol.name: state.evaluate_expression(item.value) for item in world.perceptions}


def test_token_and_indented_forms_round_trip_to_one_tree():
    program = progverify.parse_policy(TOKEN_FORM).tree
    assert progverify.parse_policy(INDENTED_FORM).tree == program
    assert (format_token_form(program), format_indented_form(program)) == (
        TOKEN_FORM,
        INDENTED_FORM,
    )


@pytest.mark.parametrize("value", ["e", "h", "c", "m", "pass", "while"])
def test_argument_may_be_a_keyword_or_bracket_letter(value):
    program = progverify.parse_policy(f"DEF run m( IF c( side h( {value} h) c) i( move i) m)").tree
    assert program.body[0].condition.name == f"side({value})"
    assert progverify.parse_policy(format_indented_form(program)).tree == program


def test_keyword_before_parenthesised_name_is_not_a_perception():
    program = progverify.parse_policy("DEF run()\n  WHILE(h)\n    IF not(h)\n      h()").tree
    assert format_token_form(program) == (
        "DEF run m( WHILE c( h c) w( IF c( not c( h c) c) i( h i) w) m)"
    )


def test_formatter_keeps_parameter_layer_and_comments(tmp_path):
    path = tmp_path / "corridor.spec"
    path.write_text(
        f"{CORRIDOR}layer item[r, c]: {{none, agent}} = if c == col then agent else none\n"
        "policy {\n  DEF run m(\n    IF c( front h( ball h) c) i(  # blocked\n"
        "      pickup\n    i)\n  m)\n}\n"
    )
    assert progverify.format_file(path) == path.read_text()
    assert "IF front(ball)  # blocked" in progverify.format_file(path, indented=True)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("p(k: {lava, ball}) = k == object[0, 1]", {"p(lava)": False, "p(ball)": True}),
        ("p(k: {lava, ball}) = not front(k)", {"p(lava)": True, "p(ball)": False}),
        ("p(k: {lava, ball}) = sees(k)", {"p(lava)": False, "p(ball)": True}),
        ("p(w: {east, south}) = is_vertical(w)", {"p(east)": False, "p(south)": True}),
        (
            "p(w: {near, far}) = (if w == far then 3 else 0) == col",
            {"p(near)": True, "p(far)": False},
        ),
        ("p(w: {east, far}) = w == far", {"p(east)": False, "p(far)": True}),
        ("p(r: {lava, ball}) = any(r, c: r == 0)", {"p(lava)": True, "p(ball)": True}),
    ],
)
def test_parameter_is_bound_to_each_value(definition, expected):
    functions = "def sees(k) = front(k)\ndef is_vertical(w) = w == north or w == south\n"
    actual = evaluate_perceptions(f"{functions}perception {definition}")
    assert actual == {"front(ball)": True, "front(lava)": False} | expected


def test_later_line_replaces_all_values():
    actual = evaluate_perceptions(
        "perception p(k: {lava, ball}) = true\nperception p(k: {empty}) = false\n"
        "perception q(k: {lava}) = true\nperception q = false"
    )
    assert actual == {"front(ball)": True, "front(lava)": False, "p(empty)": False, "q": False}


@pytest.mark.parametrize(
    ("declaration", "message", "column"),
    [
        ("perception p = front", "takes one of {ball, lava}", 16),
        ("perception p = front(empty)", "`empty` is not a value of the parameter of `front`", 22),
        ("perception p = front(object[0, 0])", "`object[0, 0]` is not a value", 22),
        ("perception p = front(lava, ball)", "takes 1 argument, not 2", 16),
        ("perception p = frnt(lava)", "did you mean `front`?", 16),
        ("perception p(k: {lava, door}) = object[0, 0] == k", "expected one of {empty,", 49),
        ("perception p(k: {a, A}) = true", "cannot distinguish `A` from `a`", 14),
        ("perception p(k: {col}) = true", "`col` is already declared", 14),
        ("perception p(k: {lava}) = p(k)", "defined in terms of itself", 27),
        ("perception col(k: {lava}) = true", "`col` is already declared", 12),
        ("perception abs(k: {lava}) = true", "is a built-in function", 12),
        ("layer depth[r, c] = r / 2", "not a real", 7),
    ],
)
def test_invalid_declaration_has_located_error(declaration, message, column):
    with pytest.raises(InputError) as error:
        progverify.parse_spec(CORRIDOR + declaration)
    assert message in str(error.value)
    assert (error.value.at.line, error.value.at.column) == (10, column)


@pytest.mark.parametrize(
    ("condition", "message", "column"),
    [
        ("front h( lav h)", "did you mean `lava`?", 27),
        ("front", "write `front(ball)`", 18),
        ("front h( lava", "as `name h( value h)`", 24),
        ("frnt h( lava h)", "did you mean `front`?", 18),
        ("plain h( lava h)", "`plain` takes no argument", 27),
    ],
)
def test_invalid_condition_has_located_error(condition, message, column):
    spec = progverify.parse_spec(CORRIDOR + "perception plain = true")
    text = f"DEF run m( IF c( {condition} c) i( forward i) m)"
    with pytest.raises(InputError) as error:
        check_grid_problem(spec, progverify.parse_policy(text))
    assert message in str(error.value)
    assert error.value.at.column == column


@pytest.mark.parametrize(
    "policy",
    [
        TOKEN_FORM.replace("front h( ball h)", "FRONT H( Ball H)"),
        "mode a { DEF run m( forward m) }\nmode b { DEF run m( pickup m) }\n"
        "start -> b when front(ball)\nb -> a\na -> a when not front(lava)",
    ],
)
def test_certificate_of_policy_with_arguments_rechecks(policy):
    spec = progverify.parse_spec(CORRIDOR + "property p: eventually front(lava) and col == 3")
    (result,) = progverify.verify(spec, progverify.parse_policy(policy), jobs=1)
    assert result.verdict == "proved"
    assert progverify.recheck(result.certificate).verdict == "holds"


def test_c_export_names_each_value_of_a_perception():
    source = progverify.export(
        progverify.parse_spec(CORRIDOR), progverify.parse_policy(TOKEN_FORM), to="c"
    )
    assert "POLICY_IN_front_lava," in source
