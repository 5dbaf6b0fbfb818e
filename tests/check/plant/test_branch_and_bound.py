"""Branch and bound covers the whole initial set, over real and integer dimensions."""

from dataclasses import replace

import numpy as np
import pytest

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import FlowpipeProof, FlowpipeSegment
from progverify.check.plant.reachability.model import list_variables
from tests.check.plant.plants import SPLIT_PLANT, create_checker

SEGMENT = FlowpipeSegment(1)
TRUE_CLAIM = "always x <= 2.05 for 1 steps"


@pytest.fixture(scope="module")
def proof():
    partition = create_checker(SPLIT_PLANT, TRUE_CLAIM).create_partition(SEGMENT, None, None)
    while not (partition.is_proved or partition.is_stuck):
        partition.refine_cells(1, 64)
    assert partition.proved_fraction == pytest.approx(1)
    return FlowpipeProof(replace(SEGMENT, splits=tuple(partition.splits)))


def test_checker_accepts_splits_of_integer_and_param(proof):
    assert {dimension for _, dimension in proof.initial.splits} == {0, 1}
    assert create_checker(SPLIT_PLANT, TRUE_CLAIM).check_proof(proof).evidence == proof


def test_cells_cover_the_param_range_once_for_each_integer(proof):
    checker = create_checker(SPLIT_PLANT, TRUE_CLAIM)
    names = [term.value for term in list_variables(checker.obligation)]
    cells = checker.create_partition(proof.initial, None, None).pending_cells
    bounds = np.array([cell.bounds for cell in cells])
    n_bounds, k_bounds = (bounds[:, :, names.index(name)] for name in "nk")
    for n in range(-3, 4):
        ranges = sorted(k_bounds[(n_bounds[:, 0] <= n) & (n <= n_bounds[:, 1])].tolist())
        assert [low for low, _ in ranges] + [1] == [0] + [high for _, high in ranges]


@pytest.mark.parametrize(("n", "k"), [(-3, 0), (-1, 0.5), (0, 0.3), (1, 0.75), (3, 1)])
def test_checker_rejects_property_that_is_false_at_one_point(proof, n, k):
    claim = f"always x <= 2.05 and not (n == {n} and k == {k}) for 1 steps"
    with pytest.raises(EvidenceRejectedError, match="reach sets do not show"):
        create_checker(SPLIT_PLANT, claim).check_proof(proof)
