"""Halting machines, shadowed names, faults, equivalent spellings, vacuity and scopes."""

import ctypes
import itertools
import re
import subprocess
import sys

import pytest

import progverify
from progverify import Certificate, InputError, floating_point
from tests.paths import DATA_DIRECTORY

CASES = DATA_DIRECTORY / "verdicts"
EXPECTATION = re.compile(r"^property (\w+):.*# expect (\w+)", re.MULTILINE)
PLANT = "state x = 0\naction u in [-1, 1]\nstep { x' = x + u }\n"
STOPS = PLANT + "policy { mode go { u = 1 }\nstart -> go\ngo -> stop when x >= 2\ngo -> go }"
STUCK = PLANT + "policy { mode go { u = 1 }\nstart -> go when x > 5\ngo -> go }"
# Every run ends by step 3. Most cases test how a property is split into premises, which does not
# depend on the method. They use the finite plant, which needs no solver.
COUNTER = "step { x' = x + 1  y' = x }\ndone when x >= 3"
TERMINATING = f"state x in 0..1\nstate y: int = 0\n{COUNTER}"
TERMINATING_REAL = f"state x in [0, 1]\nstate y = 0\n{COUNTER}"
# No run ends.
CONVERGING = "state x in [0, 1]\nstep { x' = 0.5*x }\ndone when x >= 3"
TWO_MOVES = "use karel\npolicy { DEF run m( move move m) }"
SPINS = "use karel\npolicy { DEF run m( WHILE c( noMarkersPresent c) w( turnLeft w) m) }"


def require_verdict(result, expected):
    """The certificate of a proved property must also pass `recheck`."""
    assert result.verdict == expected, result.scope
    if expected == "proved":
        assert progverify.recheck(Certificate.from_json(result.certificate.to_json()))


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(CASES.glob("*.spec")) if "# expect" in path.read_text()],
    ids=lambda path: path.stem,
)
def test_case_gets_its_expected_verdicts(path):
    expected = dict(EXPECTATION.findall(path.read_text()))
    for result in progverify.verify(path):
        require_verdict(result, expected[result.property])


@pytest.mark.parametrize("seed", range(1, 5))
def test_reachable_with_overflowing_runs_is_proved_for_every_seed(seed):
    (result,) = progverify.verify(CASES / "reachable_depends_on_seed.spec", seed=seed)
    assert result.verdict == "proved"


@pytest.mark.parametrize(
    ("policy", "property_text", "expected"),
    [
        ("x*x", "reachable x >= 1e200", "refuted"),
        ("1 / (x - 1e20)", "reachable x == 1", "refuted"),
        ("1 / (x - 3) + x*x", "always u > 0 for 2 steps", "proved"),
        ("x*x", "always u > 0", "refuted"),
    ],
)
def test_overflow_ends_a_run_and_division_by_zero_refutes(decide, policy, property_text, expected):
    spec = f"state x = 1\naction u\nstep {{ x' = -1e10*x }}\npolicy {{ {policy} }}"
    require_verdict(decide(spec, property_text), expected)


def test_undefined_initial_value_refutes_reachable(decide):
    spec = "param m in [0, 2]\nstate x = 1 / (m - 0.75)"
    assert decide(spec, "reachable x > 0").verdict == "refuted"


@pytest.mark.parametrize(
    "spelling",
    [
        "{stopped} or {negative}",
        "{negative} or {stopped}",
        "not ({stopped}) implies {negative}",
        "not (not ({stopped}) and not ({negative}))",
        "if {negative} then true else {stopped}",
        "either({negative}, {stopped})",
        "(({stopped}) or {negative}) == true",
        "(if {stopped} then -1 else u) < 0",
    ],
)
@pytest.mark.parametrize(
    ("stopped", "expected"), [("mode == stop", "proved"), ("stuck", "refuted")]
)
def test_equivalent_goals_of_a_halted_machine_agree(decide, spelling, stopped, expected):
    goal = spelling.format(stopped=stopped, negative="1 / u < 0")
    result = decide(f"def either(a, b) = a or b\n{STOPS}", f"eventually {goal}")
    assert result.verdict == expected


@pytest.mark.parametrize(
    ("spec", "property_text", "expected"),
    [
        (STUCK, "eventually not (prev(u, 3) == 1)", "refuted"),
        (STUCK, "eventually prev(u) == 0", "refuted"),
        (STUCK, "prev(u) == prev(u) at step 0", "refuted"),
        (STUCK, "eventually prev(stuck or u > 0)", "proved"),
        (STOPS, "prev(u) == 1 and mode == stop at step 2", "proved"),
        (STOPS, "eventually not (u == 1)", "refuted"),
        (STOPS, "reachable not (0.5 < u < 2)", "refuted"),
        (STOPS, "u == 0 at step 2", "refuted"),
        (STOPS + "def f(a, b) = b", "f(1 / (x - 2), mode == stop or u < 0) at step 2", "refuted"),
        (
            STOPS,
            "PID(if mode == stop or u > 0 then 1 else 0, 0, 0, 1, 0) > -2 at step 2",
            "refuted",
        ),
    ],
)
def test_halted_machine_has_no_action_to_read(decide, spec, property_text, expected):
    assert decide(spec, property_text).verdict == expected


