"""`synthesize(shield=...)` proves the shielded policy for ever, or says why it does not."""

import json
from dataclasses import replace

import numpy as np
import pytest

import progverify
from progverify import InputError, parse_policy, parse_spec, synthesize
from progverify.render.text import format_synthesis
from progverify.synth.shielding.errors import NoShieldError
from progverify.synth.shielding.feedback_design import FeedbackDesigner
from progverify.synth.shielding.open_loop import build_open_loop_model
from progverify.synth.shielding.subject import NO_PARAMETERS, ShieldSubject
from progverify.synth.shielding.template import Feature

PLANT = """state x in [2.8, 3.2]
input w in [-0.05, 0.05]
sensor x
action u in [-4, 4]
step { x' = 1.1*x + u + w }
"""
SAFE = "property safe: always abs(x - 3) <= 1"
# It holds x near 3 at first, and then its integral drives x away.
DRIFTING_POLICY = "memory drift = 0\ndrift' = clip(drift + 0.004, 0, 2)\nu = 1.5 - 0.6*x + drift"
DOUBLE_INTEGRATOR = """state x in [-0.1, 0.1]
state v in [-0.1, 0.1]
sensor x
step {{ x' = x + 0.1*v; v' = v + 0.1*({force}) }}
{actions}
property safe: always abs(x) <= 1
"""


def create_designer(spec_text, policy_text):
    subject = ShieldSubject(parse_spec(spec_text), parse_policy(policy_text))
    stub = subject.build_stub_problem(subject.clamps, NO_PARAMETERS)
    return FeedbackDesigner(build_open_loop_model(stub, 2.0**100))


def test_shield_is_proved_for_ever_and_reports_its_agreement(tmp_path):
    spec, policy = parse_spec(f"{PLANT}{SAFE} for 300 steps"), parse_policy(DRIFTING_POLICY)
    result = synthesize(spec, tmp_path / "safe.ctl", shield=policy, candidates=1, episodes=1)
    assert result and result.certified and 0.2 < result.agreement < 1
    (unbounded,) = progverify.verify(parse_spec(PLANT + SAFE), tmp_path / "safe.ctl")
    assert unbounded.method.startswith("shield and") and progverify.recheck(unbounded.certificate)
    original = progverify.as_callable(spec, policy)
    steps = progverify.run(spec, result.policy, episodes=1, trace=True).steps[:-1]
    matches = [original({"x": step["x"]})["u"] == step["u"] for step in steps]
    assert np.mean(matches) == pytest.approx(result.agreement, abs=0.05)


def test_proved_policy_is_left_as_it_is():
    text = "# holds x at 3\nu = 1.50 - 0.6*x\n"
    result = synthesize(parse_spec(PLANT + SAFE), shield=parse_policy(text), episodes=1)
    assert result and (result.text, result.agreement) == (text, 1)
    assert result.stopped_because == "it needs no shield"


def test_policy_with_a_fault_gets_no_shield_and_the_output_is_backed_up(tmp_path):
    policy, output_path = parse_policy("u = sqrt(x - 3)"), tmp_path / "safe.ctl"
    output_path.write_text("u = 1\n")
    result = synthesize(parse_spec(PLANT + SAFE), output_path, shield=policy, episodes=1)
    assert result.backup == f"{output_path}.1.bak"
    assert (tmp_path / "safe.ctl.1.bak").read_text() == "u = 1\n"
    assert "the result is not certified" in format_synthesis(replace(result, output=None))
    assert not result and result.agreement is None and result.policy.tree == policy.tree
    assert "a fault of the policy" in result.shield


def test_design_finds_the_equilibrium_and_stabilizes_it():
    designer = create_designer(PLANT + SAFE, "0")
    (state,), (action,) = (
        designer.equilibrium_features,
        designer.open_loop.linear_model.equilibrium_actions,
    )
    assert action == pytest.approx(-0.1 * state) and state == pytest.approx(3, abs=0.01)
    assert abs(1.1 + designer.sample_gains(np.random.default_rng(0)).item()) < 1


