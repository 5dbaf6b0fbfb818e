import json
import time
from fractions import Fraction

import pytest

import progverify
from progverify import Certificate
from progverify.api.evidence_records import build_certificate
from progverify.check.certificates.subject import build_subject, compute_sha256
from progverify.check.verdicts import Verdict
from progverify.loading import resolve_policy
from progverify.prove.probabilities import exact
from progverify.prove.probabilities.scoring import compute_exact_score
from progverify.typecheck.dispatch import build_problem

# A gambler with 2 coins bets one at each step, and stops with 0 or with `goal`.
GAMBLER_WORLD = """\
use karel
param goal = 4
state coins = 2
state draw = 0
after action {
  choose draw in 0..1
  coins = coins + 2*draw - 1
  reward 1
}
done when coins == 0 or coins == goal
policy { DEF run m( WHILE c( noMarkersPresent c) w( turnLeft w) m) }
"""
GAMBLER_PLANT = """\
param goal: int = 4
state coins: int = 2
input draw: int in [0, 1]
step { coins' = coins + 2*draw - 1 }
reward 1
done when coins == 0 or coins == goal
"""
both_families = pytest.mark.parametrize(
    "gambler", [GAMBLER_WORLD, GAMBLER_PLANT], ids=["grid", "plant"]
)


def load_claim(text):
    spec = progverify.parse_spec(text)
    policy = resolve_policy(spec, None)
    problem = build_problem(spec, policy)
    (claim,) = (*problem.queries, *problem.probability_bounds)
    return build_subject(spec, policy), problem, claim


def decide_claim(text, max_states=100_000):
    _, problem, claim = load_claim(text)
    return exact.decide_in_process(problem, claim, max_states).judgement


def certify_claim(text):
    subject, problem, claim = load_claim(text)
    return json.loads(build_certificate(subject, problem, claim, decide_claim(text)).to_json())


def recheck_record(record, **settings):
    return progverify.recheck(Certificate.from_json(json.dumps(record)), **settings)


@both_families
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("query q: probability (eventually coins == 4)", "1/2"),
        ("query q: probability (eventually coins == 4 within 3 steps)", "1/4"),
        ("query q: probability (eventually coins == 4 within 4 steps)", "3/8"),
        ("query q: probability (always coins > 0 for 2 steps)", "3/4"),
        ("query q: probability (always coins <= 4)", "1"),
        ("param goal = 300\nquery q: probability (eventually coins == goal)", "1/150"),
        ("param goal in 4..5\nquery q: probability (eventually coins == goal)", "9/20"),
        ("horizon 3\nquery q: expected return", "5/2"),
    ],
)
def test_answer_encloses_known_value(gambler, lines, expected):
    if "goal" in lines:
        gambler = "\n".join(line for line in gambler.split("\n") if "param goal" not in line)
    judgement = decide_claim(gambler + lines)
    lower, upper = judgement.bounds
    assert judgement.verdict is Verdict.PROVED
    assert lower <= Fraction(expected) <= upper and upper - lower <= 1e-9


def test_budget_limits_return_but_not_event():
    world = GAMBLER_WORLD + "param budget = 7\nquery q: "
    assert decide_claim(world + "expected return").bounds == (2.5, 2.5)
    assert decide_claim(world + "probability (eventually coins == 4)").bounds == (0.5, 0.5)


@both_families
@pytest.mark.parametrize(
    ("claim", "verdict", "text"),
    [
        ("(eventually coins == 4) >= 0.5", Verdict.PROVED, "over all runs"),
        ("(eventually coins == 4) <= 0.5", Verdict.PROVED, "over all runs"),
        ("(eventually coins == 4) > 0.5", Verdict.REFUTED, "at most 0.5"),
        ("(eventually coins == 4) < 0.5", Verdict.REFUTED, "at least 0.5"),
        ("(always t >= 3 implies coins > 0) >= 0.5", Verdict.PROVED, "over all runs"),
    ],
)
def test_bound_is_decided_at_its_threshold(gambler, claim, verdict, text):
    judgement = decide_claim(f"{gambler}property p: probability {claim}")
    assert judgement.verdict is verdict and text in judgement.explanation


def test_tie_is_decided_in_rationals_beyond_quick_solve():
    world = GAMBLER_WORLD.replace("goal = 4", "goal = 256")
    judgement = decide_claim(f"{world}property p: probability (eventually coins == goal) >= 1/128")
    assert judgement.verdict is Verdict.PROVED and judgement.bounds == (1 / 128, 1 / 128)


def test_probability_with_exponent_beyond_rational_limit_is_unknown():
    event = "always w < 1e-300 for 300 steps"
    judgement = decide_claim(f"input w in [0, 1]\nproperty p: probability ({event}) > 0")
    assert judgement.verdict is Verdict.UNKNOWN and "too close" in judgement.explanation
    assert judgement.bounds[0] == 0 < judgement.bounds[1] < 1e-290


@both_families
def test_reward_with_exponent_beyond_rational_limit_is_unknown(gambler):
    gambler = gambler.replace("reward 1", "reward exp(-1e6*coins)")
    judgement = decide_claim(f"{gambler}horizon 2\nquery q: expected return")
    assert judgement.verdict is Verdict.UNKNOWN and "out of range" in judgement.explanation


