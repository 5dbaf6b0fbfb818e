"""Queries through `verify`: their intervals, their certificates, and how they are shown."""

import json
import math
from xml.etree import ElementTree

import pytest

import progverify
from progverify import Certificate, InputError
from progverify.render.bounds import format_bounds
from progverify.render.text import format_plain_text

# x tends to 2 * gain from below.
LAG = "param gain = 1\nstate x = 0\ninput w in [-1, 1]\nstep { x' = 0.5*x + gain*w }\n"
SAFE = "property safe: always x <= 5 for 30 steps\n"
COUNTDOWN = "state n: int in [0, 13]\nstep { n' = n - 1 }\ndone when n <= 0\n"
CORRIDOR = """use karel
param length = 6
param height = 3
param width = length + 2
grid wall[r, c] = on_border(r, c)
start { row = 1  choose col in 1..length  facing = east }
solved when col == length
policy { DEF run m( WHILE c( frontIsClear c) w( move w) m) }
"""


def answer_query(spec, question, **settings):
    spec = progverify.parse_spec(f"{spec}\nquery q: {question}")
    (result,) = progverify.verify(spec, properties=["q"], **settings)
    return result


@pytest.fixture(scope="module")
def peak():
    return answer_query(LAG, "maximum abs(x) / 3")


def test_maximum_encloses_supremum_within_tolerance(peak):
    assert peak and peak.is_within_tolerance and peak.kind == "proved"
    assert peak.lower < 2 / 3 < peak.upper <= 1.01 * peak.lower
    assert abs(peak.example.steps[-1]["x"]) / 3 >= peak.lower


def test_certificate_states_bound_and_holds(peak):
    certificate = Certificate.from_json(peak.certificate.to_json())
    assert certificate.claim == f"always abs(x) / 3 <= {peak.upper}"
    assert certificate.subject.files[1:] == peak.subject.files
    assert progverify.recheck(certificate)


def test_certificate_with_lowered_bound_is_rejected(peak):
    """The hash is updated too, so that only the evidence is wrong."""
    text = peak.certificate.to_json().replace(f"<= {peak.upper}", "<= 0.66")
    spec = progverify.parse_spec(
        f"{LAG}query q: maximum abs(x) / 3\nproperty q_upper: always abs(x) / 3 <= 0.66"
    )
    (refuted,) = progverify.verify(spec, properties=["q_upper"])
    text = text.replace(peak.certificate.subject.sha256, refuted.subject.sha256)
    outcome = progverify.recheck(Certificate.from_json(text))
    assert outcome.verdict == "rejected" and "SHA-256" not in outcome.reason


@pytest.mark.parametrize(
    ("spec", "question", "expected"),
    [
        (LAG, "minimum x - 1 for 3 steps", -2.75),
        (LAG, "minimum abs(x)", 0),
        (LAG + "done when t == 2", "maximum x", 1.5),
        # The steps are at x = 0 and at about x = 0.14.
        ("state x = 0\nstate v = 1\nflow 3 { der(x) = v  der(v) = -x }", "maximum x for 1 step", 1),
    ],
    ids=["bounded", "zero", "done", "between steps"],
)
def test_extremum_encloses_known_answer(spec, question, expected):
    result = answer_query(spec, question, tolerance=0.05)
    assert result.lower <= expected <= result.upper
    assert result.upper - result.lower <= max(0.05 * abs(expected), 1e-5)


@pytest.mark.parametrize(
    ("spec", "question", "expected"),
    [
        (COUNTDOWN, "maximum 2*n", 26),
        (COUNTDOWN, "maximum steps until n == 0", 13),
        (CORRIDOR, "maximum steps until solved", 5),
        (CORRIDOR, "minimum col - 3", -2),
    ],
)
def test_integer_query_is_exact(spec, question, expected):
    result = answer_query(spec, question)
    assert (result.lower, result.upper) == (expected, expected) and isinstance(result.lower, int)
    assert progverify.recheck(result.certificate)


def test_largest_is_proved_to_lower_and_refuted_at_upper():
    result = answer_query(LAG + SAFE, "largest gain in [1, 4] for safe", tolerance=0.1)
    assert result.lower <= 2.5 < result.upper <= 1.1 * result.lower
    assert result.example.params["gain"] == result.upper
    assert result.certificate.subject.params == (("gain", f"[1, {result.lower}]"),)
    assert progverify.recheck(result.certificate)


