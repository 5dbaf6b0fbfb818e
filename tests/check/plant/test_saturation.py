"""Dual bounds on saturated loops, compared with simulation and with closed forms."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from progverify.check.certificates.decoder import decode_dataclass
from progverify.check.certificates.encoder import to_json_value
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import SaturationProof
from progverify.jit.uncompiled import disable_compilation
from progverify.prove.plant.saturation import prove_by_saturation_bounds
from tests.check.plant.plants import create_checker, find_proof

# The clip is active above x = 0.5, where x' = 0.9*x + 0.1 at worst. So x tends to at most 1.
PLANT = """
state x = 0
input w in [-0.2, 0.2]
action u in [-0.1, 0.1]
step { x' = 0.9*x + u + w }
policy { u = -0.2*x }
"""
STEP_COUNT = 8


def create_random_loop(seed):
    """The text of a loop with two asymmetric clips, and its states in many runs, by step."""
    rng = np.random.default_rng(seed)
    A = np.eye(3) + 0.3 * rng.normal(size=(3, 3))
    B, K = 0.3 * rng.normal(size=(3, 2)), rng.normal(size=(2, 3))
    low, high = -rng.uniform(0.1, 1, 2), rng.uniform(0.1, 1, 2)
    text = f"""
const A = {A.tolist()}
const B = {B.tolist()}
state x[3] in [-1, 1]
input n in [-0.1, 0.1]
sensor y = x + n
action u[2] in [{low.tolist()}, {high.tolist()}]
step {{ x' = A @ x + B @ u }}
policy {{ let K = {K.tolist()}; u = K @ prev(y) }}
"""
    corners = np.repeat(list(itertools.product((-1.0, 1.0), repeat=3)), 2**STEP_COUNT, 0)
    noises = np.tile(list(itertools.product((-0.1, 0.1), repeat=STEP_COUNT)), (8, 1))
    states, readings = [np.vstack([corners, rng.uniform(-1, 1, corners.shape)])], []
    for noise in np.vstack([noises, noises]).T:
        readings.append(states[-1] + noise[:, None])
        commands = readings[max(len(readings) - 2, 0)] @ K.T
        states.append(states[-1] @ A.T + np.clip(commands, low, high) @ B.T)
    return text, np.array(states)


@pytest.mark.parametrize("seed", range(6))
def test_bounded_proof_is_accepted_just_above_worst_run_and_rejected_just_below(seed):
    text, states = create_random_loop(seed)
    peak, proof = states[:, :, 0].max(), SaturationProof(STEP_COUNT + 1, 5_000)
    checker = create_checker(text, f"always x[0] <= {1.05 * peak} for {STEP_COUNT} steps")
    checker.check_proof(proof)
    for bounds, points in zip(checker.unrolling.step_bounds, states, strict=True):
        assert (bounds[0, :3] <= points.min(0)).all() and (points.max(0) <= bounds[1, :3]).all()
    with pytest.raises(EvidenceRejectedError):
        claim = f"always x[0] <= {0.9999 * peak} for {STEP_COUNT} steps"
        create_checker(text, claim).check_proof(proof)


@pytest.fixture(scope="module")
def proof():
    return find_proof(prove_by_saturation_bounds, PLANT, "always abs(x) <= 1.02")


def test_induction_proves_bound_near_supremum_of_persistently_saturated_loop(proof):
    assert decode_dataclass(SaturationProof, to_json_value(proof)) == proof
    create_checker(PLANT, "always abs(x) <= 1.02").check_proof(proof)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"step_count": 5, "depth": 3},
        {"step_count": 5, "depth": 4, "bounds": ((-0.9, 0.9), (-0.2, 0.2))},
        {"step_count": 5, "depth": 0},
        {"step_count": 5, "depth": 5},
        {"step_count": -1},
        {"max_cases": 0},
        {"bounds": ((-0.5, 0.5), (-0.1, 0.1))},
        {"bounds": ((-np.inf, np.inf),) * 2},
        {"bounds": ()},
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "claim", ["always x <= 0.99999", "always t < 5000 or x <= 0.99", "eventually x > 0"]
)
def test_checker_rejects_every_saturation_proof_of_false_property(proof, changes, claim):
    with pytest.raises(EvidenceRejectedError):
        create_checker(PLANT, claim).check_proof(replace(proof, **changes))


def test_bounded_proof_is_checked_without_compiler():
    with disable_compilation():
        create_checker(PLANT, "always x <= 0.5 for 3 steps").check_proof(SaturationProof(4, 9))
        with pytest.raises(EvidenceRejectedError):
            create_checker(PLANT, "always x <= 0.4 for 3 steps").check_proof(SaturationProof(4, 9))
