import json
import math
from xml.etree import ElementTree

import pytest

import progverify
from progverify.api.confidence import build_interval_fields
from progverify.check.obligations import build_unknown_judgement
from progverify.cli.common import compute_exit_status
from progverify.cli.verdict_files import VerdictFiles
from progverify.loading import resolve_policy
from progverify.prove.findings import Diagnosis
from progverify.prove.probabilities.uniform_runs import add_uniform_runs
from progverify.prove.scheduler import Decision
from progverify.render.text import format_plain_text
from progverify.typecheck.dispatch import build_problem

COIN = """\
input coin: bool
reward if coin then 1 else 0
horizon 3
"""
# The sum of three inputs has the Irwin-Hall distribution: it exceeds 2 with probability 1/6.
SUM = """\
state x = 0
input w in [0, 1]
step { x' = x + w }
horizon 3
"""
# With this timeout the plant is interpreted, so that a test compiles nothing.
TIMEOUT = 4


def verify_text(text, **settings):
    return progverify.verify(progverify.parse_spec(text), timeout=TIMEOUT, **settings)


def test_finite_model_gives_proved_results_with_certificates():
    claims = """\
query heads: probability (eventually coin within 1 steps)
property often: probability (eventually coin within 1 steps) > 0.7
property rare: probability (eventually coin within 1 steps) < 0.7
query gain: expected return
"""
    often, rare, heads, gain = verify_text(COIN + claims, confidence=0.999)
    assert [result.verdict for result in (often, rare, heads)] == ["proved", "refuted", "proved"]
    assert heads.lower <= 0.75 <= heads.upper and heads.upper - heads.lower < 1e-9
    assert gain.lower <= 1.5 <= gain.upper and gain.is_within_tolerance
    assert rare.lower <= 0.75 <= rare.upper and rare.counterexample and not rare.certificate
    assert {"kind": "proved", "query": "heads"}.items() <= heads.as_dict().items()
    assert "confidence" not in heads.as_dict()
    assert progverify.recheck(heads.certificate)


def test_statistical_query_is_unknown_without_confidence():
    (result,) = verify_text(SUM + "query q: probability (x > 2 at step 3)", tolerance=0.1)
    assert (result.verdict, result.kind, result.confidence) == ("unknown", "statistical", 0.99)
    assert result.lower < 1 / 6 < result.upper <= 1.1 * result.lower
    assert not result and result.is_within_tolerance and result.certificate is None
    assert "with 99% confidence" in format_plain_text(result)


@pytest.mark.parametrize(
    "bound, confidence, expected_verdict",
    [
        ("<= 0.2", None, "unknown"),
        ("<= 0.2", 0.999, "likely"),
        ("> 0.1", 0.999, "likely"),
        (">= 0.2", 0.999, "unknown"),
    ],
)
def test_statistical_bound_is_never_proved_or_refuted(bound, confidence, expected_verdict):
    claim = f"property p: probability (x > 2 at step 3) {bound}"
    (result,) = verify_text(SUM + claim, confidence=confidence)
    assert result.verdict == expected_verdict and result.lower < 1 / 6 < result.upper
    assert bool(result) == (expected_verdict == "likely")
    assert compute_exit_status([result.verdict]) == (0 if result else 3)
    assert result.certificate is None and result.counterexample is None


@pytest.mark.parametrize("premise, expected_verdict", [("t > 90", "unknown"), ("t > 2", "likely")])
def test_likely_requires_a_run_that_reaches_the_premise(premise, expected_verdict, monkeypatch):
    monkeypatch.setattr("progverify.prove.probabilities.statistical._MAX_TRIGGER_RUNS", 1_000)
    claim = f"property p: probability (always ({premise} implies x > 0) for 99 steps) >= 0.9"
    (result,) = verify_text(f"{SUM}done when x > 3\n{claim}", confidence=0.99)
    assert result.verdict == expected_verdict and result.lower >= 0.9
    assert ("vacuously" in result.scope) == (expected_verdict == "unknown")


@pytest.mark.parametrize(
    "claim, expected_verdict",
    [
        ("(always x < 9 for 3 steps) >= 0.9", "unknown"),
        ("(eventually x >= 9 within 3 steps) <= 0.1", "likely"),
    ],
)
def test_invariant_between_steps_of_a_flow_is_never_likely(claim, expected_verdict):
    text = "state x = 0\ninput w in [0, 1]\nflow 1 { der(x) = w }\n"
    (result,) = verify_text(f"{text}property p: probability {claim}", confidence=0.99)
    assert result.verdict == expected_verdict
    assert (result.assumption is not None) == (expected_verdict == "unknown")


