"""Parsing, printing and formatting."""

import pytest

import progverify
from progverify.syntax.parser import parse_controller, parse_spec
from progverify.syntax.statement_printer import unparse_tree
from progverify.typecheck.loading import find_bundled_specs


@pytest.mark.parametrize("path", find_bundled_specs().values(), ids=find_bundled_specs())
def test_bundled_spec_is_formatted_and_round_trips_through_printer(path):
    text = path.read_text()
    assert progverify.format_file(path) == text
    assert parse_spec(unparse_tree(parse_spec(text))) == parse_spec(text)


@pytest.mark.parametrize(
    ("variant", "canonical"),
    [
        ("\ufeffu = x\r\n\r\n\t+ 1\r\n", "u = x + 1"),
        ("IF x ≤ −1 AND x ≠ 2 THEN 1 ELSE 0", "if x <= -1 and x != 2 then 1 else 0"),
        ("u = -x^2", "u = -(x^2)"),
        ("u = 1 + 2*3", "u = 1 + (2*3)"),
        ("u = a or b and not c < d", "u = a or (b and (not (c < d)))"),
        ("u = 1; w = 2  # both", "u = 1\nw = 2"),
    ],
)
def test_parse_controller_gives_equal_trees_for_equivalent_spellings(variant, canonical):
    assert parse_controller(variant) == parse_controller(canonical)


def test_format_file_preserves_comments_and_number_spellings(tmp_path):
    path = tmp_path / "a.ctl"
    path.write_text("# gains\nlet k=0.40 # tuned\n\n\n\nu=k *  x+1e6\n")
    assert progverify.format_file(path) == "# gains\nlet k = 0.40  # tuned\n\nu = k*x + 1e6\n"