@pytest.mark.parametrize(
    ("name", "spelling"), [("markerPresent", "MARKERPRESENT"), ("noMarkerPresent",) * 2]
)
@pytest.mark.parametrize("declared_value", [None, "true", "false"])
def test_declared_perception_takes_precedence_over_alias(decide, name, spelling, declared_value):
    declaration = f"perception {name} = {declared_value}" if declared_value else ""
    moves = declared_value == "true" if declared_value else name == "noMarkerPresent"
    program = f"DEF run m( IF c( {spelling} c) i( move i) m)"
    spec = f"use karel\n{declaration}\npolicy {{ {program} }}"
    require_verdict(decide(spec, "always col == 1"), "refuted" if moves else "proved")
    scores = progverify.run_many(progverify.parse_spec(spec), [progverify.parse_policy(program)])
    assert scores.mean_steps[0] == moves


@pytest.mark.parametrize(
    ("spec_functions", "policy", "value"),
    [
        ("def g(a) = 1", "def f(a) = g(a)\ndef g(a) = 2\nu = f(0) + 10*g(0)", 21),
        ("", "def f(a) = obsX(a)\ndef obsX(a) = 2\nu = f(0) + 10*obsX(0)", 25),
    ],
)
def test_later_def_does_not_capture_an_earlier_call(decide, spec_functions, policy, value):
    spec = f"state x = 5\naction u\n{spec_functions}\npolicy {{ {policy} }}"
    require_verdict(decide(spec, f"always u == {value}"), "proved")


@pytest.mark.parametrize(
    "property_text",
    [
        "eventually col == 2",
        "eventually col == 2 within 1 steps",
        "col == 2 at step 1",
        "always col < 3 for 0 steps",
        "reachable col == 2",
    ],
)
@pytest.mark.parametrize("sizes", ["", "param width in 5.."])
def test_choice_without_outcome_after_the_goal_is_an_error(decide, property_text, sizes):
    program = "policy { DEF run m( move turnLeft hop m) }"
    spec = f"use karel\n{sizes}\naction hop {{ choose k in 1..0 }}\n{program}"
    with pytest.raises(InputError, match="nothing to choose from"):
        decide(spec, property_text)


@pytest.mark.parametrize(
    ("spec", "property_text"),
    [
        (TERMINATING_REAL, "always t >= 9 implies y < 0"),
        (TERMINATING, "always y < 0 or t < 9"),
        (TERMINATING, "always not (x > 9 and y > 0)"),
        (TERMINATING, "always y <= 0 or x <= 9"),
        (TERMINATING, "always prev((t >= 9 and y >= 0) == false)"),
        (TWO_MOVES, "always all(r, c: t >= 9 implies markers[r, c] > 0)"),
        (TWO_MOVES, "always (t >= 9 or bumped) implies solved"),
        (TERMINATING, "always x < 4 and (if t < 9 then true else y < 0)"),
        (TERMINATING, "always y <= (if t < 9 then 3 else 0) for 20 steps"),
        (TERMINATING_REAL, "always eventually x < 0"),
        (TWO_MOVES, "always t >= 9 implies bumped"),
        (TWO_MOVES, "always eventually bumped"),
        (f"{STOPS}\ndone when x >= 1", "always t >= 9 implies x < 0"),
        (TERMINATING, "always prev(t >= 3 implies y < 0)"),
        (TERMINATING, "always prev(t >= 2 implies y < 0, 2)"),
        (TERMINATING, "always t >= 1 implies prev(t >= 9 implies y < 0)"),
        (TERMINATING, "always y <= prev(if t < 3 then 3 else 0)"),
        (TERMINATING, "always true == (t >= 9 implies y < 0)"),
        (TERMINATING, "always (x < 4) == (t >= 9 implies y < 0)"),
        (TWO_MOVES, "always prev(t >= 2 implies bumped)"),
        (TWO_MOVES, "always prev(t, 2) >= 1 implies bumped"),
        (TWO_MOVES, "always prev(t >= 9) implies bumped"),
        (TERMINATING, "always t >= 9 implies prev(if y > 0 then false else true)"),
        (TERMINATING, "always (t >= 9 and y > 0) implies false"),
        (TWO_MOVES, "always t >= 9 implies prev(col == 3 implies false)"),
        (TWO_MOVES, "always all(r, c: t >= 9 + r implies markers[r, c] > 0)"),
        (TWO_MOVES, "always all(r, c: (t >= 9 or r > 50) implies markers[r, c] > 0)"),
        (TWO_MOVES, "always any(r, c: t >= 9 implies markers[r, c] > 0)"),
        (TWO_MOVES, "always count(r, c: t >= 9 and markers[r, c] == 0) == 0"),
    ],
)
def test_property_that_holds_only_because_runs_end_is_unknown(
    decide, monkeypatch, spec, property_text
):
    if spec == TERMINATING:
        # Explicit-state checking and falsification remain.
        monkeypatch.setattr("progverify.prove.plant.portfolio.schedule_methods", lambda _: [])
    result = decide(spec, property_text)
    assert result.verdict == "unknown"
    assert "because every run ends before it applies" in result.scope


