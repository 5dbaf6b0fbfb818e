"""The syntax, formatting and type checking of `probability` and `expected return`."""

import re

import pytest
from flint import fmpq

import progverify
from progverify.errors import InputError
from progverify.syntax.events import select_event
from progverify.syntax.nodes import QueryKind, TemporalOperator
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import unparse_tree
from progverify.typecheck.dispatch import build_problem

PLANT = "param mass = 2\nparam load in [0, 1]\nstate x in [0, 1]\n"
EVENTS = [
    "always x <= 1 for 5 steps",
    "eventually x > 1",
    "x < 1 until x > 2 within 3 steps",
    "x > 0 at step 3",
    "terminates",
    "always eventually x > 1",
    "always (x > 0 implies (eventually x < 0))",
]


def check_text(text):
    spec = progverify.parse_spec(text)
    return build_problem(spec, spec.own_policy())


@pytest.mark.parametrize("event", EVENTS)
def test_event_is_typed_and_printed_like_a_property(event):
    plain_text = unparse_tree(parse_spec(f"property p: {event}"))
    event = plain_text.removeprefix("property p: ").strip()
    text = f"query q: probability ({event})\nproperty b: probability ({event}) < 0.25\n"
    assert unparse_tree(parse_spec(text)) == text
    problem = check_text(PLANT + plain_text + text)
    (prop,), (query,), (bound,) = problem.properties, problem.queries, problem.probability_bounds
    assert query.kind is QueryKind.PROBABILITY
    assert query.event.operator is bound.event.operator is prop.operator
    assert (bound.name, bound.comparison, bound.threshold) == ("b", "<", fmpq(1, 4))


def test_select_event_removes_every_other_requirement():
    problem = check_text(PLANT + "lemma l: always x <= 1\nquery q: probability (terminates)")
    selected = select_event(problem, problem.queries[0].event)
    assert (selected.properties, selected.queries) == ((problem.queries[0].event,), ())


def test_expected_return_round_trips():
    text = "reward x\nquery gain: expected return\n"
    assert unparse_tree(parse_spec(text)) == text
    assert check_text(PLANT + text).queries[0].kind is QueryKind.EXPECTED_RETURN


def test_keywords_remain_valid_names():
    problem = check_text(
        "state expected = 0.5; state return = 0; state normal = 0\n"
        "def probability(x) = x + return + normal\n"
        "property a: probability(expected) >= 0.5 at step 0\n"
        "property b: probability(expected) >= 0.5 and always probability(expected) > 0 for 1 step\n"
        "query c: maximum probability(expected)"
    )
    operators = [prop.operator for prop in problem.properties]
    assert operators == [TemporalOperator.AT_STEP, TemporalOperator.FORMULA]
    assert not problem.probability_bounds


def test_grid_event_declares_history_states():
    problem = check_text(
        "use karel.maze\npolicy { DEF run m( move m) }\n"
        "query q: probability (eventually prev(solved))\n"
        "property b: probability (eventually prev(failed, 2)) <= 0.5"
    )
    assert len(problem.history_bindings) >= 3
    assert problem.probability_bounds[0].event.operator is TemporalOperator.EVENTUALLY


def test_halting_machine_guards_events():
    problem = check_text(
        PLANT + "action u in [0, 1]\npolicy { mode go { u = 1 }\n start -> go\n go -> stop }\n"
        "query q: probability (always u > 0)\nproperty b: probability (always u > 0) > 0"
    )
    for event in (problem.queries[0].event, problem.probability_bounds[0].event):
        assert event.hold is not event.unguarded.hold


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query q: probability (x > 0)", "this event has no temporal operator"),
        ("query q: probability (reachable x > 0)", "`reachable` is a claim about all runs"),
        ("query q: probability (eventually x > 0 almost surely)", "`almost surely` is a claim"),
        ("query q: expected return", "needs a reward"),
        ("lemma p: probability (always x > 0) >= 0.5", "a lemma holds in every run"),
        ("property p: probability (always x > 0) == 0.5", "cannot be compared with `==`"),
        ("property p: probability (always x > 0) >= 99", "must be from 0 to 1"),
        ("property p: probability (always x > 0) >= 1/pi", "must be rational"),
        ("property p: probability (always x > 0) >= load", "constant"),
        ("property p: probability (always x > 0)", "a `probability` is not allowed here"),
        ("property p: probability (terminates)", "expected a comparison"),
        ("property p: 0.5 <= probability (always x > 0)", "a `probability` is not allowed here"),
        ("property p: probability (terminates) > 0\nquery p: maximum x", "already declared"),
        (
            "property p: probability (terminates) > 0\nquery q: largest mass in [1, 2] for p",
            "`p` bounds a probability",
        ),
        ('simulator "torcs"\nquery q: probability (always x > 0)', "with a simulator"),
    ],
)
def test_invalid_probability_has_a_located_error(text, message):
    with pytest.raises(InputError, match=message) as error_info:
        check_text(PLANT + text)
    assert re.search(r":[45]:\d+: error", str(error_info.value))
