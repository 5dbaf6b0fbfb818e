"""Outside `probability`, a `normal` input is any real number."""

import math

import pytest

import progverify
from progverify.errors import InputError
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import unparse_tree

NOISE = "input w ~ normal(0, 0.1)\n"
SERVO = f"""{NOISE}
state x in [-0.5, 0.5]
sensor x
action u in [-1, 1]
policy {{ u = -0.5*x }}
"""


def verify_text(text):
    return progverify.verify(progverify.parse_spec(text))


def test_declaration_round_trips():
    text = "input w[2] ~ normal([0, 1], 2*sigma)\n"
    assert unparse_tree(parse_spec(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state x ~ normal(0, 1)", "1:11: error: only an input may have a distribution"),
        ("input w ~ uniform(0, 1)", "1:11: error: unexpected `uniform`; expected `normal`"),
        ("input w ~ normal(0, 0)", "1:21: error: the standard deviation of `w` must be positive"),
        ("input w ~ normal(1e300, 1)", "1:11: error: an argument of `normal` exceeds"),
        ("input w: int ~ normal(0, 1)", "1:16: error: `w` is an int"),
        ("input w ~ normal(x, 1)\nstate x = 0", "1:18: error: "),
        ("input w[3] ~ normal([0, 1], 1)", "1:21: error: "),
        ('input w ~ normal(0, 1)\nsimulator "torcs"', "1:11: error: with a simulator"),
    ],
)
def test_invalid_declaration_has_a_located_error(text, message):
    with pytest.raises(InputError, match=message):
        verify_text(text + "\nproperty p: always true")


@pytest.mark.parametrize("claim", ["always w <= 1e30", "always w - prev(w) >= -1e9"])
def test_open_loop_is_refuted_by_a_far_value(decide, claim):
    assert decide(NOISE, claim).verdict == "refuted"


def test_unclipped_noise_refutes_any_bound(decide):
    result = decide(SERVO + "step { x' = x + u + w }", "always abs(x) <= 1e6")
    assert result.verdict == "refuted"
    assert max(abs(step["w"]) for step in result.counterexample.steps) > 1e5


def test_clipped_noise_is_proved_up_to_the_clip_and_no_further():
    proved, refuted = verify_text(
        SERVO
        + "step { x' = x + u + clip(w, -1, 1) }\n"
        + "property wide: always abs(x) <= 2.1\nproperty narrow: always abs(x) <= 1.9"
    )
    assert (proved.verdict, refuted.verdict) == ("proved", "refuted")
    assert progverify.recheck(proved.certificate)


def test_policy_that_reads_the_noise_may_overflow(decide):
    result = decide(NOISE + "action u in [-1, 1]\npolicy { u = w }", "always abs(u) <= 1")
    assert result.verdict == "refuted"
    assert "overflow" in result.scope


def test_almost_surely_is_not_refuted_by_a_run_of_probability_zero(decide):
    assert decide(NOISE, "eventually w != 0").verdict == "refuted"
    assert decide(NOISE, "eventually w != 0 almost surely").verdict == "proved"


def test_environment_does_not_bound_the_observation():
    environment = progverify.as_env(progverify.parse_spec(NOISE + "action u in [-1, 1]"))
    assert environment.observation_space.low[0] == -math.inf