@pytest.mark.parametrize(
    "max_difference, expected_verdict", [(0.001, "likely"), (0, "unknown")], ids=["rare", "never"]
)
def test_interval_contains_probability_if_assumption_rejects_most_inputs(
    max_difference, expected_verdict, monkeypatch
):
    monkeypatch.setattr("progverify.prove.probabilities.estimation._MAX_CUTOFF", 0)
    text = f"input a in [0, 1]\ninput b in [0, 1]\nassume abs(a - b) <= {max_difference}\n"
    claim = "property p: probability (a > 0.5 at step 0) >= 0.2"
    (result,) = verify_text(text + claim, confidence=0.999)
    assert result.lower < 0.5 < result.upper
    assert result.verdict == expected_verdict


def test_start_is_not_resampled_if_assumption_rejects_most_inputs(monkeypatch):
    monkeypatch.setattr("progverify.prove.probabilities.estimation._MAX_CUTOFF", 0)
    text = """
        param s in 0..2
        input a in [0, 1]
        input b in [0, 1]
        assume initially s < 2
        assume s == 0 or abs(a - 0.3) + abs(b - 0.6) <= 1e-4
        property p: probability (s == 1 at step 0) <= 0.9
    """
    (result,) = verify_text(text, confidence=0.99)
    assert result.verdict == "likely" and result.upper > 0.5


def test_sampled_fault_in_done_at_horizon_refutes_expected_return():
    text = "state x = 0\ninput w in [0, 1]\nstep { x' = x + w }\nreward x\nhorizon 3\n"
    (result,) = verify_text(text + "done when 1/(3 - t) > 5\nquery q: expected return")
    assert result.verdict == "refuted"


def test_bound_on_expected_return_is_reported_as_a_query():
    with pytest.raises(progverify.InputError, match="`expected return` is a query"):
        progverify.parse_spec("property p: expected return >= 1")


def test_overflow_of_a_state_does_not_make_an_upper_bound_likely():
    # In exact arithmetic the event has probability 1.
    text = "state x = 1\ninput w in [0, 1]\nstep { x' = 1e200*x + w }\n"
    claim = "property p: probability (x > 0 at step 3) <= 0.1"
    (result,) = verify_text(text + claim, confidence=0.99)
    assert result.verdict == "unknown" and "fault" in result.assumption


def test_bound_is_likely_if_it_is_met_whatever_the_outcome_of_faulted_runs():
    text = "state x = 1\ninput w in [0, 1]\nstep { x' = if w < 0.1 then 1e200*x else x + w }\n"
    claim = "property p: probability (x > 0 at step 9) >= 0.5"
    (result,) = verify_text(text + claim, confidence=0.9999999999999)
    assert (result.verdict, result.upper, result.assumption) == ("likely", 1, None)
    assert "with 99.99999999999% confidence" in format_plain_text(result)


def test_plant_with_no_reward_has_a_point_return_interval():
    problem = build_problem(progverify.parse_spec(SUM), None)
    fields = {"mean_return": 0.0, "std_return": 0.0}
    assert build_interval_fields(problem, fields, (0, 0), 100, 0.95)["return_interval"] == (0, 0)


def test_expected_return_is_likely_only_with_bounded_returns():
    query = "query gain: expected return"
    (bounded,) = verify_text(f"{SUM}reward w\n{query}", confidence=0.99, tolerance=0.05)
    assert bounded.verdict == "likely" and bounded.lower < 1.5 < bounded.upper
    noise = "input n ~ normal(0.5, 1)\nreward n"
    (unbounded,) = verify_text(f"{SUM}{noise}\n{query}", confidence=0.99, tolerance=0.05)
    assert unbounded.verdict == "unknown" and unbounded.lower < 1.5 < unbounded.upper
    assert "normally distributed" in unbounded.assumption and bounded.assumption is None


def test_sampled_fault_refutes_expected_return():
    text = SUM.replace("x + w", "x + w + 0*sqrt(1.5 - x)")
    (result,) = verify_text(f"{text}reward w\nquery gain: expected return")
    assert result.verdict == "refuted" and result.counterexample.steps[-1]["x"] > 1.5
    assert result.upper == math.inf and result.as_dict()["upper"] is None


def test_fault_in_reward_leaves_no_return_and_violates_no_event():
    queries = "query gain: expected return\nquery q: probability (always x < 4 for 3 steps)"
    gain, event = verify_text(f"{SUM}reward sqrt(1 - x)\n{queries}", confidence=0.99)
    assert not gain and "have no return" in gain.scope
    assert event.passed_runs == event.runs


