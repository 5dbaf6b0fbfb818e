"""What the bounded flowpipe method reports when it cannot prove a property."""

from progverify.check.plant import branch_and_bound
from progverify.prove.plant import falsification, portfolio
from progverify.prove.plant.flowpipe import prove_bounded_flowpipe
from progverify.prove.reports import EvidenceReport
from tests.check.plant.plants import create_checker


def test_unknown_reports_the_proved_fraction(monkeypatch, decide):
    # With few cells and no other method, the search ends without a timeout.
    monkeypatch.setattr(branch_and_bound, "MAX_CELLS", 16)
    monkeypatch.setattr(portfolio, "schedule_methods", lambda _: [(prove_bounded_flowpipe, 0.0)])
    monkeypatch.setattr(
        falsification, "start_falsification", lambda *_: falsification.FalsificationTasks(None, [])
    )
    # Reach sets never show that the second condition holds.
    claim = "always x < 0.76 or sin(x)^2 + cos(x)^2 <= 1 for 1 steps"
    result = decide("state x in [0, 1]\nflow 1 { der(x) = 0 }", claim)
    assert result.verdict == "unknown"
    assert "75% of the starts" in result.scope


def test_corner_search_finds_the_only_failing_corner():
    signs = [1, -1, -1, 1, 1, 1, -1, 1, -1, -1, 1, -1]
    plant = f"state x[12] in [-1, 1]\nstate y = 0\nstep {{ y' = y + {signs} @ x }}"
    checker = create_checker(plant, "always y < 35.999 for 3 steps")
    reports = prove_bounded_flowpipe(checker, 0)
    choices = next(item for item in reports if isinstance(item, EvidenceReport)).checked.evidence
    assert [choices.start[f"x[{index}]"] for index in range(12)] == signs
