"""Comments are preserved by formatting, and are transferred to an edited policy."""

import re
from random import Random

import pytest

import progverify
from progverify.errors import InputError, Source
from progverify.files import SPEC_DIRECTORY
from progverify.syntax.comment_transfer import format_with_comments
from progverify.syntax.formatter import format_tree
from progverify.syntax.parser import POLICY_PARSERS, parse_policy, parse_spec
from progverify.syntax.statement_printer import unparse_tree

PARSERS = {".spec": parse_spec, **POLICY_PARSERS}
INDENTED = """\
# header
DEF run()
  # find the marker
  WHILE noMarkersPresent
    move  # one cell
    # end of the loop
  # now pick it twice
  REPEAT(2)
    pickMarker  # take
  IF frontIsClear  # free
    PASS  # nothing
  # blocked
  ELSE  # turn
    turnLeft
# footer
"""
TOKENS = """\
# header
DEF run m(
  # find the marker
  WHILE c( noMarkersPresent c) w(
    move  # one cell
    # end of the loop
  w)
  # now pick it twice
  REPEAT R=2 r(
    pickMarker  # take
  r)
  IFELSE c( frontIsClear c) i(  # free
  i)  # nothing
  # blocked
  ELSE e(  # turn
    turnLeft
  e)
m)
# footer
"""
CONTROLLER = """\
def f(a) = a^2 / 3
memory m: real = 0
let e = prev(x, 2); m' = clip(m + e, -1, 1e-3)
u = if x >= 1 and v > 0 then PID(x, 0, 1, 2, 3) else if x < 0 then -1 else f(m)
"""


def parse_text(text, suffix=None):
    source = Source("test", text)
    return PARSERS[suffix](source) if suffix else parse_policy(source)


def format_text(text, suffix, indented=False):
    return format_tree(parse_text(text, suffix), Source("test", text), indented)


def list_comments(text):
    return re.findall(r"# note \d+", text)


def embed_program(head, program):
    return f"{head} {{\n" + "".join(f"  {line}\n" for line in program.splitlines()) + "}\n"


@pytest.mark.parametrize("text", [INDENTED, TOKENS], ids=["indented", "tokens"])
@pytest.mark.parametrize(
    ("suffix", "head"), [(".karel", ""), (".machine", "mode a"), (".spec", "policy")]
)
def test_format_keeps_karel_comments_with_their_statements(text, suffix, head):
    for indented, expected in ((True, INDENTED), (False, TOKENS)):
        actual = format_text(embed_program(head, text) if head else text, suffix, indented)
        assert actual == (embed_program(head, expected) if head else expected)


def test_format_keeps_program_on_one_line_without_inner_comments():
    text = "# title\n\nDEF run m( move turnLeft m)  # all\n# footer\n"
    assert format_text(text, ".karel") == text


def test_format_attaches_comment_after_one_line_block_to_its_head():
    text = "DEF run m(\nIFELSE c( a c) i( move i) ELSE e( turnLeft e) # choose\nm)"
    assert "  IF a  # choose\n" in format_text(text, ".karel", indented=True)


def generate_block(rng, depth=0):
    statements = []
    for _ in range(rng.randrange(4)):
        kind = rng.randrange(6) if depth < 3 else 0
        condition = rng.choice(["c( frontIsClear c)", "c( not c( markersPresent c) c)"])
        body = generate_block(rng, depth + 1) if kind > 1 else ""
        statements.append(
            [
                "move",
                "turnLeft",
                f"WHILE {condition} w( {body} w)",
                f"REPEAT R=2 r( {body} r)",
                f"IF {condition} i( {body} i)",
                f"IFELSE {condition} i( {body} i) ELSE e( {body} e)",
            ][kind]
        )
    return " ".join(statements)


def generate_program(rng):
    blocks = [f"DEF run m( {generate_block(rng)} m)\n" for _ in range(rng.choice((1, 1, 2)))]
    if rng.random() < 0.5:
        return "".join(format_text(block, ".karel", indented=True) for block in blocks)
    return "".join(blocks)


def generate_text(rng, suffix):
    if suffix == ".karel":
        return generate_program(rng)
    if suffix == ".ctl":
        lines = CONTROLLER.splitlines(keepends=True)
        return rng.choice(["".join(rng.sample(lines, rng.randint(1, 4))), "( x + 1 ) * 2", "u = 1"])
    if suffix == ".machine":
        modes = [
            f"mode {name} {{ {generate_text(rng, rng.choice(['.karel', '.ctl']))} }}\n"
            for name in rng.sample("abc", 2)
        ]
        transitions = [
            "start -> a | b\n",
            "a -> b when x > 0\n",
            "a -> a: 0.5, stop: 1/2\n",
            "fuel 9\n",
        ]
        return "".join(modes + rng.sample(transitions, 3))
    name = rng.choice(["examples/servo", "examples/unknown_walls", "karel/door_key"])
    text = re.sub(r"(?m)(^| )# .*", "", (SPEC_DIRECTORY / f"{name}.spec").read_text())
    return f"{text}\npolicy {{ {generate_text(rng, rng.choice(list(POLICY_PARSERS)))} }}\n"