def test_refutation_explains_threshold_that_is_not_a_float64():
    world = GAMBLER_WORLD.replace("goal = 4", "goal = 20")
    judgement = decide_claim(f"{world}property p: probability (eventually coins == goal) >= 0.1")
    assert judgement.verdict is Verdict.REFUTED and "exactly 1/10" in judgement.explanation


@both_families
@pytest.mark.parametrize(
    "claim",
    ["(always t >= 9 implies coins == 9) >= 0.9", "(eventually t >= 9 and coins < 9) <= 0.1"],
)
def test_bound_that_holds_only_because_runs_end_is_unknown(gambler, claim):
    gambler = gambler.replace("done when", "done when t >= 5 or")
    judgement = decide_claim(f"{gambler}property p: probability {claim}")
    assert judgement.verdict is Verdict.UNKNOWN and "only vacuously" in judgement.explanation


@both_families
def test_refuted_bound_has_example_run(gambler):
    _, problem, bound = load_claim(f"{gambler}property p: probability (always coins > 0) >= 0.6")
    judgement = exact.decide_probability_bound(problem, bound, time.monotonic() + 60).judgement
    assert judgement.verdict is Verdict.REFUTED and judgement.bounds == (0.5, 0.5)
    assert "fails at step 2" in judgement.trace.reason


def test_model_that_does_not_fit_is_unknown():
    text = GAMBLER_WORLD.replace("== goal", "== -1") + "query q: probability (always coins > 0)"
    assert "more than 1,000 states" in decide_claim(text, 1000).explanation
    _, problem, query = load_claim(text)
    judgement = exact.compute_exact_answer(problem, query, time.monotonic() + 0.05).judgement
    assert judgement.verdict is Verdict.UNKNOWN and judgement.bounds is None
    assert compute_exact_score(problem, query.event, 1000) is None


@pytest.mark.parametrize("query", ["probability (always coins > 0)", "expected return"])
def test_fault_of_grid_world_is_input_error(query):
    world = GAMBLER_WORLD.replace("0..1", "0..(if coins == 3 then -1 else 1)")
    _, problem, query = load_claim(f"{world}query q: {query}")
    with pytest.raises(progverify.InputError, match="at step 1"):
        exact.compute_exact_answer(problem, query, time.monotonic() + 60)


def test_fault_of_grid_world_after_event_does_not_change_probability():
    world = GAMBLER_WORLD.replace("0..1", "0..(if coins == 3 then -1 else 1)")
    judgement = decide_claim(f"{world}query q: probability (coins == 3 at step 1)")
    assert judgement.verdict is Verdict.PROVED and judgement.bounds == (0.5, 0.5)


def test_fault_of_plant_refutes_return():
    plant = GAMBLER_PLANT.replace("reward 1", "reward 1/(coins - 1)")
    judgement = decide_claim(f"{plant}horizon 9\nquery q: expected return")
    assert judgement.verdict is Verdict.REFUTED and judgement.bounds is None


@both_families
def test_score_equals_known_value(gambler):
    _, problem, query = load_claim(f"{gambler}horizon 3\nquery q: probability (always coins > 0)")
    assert compute_exact_score(problem, query.event) == pytest.approx(0.5, abs=1e-12)
    assert compute_exact_score(problem, None) == pytest.approx(2.5, abs=1e-12)


@both_families
@pytest.mark.parametrize("jit", [True, False])
def test_certificate_of_query_holds(gambler, jit):
    result = recheck_record(certify_claim(f"{gambler}horizon 3\nquery q: expected return"), jit=jit)
    assert result.verdict == "holds" and result.scope.startswith("in [2.5, 2.5]")
    assert (result.as_dict()["lower"], result.as_dict()["upper"]) == (2.5, 2.5)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "reason"),
    [
        ("", "", "holds", ""),
        ('"lower": 0.5', '"lower": 0.5000000000000001', "rejected", "is enclosed by"),
        ('"upper": 0.5', '"upper": 0.49999999999999994', "rejected", "is enclosed by"),
        (">= 0.4", ">= 0.6", "rejected", "the property is false"),
        ("coins = 2", "coins = 1", "rejected", "is enclosed by"),
        ("sampled_runs", "all_runs", "rejected", "the scope is stated"),
        ('"obligation": "property"', '"obligation": "lemma"', "rejected", "not one pair"),
    ],
)
def test_altered_certificate_of_bound_is_rejected(old, new, verdict, reason):
    text = f"{GAMBLER_WORLD}property p: probability (eventually coins == 4) >= 0.4"
    record = json.loads(json.dumps(certify_claim(text)).replace(old, new))
    subject = load_claim(text)[0]
    altered_spec = progverify.parse_spec(text.replace(old, new))
    record["subject"]["sha256"] = compute_sha256(altered_spec, subject.policy)
    result = recheck_record(record)
    assert result.verdict == verdict and reason in (result.reason or "")


def test_value_bounds_do_not_prove_sure_property(decide):
    record = json.loads(decide(GAMBLER_WORLD, "always coins <= 4").certificate.to_json())
    record["evidence"][0]["evidence"] = {"type": "value_bounds", "lower": 1.0, "upper": 1.0}
    assert recheck_record(record).verdict == "rejected"