def test_design_orders_enum_values_by_effect_and_adds_history():
    force = "if a == up then 1 else if a == down then -1 else 0"
    actions = "action a: {down, up, idle}\naction unused"
    designer = create_designer(
        DOUBLE_INTEGRATOR.format(force=force, actions=actions), "a = idle\nunused = 0"
    )
    assert [guarded.order for guarded in designer.open_loop.guarded_actions] == [(0, 2, 1)]
    assert designer.features == [Feature("x"), Feature("x", 1)]
    assert (designer.sample_gains(np.random.default_rng(0)) < 0).all()


def test_design_has_no_gains_for_an_unstabilizable_plant():
    spec_text = DOUBLE_INTEGRATOR.format(force="u", actions="action u").replace(
        "x + 0.1*v", "1.001*x"
    )
    designer = create_designer(spec_text + "property slow: always abs(v) <= 1", "0")
    assert designer.sample_gains(np.random.default_rng(0)) is None


@pytest.mark.parametrize(
    ("spec_text", "reason"),
    [
        (DOUBLE_INTEGRATOR.format(force="x", actions="action u"), "no action affects"),
        (DOUBLE_INTEGRATOR.format(force="u + t", actions="action u"), "depends on `t`"),
        (PLANT.replace("sensor x", "sensor w") + SAFE, "no numeric sensor depends"),
        ("input x in [0, 1]\naction u\nproperty p: always u*u <= x", "no real state"),
    ],
)
def test_design_says_why_there_is_no_fallback(spec_text, reason):
    with pytest.raises(NoShieldError, match=reason):
        create_designer(spec_text, "0")


@pytest.mark.parametrize(
    ("spec_text", "policy_text", "arguments", "message"),
    [
        ("use karel.maze", "DEF run m( move m)", {}, "is a grid world"),
        ("use torcs", "steer = 0", {}, "uses a simulator"),
        (PLANT + SAFE, "mode m { u = 0 }\nstart -> m", {}, "only a controller"),
        (PLANT + SAFE, "u = ??", {}, "has no holes"),
        (PLANT + SAFE, "u = y", {}, "`y`"),
        (PLANT + "property p: eventually x > 3", "0", {}, "no property that a shield can enforce"),
        (PLANT + SAFE, "0", {"repair": parse_policy("0")}, "`shield` and `repair` cannot both"),
        (PLANT + SAFE, "0", {"method": "propel"}, "`shield` and `method` cannot both"),
        (PLANT + SAFE, "0", {"options": {"target": 1}}, "no option `target`"),
    ],
)
def test_bad_input_is_refused(spec_text, policy_text, arguments, message):
    with pytest.raises(InputError, match=message):
        synthesize(parse_spec(spec_text), shield=parse_policy(policy_text), **arguments)


@pytest.mark.slow
def test_command_clamps_an_action_and_succeeds_below_full_agreement(command):
    files = {"s.spec": "input x in [-1, 1]\naction u\nproperty p: always u <= 0.5", "p.ctl": "x"}
    arguments = "synthesize", "s.spec", "--shield", "p.ctl", "--json", "-o"
    process = command(*arguments, "safe.ctl", files=files)
    assert process.returncode == 0
    assert json.loads(process.stdout)["agreement"] == pytest.approx(0.75, abs=0.01)
    assert command(*arguments, "p.ctl").returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("force", "actions", "policy_text"),
    [
        ("if a == up then 1 else -1", "action a: {down, up}", "if x > 0 then down else up"),
        ("a + 0.5*b", "action a in [-1, 1]\naction b: int in [-1, 1]", "a = -x\nb = 0"),
        (
            "if a == up then 1 else if a == down then -1 else 0",
            "action a: {idle, down, up}",
            "if x > 0.1 then down else if x < -0.1 then up else idle",
        ),
    ],
)
def test_shield_covers_discrete_and_several_actions(force, actions, policy_text):
    spec = parse_spec(DOUBLE_INTEGRATOR.format(force=force, actions=actions))
    result = synthesize(spec, shield=parse_policy(policy_text), candidates=60)
    assert result.certified and 0 < result.agreement < 1
    assert all(progverify.verify(spec, result.policy))