def generate_commented_text(rng, suffix):
    """Random text with numbered comments at line ends, on their own lines and between tokens."""
    while True:
        text = generate_text(rng, suffix)
        has_indented_form = "run()" in text
        pieces = re.split(r"(\n)" if has_indented_form else r"(\s+)", f"\n{text}\n")
        for index in rng.sample(range(1, len(pieces), 2), min(len(pieces) // 2, 6)):
            comments = [
                rng.choice([" ", "\n", "\n\n", "\n  ", "\n      "]) + '# note @ } "m( ELSE'
                for _ in range(rng.randint(1, 2))
            ]
            pieces[index] = "\n".join(comments) + rng.choice(["\n", "\n\n"])
        first, *rest = "".join(pieces).split("@")
        text = first + "".join(f"{index}{piece}" for index, piece in enumerate(rest))
        try:
            parse_text(text, suffix)
        except InputError:  # No comment is allowed between a name and its `=`, for example.
            continue
        return text


@pytest.mark.parametrize("suffix", PARSERS)
def test_format_is_idempotent_and_preserves_tree_and_comment_order(suffix):
    for seed in range(40 if suffix == ".spec" else 100):
        text = generate_commented_text(Random(seed), suffix)
        for indented in (False, True):
            formatted = format_text(text, suffix, indented)
            assert list_comments(formatted) == list_comments(text), text
            assert parse_text(formatted, suffix) == parse_text(text, suffix), text
            assert format_text(formatted, suffix, indented) == formatted, text


@pytest.mark.parametrize("suffix", POLICY_PARSERS)
def test_transfer_to_any_tree_preserves_tree_and_every_comment(suffix):
    for seed in range(80):
        rng = Random(seed)
        text = generate_commented_text(rng, suffix)
        original = parse_text(text, suffix)
        assert list_comments(format_with_comments(original, original)) == list_comments(text), text
        edited = parse_text(generate_text(rng, suffix), suffix)
        printed = format_with_comments(edited, original, indented=seed % 2 == 0)
        assert sorted(list_comments(printed)) == sorted(list_comments(text)), text
        assert parse_text(printed, suffix) == edited, text


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        pytest.param(
            "# title\n\n# gain\nlet k = 1  # tuned\n\nu = k*x  # output\n",
            "# title\n\nlet c = 3\n# gain\nlet k = 2  # tuned\n\nu = k*x + c  # output\n",
            id="inserted-and-changed",
        ),
        pytest.param(
            "u = 1  # first\nw = 2  # second\n", "w = 3  # second\nu = 4  # first\n", id="reordered"
        ),
        pytest.param(
            "# gain\nlet k = 1  # tuned\nu = k*x  # output\n",
            "# gain\n# tuned\nu = x  # output\n",
            id="removed",
        ),
        pytest.param(
            "u = if x > 0 then 1  # right\n  else -1  # left\n",
            "u = if x + v > 0 then 2*x  # right\n  else -3  # left\n",
            id="inside-expression",
        ),
        pytest.param(
            "DEF run()\n  move  # walk\n  turnLeft  # turn\n  # take\n  pickMarker\n",
            "DEF run()\n  putMarker\n  move  # walk\n  turnRight  # turn\n"
            "  IF markersPresent\n    # take\n    pickMarker\n",
            id="karel",
        ),
        pytest.param(
            "mode a {\n  u = 1  # up\n}\nmode b { u = 0 }  # idle\nstart -> a\n"
            "a -> b when x > 0  # arrived\na -> a  # stay\n",
            "mode b { u = 1 }  # idle\nmode a {\n  u = 2  # up\n}\nstart -> a\n"
            "a -> b when x > 1  # arrived\na -> a  # stay\n",
            id="machine",
        ),
    ],
)
def test_transfer_puts_comments_at_corresponding_statements(original, expected):
    edited = parse_text(unparse_tree(parse_text(expected)))
    assert format_with_comments(edited, parse_text(original), indented=True) == expected


def test_transfer_reads_only_the_policy_block_of_a_spec():
    spec = progverify.parse_spec(
        "input x in [0, 1]  # plant\naction u\npolicy {\n  # why\n  u = x  # how\n}  # outside\n"
    )
    tree = spec.own_policy().tree
    assert format_with_comments(tree, tree) == "# why\nu = x  # how\n"


def test_transfer_reads_the_files_of_modes(tmp_path):
    (tmp_path / "a.ctl").write_text("# from the file\nu = 1  # up\n")
    (tmp_path / "m.machine").write_text('mode a "a.ctl"  # only mode\nstart -> a\n')
    tree = progverify.load_policy(tmp_path / "m.machine").tree
    expected = "mode a {\n  # from the file\n  u = 1  # up\n}  # only mode\nstart -> a\n"
    assert format_with_comments(tree, tree) == expected
