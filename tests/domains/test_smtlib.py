"""The values that Z3 admits for SMT-LIB encodings, against the oracle."""

import itertools
import operator
import random
from fractions import Fraction

import pytest
import z3

from progverify.domains.operators import OPERATORS
from progverify.domains.smtlib import FALSE, TRUE, SmtTermBuilder, format_not, make_constant
from tests.domains.oracle import (
    MIN_SUBNORMAL,
    RATIONAL_OPERATORS,
    enclose_expected,
    round_to_float32,
)

# Ties, zero divisors and all combinations of signs.
EDGE_ARGUMENTS = [(0, 0), (1, 0), (-7, 2), (7, -2), (0.5, 0.5), (1.5, 3), (-2.5, -1)]


def is_satisfiable(builder, formula):
    solver = z3.SimpleSolver()
    solver.from_string("\n".join([*builder.commands, f"(assert {formula})"]))
    result = solver.check()
    assert result != z3.unknown
    return result == z3.sat


def declare_fixed_variable(builder, value):
    variable = builder.declare_number()
    builder.assert_bounds(variable, value, value)
    return variable


def format_equality(builder, term, value):
    return builder.format_relation("=", term, make_constant(value))


def assert_valid(builder, formula):
    """Assert that the constraints of `builder` are consistent and imply `formula`."""
    assert is_satisfiable(builder, formula)
    assert not is_satisfiable(builder, format_not(formula))


@pytest.mark.parametrize("is_constant", [True, False], ids=["constants", "variables"])
@pytest.mark.parametrize("name", [name for name in RATIONAL_OPERATORS if name != "float32"])
def test_encoding_admits_only_oracle_result(name, is_constant):
    rng = random.Random(name)
    random_arguments = [[Fraction(rng.randint(-99, 99), 7) for _ in range(2)] for _ in range(3)]
    for arguments in EDGE_ARGUMENTS + random_arguments:
        values = arguments[: OPERATORS[name].arity]
        builder = SmtTermBuilder()
        terms = [
            make_constant(value) if is_constant else declare_fixed_variable(builder, value)
            for value in values
        ]
        # SMT-LIB operators are total: an undefined result is 0.
        expected, _ = enclose_expected(name, *values) or (0, 0)
        result = builder.apply_operator(name, *terms)
        assert_valid(builder, format_equality(builder, result, expected))


@pytest.mark.parametrize(("value", "expected"), [(2.25, 1.5), (0, 0), (-4, 0)])
def test_sqrt_encoding_admits_only_non_negative_root(value, expected):
    builder = SmtTermBuilder()
    result = builder.apply_operator("sqrt", declare_fixed_variable(builder, value))
    assert_valid(builder, format_equality(builder, result, expected))


@pytest.mark.parametrize("name", ["lt", "le", "eq"])
def test_comparison_encoding_matches_rational_comparison(name):
    for value in (-MIN_SUBNORMAL, 0, MIN_SUBNORMAL):
        builder, expected = SmtTermBuilder(), getattr(operator, name)(value, 0)
        constant_result = builder.apply_operator(name, make_constant(value), make_constant(0))
        assert constant_result == (TRUE if expected else FALSE)
        variable = declare_fixed_variable(builder, value)
        formula = builder.apply_operator(name, variable, make_constant(0))
        assert_valid(builder, formula if expected else format_not(formula))


@pytest.mark.parametrize(
    ("name", "function"), [("and", operator.and_), ("or", operator.or_), ("iff", operator.eq)]
)
def test_connective_encoding_matches_truth_table(name, function):
    for values in itertools.product([False, True], repeat=2):
        builder = SmtTermBuilder()
        formula = builder.apply_operator(name, *(TRUE if value else FALSE for value in values))
        assert_valid(builder, formula if function(*values) else format_not(formula))


@pytest.mark.parametrize("encoding", ["absolute", "relative", "float32"])
@pytest.mark.parametrize(
    "value",
    [
        Fraction(-1, 10),
        1 + Fraction(1, 2**53),
        1 + Fraction(1, 2**24),
        Fraction(2**70, 3),
        Fraction(3, 2**150),
        Fraction(3, 2**1075),
    ],
    ids=["negative", "float64 tie", "float32 tie", "large", "float32 subnormal", "subnormal"],
)
def test_rounding_encoding_admits_nearest_float_and_rejects_distant_value(encoding, value):
    builder = SmtTermBuilder()
    variable = declare_fixed_variable(builder, value)
    if encoding == "float32":
        expected = round_to_float32(value)
        result = builder.apply_operator("float32", variable)
    else:
        expected = Fraction(float(value))
        result = builder.encode_rounding(variable, abs(float(value)), encoding == "relative")
    distant_value = value + max(abs(value), 1) / Fraction(2**20)
    assert builder.is_approximate
    assert is_satisfiable(builder, format_equality(builder, result, expected))
    assert not is_satisfiable(builder, format_equality(builder, result, distant_value))
