"""Flowpipes that hand over to a peak-to-peak bound or to an ellipsoid."""

from dataclasses import replace

import numpy as np
import pytest
from flint import fmpq_mat

from progverify.check.certificates.decoder import decode_dataclass
from progverify.check.certificates.encoder import to_json_value
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import (
    FlowpipeSegment,
    HandoverProof,
    InvariantEllipsoid,
    InvariantTarget,
    PeakBoundUnion,
    PeakToPeakBound,
)
from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.s_procedure import BallImage
from progverify.check.plant.saturation.step_models import list_clips
from progverify.check.plant.semidefinite import is_positive_definite
from progverify.check.plant.step_relaxation import StepRelaxer
from progverify.prove.plant.handover import prove_by_handover
from progverify.prove.plant.lyapunov import prove_by_lyapunov_function
from tests.check.plant.plants import create_checker, find_proof

# |x| is at most 0.2 + 0.8/2^t, and that is reached.
DECAY = "state x in [-1, 1]\ninput w in [-0.1, 0.1]\nstep { x' = 0.5*x + w }"
SERVO = """
state x in [-0.5, 0.5]
state v in [-0.5, 0.5]
input gust in [-0.05, 0.05]
sensor x; sensor v
action u in [-1, 1]
step { x' = x + 0.1*v; v' = v + 0.1*(u + gust) }
policy { u = -1.5*x - 2*v }
"""
# A rotation in an arbitrary direction, which wraps every box.
ROTATION = """
state x in [-1, 1]
state y in [-1, 1]
input turns_left: bool
step {
  let side = if turns_left then 1 else -1
  x' = 0.6*(x - side*y); y' = 0.6*(side*x + y) }
"""


def build_proof(invariant, first_step=1, max_steps=50):
    return HandoverProof(FlowpipeSegment(max_steps), InvariantTarget(first_step, invariant))


def build_interval(radius, **fields):
    return InvariantEllipsoid((0,), (0.0,), ((radius,),), **fields)


def build_peak_bound(radius):
    return PeakBoundUnion((PeakToPeakBound(((-radius, radius),) * 2, 60),))


SETTLING_PROOFS = [
    build_proof(build_peak_bound(0.24), first_step=5),
    build_proof(build_interval(0.24), first_step=5),
    build_proof(build_interval(0.61, stages=((4, 0.61 / 0.23),))),
]


@pytest.mark.parametrize("proof", SETTLING_PROOFS)
def test_checker_accepts_handover_for_true_settling_property(proof):
    create_checker(DECAY, "always t >= 5 implies abs(x) <= 0.25").check_proof(proof)
    assert decode_dataclass(HandoverProof, to_json_value(proof)) == proof


@pytest.mark.parametrize(
    "proof",
    [
        *SETTLING_PROOFS,
        *(build_proof(build_peak_bound(radius), 9) for radius in (0.15, 0.19, 0.22)),
        *(build_proof(build_interval(radius), 9) for radius in (0.0, 0.19, 0.22, np.inf)),
        *(build_proof(build_peak_bound(0.21), step, 3) for step in (-1, 0, 1, 2**60)),
        *(build_proof(build_interval(0.61, stages=((3, zoom),))) for zoom in (0.5, 2.9, 4.0)),
        build_proof(build_interval(0.19, splits=((0, 0, 0.0), (0, 0, -0.1), (1, 2, 0.0))), 9),
        build_proof(replace(build_interval(0.21), center=(np.nan,)), 9),
        build_proof(replace(build_interval(0.21), variables=(1,)), 9),
    ],
)
@pytest.mark.parametrize(
    "claim",
    [
        "always t >= 4 implies abs(x) <= 0.249",
        "always t >= 100 implies x <= 0.199",
        "always t != 1000000 or x <= 0.199",
        "always eventually x <= 0.199",
        "eventually x <= -1.5",
    ],
)
def test_checker_rejects_every_handover_for_false_property(claim, proof):
    with pytest.raises(EvidenceRejectedError):
        create_checker(DECAY, claim).check_proof(proof)


@pytest.mark.parametrize(
    "claim", ["always t >= 60 implies abs(x) <= 0.05", "always eventually abs(x) < 0.1"]
)
def test_handover_proves_settling_of_saturated_servo(claim):
    proof = find_proof(prove_by_handover, SERVO, claim)
    create_checker(SERVO, claim).check_proof(proof)


