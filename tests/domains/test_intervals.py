"""Interval operators enclose the oracle's results and the policy's float64 results."""

import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from progverify.domains import intervals
from progverify.domains.exact import to_exact
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import OPERATORS, ArithmeticFaultError
from tests.domains.oracle import (
    FLOAT64_MAX,
    MIN_SUBNORMAL,
    enclose_expected,
    is_overlapping,
    sample_float,
)

BOX_COUNT = 120
UNBOUNDED = (-math.inf, math.inf)


def enclose_operator(name, *argument_bounds, rounded=False):
    arguments = [intervals.from_bounds([low], [high]) for low, high in argument_bounds]
    with np.errstate(all="ignore"):
        return tuple(intervals.apply_operator(name, rounded, *arguments)[:, 0].tolist())


def sample_interval(rng, name):
    """Return the bounds of a point, finite or half-infinite interval, and some of its points."""
    points = sorted(sample_float(rng, name) for _ in range(rng.choice([1, 3])))
    low = -math.inf if rng.random() < 0.05 else points[0]
    high = math.inf if rng.random() < 0.05 else points[-1]
    return (low, high), points


def iter_samples(name, rounded):
    """Yield (point, enclosure of the operator on a box that contains the point)."""
    rng = random.Random(name)
    for _ in range(BOX_COUNT):
        samples = [sample_interval(rng, name) for _ in range(OPERATORS[name].arity)]
        low, high = enclose_operator(name, *(bounds for bounds, _ in samples), rounded=rounded)
        assert low < math.inf and high > -math.inf and low <= high, samples
        for point in itertools.product(*(points for _, points in samples)):
            yield point, (low, high)


@pytest.mark.parametrize("name", OPERATORS)
def test_exact_enclosure_contains_oracle_result(name):
    for point, enclosure in iter_samples(name, rounded=False):
        # Interval operators are total: an undefined result is 0.
        expected = enclose_expected(name, *point) or (0, 0)
        assert is_overlapping(enclosure, expected), point


@pytest.mark.parametrize("name", OPERATORS)
def test_rounded_enclosure_contains_float64_result(name):
    for point, (low, high) in iter_samples(name, rounded=True):
        try:
            result = FLOAT64.operators[name](*point)
        except ArithmeticFaultError:
            continue
        assert low <= result <= high, point


@pytest.mark.parametrize("name", OPERATORS)
def test_enclosure_of_point_is_tight(name):
    low, high = enclose_operator(name, *[(0.7, 0.7), (0.3, 0.3)][: OPERATORS[name].arity])
    assert high - low < 1e-14


@pytest.mark.parametrize(
    ("name", "argument_bounds", "expected"),
    [
        ("add", [(1, 2), (3, 4)], (4, 6)),
        ("add", [(1, 1), (MIN_SUBNORMAL, MIN_SUBNORMAL)], (1, math.nextafter(1, 2))),
        ("add", [(FLOAT64_MAX, FLOAT64_MAX)] * 2, (FLOAT64_MAX, math.inf)),
        ("mul", [(MIN_SUBNORMAL, MIN_SUBNORMAL)] * 2, (-MIN_SUBNORMAL, MIN_SUBNORMAL)),
        ("mul", [(0, 0), UNBOUNDED], (0, 0)),
        ("div", [(1, 1), (0, 1)], UNBOUNDED),
        ("square", [(-2, 3)], (0, 9)),
        ("sqrt", [(-1, 4)], (0, 2)),
        ("mod", [(-7, -7), (2, 2)], (1, 1)),
        ("mod", [UNBOUNDED, (-2, 3)], (-2, 3)),
        ("round", [(0.5, 1.5)], (0, 2)),
        ("cos", [(-0.1, 3.2)], (-1, 1)),
        ("tan", [(1.5, 1.6)], UNBOUNDED),
    ],
    ids=str,
)
def test_enclosure_at_edge_case_has_expected_bounds(name, argument_bounds, expected):
    assert enclose_operator(name, *argument_bounds) == expected


@pytest.mark.parametrize("x_bounds", [(0, 0), (-2, -1)], ids=["origin", "branch cut"])
def test_atan2_at_discontinuity_encloses_whole_range(x_bounds):
    low, high = enclose_operator("atan2", (0, 0), x_bounds)
    assert low < -math.pi and high > math.pi


@pytest.mark.parametrize("name", ["lt", "le", "eq"])
def test_comparison_returns_hull_of_possible_results(name):
    all_bounds = list(itertools.combinations_with_replacement(range(3), 2))
    for left, right in itertools.product(all_bounds, repeat=2):
        points = itertools.product(range(left[0], left[1] + 1), range(right[0], right[1] + 1))
        results = [getattr(operator, name)(*point) for point in points]
        assert enclose_operator(name, left, right) == (min(results), max(results))


@pytest.mark.parametrize(
    ("name", "arity", "function"),
    [
        ("not", 1, operator.not_),
        ("and", 2, operator.and_),
        ("or", 2, operator.or_),
        ("iff", 2, operator.eq),
        ("ite", 3, lambda condition, a, b: a if condition else b),
    ],
)
def test_boolean_operator_returns_hull_of_possible_results(name, arity, function):
    for box in itertools.product([(0, 0), (0, 1), (1, 1)], repeat=arity):
        results = [function(*point) for point in itertools.product(*box)]
        assert enclose_operator(name, *box) == (min(results), max(results))


def test_from_exact_bounds_rounds_outward():
    tenth = Fraction(1, 10)
    low, high = intervals.from_exact_bounds(to_exact(tenth), to_exact(tenth))[:, 0].tolist()
    assert low < tenth < high == math.nextafter(low, 1)
