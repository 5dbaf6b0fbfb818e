import math
import time

import numpy as np
import pytest

import progverify
from progverify.check.verdicts import Verdict
from progverify.loading import resolve_policy
from progverify.prove.grid import return_limits as grid_limits
from progverify.prove.plant import return_limits as plant_limits
from progverify.prove.probabilities import estimation, exact
from progverify.prove.probabilities.estimation import SamplingConfig
from progverify.prove.probabilities.samplers import create_sampler
from progverify.runner.run_outcomes import FAULTED, OUTCOME, SATISFIED, UNDECIDED
from progverify.typecheck.dispatch import build_problem

CONFIG = SamplingConfig(0.999, 0, 1)
WALK_PLANT = """\
param limit in 2..5
state x: int = 2
input draw: int in [0, 1]
step { x' = x + 2*draw - 1 }
reward x'
horizon 30
done when x == 0 or x == 5
"""
# `spin` never acts, and `circle` acts for ever. A run is stuck after `go` in the last column.
WALK_WORLD = """\
use karel
param limit in 2..5
param budget = 40
state x = 2
after move { choose x in x - 1..x + 1; reward x }
done when x == 0 or x == 4
policy {
  mode go { DEF run m( REPEAT R=2 r( move r) m) }
  mode idle { DEF run m( IF c( markersPresent c) i( move i) m) }
  mode spin { DEF run m( WHILE c( noMarkersPresent c) w( IF c( markersPresent c) i( move i) w) m) }
  mode circle { DEF run m( WHILE c( noMarkersPresent c) w( turnLeft w) m) }
  start -> go: 0.8, idle: 0.2
  idle -> go: 0.4, spin: 0.2, circle: 0.2, stop: 0.2
  go -> go | idle when frontIsClear
}
"""
SHARED_EVENTS = [
    "eventually x == 3 within 4 steps",
    "always x < 4 for 6 steps",
    "always x < 4 for limit steps",
    "eventually x == 0 within limit steps",
    "x > 0 until x == 3",
    "x == 2 at step 2",
    "always x > 0",
    "eventually always x > 1",
    "always (x == 1 implies eventually x == 2)",
    "always (x == 1 implies eventually x == 2 within 3 steps)",
    "eventually (always x > 2 for 2 steps) within 3 steps",
    "eventually prev(x) == 3 and x == 2",
]
PLANT_EVENTS = [
    *SHARED_EVENTS,
    "eventually always x > 1 within 3 steps",
    "always 1 / (x - 4) < 0 for 9 steps",
    "always eventually 1 / (x - 1) > 0",
]
WORLD_EVENTS = [
    *SHARED_EVENTS,
    "terminates",
    "always eventually facing == east",
    "eventually always facing == east",
    "eventually mode == idle",
    "eventually mode == stop",
    "always not stuck",
]


def load_problem(text):
    spec = progverify.parse_spec(text)
    return build_problem(spec, resolve_policy(spec, None))


def compute_exact_value(problem):
    judgement = exact.decide_in_process(problem, problem.queries[0], 100_000).judgement
    assert judgement.verdict is Verdict.PROVED
    return judgement.bounds[0]


def estimate_event(problem, max_width, config=CONFIG):
    sampler = create_sampler(problem, problem.queries[0].event, 0)
    return estimation.estimate_probability(sampler, lambda result: result.width < max_width, config)


def assert_estimate_matches_exact_value(text, event):
    problem = load_problem(f"{text}query q: probability ({event})")
    estimate = estimate_event(problem, 0.02)
    assert estimate.lower <= compute_exact_value(problem) <= estimate.upper
    assert estimate.width < 0.02


@pytest.mark.parametrize("event", PLANT_EVENTS)
def test_plant_estimate_contains_exact_probability(event):
    assert_estimate_matches_exact_value(WALK_PLANT, event)


@pytest.mark.slow
@pytest.mark.parametrize("event", WORLD_EVENTS)
def test_grid_estimate_contains_exact_probability(event):
    assert_estimate_matches_exact_value(WALK_WORLD, event)


