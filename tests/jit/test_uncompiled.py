"""`recheck --no-jit` checks a proof without compiled code."""

import pytest

import progverify
from progverify.check.evidence import FlowpipeProof

PLANT = "state x in [0.9, 1]\nflow 0.1 { der(x) = -sin(x) }"


@pytest.fixture
def certificate(decide):
    result = decide(PLANT, "always x > 0.7 for 2 steps")
    assert any(isinstance(item.evidence, FlowpipeProof) for item in result.certificate.evidence)
    return result.certificate


def test_recheck_without_jit_holds_and_compiles_nothing(
    certificate, command, monkeypatch, tmp_path
):
    certificate.save(tmp_path / "proof.json")
    # Every kernel that is compiled is also written to the cache.
    monkeypatch.setenv("PROGVERIFY_CACHE", str(tmp_path / "cache"))
    process = command("recheck", "proof.json", "--no-jit")
    assert process.returncode == 0 and "holds" in process.stdout
    assert not list(tmp_path.glob("cache/compiled*/*"))


def test_recheck_without_jit_runs_the_python_source(certificate, monkeypatch):
    # The compiled kernel keeps the original limit. With this one, no Picard box is found.
    monkeypatch.setattr("progverify.check.plant.reachability.validated_ode._PICARD_ROUNDS", 0)
    assert progverify.recheck(certificate, jit=False).verdict == "rejected"
    assert progverify.recheck(certificate).verdict == "holds"