@pytest.mark.parametrize(
    ("claim", "false_claim"),
    [
        ("always abs(x) <= 2", "always abs(x) <= 1.1"),
        ("always t >= 20 implies abs(x) <= 0.2", "always t >= 8 implies abs(x) <= 0.2"),
    ],
)
def test_lyapunov_function_proves_loop_with_arbitrary_rotation(claim, false_claim):
    proof = find_proof(prove_by_lyapunov_function, ROTATION, claim)
    create_checker(ROTATION, claim).check_proof(proof)
    with pytest.raises(EvidenceRejectedError):
        create_checker(ROTATION, false_claim).check_proof(proof)
    with pytest.raises(EvidenceRejectedError):
        create_checker(ROTATION.replace("0.6*", "0.71*"), claim).check_proof(proof)


def test_checker_requires_case_for_every_value_of_param():
    plant = "param a in [0, 0.8]\nstate x = 0\ninput w in [-1, 1]\nstep { x' = a*x + w }"
    cases = [
        PeakToPeakBound((ranges, (-radius, radius)), 200)
        for ranges, radius in (((0.0, 0.4), 2.0), ((0.4, 0.8), 5.5))
    ]

    def check_cases(claim, cases):
        target = InvariantTarget(1, PeakBoundUnion(tuple(cases)))
        create_checker(plant, claim).check_proof(
            HandoverProof(FlowpipeSegment(9, ((0, 0),)), target)
        )

    check_cases("always x <= 6", cases)
    with pytest.raises(EvidenceRejectedError):
        check_cases("always x <= 4.9", cases[:1])
    with pytest.raises(EvidenceRejectedError):
        check_cases("always x <= 4.9", [cases[0], PeakToPeakBound(((0.4, 0.8), (-4.8, 4.8)), 200)])


def test_checker_accepts_ellipsoid_only_within_region_of_attraction_of_saturated_loop():
    # Saturation loses control beyond |x| = 2.
    plant = "state x in [-1, 1]\naction u in [-1, 1]\nstep { x' = 1.5*x + u }\npolicy { u = -x }"
    checker = create_checker(plant, "always abs(x) <= 5")
    terms = CaseSplitter(StepRelaxer(checker.obligation)).terms
    command = terms.index(list_clips(checker.obligation)[0].operand)
    splits = ((0, command, -1.0), (1, command, 1.0))
    checker.check_proof(build_proof(build_interval(1.99, splits=splits)))
    with pytest.raises(EvidenceRejectedError, match="invariant"):
        checker.check_proof(build_proof(build_interval(2.01, splits=splits)))


@pytest.mark.parametrize(
    ("plant", "claim"),
    [
        ("state x = 1\nstep { x' = if x > 0 then min(sqrt(x), 1) else x }", "always x > -9"),
        ("state x = 1\nflow 1 { der(x) = -x }", "always 2*x > -9"),
    ],
)
def test_case_splitter_refuses_term_without_one_value_at_each_step(plant, claim):
    splitter = CaseSplitter(StepRelaxer(create_checker(plant, claim).obligation))
    with pytest.raises(EvidenceRejectedError, match="cannot be split"):
        splitter.split_bounds(splitter.invariant_bounds, len(splitter.relaxer.terms) - 1, 0.5)


@pytest.mark.parametrize("seed", range(10))
def test_growth_bound_holds_for_sampled_points_of_cut_ball(seed):
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=3)
    slabs = np.array([[[0.2, *normal], [0.5, *-normal]]])
    image = BallImage(rng.normal(size=(3, 4)), slabs, 100.0 * (seed % 2))
    gain, offset = image.bound_growth()
    points = rng.normal(size=(5_000, 3))
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)
    points = np.column_stack([np.ones(len(points)), points])
    points = points[(points @ slabs[0].T >= 0).all(1)]
    lengths = np.linalg.norm(points @ image.matrix.T, axis=1)
    assert (lengths <= gain * np.linalg.norm(points[:, 1:], axis=1) + offset).all()
    assert gain + offset < 2 * lengths.max()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[2, 1], [1, 1]], True),
        ([[1, 1], [1, 1]], False),
        ([[0, 0], [0, 1]], False),
        ([[4, 2, 2], [2, 2, -1], [2, -1, 5]], False),
        ([[4, 2, 2], [2, 2, -1], [2, -1, 6]], True),
    ],
)
def test_is_positive_definite_decides_exactly(rows, expected):
    assert is_positive_definite(fmpq_mat(rows)) is expected
