"""Joining states keeps a world with several objects small, and loses no run."""

from itertools import product

import pytest

from progverify import parse_spec
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof
from progverify.check.grid.checker import GridChecker
from progverify.typecheck.grid.problems import check_grid_problem

JOINED = AbstractionProof(4, partition_radius=0)
# The agent walks east to a key, west to a door, and east to the end.
CORRIDOR = """
param height = 1
param width in 3..
state col = 0
state key_col = 0
state door_col = 0
state has_key = false
state is_open = false
start { choose key_col in 1..width - 1; choose door_col in 0..key_col - 1 }
perception atKey = col == key_col
perception atDoor = col == door_col
perception atEnd = col == width - 1
action east { col = col + 1 }
action west { col = col - 1 }
action use_key { is_open = has_key and atDoor; has_key = has_key or atKey }
policy {
  DEF run m( WHILE c( not c( atKey c) c) w( east w) use_key
    WHILE c( not c( atDoor c) c) w( west w) use_key WHILE c( not c( atEnd c) c) w( east w) m)
}
"""


def build_checker(claim):
    spec = parse_spec(f"{CORRIDOR}property p: {claim}")
    problem = check_grid_problem(spec, spec.own_policy())
    return GridChecker(problem, problem.properties[0])


def test_joined_abstraction_needs_fewer_nodes():
    checker = build_checker("eventually is_open and atEnd")
    assert checker.check_proof(JOINED, 100).trace is None
    with pytest.raises(EvidenceRejectedError, match="more than 100 states"):
        checker.check_proof(AbstractionProof(4), 100)


@pytest.mark.parametrize(
    "claim",
    [
        "always col <= 6",
        "always col - door_col <= 6",
        "always not (has_key and col == key_col - 5)",
        "always is_open implies col <= key_col + 3",
        "eventually is_open and col == door_col + 2",
    ],
)
def test_joined_abstraction_proves_no_property_that_fails_in_some_world(claim):
    checker = build_checker(claim)
    assert checker.find_counterexample({"width": 10})
    for value_bound, radius in product((1, 3, 8), (0, 1)):
        with pytest.raises(EvidenceRejectedError):
            checker.check_proof(AbstractionProof(value_bound, partition_radius=radius))


@pytest.mark.parametrize(("distance", "has_outcome"), [(1, True), (2, False)])
def test_symbolic_choice_needs_outcome_in_every_world(distance, has_outcome):
    choice = f"choose spare in 0..width - 1 where abs(spare - key_col) >= {distance}"
    checker = build_checker(f"always true\nstart {{ {choice} }}")
    if has_outcome:
        assert checker.check_proof(JOINED).trace is None
    else:
        with pytest.raises(EvidenceRejectedError, match="a failure is not ruled out"):
            checker.check_proof(JOINED)
