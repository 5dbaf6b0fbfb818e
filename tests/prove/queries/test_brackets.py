"""The selection of bounds, against an oracle that knows the answer."""

import math

import pytest

from progverify.prove.queries.brackets import Bracket, select_short_decimal


def narrow_bracket(bracket, answer, least_provable=None):
    """Bounds from `answer` up to `least_provable` stay undecided. Returns the attempt count."""
    attempt_count = 0
    while not bracket.is_finished and (bound := bracket.select_bound()) is not None:
        attempt_count += 1
        assert bracket.is_open(bound) and attempt_count < 1_000
        if bound < answer:
            bracket.lower = bound + bracket.is_integer
        elif least_provable is not None and bound < least_provable:
            bracket.undecided.append(bound)
        else:
            bracket.upper = bound
    return attempt_count


@pytest.mark.parametrize("answer", [0.37, -0.37, 12345.6, -9e7, 3e-3])
@pytest.mark.parametrize("tolerance", [0.01, 1e-6])
def test_bracket_narrows_to_relative_tolerance(answer, tolerance):
    bracket = Bracket(tolerance, is_integer=False)
    assert narrow_bracket(bracket, answer) < 50
    assert bracket.lower <= answer <= bracket.upper
    assert bracket.upper - bracket.lower <= tolerance * min(abs(bracket.lower), abs(bracket.upper))


def test_bracket_around_zero_narrows_relative_to_scale():
    bracket = Bracket(0.01, is_integer=False, scale=1e-6)
    narrow_bracket(bracket, 0.0)
    assert -1e-12 <= bracket.lower <= 0 == bracket.upper


@pytest.mark.parametrize("answer", [0, 1, -5, 143, 10**9 + 7])
def test_integer_bracket_narrows_to_one_value(answer):
    bracket = Bracket(0.01, is_integer=True)
    narrow_bracket(bracket, answer)
    assert bracket.lower == bracket.upper == answer


@pytest.mark.parametrize(
    ("least_provable", "excess_factor"), [(1.05, 1.3), (1.3, 1.3), (4.0, 10), (5_000.0, 10)]
)
def test_optimized_bracket_approaches_least_provable_bound(least_provable, excess_factor):
    bracket = Bracket(0.01, is_integer=False, lower=1.0, is_lower_optimized=True)
    assert narrow_bracket(bracket, 1.0, least_provable) <= 12
    assert least_provable <= bracket.upper <= 1 + excess_factor * (least_provable - 1)


def test_bracket_approaches_undecided_bounds_from_both_sides():
    bracket = Bracket(0.01, is_integer=False, lower=0.0, upper=100.0)
    narrow_bracket(bracket, 40.0, 52.0)
    assert 36 <= bracket.lower <= 40 and 52 <= bracket.upper <= 56


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize(("answer", "least_provable"), [(math.inf, None), (2, math.inf)])
def test_bracket_stops_without_finite_upper_bound(is_integer, answer, least_provable):
    bracket = Bracket(0.01, is_integer)
    narrow_bracket(bracket, answer, least_provable)
    assert bracket.upper == math.inf and not bracket.is_within_tolerance


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.123, 0.26, 0.2), (-0.26, -0.123, -0.2), (-1, 3, 0), (0.1, 0.1, 0.1), (991, 1_020, 1_000)],
)
def test_short_decimal_has_fewest_digits(low, high, expected):
    assert select_short_decimal(low, high) == expected
