"""The float64 and exact domains against the oracle."""

import math
import random
from fractions import Fraction

import pytest
from flint import arb, fmpq

from progverify.domains import exact
from progverify.domains.exact import EXACT, PrecisionError, to_exact
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import (
    FLOAT32_OVERFLOW,
    LIBRARY_ULPS,
    OPERATORS,
    ArithmeticFaultError,
    OverflowFaultError,
    Rounding,
)
from tests.domains.oracle import (
    FLOAT64_MAX,
    MIN_SUBNORMAL,
    enclose_expected,
    is_overlapping,
    sample_float,
    to_rational_bounds,
)

SAMPLE_COUNT = 150
# The least magnitude that rounds to infinity in float64.
FLOAT64_OVERFLOW = 2**1024 - 2**970
for_each_domain = pytest.mark.parametrize("domain", [FLOAT64, EXACT], ids=["float64", "exact"])


def apply_operator(domain, name, *arguments):
    return domain.operators[name](*map(domain.convert, arguments))


def iter_defined_samples(domain, name):
    """Yield (arguments, expected bounds), and assert that `domain` faults on the other samples."""
    rng = random.Random(name)
    for _ in range(SAMPLE_COUNT):
        arguments = [sample_float(rng, name) for _ in range(OPERATORS[name].arity)]
        expected = enclose_expected(name, *arguments)
        if expected is None:
            with pytest.raises(ArithmeticFaultError) as error:
                apply_operator(domain, name, *arguments)
            assert error.type is ArithmeticFaultError, arguments
        elif (name == "float32" and abs(expected[0]) >= 2**128) or (
            domain is FLOAT64 and abs(expected[0]) >= FLOAT64_OVERFLOW
        ):
            with pytest.raises(OverflowFaultError):
                apply_operator(domain, name, *arguments)
        else:
            yield arguments, expected


@pytest.mark.parametrize("name", OPERATORS)
def test_float64_operator_rounds_as_its_signature_states(name):
    for arguments, (low, high) in iter_defined_samples(FLOAT64, name):
        result = apply_operator(FLOAT64, name, *arguments)
        assert isinstance(result, float)
        match OPERATORS[name].rounding:
            case Rounding.NONE:
                assert low == result == high, arguments
            case Rounding.NEAREST:
                assert float(low) == result == float(high), arguments
            case Rounding.LIBRARY:
                tolerance = LIBRARY_ULPS * Fraction(math.ulp(float(low)))
                assert low - tolerance <= result <= high + tolerance, arguments


@pytest.mark.parametrize("name", OPERATORS)
def test_exact_operator_tightly_encloses_oracle_result(name):
    # A precision above the oracle's, and enough to reduce any float64 modulo pi.
    with exact.use_precision(2048):
        for arguments, expected in iter_defined_samples(EXACT, name):
            low, high = to_rational_bounds(apply_operator(EXACT, name, *arguments))
            assert is_overlapping((low, high), expected), arguments
            assert high - low <= max(abs(low), 1) / Fraction(2**200), arguments


@for_each_domain
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("mod", (-7, 2), 1),
        ("mod", (7, -2), -1),
        ("mod", (-6, 3), 0),
        ("round", (0.5,), 0),
        ("round", (1.5,), 2),
        ("round", (-2.5,), -2),
        ("round", (math.nextafter(0.5, 0),), 0),
        ("floor", (-MIN_SUBNORMAL,), -1),
        ("sign", (-0.0,), 0),
        ("sign", (MIN_SUBNORMAL,), 1),
        ("sqrt", (-0.0,), 0),
        ("atan2", (0.0, 0.0), 0),
        ("atan2", (-0.0, -0.0), 0),
        ("float32", (1 + 2.0**-24,), 1),
        ("float32", (2.0**-150,), 0),
        ("float32", (3 * 2.0**-150,), 2.0**-148),
        ("float32", (math.nextafter(FLOAT32_OVERFLOW, 0),), 2.0**128 - 2.0**104),
    ],
    ids=str,
)
def test_operator_at_edge_case_returns_expected_value(domain, name, arguments, expected):
    assert apply_operator(domain, name, *arguments) == domain.convert(expected)


@for_each_domain
def test_atan2_of_negative_zero_on_branch_cut_is_positive_pi(domain):
    assert float(apply_operator(domain, "atan2", -0.0, -1.0)) == math.pi


@for_each_domain
@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("div", (0, 0), "division by zero"),
        ("mod", (1, -0.0), "division by zero"),
        ("sqrt", (-MIN_SUBNORMAL,), "square root of a negative number"),
        ("log", (0,), "logarithm of a number that is not positive"),
        ("float32", (FLOAT32_OVERFLOW,), "overflow in float32"),
    ],
    ids=str,
)
def test_operator_outside_its_domain_raises_fault(domain, name, arguments, message):
    with pytest.raises(ArithmeticFaultError, match=message):
        apply_operator(domain, name, *arguments)


@for_each_domain
def test_comparisons_distinguish_adjacent_floats(domain):
    for other, expected in [
        (MIN_SUBNORMAL, [True, True, False]),
        (-0.0, [False, True, True]),
        (-MIN_SUBNORMAL, [False, False, False]),
    ]:
        assert [apply_operator(domain, name, 0.0, other) for name in ("lt", "le", "eq")] == expected


def test_directed_rounding_of_rational_returns_adjacent_floats():
    rng = random.Random(0)
    for _ in range(SAMPLE_COUNT):
        value = Fraction(sample_float(rng, "div")) / rng.choice([1, 3, 10])
        low, high = exact.round_down(to_exact(value)), exact.round_up(to_exact(value))
        assert low <= value < math.nextafter(low, math.inf)
        assert math.nextafter(high, -math.inf) < value <= high
        assert exact.round_to_nearest(to_exact(value)) == float(value)


def test_directed_rounding_beyond_float64_range_is_infinite_only_outward():
    value = fmpq(2) ** 1024
    assert (exact.round_down(value), exact.round_up(value)) == (FLOAT64_MAX, math.inf)
    assert (exact.round_down(-value), exact.round_up(-value)) == (-math.inf, -FLOAT64_MAX)


@pytest.mark.parametrize("name", ["sign", "floor", "sqrt", "log"])
def test_exact_operator_on_ball_around_zero_raises_precision_error(name):
    with pytest.raises(PrecisionError):
        EXACT.operators[name](arb(0, 2.0**-100))


def test_exact_product_above_rational_bit_limit_becomes_enclosing_ball():
    factor = fmpq(1, 3) ** (exact.MAX_RATIONAL_BITS // 2)
    product = exact.mul(factor, factor)
    assert isinstance(product, arb)
    assert is_overlapping(to_rational_bounds(product), to_rational_bounds(factor * factor))
