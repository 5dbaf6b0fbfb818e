"""The monitor of each temporal operator, on a run in which `n` equals the step number."""

import pytest

from progverify import parse_spec
from progverify.domains.exact import EXACT, to_exact
from progverify.model.monitor import Status, build_status_expression, compile_monitor
from progverify.reference.expressions import evaluate
from progverify.syntax.typed import CLOCK, SymbolKind
from progverify.typecheck.dispatch import build_problem

COUNTER = "state n: int = 0\nstep { n' = n + 1 }"
PENDING, SATISFIED = Status.PENDING, Status.SATISFIED
VIOLATED, RECURRING = Status.VIOLATED, Status.RECURRING
FLAGS = ("must_stop", "is_liveness", "is_safety", "constrains_every_run")


def build_counter_problem(property_text):
    return build_problem(parse_spec(f"{COUNTER}\nproperty p: {property_text}"), None)


@pytest.mark.parametrize(
    ("property_text", "expected_statuses"),
    [
        ("always n < 2", [PENDING, PENDING, VIOLATED]),
        ("always not n == 1", [PENDING, VIOLATED]),
        ("always n < 2 for 1 step", [PENDING, PENDING, SATISFIED]),
        ("always n < 1 for 1 step", [PENDING, VIOLATED]),
        ("eventually n == 2", [PENDING, PENDING, SATISFIED]),
        ("eventually n == 1 within 1 step", [PENDING, SATISFIED]),
        ("eventually n == 2 within 1 step", [PENDING, PENDING, VIOLATED]),
        ("eventually n == 1 almost surely", [PENDING, SATISFIED]),
        ("n < 1 until n == 1", [PENDING, SATISFIED]),
        ("n < 1 until n == 2", [PENDING, VIOLATED]),
        ("n < 9 until n == 1 within 0 steps", [PENDING, VIOLATED]),
        ("n >= 0 at step 1", [PENDING, SATISFIED]),
        ("n == 0 at step 1", [PENDING, VIOLATED]),
        ("always eventually n != 1", [RECURRING, PENDING, RECURRING]),
        ("reachable n == 1", [PENDING, VIOLATED]),
        ("reachable not n == 0", [PENDING, VIOLATED]),
        ("terminates", [PENDING, PENDING]),
    ],
)
def test_status_expression_on_counter_run_gives_expected_statuses(property_text, expected_statuses):
    problem = build_counter_problem(property_text)
    (counter,) = problem.get_symbols(SymbolKind.STATE)
    status = build_status_expression(compile_monitor(problem.properties[0]).list_status_cases())
    steps = range(len(expected_statuses))
    frames = [{counter: to_exact(step), CLOCK: to_exact(step)} for step in steps]
    assert [int(evaluate(status, frames, step, EXACT)) for step in steps] == expected_statuses


@pytest.mark.parametrize(
    ("property_text", "expected_flags"),
    [
        ("always n < 2", {"is_safety", "constrains_every_run"}),
        ("always n < 2 for 3 steps", {"is_safety", "constrains_every_run"}),
        ("eventually n == 2", {"must_stop", "is_liveness", "constrains_every_run"}),
        ("n < 2 until n == 2", {"must_stop", "is_liveness", "constrains_every_run"}),
        ("n == 2 at step 2", {"must_stop", "is_liveness", "constrains_every_run"}),
        ("terminates", {"must_stop", "is_liveness", "constrains_every_run"}),
        ("eventually n == 2 almost surely", {"must_stop", "is_liveness"}),
        ("always eventually n == 2", {"is_liveness", "constrains_every_run"}),
        ("reachable n == 2", set()),
    ],
)
def test_compile_monitor_for_each_operator_sets_expected_flags(property_text, expected_flags):
    monitor = compile_monitor(build_counter_problem(property_text).properties[0])
    assert {flag for flag in FLAGS if getattr(monitor, flag)} == expected_flags
