"""The findings and the advice that explain an `unknown`."""

import math
import time

import pytest

from progverify.check.verdicts import Verdict
from progverify.prove.diagnosis_text import format_diagnosis
from progverify.prove.findings import (
    Advice,
    AdviceKind,
    Diagnosis,
    NearestApproach,
    PrecisionLoss,
    ProvedFraction,
    SafeSteps,
    SimulatedRuns,
    UnboundedStates,
    UndecidedGuard,
    WeakerProperty,
)
from progverify.prove.plant.diagnosis import decide_and_diagnose, iter_advice
from progverify.prove.plant.portfolio import PlantPortfolio
from progverify.prove.plant.precision_loss import iter_precision_findings
from progverify.prove.plant.run_search import RunSearch
from progverify.prove.plant.weaker_bounds import iter_weaker_properties, loosen_property
from progverify.syntax.statement_printer import format_property
from tests.check.plant.plants import create_checker

RAMP = "param limit = 20\nstate x in [0, 1]\nstep { x' = x + 1 }"
SINGLE_START = "state x = 0\nstep { x' = sin(x) + 1 }"
# Runs keep |v| <= 1, but the relaxed guard forgets which way it pushes.
RELAY = """
state x = 0
state v in [-1, 1]
action u
step { v' = v + 0.1*u; x' = 0.5*x + 0.01*v }
policy { u = if sin(40*v)^2 + cos(40*v)^2 > 0.5 then -v else 9 }
"""


def list_advice(plant, claim, *findings):
    checker = create_checker(plant, claim)
    return list(iter_advice(Diagnosis(True, findings=findings), checker.obligation, checker.prop))


@pytest.mark.parametrize(
    ("plant", "claim", "expected"),
    [
        (RAMP, "always x <= limit", ["SMALLER_START", "STEP_BOUND", "QUERY"]),
        (RAMP, "always x <= limit for 9 steps", ["SMALLER_START", "QUERY"]),
        (SINGLE_START, "always t >= 5 implies x <= 2", ["STEP_BOUND"]),
        (SINGLE_START, "eventually x > 1", []),
        (RAMP, "reachable x > 5", []),
        ("input x in [0, 1]", "always sin(x) <= 1", ["NARROWER_INPUTS"]),
    ],
)
def test_advice_omits_what_does_not_apply(plant, claim, expected):
    assert [advice.kind.name for advice in list_advice(plant, claim)] == expected


def test_advice_for_unbounded_state_omits_smaller_start():
    advice = list_advice(RAMP, "always x >= 0", UnboundedStates(("x",)))
    assert advice == [Advice(AdviceKind.CLIPPED_SENSOR), Advice(AdviceKind.STEP_BOUND, "N")]


def test_advice_names_safe_step_and_imprecise_state():
    findings = SafeSteps(37), PrecisionLoss("v", 38, (-9.0, 9.0), None)
    assert list_advice(RELAY, "always x >= -1", *findings)[1:] == [
        Advice(AdviceKind.LEMMA, "v"),
        Advice(AdviceKind.STEP_BOUND, "37"),
        Advice(AdviceKind.QUERY, "minimum x"),
    ]


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("always x <= limit for 5 steps", "always x <= 25 for 5 steps"),
        ("always t >= 4 implies -2 < x < 0.1", "always t >= 4 implies -2.5 < x < 0.125"),
        ("always x > 0 and 8 >= x", "always x > -0.25 and 10 >= x"),
        ("eventually x >= 4 within 3 steps", "eventually x >= 3 within 3 steps"),
        ("eventually always x >= 4 within 3 steps", "eventually always x >= 3 within 3 steps"),
        ("always not x > 4", None),
        ("always x <= t + 1", None),
    ],
)
def test_loosen_property_moves_only_required_constant_bounds(claim, expected):
    checker = create_checker(RAMP, claim)
    weaker = loosen_property(checker.obligation.system, checker.prop, 0.25)
    assert (weaker and format_property(weaker.syntax)) == expected


def test_weaker_properties_end_at_tightest_proved_bound():
    def decide(problem, _):
        limit = problem.properties[0].hold.operands[1].value
        return Verdict.PROVED if limit >= 21.5 else Verdict.UNKNOWN

    checker = create_checker(RAMP, "always x <= limit")
    *_, last = iter_weaker_properties(checker.obligation.system, checker.prop, math.inf, decide)
    assert last == WeakerProperty("always x <= 22")


def test_run_search_locates_nearest_comparison_and_step():
    checker = create_checker(RAMP, "always x >= -30 and abs(x - 7.25) >= -1 and x < 40 for 9 steps")
    search = RunSearch(checker.obligation, checker.prop, 0, is_interpreted=True)
    for _ in range(40):
        assert search.run_batch() is None
    nearest = search.summarize_runs().nearest
    assert (nearest.comparison, nearest.step, nearest.right) == ("abs(x - 7.25) >= -1", 7, -1)
    assert nearest.left == pytest.approx(0, abs=0.01)


def test_precision_findings_name_state_and_guard():
    obligation = create_checker(RELAY, "always abs(x) <= 0.1").obligation
    *_, safe_steps, loss, guard = iter_precision_findings(obligation, 0)
    assert (loss.state, loss.step) == ("v", safe_steps.last_step + 1)
    assert loss.bounds[1] > 1 >= loss.sampled_bounds[1]
    assert guard.text == "sin(40*v)^2 + cos(40*v)^2 > 0.5"


def test_format_diagnosis_renders_findings_in_place_of_notes():
    findings = (
        UndecidedGuard("u", True, 3, 39),
        SimulatedRuns(1_200, 512, NearestApproach("x <= 1", 12, 0.97, 1.0)),
        SafeSteps(5),
        SafeSteps(37),
        ProvedFraction(0.99999, False),
    )
    advice = Advice(AdviceKind.MORE_MARGIN), Advice(AdviceKind.LEMMA, "v")
    diagnosis = Diagnosis(False, None, findings, (("induction", "failed"),), (), advice)
    assert format_diagnosis(diagnosis).split(". ") == [
        "every proof method gave up",
        "No run fails at steps 0 to 37",
        "No run fails from 99.9% of the starts",
        "1,200 simulated runs of up to 512 steps gave no counterexample;"
        " the nearest meets `x <= 1` by 0.03 (0.97 against 1) at step 12",
        "Unsplit reach sets straddle a limit of `u` at 3 of the first 39 steps",
        "Try more margin in the property or a `lemma` that bounds `v`",
    ]


@pytest.mark.slow
def test_unknown_reports_weaker_bound_that_is_proved():
    checker = create_checker("input x in [0, 1]", "always sin(x)^2 + cos(x)^2 <= 1")
    portfolio = PlantPortfolio(checker.obligation.system.problem, 20.0, 0, None)
    decision = decide_and_diagnose(portfolio, checker.prop, time.monotonic())
    assert decision.judgement.verdict is Verdict.UNKNOWN
    assert "The weaker `always sin(x)^2 + cos(x)^2 <= " in decision.judgement.explanation
