"""Series coefficients against finite differences of the oracle."""

import random
from fractions import Fraction

import pytest
from flint import arb, arb_series, ctx, fmpq

from progverify.domains.exact import PrecisionError
from progverify.domains.operators import OPERATORS
from progverify.domains.series import SERIES, get_coefficient
from tests.domains.oracle import ORACLE_BITS, enclose_expected, to_rational_bounds

SAMPLE_COUNT = 20
# The truncation error of a central difference is proportional to the square of the time step.
TIME_STEP = Fraction(1, 2**60)
TOLERANCE = Fraction(1, 2**70)


@pytest.fixture(autouse=True)
def use_oracle_precision():
    with ctx.workprec(ORACLE_BITS):
        yield


def evaluate_oracle_at(name, polynomials, time):
    arguments = [
        sum(Fraction(coefficient) * time**k for k, coefficient in enumerate(polynomial))
        for polynomial in polynomials
    ]
    return enclose_expected(name, *arguments)[0]


@pytest.mark.parametrize("name", OPERATORS)
def test_series_coefficients_match_finite_differences(name):
    rng = random.Random(name)
    minimum = 0.1 if name in ("sqrt", "log") else -3
    for _ in range(SAMPLE_COUNT):
        polynomials = [
            [rng.uniform(minimum, 3) for _ in range(3)] for _ in range(OPERATORS[name].arity)
        ]
        result = SERIES.operators[name](*map(arb_series, polynomials))
        previous, current, following = (
            evaluate_oracle_at(name, polynomials, time) for time in (-TIME_STEP, 0, TIME_STEP)
        )
        expected_coefficients = [
            current,
            (following - previous) / (2 * TIME_STEP),
            (following - 2 * current + previous) / (2 * TIME_STEP**2),
        ]
        for k, expected in enumerate(expected_coefficients):
            low, high = to_rational_bounds(get_coefficient(result, k))
            assert expected - TOLERANCE <= low <= high <= expected + TOLERANCE, (polynomials, k)


@pytest.mark.parametrize(
    ("name", "initial_values"),
    [
        *((name, [0]) for name in ("abs", "sign", "sqrt", "log", "floor")),
        *((name, [1, 1]) for name in ("min", "max", "lt", "le", "eq", "mod")),
        ("sqrt", [-1]),
        ("round", [0.5]),
        ("float32", [1 + 2.0**-24]),
        ("div", [1, 0]),
        ("atan2", [0, 0]),
        ("atan2", [0, -1]),
    ],
    ids=str,
)
def test_series_operator_at_non_analytic_point_raises_precision_error(name, initial_values):
    arguments = [arb_series([value, slope]) for slope, value in enumerate(initial_values, 1)]
    with pytest.raises(PrecisionError):
        SERIES.operators[name](*arguments)


def test_series_comparison_of_overlapping_balls_raises_precision_error():
    with pytest.raises(PrecisionError):
        SERIES.operators["lt"](arb_series([arb(1, 2), 1]), fmpq(0))


def test_series_operator_on_numbers_returns_exact_result():
    assert SERIES.operators["div"](SERIES.convert(1), SERIES.convert(3)) == fmpq(1, 3)