def test_grid_estimate_with_fuel_contains_exact_probability():
    world = WALK_WORLD.replace("policy {", "policy {\n  fuel 3").replace(
        "  go -> go", "  circle -> go\n  spin -> idle\n  go -> go"
    )
    assert_estimate_matches_exact_value(world, "eventually mode == idle and x > 2 within 5 steps")


@pytest.mark.parametrize(
    "text", [WALK_PLANT, pytest.param(WALK_WORLD, marks=pytest.mark.slow)], ids=["plant", "grid"]
)
def test_return_estimate_contains_exact_return(text):
    problem = load_problem(f"{text}query q: expected return")
    limits = (-200, 200)
    sampler = create_sampler(problem, None, 0)
    estimate = estimation.estimate_mean_return(sampler, limits, 0.05, CONFIG)
    assert estimate.lower <= compute_exact_value(problem) <= estimate.upper
    assert estimate.limits == limits and estimate.is_within_tolerance(0.05)


@pytest.mark.slow
def test_grid_sampler_draws_params_for_each_run_if_they_are_many():
    text = "use karel\nparam n in 1..1000000\npolicy { DEF run m( move m) }\n"
    problem = load_problem(text + "query q: probability (always n <= 250000)")
    estimate = estimate_event(problem, 0.1)
    assert estimate.lower <= 0.25 <= estimate.upper


def test_interval_covers_known_probability_over_1000_trials_with_early_stopping(monkeypatch):
    """Each trial stops as soon as its interval misses, which is the worst rule for coverage."""
    # Starting threads would take most of the time.
    stop_flag = np.zeros(1, np.int64)
    monkeypatch.setattr(
        estimation,
        "map_threaded",
        lambda function, batches, *_: (function(batch, stop_flag) for batch in batches),
    )
    monkeypatch.setattr(estimation, "_FIRST_BATCH_SIZE", 32)
    problem = load_problem(
        "input u in [0, 1]\nquery q: probability (eventually u < 0.25 within 1 steps)"
    )
    sampler, probability = create_sampler(problem, problem.queries[0].event, 0), 1 - 0.75**2

    def is_missed(estimate):
        return not estimate.lower <= probability <= estimate.upper

    def is_sufficient(estimate):
        return is_missed(estimate) or estimate.sample.run_count >= 96

    miss_count = sum(
        is_missed(
            estimation.estimate_probability(sampler, is_sufficient, SamplingConfig(0.8, seed, 1))
        )
        for seed in range(1_000)
    )
    assert 0 < miss_count <= 200


def test_runs_that_are_cut_off_widen_both_ends(monkeypatch):
    monkeypatch.setattr(estimation, "_MAX_CUTOFF", 1_024)
    monkeypatch.setattr(estimation, "_MIN_NARROWING", 0.2)
    problem = load_problem(
        "state k: int in [0, 3]\ndone when k == 0\nquery q: probability (eventually k == 1)"
    )
    estimate = estimate_event(problem, 0.01)
    assert 0.15 < estimate.lower < 0.25 and 0.75 < estimate.upper < 0.85


@pytest.mark.parametrize(
    "event", ["always x >= 0", "eventually always x > 0", "always eventually x > 0"]
)
def test_infinite_run_never_counts_as_success(event):
    problem = load_problem(f"state x = 1\nquery q: probability ({event})")
    sampler = create_sampler(problem, problem.queries[0].event, 0)
    results = sampler.sample_runs(0, 0, 4, 5_000, np.zeros(1, np.int64))
    assert set(results[:, OUTCOME]) == {UNDECIDED}


def test_cutoff_grows_until_runs_are_decided():
    problem = load_problem("state x = 1\nquery q: probability (eventually t == 2000)")
    estimate = estimate_event(problem, 0.5)
    assert estimate.sample.outcome_counts[SATISFIED] == estimate.sample.run_count


