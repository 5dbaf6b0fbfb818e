"""The plant checker rejects evidence of every type that does not establish its obligation."""

import math
from dataclasses import replace

import numpy as np
import pytest

from progverify.check import evidence
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import (
    CellFixpoint,
    Facet,
    FlowpipeProof,
    FlowpipeSegment,
    InvariantPolytope,
    PeakToPeakBound,
    PlantChoices,
)
from progverify.check.plant.peak_to_peak import PeakAnalyzer
from progverify.domains.exact import to_exact
from progverify.jit.uncompiled import disable_compilation
from tests.check.plant.plants import create_checker

# From any start, x tends to 2.
PLANT = "state x in [0, 1]\naction u\nstep { x' = x + u }\npolicy { 1 - 0.5*x }"
BOX = ((-0.5, 2.5),)
POLYTOPE = InvariantPolytope(BOX, (Facet((1.0,), 2.25),))
RECURRENT_FLOWPIPE = FlowpipeProof(FlowpipeSegment(5), BOX, FlowpipeSegment(5))
PROOFS = [
    None,
    FlowpipeSegment(3),
    evidence.IntervalBoundsProof(),
    evidence.SingleStepProof(),
    evidence.SingleStepProof(exact_rounding=True),
    *(evidence.BmcProof(depth) for depth in (-1, 0, 2, 12)),
    *(evidence.KInductionProof(depth) for depth in (-1, 0, 1, 3)),
    POLYTOPE,
    InvariantPolytope(((0.0, 1.9),), ()),
    InvariantPolytope(((1.0, 0.0),), ()),
    *(PeakToPeakBound((bounds,), 50) for bounds in ((-0.5, 2.5), (0.0, 1.9), (1.0, 0.0))),
    *(CellFixpoint((exponent,), 10_000) for exponent in (-8, 0, 3)),
    FlowpipeProof(FlowpipeSegment(0)),
    FlowpipeProof(FlowpipeSegment(30, ((0, 0),), max_forks=8)),
    RECURRENT_FLOWPIPE,
    evidence.HandoverProof(FlowpipeSegment(3), ((0.0, 1.5),)),
    FlowpipeProof(FlowpipeSegment(3), evidence.InvariantTarget(1, None), FlowpipeSegment(3)),
    evidence.SaturationProof(11, 10),
    FlowpipeProof(FlowpipeSegment(5), ((0.0, 1.9),), FlowpipeSegment(0)),
]


def build_checker(claim, plant=PLANT):
    return create_checker(plant, claim)


@pytest.mark.parametrize("proof", PROOFS, ids=repr)
@pytest.mark.parametrize(
    "claim",
    [
        "always x < 1.99",
        "always x < 1.99 for 7 steps",
        "eventually x > 2.1",
        "eventually x > 1.9 within 4 steps",
        "always eventually x < 1",
        "terminates",
    ],
)
def test_checker_rejects_every_proof_of_false_property(claim, proof):
    with pytest.raises(EvidenceRejectedError):
        build_checker(claim).check_proof(proof)


@pytest.mark.parametrize("proof", PROOFS, ids=repr)
def test_checker_applies_start_condition_only_at_step_zero(proof):
    checker = build_checker("always x < 1.5", f"{PLANT}\nassume initially x <= 0.5")
    with pytest.raises(EvidenceRejectedError):
        checker.check_proof(proof)


@pytest.mark.parametrize(
    "proof",
    [
        POLYTOPE,
        RECURRENT_FLOWPIPE,
        evidence.KInductionProof(1),
        PeakToPeakBound(BOX, 50),
        CellFixpoint((-4,), 100),
    ],
    ids=repr,
)
def test_checker_accepts_valid_proof(proof):
    assert build_checker("always x < 3").check_proof(proof).evidence == proof


