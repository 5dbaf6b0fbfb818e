"""Each operator's affine form contains its results, and keeps the correlation with its operands."""

from random import Random

import numpy as np
import pytest

from progverify.check.plant.reachability.opcodes import OPCODES
from progverify.domains.intervals import INTERVAL_OPERATORS
from progverify.domains.operators import OPERATORS
from progverify.fuzz.reachability.tape_law import (
    Operation,
    TapeCase,
    check_tape_case,
    enclose_results,
)
from progverify.fuzz.reachability.tape_sampling import (
    build_row,
    sample_bounds_case,
    sample_forms_case,
)

# The tape has a constant for `pi`.
FUNCTIONS = [name for name in OPERATORS if name != "pi"]
# Enclosed by an interval, which is uncorrelated with the arguments.
INTERVAL_FALLBACKS = {"atan2"}


def enclose_operator(name, rows, operands):
    (table,) = enclose_results(TapeCase(rows, [Operation(name, operands)], [len(rows)]))
    return table


def test_tape_has_an_opcode_for_every_term_operator():
    assert set(OPCODES) == set(INTERVAL_OPERATORS) - {"pi", "after"}


@pytest.mark.parametrize("sample_case", [sample_bounds_case, sample_forms_case])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_operator_satisfies_tape_law(name, sample_case):
    rng = Random(name)
    for _ in range(12):
        check_tape_case(sample_case(rng, name))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_listed_operators_fall_back_to_intervals(name):
    # `sign` needs a range that contains 0, `floor` and `round` one with several jumps, and `mod`
    # a constant quotient.
    rows = [
        build_row(0.75, 0.0, [1.5 if name in ("sign", "floor", "round") else 0.35, 0.0]),
        build_row(2.5 if name == "mod" else 0.75, 0.0, [0.0, 0.25]),
    ]
    table = enclose_operator(name, rows, (0, 1)[: OPERATORS[name].arity])
    assert table.coefficients[0, 0, :1].any() == (name not in INTERVAL_FALLBACKS)


def test_subtracting_form_from_itself_cancels_its_noise():
    table = enclose_operator("sub", [build_row(1.0, 0.0, [2.0])], (0, 0))
    assert np.abs(table.bounds).max() < 1e-13