def test_horizon_does_not_limit_event_and_fault_violates_it():
    problem = load_problem(
        "state n: int in [0, 1]\nstate x = 0\nstep { x' = if t == 20 then 1 / n else 0 }\n"
        "horizon 5\nquery q: probability (always x <= 1 for 30 steps)"
    )
    estimate = estimate_event(problem, 0.1)
    counts = estimate.sample.outcome_counts
    assert estimate.lower < 0.5 < estimate.upper
    assert counts[SATISFIED] + counts[FAULTED] == estimate.sample.run_count


@pytest.mark.slow
@pytest.mark.parametrize("target, factor", [("x", "2"), ("counts[0, 0]", "2"), ("x", "2*x*x")])
def test_grid_run_is_cut_off_before_an_int_wraps_around(target, factor):
    problem = load_problem(
        "use karel\nstate x = 1\ngrid counts[r, c] = 1\n"
        f"after turnLeft {{ {target} = {factor}*{target} }}\n"
        "policy { DEF run m( WHILE c( noMarkersPresent c) w( turnLeft w) m) }\n"
        f"query q: probability (eventually {target} <= 0 within 200 steps)"
    )
    sampler = create_sampler(problem, problem.queries[0].event, 0)
    results = sampler.sample_runs(0, 0, 4, 5_000, np.zeros(1, np.int64))
    assert set(results[:, OUTCOME]) == {UNDECIDED}


def test_return_estimate_contains_mean_if_variance_underflows():
    problem = load_problem("input w in [0, 1]\nreward 1e-200*w\nhorizon 1")
    sampler = create_sampler(problem, None, 0)
    for seed in range(5):
        config = SamplingConfig(0.999, seed, 1)
        estimate = estimation.estimate_mean_return(sampler, (0, 1e-200), 0.05, config)
        assert estimate.lower < 0.5e-200 < estimate.upper


def test_estimate_does_not_depend_on_core_count():
    problem = load_problem(f"{WALK_PLANT}query q: probability (eventually x == 5)")
    assert estimate_event(problem, 0.02) == estimate_event(
        problem, 0.02, SamplingConfig(0.999, 0, 3)
    )


def test_deadline_interrupts_a_long_run():
    problem = load_problem("state x = 1\nquery q: probability (always x > 0 for 1000000000 steps)")
    estimate = estimate_event(problem, 0.5, SamplingConfig(0.99, 0, 1, time.monotonic()))
    assert (estimate.lower, estimate.upper) == (0, 1)


@pytest.mark.parametrize(
    "lines, expected_limits",
    [
        ("reward clip(x, 1, 2)", (10, 20)),
        ("reward clip(x, 1, 2)\ndone when x > 3", (0, 20)),
        ("reward x", (-90, 90)),
        ("input n ~ normal(0, 1)\nreward n", (-math.inf, math.inf)),
    ],
)
def test_plant_return_limits(lines, expected_limits):
    text = f"state x = 0\ninput w in [-1, 1]\nstep {{ x' = x + w }}\nhorizon 10\n{lines}"
    limits = plant_limits.compute_return_limits(load_problem(text))
    if "clip" in lines:
        assert limits[0] <= expected_limits[0] and limits[1] == pytest.approx(expected_limits[1])
    else:
        assert limits == pytest.approx(expected_limits)


@pytest.mark.parametrize(
    "lines, expected_limits",
    [
        ("after move { if frontIsClear { reward n } }\nafter action { cost 0.5 }", (-6, 25)),
        ("horizon 2\nafter move { reward 1 - t / 10 }", (-1, 2)),
        ("after move { reward col }", (-math.inf, math.inf)),
        ("after move { while col < 3 { col = col + 1; reward 1 } }", (-1, math.inf)),
    ],
)
def test_grid_return_limits(lines, expected_limits):
    text = "use karel\nparam budget = 10\nparam n in 1..3\npolicy { DEF run m( move m) }\n" + lines
    limits = grid_limits.compute_return_limits(load_problem(text).world)
    assert limits == pytest.approx(expected_limits)
