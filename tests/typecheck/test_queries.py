"""The syntax, formatting and type checking of queries."""

from pathlib import Path

import pytest

from progverify.errors import InputError, Source
from progverify.syntax.nodes import QueryKind
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import unparse_tree
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.loading import build_spec

PLANT = "param mass = 2\nstate x in [0, 1]\nproperty safe: always x <= mass\n"
QUERIES = """\
query peak: maximum abs(x)
query lowest: minimum x for 2*5 steps
query slowest: maximum steps until x > 1
query heaviest: largest mass in [1, 5] for safe
query most: largest mass in 1..5 for safe
"""


def check_text(text):
    spec = build_spec(Source("test.spec", text), "test", Path("test.spec"))
    return build_problem(spec, spec.own_policy())


def test_queries_print_as_written():
    assert unparse_tree(parse_spec(QUERIES)) == QUERIES


def test_plant_queries_are_typed():
    peak, lowest, slowest, heaviest, _ = check_text(PLANT + QUERIES).queries
    assert (peak.kind, peak.bound) == (QueryKind.MAXIMUM, None)
    assert (lowest.kind, lowest.bound) == (QueryKind.MINIMUM, 10)
    assert slowest.kind is QueryKind.MAXIMUM_STEPS
    assert heaviest.operand.symbol.name == "mass"
    assert (heaviest.range, heaviest.property) == ((1, 5), "safe")


def test_grid_queries_are_typed():
    problem = check_text(
        "use karel param height = 4 param width = 4 policy { DEF run m( move m) }\n"
        "query slowest: maximum steps until solved query east: maximum col"
    )
    assert [query.name for query in problem.queries] == ["slowest", "east"]


def test_query_keywords_remain_valid_names():
    problem = check_text(
        "param query = 7 param n in 1..query state maximum = 0 state steps = 1 state largest = 2\n"
        "query query: maximum steps for query steps query minimum: minimum maximum + largest"
    )
    assert [(query.name, query.bound) for query in problem.queries] == [
        ("query", 7),
        ("minimum", None),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query safe: maximum x", "`safe` is already declared"),
        ("query q maximum x", "write `query name: ...`"),
        ("query q: maximum x > 0", "expected a number"),
        ("query q: maximum steps until x", "expected a bool"),
        ("query q: largest x in [0, 1] for safe", "`largest` varies a param"),
        ("query q: largest mass in [0, 1] for saf", "there is no property `saf`"),
        ("query q: largest mass in [mass, 4] for safe", "cannot read that param"),
        ("param k: int = 1\nquery q: largest k in [1, 6.5] for safe", "must be integers"),
        ("query q: largest mass in [2, 1] for safe", "its bounds are reversed"),
    ],
)
def test_invalid_query_is_rejected(line, message):
    with pytest.raises(InputError) as error:
        check_text(PLANT + line)
    assert message in f"{error.value} {error.value.hint}"
