"""Every operator of the registry has an entry, or a listed fallback, in every domain."""

import pytest

from progverify.domains import intervals, series, smtlib
from progverify.domains.exact import EXACT
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import OPERATORS
from tests.domains.oracle import enclose_expected

COMPARISONS = {"lt", "le", "eq"}
# The operators of terms that are not numeric functions.
STRUCTURAL_OPERATORS = {"read", "iff", "not", "and", "or", "ite", "after"}
# Has no argument that could be a series, so the exact operator applies.
SERIES_FALLBACKS = {"pi"}
# Not expressible in real arithmetic. The encoder declares a variable within interval bounds.
SMTLIB_FALLBACKS = {"pi", "exp", "log", "tanh", "sin", "cos", "tan", "atan", "atan2"}


@pytest.mark.parametrize(
    "domain", [FLOAT64, EXACT, series.SERIES], ids=["float64", "exact", "series"]
)
def test_number_domain_has_exactly_the_registered_operators(domain):
    assert set(domain.operators) == set(OPERATORS) | COMPARISONS


def test_interval_domain_has_exactly_the_term_operators():
    assert set(intervals.INTERVAL_OPERATORS) == set(OPERATORS) | COMPARISONS | STRUCTURAL_OPERATORS


def test_series_domain_falls_back_only_for_listed_operators():
    assert set(series._SERIES_OPERATORS) == (set(OPERATORS) | COMPARISONS) - SERIES_FALLBACKS


@pytest.mark.parametrize("name", OPERATORS)
def test_smtlib_domain_falls_back_only_for_listed_operators(name):
    builder = smtlib.SmtTermBuilder()
    arguments = [builder.declare_number() for _ in range(OPERATORS[name].arity)]
    result = builder.apply_operator(name, *arguments)
    if name in SMTLIB_FALLBACKS:
        assert result is None
    else:
        assert isinstance(result, smtlib.SmtLinearTerm)


@pytest.mark.parametrize("name", OPERATORS)
def test_oracle_defines_every_operator(name):
    assert enclose_expected(name, *[1] * OPERATORS[name].arity) is not None
