"""Synthesis under probability bounds, and for a `probability` or an `expected return`."""

import pytest

import progverify
from progverify import InputError, parse_policy, parse_spec, synthesize

# Each of 3 steps is either safe and earns 1, or earns 3 and crashes with probability 1/10.
RACE = """
state lap: int = 0
state crashed: bool = false
input luck: int in [0, 9]
sensor lap
action fast: bool
step {
  lap' = lap + 1
  crashed' = fast and luck == 0
}
reward if fast then 3 else 1
done when crashed or lap == 3
"""
# The top row is short, but each of its 3 inner cells breaks with probability 1/10.
ICE = """
use karel
param height = 4
param width = 7
horizon 40
after move {
  if row == 1 and 2 <= col <= 4 {
    choose crack in 0..9
    fail when crack == 0
  }
  cost 0.3
  if row == 1 and col == 5 { reward 10 }
  if row == 2 { cost 1 }
}
solved when row == 1 and col == 5
"""
# The probability of the event is 1 - 2*u^2, and so the best u is just below 0.2236.
THROTTLE = """
input noise[2] in [0, 1]
action u in [0, 1]
reward u
horizon 1
property safe: probability (always sum(noise) >= 2*u for 0 steps) >= 0.9
"""


def test_table_meets_a_bound_with_the_best_exact_return():
    spec = parse_spec(RACE + "property p: probability (always not crashed) >= 0.85")
    result = synthesize(spec, jobs=1, options={"target": 4.999})
    assert result.certified and result.verdicts == {"p": "proved"}
    assert result.curve[-1].proved_return == pytest.approx(5)
    assert progverify.recheck(result.results[0].certificate)


@pytest.mark.slow
def test_unsatisfiable_bound_is_refuted_beside_a_proved_property():
    spec = parse_spec(
        RACE + "property p: probability (eventually crashed) > 0.5\nproperty q: always lap <= 3"
    )
    result = synthesize(spec, jobs=1, candidates=1)
    assert result.verdicts == {"p": "refuted", "q": "proved"}
    assert not result.certified and not result


def test_expected_return_cannot_be_minimized():
    with pytest.raises(InputError, match="only `maximize` improves it"):
        synthesize(parse_spec(RACE + "query gain: expected return"), minimize="gain")


def test_confidence_is_validated_before_the_search():
    with pytest.raises(InputError, match="confidence must be"):
        synthesize(parse_spec(THROTTLE), confidence=99)


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "expected"), [("maximize", 0.271), ("minimize", 0)])
def test_probability_query_is_optimized_in_either_direction(direction, expected):
    spec = parse_spec(RACE + "query risk: probability (eventually crashed)")
    result = synthesize(spec, **{direction: "risk"})
    assert result and result.query.lower == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(("confidence", "verdict"), [(None, "unknown"), (0.99, "likely")])
def test_bound_with_only_statistical_support_is_never_certified(confidence, verdict):
    result = synthesize(
        parse_spec(THROTTLE),
        sketch=parse_policy("u = ??[0, 1]"),
        confidence=confidence,
        options={"target": 0.2},
    )
    assert result.verdicts == {"safe": verdict} and not result.certified
    assert bool(result) == (verdict == "likely")
    assert 0.2 <= result.mean_return < 0.2236
    assert all(milestone.proved_return is None for milestone in result.curve)


@pytest.mark.slow
def test_stop_reason_does_not_call_a_sampled_bound_proved():
    spec = parse_spec(THROTTLE.replace("reward u\n", ""))
    result = synthesize(spec, sketch=parse_policy("u = ??[0, 1]"), confidence=0.99)
    assert result.stopped_because == "a candidate passed the checks of the search"


@pytest.mark.slow
def test_repair_changes_a_constant_to_meet_a_bound():
    spec = parse_spec(RACE + "property p: probability (always not crashed) >= 0.8")
    result = synthesize(spec, repair=parse_policy("fast = lap < 2.5"))
    assert result.certified and result.diff


@pytest.mark.slow
def test_shield_gets_the_final_verdict_of_a_bound():
    spec = parse_spec(THROTTLE + "property limited: always u <= 0.5")
    result = synthesize(spec, shield=parse_policy("u = 0.9"), confidence=0.99)
    assert result.verdicts["limited"] == "proved" and not result.certified
    assert result.verdicts["safe"] in ("refuted", "unknown")


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "expected_return"), [(0.7, 5.8), (0.8, 3.8), (0.95, 3.1)])
def test_grid_program_trades_return_for_probability(threshold, expected_return):
    spec = parse_spec(ICE + f"property p: probability (eventually solved) >= {threshold}")
    result = synthesize(spec, options={"target": expected_return - 0.2}, episodes=20_000)
    assert result.certified and result.mean_return > expected_return - 0.3


@pytest.mark.slow
def test_grid_probability_query_ignores_the_reward():
    result = synthesize(parse_spec(ICE + "query q: probability (eventually solved)"), maximize="q")
    assert result.query.lower == pytest.approx(1)


@pytest.mark.slow
def test_grid_program_meets_a_bound_where_only_the_start_is_random():
    spec = parse_spec("""
        use karel
        param height = 3
        horizon 10
        state pit in 3..6
        after move {
          fail when col == pit
          reward 1
        }
        property p: probability (eventually col == pit) <= 0.3""")
    result = synthesize(spec, options={"target": 1.4})
    assert result.certified and result.mean_return >= 1.4
