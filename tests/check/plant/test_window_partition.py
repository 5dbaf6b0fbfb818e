"""Branch and bound decides nonlinear open loops, and its checker rejects every false property."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import progverify
from benchmarks.open_loops import OPEN_LOOPS
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import BranchAndBoundProof, IntervalBoundsProof
from progverify.check.plant.window_partition import bisect_cells
from progverify.prove.plant.open_loop import prove_by_branch_and_bound
from tests.check.plant.plants import create_checker

QUICK_LOOPS = ("damped sine", "tiny notch", "soft start", "switched steering")
RATE_LIMITED = "input x in [-1, 1]\nassume abs(x - prev(x)) <= 0.1"
ANGLES = "input y in [-1, 1]\ninput x in [-1, 1]\ninput r in [0, 1]"


def run_search(plant, claim):
    *_, report = prove_by_branch_and_bound(create_checker(plant, claim), 0)
    return report.checked


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK_LOOPS else pytest.param(name, marks=pytest.mark.slow)
        for name in OPEN_LOOPS
    ],
)
def test_search_proves_true_bound_and_refutes_false_bound(name):
    loop = OPEN_LOOPS[name]
    assert run_search(loop.plant, loop.claim.format(loop.true_bound)).trace is None
    assert run_search(loop.plant, loop.claim.format(loop.false_bound)).trace is not None


def test_search_finds_narrow_violation_in_wide_range():
    claim = "always not (0.6435 < atan2(3, y) < 0.64351)"
    (step,) = run_search("input y in [-1e300, 1e300]", claim).trace.steps
    assert step["y"] == pytest.approx(4, abs=1e-4)


@pytest.mark.parametrize("is_affine", [False, True])
@pytest.mark.parametrize(
    ("plant", "claim"),
    [
        (RATE_LIMITED, "always x - prev(x, 2) <= 0.19"),
        (RATE_LIMITED, "always prev(t, 3) == t - 3"),
        ("input x in [0, 1]\nassume x >= prev(x)", "always prev(x) < 0.9"),
        ("input x in [0, 1]\nassume x < 1", "always x > 0"),
        ("input x in [-1, 1]", "always x/x >= 0"),
        ("input x in [0, 1]", "always t*x < 7 for 7 steps"),
        ("param k in [0, 1]\nparam twice = 2*k", "always twice < 2"),
        ("param n in 1..", "always n != 123456789"),
        ("input flag: bool\ninput n: int in [-3, 3]", "always not (flag and n == -1)"),
        ("state x in [0, 1]\nstep { x' = x + 1 }", "always x <= 1"),
        ("input x in [0, 1]", "eventually x > 0.5"),
    ],
)
def test_checker_rejects_false_property(plant, claim, is_affine):
    with pytest.raises(EvidenceRejectedError):
        create_checker(plant, claim).check_proof(BranchAndBoundProof(is_affine, 300))


def test_checker_applies_assumption_at_every_step_of_window():
    checker = create_checker(RATE_LIMITED, "always x - prev(x, 2) <= 0.25")
    assert checker.check_proof(BranchAndBoundProof(True, 10_000)).trace is None


def test_recheck_rejects_certificate_with_too_few_cells():
    spec = progverify.parse_spec("input x in [0, 3]\nproperty p: always x*exp(-x) <= 0.37")
    (result,) = progverify.verify(spec)
    (item,) = result.certificate.evidence
    assert result.method == "branch and bound"
    assert progverify.recheck(result.certificate)
    spoiled = replace(item, evidence=replace(item.evidence, max_cells=2))
    assert (
        progverify.recheck(replace(result.certificate, evidence=(spoiled,))).verdict == "rejected"
    )


@given(st.floats(allow_nan=False), st.floats(allow_nan=False), st.booleans())
def test_bisected_halves_cover_cell(first, second, is_real):
    cell = np.sort([first, second] if is_real else np.floor([first, second])).reshape(2, 1, 1)
    with np.errstate(all="ignore"):
        lower_end, upper_start, is_splittable = bisect_cells(cell, np.array([is_real]))
    if is_splittable.item():
        assert cell[0] <= lower_end < cell[1] and cell[0] < upper_start <= cell[1]
        assert upper_start == lower_end or (not is_real and upper_start == lower_end // 1 + 1)


@pytest.mark.parametrize(
    ("condition", "is_true"),
    [
        ("abs(atan2(y, x)) <= pi", True),
        ("-pi < atan2(y, x) <= pi", True),
        ("atan2(y, x) < pi", False),
        ("abs(atan2(y, x)*180/pi) <= 180", True),
        ("-atan2(y, x) > -pi", False),
        ("abs(atan2(y, r)) <= pi/2", True),
        ("abs(atan2(y, r)) < pi/2", False),
        ("abs(atan2(y, x)) <= pi/2", False),
        ("atan2(r, x) > 0", False),
        ("abs(atan(1e300*y)) < pi/2", True),
        ("-pi <= mod(9*y + pi, 2*pi) - pi < pi", True),
        ("-pi < mod(9*y, 2*pi) - pi", False),
        ("atan2(y, x) <= 3.141592653589793", False),
    ],
)
def test_interval_bounds_compare_ranges_with_exact_pi(condition, is_true):
    checker = create_checker(ANGLES, f"always {condition}")
    if is_true:
        assert checker.check_proof(IntervalBoundsProof()).trace is None
    else:
        with pytest.raises(EvidenceRejectedError):
            checker.check_proof(IntervalBoundsProof())


def test_interval_bounds_give_no_exact_range_to_policy_function():
    plant = f"{ANGLES}\naction u\npolicy {{ u = atan2(y, x) }}"
    with pytest.raises(EvidenceRejectedError):
        create_checker(plant, "always u <= pi").check_proof(IntervalBoundsProof())
