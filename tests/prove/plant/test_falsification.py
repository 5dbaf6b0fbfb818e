"""Falsification of plants: what the search finds, and what it may do in the calling process."""

import math
import time

import pytest

import progverify
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.jit import cache
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.plant import falsification
from progverify.prove.plant.counterexamples import try_replay
from progverify.prove.plant.run_search import RunSearch
from progverify.typecheck.dispatch import build_problem

# All properties are about this plant, so that it is compiled once.
STATE_NAMES = "abcdefgh"
PLANT = "".join(f"state {name} in [0, 1]\n" for name in STATE_NAMES) + (
    "state count = 0\nstep { count' = count + 1 }\n"
)
MAX_BATCH_COUNT = 3_000


def build_checker(text):
    problem = build_problem(progverify.parse_spec(text), None)
    rules = PlantProofRules(ObligationBuilder(lower_exact(problem)), problem.properties[0])
    return rules.build_main_goal().checkers[0]


def create_search(checker):
    return RunSearch(checker.obligation, checker.prop, 0)


def find_candidate(search):
    return next(filter(None, (search.run_batch() for _ in range(MAX_BATCH_COUNT))))


@pytest.mark.parametrize(
    "failure",
    [
        "a == 1 and b == 0 and c == 0 and d == 1 and e == 1 and f == 1 and g == 0 and h == 1",
        # One start in 100,000, where the margin is the same for all others.
        "floor(100*a) == 37 and floor(1000*b) == 613 and floor(count) == 3",
        "(if floor(100*a) == 37 and floor(1000*b) == 613 then count else 0) >= 3",
    ],
    ids=["one corner", "guided", "unguided"],
)
def test_search_finds_rare_failure(failure):
    checker = build_checker(f"{PLANT}property p: always not ({failure}) for 6 steps")
    search = create_search(checker)
    simplified = next(search.simplify(find_candidate(search)))
    assert try_replay(checker, simplified)


def test_search_after_timeouts_finds_the_same_run():
    checker = build_checker(f"{PLANT}property p: always abs(a - 0.3) + abs(b - 0.6) > 1e-5")
    interrupted = create_search(checker)
    results = [interrupted.find_candidate(timeout) for timeout in (0.0, 1e-4, 1e-3)]
    candidate = next(filter(None, results), None) or find_candidate(interrupted)
    assert candidate == find_candidate(create_search(checker))


def test_search_without_choices_is_exhausted():
    search = create_search(
        build_checker("state x = 0\nstep { x' = x + 1 }\nproperty p: always x < 99 for 20 steps")
    )
    assert search.find_candidate(60) is None
    assert search.is_exhausted


def test_search_in_chaotic_plant_finds_run_that_fails_in_exact_arithmetic():
    """The map is chaotic, so the exact run differs from the float64 one after 50 steps."""
    checker = build_checker(
        "state x in [0.1, 0.9]\nstep { x' = 3.99*x*(1 - x) }\n"
        "property p: always x < 0.99749 or t < 8 for 400 steps"
    )
    search = create_search(checker)
    assert any(try_replay(checker, find_candidate(search)) for _ in range(5))


def test_start_falsification_with_cached_code_returns_replay_of_failing_corner(monkeypatch):
    monkeypatch.setattr(falsification, "_BRIEF_SEARCH_TIMEOUT", 60)
    checker = build_checker(f"{PLANT}property p: always count + a < 5")
    create_search(checker)
    tasks = falsification.start_falsification(checker, 0, math.inf)
    _, provisional, final = tasks.replay.function()
    assert provisional.is_provisional and not final.is_provisional
    assert "`count + a < 5` fails" in final.checked.trace.reason


def test_start_falsification_after_deadline_stops_searching(monkeypatch):
    monkeypatch.setattr(falsification, "_BRIEF_SEARCH_TIMEOUT", 3_600)
    checker = build_checker(f"{PLANT}property p: always count + a >= 0")
    create_search(checker)
    assert falsification.start_falsification(checker, 0, time.monotonic()).replay is None


def test_start_falsification_with_empty_cache_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PROGVERIFY_CACHE", str(tmp_path))
    checker = build_checker("state x in [0, 1]\nstep { x' = x + 0.8125 }\nproperty p: always x < 3")
    tasks = falsification.start_falsification(checker, 0, math.inf)
    reference_task, _ = tasks.searches
    with cache.forbid_compilation():
        *_, report = reference_task.function()
    assert "`x < 3` fails" in report.checked.trace.reason
    assert not (tmp_path / "compiled").exists()
