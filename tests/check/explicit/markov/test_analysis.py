import random
from contextlib import nullcontext

import numpy as np
import pytest
from flint import fmpq

from progverify.check.explicit.graph import ROOT, SATISFIED, VIOLATED, RunCondition
from progverify.check.explicit.markov import bounded
from progverify.check.explicit.markov.analysis import iter_enclosures
from progverify.check.explicit.markov.chain import build_chain
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.check.explicit.markov.residuals import VerifiedResiduals
from progverify.check.explicit.markov.unbounded import iter_unbounded_enclosures
from progverify.fuzz.markov_law import (
    Edge,
    build_graph,
    check_markov_case,
    sample_markov_case,
    solve_exactly,
)
from progverify.fuzz.oracle import Disagreement
from progverify.jit.uncompiled import disable_compilation
from tests.check.explicit.markov.graphs import (
    build_random_walk,
    build_uniform_graph,
)

MAX_WIDTH = fmpq(1, 10**9)
REACHABILITY = RunCondition(must_stop=True)


def assert_encloses(enclosure, value, max_width=MAX_WIDTH):
    assert enclosure.lower < value if enclosure.is_lower_open else enclosure.lower <= value
    assert enclosure.upper > value if enclosure.is_upper_open else enclosure.upper >= value
    assert enclosure.width <= max_width


@pytest.mark.parametrize(("is_compiled", "case_count"), [(True, 300), (False, 100)])
def test_enclosures_contain_exact_value_of_random_graphs(is_compiled, case_count):
    cases = [sample_markov_case(random.Random(seed)) for seed in range(case_count)]
    with nullcontext() if is_compiled else disable_compilation():
        for case in cases:
            check_markov_case(case)
    assert {"fault", "infinite", "0", "1"} < {str(solve_exactly(case)) for case in cases[:100]}


def test_markov_law_detects_ignored_rounding_errors(monkeypatch):
    monkeypatch.setattr(bounded, "_RADIUS_FACTOR", fmpq(0))
    with pytest.raises((Disagreement, AssertionError)):
        for seed in range(100):
            check_markov_case(sample_markov_case(random.Random(seed)))


@pytest.mark.parametrize(
    ("size", "dimension_count"),
    [
        (400, 1),
        (1000, 1),
        (125, 2),
        pytest.param(300, 2, marks=pytest.mark.slow),
        pytest.param(40, 3, marks=pytest.mark.slow),
    ],
)
def test_slowly_mixing_walk_has_narrow_enclosure(size, dimension_count):
    start = size // 3
    graph = build_random_walk(size, dimension_count, start)
    enclosures = iter_unbounded_enclosures(build_chain(graph, REACHABILITY, False))
    narrow = next(enclosure for enclosure in enclosures if enclosure.width <= MAX_WIDTH)
    assert_encloses(narrow, fmpq(start + 1, size + 1))


def test_gauss_seidel_solves_fast_mixing_component():
    successors = ROOT + 1 + np.random.default_rng(0).integers(2000, size=(2000, 5))
    successors[:, 0] = np.roll(ROOT + 1 + np.arange(2000), -1)
    successors[:, 3:] = SATISFIED
    chain = build_chain(build_uniform_graph(successors, 0), RunCondition(), True)
    assert_encloses(next(iter_unbounded_enclosures(chain)), fmpq(5, 2))


def test_elimination_solves_chain_that_is_singular_in_float64():
    """The chain of Haddad and Monmege, in which a run takes about 2^100 steps."""
    center, length, rows = ROOT + 1, 100, []
    for sink in SATISFIED, VIOLATED:
        first = center + 1 + len(rows)
        for target in [*range(first + 1, first + length), sink]:
            rows.append([Edge(node, fmpq(1, 2)) for node in (target, center)])
    branches = [(center + 1, fmpq(7, 10)), (center + 1 + length, fmpq(3, 10))]
    rows[:0] = [Edge(center, fmpq(1), duration=0)], [Edge(*branch) for branch in branches]
    chain = build_chain(build_graph(rows), REACHABILITY, False)
    *_, last = iter_enclosures(chain, prefers_exact=False)
    assert_encloses(last, fmpq(7, 10), 0)


def test_bounded_iteration_stops_when_remaining_mass_is_negligible():
    chain = build_chain(build_random_walk(9, 1, 2), RunCondition(10**15, must_stop=True), False)
    enclosure = next(iter_enclosures(chain, prefers_exact=False))
    assert abs(enclosure.lower - fmpq(3, 10)) + enclosure.width < MAX_WIDTH


@pytest.mark.parametrize("is_return", [False, True])
def test_bounded_enclosure_accounts_for_dropped_mass(is_return):
    graph = build_random_walk(9, 1, 2)
    if is_return:
        graph.targets[graph.targets == VIOLATED] = SATISFIED
    chain = build_chain(graph, RunCondition(60, must_stop=True), is_return)
    coarse = bounded.compute_bounded_enclosure(chain, 20.0 if is_return else 0.5)
    assert coarse.width > fmpq(1, 1000)
    assert_encloses(coarse, next(iter_enclosures(chain)).lower, 100)


def test_balls_narrow_large_return_over_many_steps():
    rows = [
        [Edge(ROOT + 1, fmpq(1), duration=0)],
        [Edge(ROOT + 1, fmpq(1, 3), fmpq(reward)) for reward in (1000, 2000, 6000)],
    ]
    chain = build_chain(build_graph(rows), RunCondition(2000), True)
    floats, balls, _ = iter_enclosures(chain)
    assert_encloses(floats, 6_000_000, 1)
    assert_encloses(balls, 6_000_000)


def test_verification_holds_for_arbitrary_vectors():
    chain = build_chain(build_random_walk(9, 1, 2), REACHABILITY, False)
    rng = np.random.default_rng(0)
    positions = np.array([0, 0, 0, 0, 3, *range(1, 10)])
    expected_steps = positions * (10.0 - positions) + (np.arange(14) == ROOT)
    for scale in 1e-12, 1e-3, 10:
        values, corrections = positions / 10 + rng.normal(0, scale, 14), rng.normal(0, scale, 14)
        residuals = VerifiedResiduals(chain, values, corrections)
        enclosure = residuals.enclose_value(expected_steps + rng.uniform(0, 0.1, 14))
        assert_encloses(enclosure, fmpq(3, 10), 10**4)
        for weights in np.zeros(14), -expected_steps, np.full(14, np.nan):
            assert residuals.enclose_value(weights) is None
    values[ROOT + 5] = np.nan
    assert VerifiedResiduals(chain, values, corrections).enclose_value(expected_steps) is None


@pytest.mark.parametrize(
    ("comparison", "at_point", "at_open_lower", "at_closed_lower"),
    [
        (">=", True, True, True),
        (">", False, True, None),
        ("<=", True, False, None),
        ("<", False, False, False),
    ],
)
def test_comparison_at_end_of_enclosure(comparison, at_point, at_open_lower, at_closed_lower):
    zero, one = fmpq(0), fmpq(1)
    mirrored = comparison.translate(str.maketrans("<>", "><"))
    assert Enclosure(zero, zero).decide_comparison(comparison, zero) is at_point
    for is_open, expected in (True, at_open_lower), (False, at_closed_lower):
        assert Enclosure(zero, one, is_open).decide_comparison(comparison, zero) is expected
        assert Enclosure(zero, one, False, is_open).decide_comparison(mirrored, one) is expected