@pytest.mark.parametrize(
    "proof",
    [
        replace(POLYTOPE, facets=(Facet((1.0,), 1.5),)),
        replace(POLYTOPE, facets=(Facet((-1.0,), -0.5),)),
        replace(POLYTOPE, facets=(Facet((1.0,), float("nan")),)),
        replace(POLYTOPE, facets=(Facet((1.0, 1.0), 2.25),)),
        InvariantPolytope(((-0.5, 3.5),), ()),
        replace(RECURRENT_FLOWPIPE, box=((0.0, 1.6),)),
        replace(RECURRENT_FLOWPIPE, box=((0.0, 3.5),)),
        replace(RECURRENT_FLOWPIPE, box=((0.0, float("nan")),)),
        replace(RECURRENT_FLOWPIPE, recurrent=None),
        replace(RECURRENT_FLOWPIPE, initial=FlowpipeSegment(5, ((3, 0),))),
        evidence.BmcProof(20),
        PeakToPeakBound(((0.5, 2.5),), 50),
        PeakToPeakBound(((-0.5, 1.99),), 50),
        PeakToPeakBound(((-0.5, 3.5),), 50),
        PeakToPeakBound(((-0.5, float("inf")),), 50),
        PeakToPeakBound(BOX, 0),
        CellFixpoint((2,), 100),
        CellFixpoint((-4,), 5),
        CellFixpoint((), 100),
    ],
    ids=repr,
)
def test_checker_rejects_invalid_proof_of_true_property(proof):
    with pytest.raises(EvidenceRejectedError):
        build_checker("always x < 3").check_proof(proof)


@pytest.mark.parametrize(("start", "steps"), [(1, 1), (1.7, 3), (None, 3)])
def test_checker_rejects_safe_or_out_of_range_run(start, steps):
    choices = PlantChoices({} if start is None else {"x": to_exact(start)}, ({},) * steps)
    with pytest.raises(EvidenceRejectedError):
        build_checker("always x < 1.6").replay_run(choices)


def test_checker_rejects_box_that_is_invariant_only_before_float_conversion():
    plant = f"state x = {2**53}\nstep {{ x' = min(x + 1, {2**53} + 1) }}"
    with pytest.raises(EvidenceRejectedError):
        build_checker(f"always x <= {2**53}", plant).check_proof(
            InvariantPolytope(((0, 2**53 + 1),), ())
        )


def test_checker_ignores_proved_partition_of_another_box():
    checker, segment = build_checker("always x < 3"), FlowpipeSegment(5)
    checker.check_flowpipe_segment(segment, BOX, BOX)
    with pytest.raises(EvidenceRejectedError):
        checker.check_flowpipe_segment(segment, ((0.0, 3.5),), BOX)


# b is a*s*exp(-s) at time s, so it peaks at a/e, long before the first step.
TRANSIENT_FLOW = "state a in [0.9, 1]\nstate b = 0\nflow 11 { der(a) = -a; der(b) = a - b }"


@pytest.mark.parametrize("claim", ["b < 0.36", "b + 0.001*a < 0.36"])
def test_peak_bounds_cover_every_substep_of_a_flow(claim):
    analyzer = PeakAnalyzer(build_checker(f"always {claim}", TRANSIENT_FLOW).obligation)
    bounds = np.tile([[-2.0], [2.0]], len(analyzer.terms))
    derived_bounds = analyzer.compute_peak_bounds(bounds, 50).derived_bounds
    assert derived_bounds[1, -1] >= 1 / math.e


def test_rejected_flowpipe_is_rejected_again():
    checker = build_checker("always t < 5", "state x = 0\nstep { x' = x }")
    proof = FlowpipeProof(FlowpipeSegment(5), ((0.2, 1.5),), FlowpipeSegment(1))
    for _ in range(2):
        with pytest.raises(EvidenceRejectedError):
            checker.check_proof(proof)


def test_empty_assumed_bounds_leave_booleans_ordered():
    plant = """state x in [-2, 2]
        state y in [-2, 2]
        step { x' = if x*y < 1.5 then sin(x)^2*cos(y) else 0.5*y; y' = 0.5*y }"""
    analyzer = PeakAnalyzer(build_checker("always x < 3", plant).obligation)
    bounds = np.array([[-1.0, -1.0, 2.0], [1.0, 1.0, 3.0]])
    with disable_compilation():
        analyzer.compute_peak_bounds(np.array([[-2.0, -2.0, -4.0], [2.0, 2.0, 4.0]]), 10)
        assert not analyzer.compute_peak_bounds(bounds, 10).is_within(bounds)


def test_replay_raises_precision_for_a_tiny_violation_between_steps():
    plant = "state a = 1\nstate b = 0\nflow 2 { der(a) = -a; der(b) = a - b }"
    checker = build_checker("always b <= exp(-1) - 1e-36", plant)
    assert "8/16 of the way" in checker.replay_run(PlantChoices({}, ({}, {}))).trace.reason