@pytest.mark.parametrize(
    ("spec", "property_text"),
    [
        (TERMINATING_REAL, "always t >= 2 implies y < 3"),
        (TERMINATING, "always x >= 3 implies t <= 3"),
        (TERMINATING, "always x < y implies y > 9"),
        (TERMINATING_REAL.replace("in [0, 1]", "= 0"), "always x == 0 or 1 / x > 0"),
        (TERMINATING_REAL, "always eventually x >= 3"),
        (CONVERGING, "always t >= 9 implies x < 0.1 for 20 steps"),
        (CONVERGING, "always eventually x < 0.1"),
        (TWO_MOVES, "always t >= 2 implies col == 3"),
        (TWO_MOVES, "always col == 3 implies t <= 2"),
        (TWO_MOVES, "always eventually col == 3"),
        (TERMINATING, "always prev(t >= 2 implies y < 2)"),
        (TERMINATING, "always (y < 9) == (t == 0 or 100 / t < 200) for 3 steps"),
        (f"{TWO_MOVES}\ndef f(p) = prev(p and p)", f"always {'f(' * 14}col >= 1{')' * 14}"),
        (TWO_MOVES, "always prev(t >= 1 implies col == 2)"),
        (TWO_MOVES, "always prev(t) >= 1 and prev(col) == 2 implies col == 3"),
        (TWO_MOVES, "always all(r, c: t >= 2 + r implies markers[r, c] == 0)"),
        (TWO_MOVES, "always count(r, c: t >= 2 and markers[r, c] > 0) == 0"),
        (SPINS, "always eventually facing == west"),
    ],
)
def test_property_that_applies_to_some_run_is_proved(decide, spec, property_text):
    require_verdict(decide(spec, property_text), "proved")


@pytest.mark.parametrize(
    ("property_text", "message"),
    [
        (f"always {'f(' * 30}t >= 0{')' * 30}", "operations"),
        ("always prev(prev(t >= 0, 600), 600)", "delayed by more than"),
    ],
)
@pytest.mark.slow
def test_grid_history_of_the_clock_past_a_limit_is_an_error(decide, property_text, message):
    with pytest.raises(InputError, match=message):
        decide(f"{TWO_MOVES}\ndef f(p) = prev(p and p)", property_text)


def test_synthesis_does_not_certify_by_a_vacuous_property():
    spec = "state x = 0\naction u in [1, 2]\nstep { x' = x + u }\ndone when x >= 3\nreward 1"
    spec = progverify.parse_spec(f"{spec}\nproperty p: always t >= 9 implies x < 0")
    result = progverify.synthesize(spec, timeout=4)
    assert not result.certified
    assert result.verdicts == {"p": "unknown"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            (CASES / "scope_hides_param_assumption.spec").read_text(),
            "every step, every allowed value of `p` from 0 to 2; assuming `p <= 1`",
        ),
        (
            f"{TWO_MOVES}\nparam width in 5..9\nassume width != 6\nproperty p: terminates",
            "every run, every world and draw, every allowed `width` from 5 to 9,"
            " with `height` = 8; assuming `width != 6`",
        ),
    ],
)
def test_scope_names_assumptions_and_sizes(spec, expected):
    (result,) = progverify.verify(progverify.parse_spec(spec))
    assert result.scope == progverify.recheck(result.certificate).scope == expected


def test_flushing_subnormals_does_not_change_a_verdict():
    script = """
import torch, progverify
from progverify.floating_point import SMALLEST_SUBNORMAL
assert torch.set_flush_denormal(True)
spec = "input x in [1e-160, 2e-160]\\naction u\\npolicy { u = x*x*1e300 }\\n"
spec += "property a: always u <= 1e-25\\nproperty b: always x*x >= 1e-321"
refuted, proved = progverify.verify(progverify.parse_spec(spec))
assert (refuted.verdict, proved.verdict) == ("refuted", "proved")
assert "1e-321" in proved.claim and progverify.recheck(proved.certificate)
zero = progverify.parse_spec("param a = 0\\nproperty p: always a == 0")
assert progverify.verify(zero, params={"a": SMALLEST_SUBNORMAL})[0].verdict == "refuted"
assert torch.tensor(5e-324, dtype=torch.float64) == 0, "the caller's mode is restored"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_directed_rounding_is_detected_and_replaced():
    libc = ctypes.CDLL(None)
    # The constants of the directed modes differ by processor, and fesetround rejects invalid ones.
    detected = []
    for shift, bits in itertools.product((10, 22), (1, 2, 3)):
        if libc.fesetround(bits << shift) == 0:
            try:
                with floating_point.use_default_mode():
                    is_default_inside = floating_point.is_default_mode()
                detected.append(is_default_inside and not floating_point.is_default_mode())
            finally:
                libc.fesetround(0)
    assert detected == [True] * 3
