"""A proof about a band holds for any policy inside it, unless that policy can fault."""

import math
import re
from dataclasses import replace

import pytest

import progverify
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import BmcProof, ClipAbstractionProof, PeakToPeakBound
from progverify.check.obligations import ObligationKind
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.peak_to_peak import PeakAnalyzer
from progverify.prove.plant.clip_abstraction import create_abstraction
from tests.check.plant.plants import create_checker

NETWORK = "let h = tanh([[1, 2], [3, -4]] @ [x, prev(x)])\nlet proposed = [5, 6] @ h"
INTEGRATOR = "memory total = 0\ntotal' = total + x\nlet proposed = 3*total'"
# With a half-width w, x stays within 2*w.
SAFE = "always abs(x) <= 1"
PROOF = ClipAbstractionProof(("u",), 2.0, PeakToPeakBound(((-0.9, 0.9),), 100))


def build_plant(proposal, half_width=0.4):
    return f"""state x in [-0.5, 0.5]
        action u
        step {{ x' = x + u }}
        policy {{
          {proposal}
          let fallback = -0.5*x
          u = clip(proposed, fallback - {half_width}, fallback + {half_width})
        }}"""


def build_proof(checker, limit=2.0):
    """The bounds of `PROOF` on x, and none on the other terms."""
    term_count = len(PeakAnalyzer(create_abstraction(checker).abstract_checker.obligation).terms)
    bounds = PROOF.proof.bounds + ((-math.inf, math.inf),) * (term_count - 1)
    return replace(PROOF, reading_limit=limit, proof=replace(PROOF.proof, bounds=bounds))


@pytest.fixture(scope="module")
def proof():
    return build_proof(create_checker(build_plant("let proposed = x"), SAFE))


@pytest.mark.parametrize("proposal", [NETWORK, INTEGRATOR, "let proposed = 1 / (3 + x)"])
def test_one_proof_covers_any_policy_in_the_band(proof, proposal):
    assert create_checker(build_plant(proposal), SAFE).check_proof(proof).evidence == proof


@pytest.mark.parametrize(
    ("proposal", "half_width", "changes", "reason"),
    [
        # This policy is safe, but others in its band are not.
        ("let proposed = -0.5*x", 0.51, {}, "not shown to be inductive"),
        ("let proposed = 1 / (0.7 + x)", 0.4, {}, "a fault of the policy"),
        ("let proposed = 1 / (0.7 + x)", 0.4, {"reading_limit": 0.6}, "a failure is not ruled out"),
        ("memory m = 1\nm' = 2*m\nlet proposed = m*x", 0.4, {}, "a fault of the policy"),
        ("let proposed = x", 0.4, {"reading_limit": math.inf}, "not a positive, finite number"),
        ("let proposed = x", 0.4, {"reading_limit": math.nan}, "not a positive, finite number"),
        ("let proposed = 9*x", 0.4, {"names": ("proposed", "x")}, "each variable an interval"),
    ],
)
def test_checker_rejects_spoiled_proof(proof, proposal, half_width, changes, reason):
    checker = create_checker(build_plant(proposal, half_width), SAFE)
    with pytest.raises(EvidenceRejectedError, match=reason):
        checker.check_proof(replace(proof, **changes))


def test_checker_rejects_abstraction_of_unsupported_obligation(proof):
    checker = create_checker(build_plant("let proposed = x"), SAFE)
    other = PlantChecker(checker.obligation, checker.prop, ObligationKind.INITIAL_DEFINEDNESS)
    with pytest.raises(EvidenceRejectedError, match="does not prove the obligation"):
        other.check_proof(proof)


def test_abstraction_of_empty_band_has_the_upper_bound():
    checker = create_checker(build_plant("let proposed = x", -0.4), "always u > -0.6 for 0 steps")
    with pytest.raises(EvidenceRejectedError):
        checker.check_proof(replace(PROOF, proof=BmcProof(0)))


def test_certificate_is_rechecked_and_spoiled_one_is_rejected(decide, tmp_path):
    result = decide(build_plant(INTEGRATOR), SAFE)
    assert result.method == "shield and peak-to-peak bound"
    result.certificate.save(path := tmp_path / "proof.json")
    assert progverify.recheck(path)
    path.write_text(re.sub(r'(?<="reading_limit": )[^,]+', "0.5", path.read_text()))
    assert progverify.recheck(path).verdict == "rejected"


def test_fault_inside_a_safe_band_refutes_the_property(decide):
    assert decide(build_plant("let proposed = sqrt(x)"), SAFE).verdict == "refuted"