def test_reports_show_likely_as_passing(tmp_path):
    claims = "property p: probability (x > 2 at step 3) < 0.3\nquery q: expected return\nreward w"
    results = progverify.assert_proved(
        progverify.parse_spec(SUM + claims), confidence=0.999, tolerance=0.1, timeout=TIMEOUT
    )
    progverify.write_junit(results, tmp_path / "report.xml")
    suite = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    assert suite.get("failures") == "0" and "likely" in suite.find("testcase/system-out").text
    progverify.write_report(results, tmp_path / "report.html")
    for page in ((tmp_path / "report.html").read_text(), results._repr_html_()):
        assert ">likely<" in page and "with 99.9% confidence" in page
    progverify.write_plot(results, tmp_path / "plot.svg")
    assert "the statistical interval" in (tmp_path / "plot.svg").read_text()
    record = json.loads(json.dumps(results[0].as_dict()))
    assert {"lower", "upper", "kind", "confidence", "runs", "passed_runs"} <= record.keys()


def test_certificate_of_probabilistic_query_is_removed_when_out_of_date(tmp_path):
    path, directory = tmp_path / "a.spec", tmp_path / "certificates"
    query = "query first_heads: probability (x > 2 at step 3)"
    for text, expected_count in ((SUM.replace(" in [0, 1]", ": int in [0, 1]"), 1), (SUM, 0)):
        path.write_text(text + query)
        spec = progverify.load_spec(path)
        (result,) = progverify.verify(spec, tolerance=0.5, timeout=TIMEOUT)
        VerdictFiles(None, directory, [(spec, None)], None, [path]).save_result(result)
        assert len(list(directory.iterdir())) == expected_count


@pytest.mark.parametrize("confidence", [0, 1, 99.9, "0.9", math.nan])
def test_invalid_confidence_is_rejected(confidence):
    for function in (progverify.verify, progverify.run):
        with pytest.raises(progverify.InputError, match="confidence must be"):
            function("examples.servo", confidence=confidence)


def add_runs_to_unknown(text):
    spec = progverify.parse_spec(text)
    problem = build_problem(spec, resolve_policy(spec, None))
    decision = Decision(build_unknown_judgement("undecided"), "none", Diagnosis(True))
    return add_uniform_runs(problem, problem.properties[0], decision, 10, 0.99, 0, 1)


def test_unknown_bounded_property_reports_uniform_runs():
    spec = progverify.parse_spec(
        "state x in [0, 1]\nstep { x' = 3.9*x*(1 - x) }\nproperty p: always x <= 1 for 200 steps"
    )
    (result,) = progverify.verify(spec, timeout=0.001, confidence=0.999)
    assert result.verdict == "unknown" and result.runs == result.passed_runs > 0
    assert 6.9 / result.runs > result.max_failure_rate / 3 > 0
    assert f"{result.runs:,} uniform runs passed, which excludes a failure rate" in result.scope


def test_failing_uniform_run_becomes_counterexample():
    judgement = add_runs_to_unknown(SUM + "property p: always x < 2.5 for 3 steps").judgement
    assert judgement.verdict == "refuted" and judgement.trace.steps[3]["x"] >= 2.5


def test_failure_only_in_float64_stays_unknown():
    text = "state x = 1\nstep { x' = x + 1e-30 }\nproperty p: x > 1 at step 1"
    judgement = add_runs_to_unknown(text).judgement
    assert judgement.verdict == "unknown" and "failed in float64" in judgement.explanation


@pytest.mark.slow
def test_failing_uniform_run_in_grid_world_ignores_draws():
    text = """\
use karel
param width in 6..9
draws [0, 0]
state n = 0
after move { choose n in 0..3 }
policy { DEF run m( move move m) }
property p: always n + width < 12 for 5 steps
"""
    judgement = add_runs_to_unknown(text).judgement
    assert judgement.verdict == "refuted" and judgement.trace.params["width"] == 9


def test_run_gives_interval_for_mean_return():
    spec = progverify.parse_spec(COIN)
    narrow, wide = (progverify.run(spec, confidence=level) for level in (0.95, 0.999))
    assert wide.return_interval[0] < narrow.return_interval[0] < 1.5 < narrow.return_interval[1]
    assert narrow.as_dict()["return_interval"] == list(narrow.return_interval)
    assert "with about 95% confidence, mean return in [" in format_plain_text(narrow)
    assert progverify.run(spec, episodes=1).return_interval is None


def test_run_gives_interval_for_solved_rate():
    score = progverify.run("karel.harvester", progverify.parse_policy("DEF run m( move m)"))
    assert score.solved_interval == pytest.approx((0, 0.0444), abs=1e-4)