def test_largest_integer_is_one_below_refuted_value():
    spec = CORRIDOR + "property quick: eventually solved within 6 steps"
    result = answer_query(spec, "largest length in [2, 12] for quick")
    assert (result.lower, result.upper) == (7, 8) and result.is_within_tolerance


def test_largest_is_end_of_range_if_property_always_holds():
    result = answer_query(LAG + SAFE, "largest gain in [1, 2] for safe")
    assert (result.lower, result.upper, result.example) == (2, 2, None)
    assert "whole value" not in result.scope


@pytest.mark.parametrize(
    ("spec", "question", "reason"),
    [
        (LAG + SAFE, "largest gain in [3, 4] for safe", "fails already at gain = 3"),
        (LAG, "maximum 1 / x", "division by zero at step 0, in <spec>:6:"),
        (COUNTDOWN, "maximum steps until n == 5", "the run ends"),
        (CORRIDOR, "maximum steps until col == 0", "short of the goal"),
    ],
)
def test_query_without_answer_is_refuted(spec, question, reason):
    result = answer_query(spec, question)
    assert result.verdict == "refuted" and reason in result.scope
    assert not result and result.counterexample and not result.certificate


def test_unbounded_maximum_is_unknown_with_null_upper():
    result = answer_query("state x = 1\nstep { x' = x + 1 }", "maximum x", timeout=0.5)
    assert not result and result.verdict == "unknown" and result.upper == math.inf
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["upper"] is None


@pytest.mark.parametrize(
    ("spec", "question", "settings", "message"),
    [
        (LAG, "maximum x", {"tolerance": 5}, "between 0 and 1"),
        (LAG, "maximum x", {"tolerance": math.nan}, "between 0 and 1"),
        (LAG + "property p: reachable x > 1", "largest gain in [1, 2] for p", {}, "some run"),
        (
            CORRIDOR + "property p: terminates",
            "largest length in [1.5, 3] for p",
            {},
            "`length` is an int",
        ),
    ],
)
def test_invalid_query_raises_input_error(spec, question, settings, message):
    with pytest.raises(InputError, match=message):
        answer_query(spec, question, **settings)


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (1 / 3, 2 / 3, ("0.333333", "0.666667")),
        (-2 / 3, -1 / 3, ("-0.666667", "-0.333333")),
        (0.1, 0.1, ("0.1", "0.1")),
        (1.00000001, 1.00000002, ("1.00000001", "1.00000002")),
        (-math.inf, 12, ("-inf", "12")),
    ],
)
def test_bounds_are_rounded_outwards(lower, upper, expected):
    assert format_bounds(lower, upper) == expected


def test_reports_show_interval(peak, tmp_path):
    interval = f"in [{peak.lower}, {peak.upper}]"
    progverify.write_report([peak], tmp_path / "report.html")
    progverify.write_junit([peak], tmp_path / "junit.xml")
    assert interval in format_plain_text(peak)
    assert interval in (tmp_path / "report.html").read_text()
    assert interval in ElementTree.parse(tmp_path / "junit.xml").find(".//system-out").text


def test_command_writes_json_and_removes_outdated_certificate(command, tmp_path):
    arguments = "verify", "a.spec", "--json", "--certificate", "proofs"
    queries = "query top: maximum steps until solved\nquery size: largest length in 2..3 for p"
    text = f"{CORRIDOR}property p: eventually solved\n{queries}"
    process = command(*arguments, "--tolerance", 0.5, files={"a.spec": text})
    _, top, size = map(json.loads, process.stdout.splitlines())
    assert process.returncode == 0 and "property" not in top and size["lower"] == 3
    assert [top[key] for key in ("query", "lower", "upper", "kind")] == ["top", 5, 5, "proved"]
    assert {path.stem for path in (tmp_path / "proofs").iterdir()} == {"a-p", "a-top", "a-size"}
    process = command(*arguments, files={"a.spec": text.replace("w( move w)", "w( turnLeft w)")})
    assert process.returncode == 1 and not list((tmp_path / "proofs").iterdir())


def test_certificate_of_spec_with_use_and_overrides_holds():
    spec = progverify.parse_spec(f"{CORRIDOR}query q: maximum col\nproperty q_upper: terminates")
    (result,) = progverify.verify(spec, params={"length": 3}, properties=["q"])
    assert (result.upper, result.certificate.property) == (3, "q_upper_")
    assert progverify.recheck(result.certificate).params == {"length": "3"}


def test_recheck_rejects_the_missing_certificate_of_an_unproved_result():
    with pytest.raises(progverify.InputError, match="only a proved result has a certificate"):
        progverify.recheck(None)
