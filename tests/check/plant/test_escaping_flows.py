"""A replay follows a flow as far as its solution exists."""

import pytest

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.domains.exact import to_exact
from tests.check.plant.plants import create_checker

# The solution is 1/(1 - t).
ESCAPING = "state x = 1\nflow {} {{ der(x) = x*x }}"
THREE_STEPS = PlantChoices({}, ({},) * 3)


@pytest.mark.parametrize(("period", "step"), [(2, 0), (0.75, 1)])
def test_replay_finds_violation_before_escape(period, step):
    trace = create_checker(ESCAPING.format(period), "always x <= 100").replay_run(THREE_STEPS).trace
    assert f"of the way from step {step}" in trace.reason


def test_replay_checks_settling_only_from_its_deadline():
    checker = create_checker(ESCAPING.format(0.75), "eventually always x <= 2 within 1 steps")
    assert "fails at step 1" in checker.replay_run(THREE_STEPS).trace.reason
    checker = create_checker(ESCAPING.format(0.75), "eventually always x <= 9 within 1 steps")
    assert "of the way from step 1" in checker.replay_run(THREE_STEPS).trace.reason


@pytest.mark.slow
def test_replay_ignores_escape_after_bound():
    checker = create_checker(ESCAPING.format(0.75), "always x <= 100 for 1 steps")
    with pytest.raises(EvidenceRejectedError):
        checker.replay_run(THREE_STEPS)


def test_replay_rejects_run_whose_initial_state_is_undecided():
    plant = "state a in [1, 3]\nstate x = floor(sqrt(a)^2)\nstep { x' = x + 1 }"
    with pytest.raises(EvidenceRejectedError):
        create_checker(plant, "always x < 1").replay_run(PlantChoices({"a": to_exact(2)}, ({}, {})))
