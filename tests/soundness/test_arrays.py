"""Every interpreter of arrays agrees with the reference semantics, and verdicts are right."""

import math
import random

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import progverify
from progverify import InputError
from progverify.check.certificates.subject import build_policy_text
from progverify.domains import intervals
from progverify.domains.exact import EXACT, to_exact
from progverify.domains.floats import FLOAT64
from progverify.fuzz.export_laws import check_controller_exports
from progverify.fuzz.oracle import Case, parse_plant_problem
from progverify.fuzz.prover_laws import check_smt_encoding
from progverify.fuzz.runner_laws import check_plant_runner
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder

SPEC = """\
const dt = 0.1
const A = [[1, dt], [-0.3, 0.9]]
const B = [[dt^2/2], [dt]]
state x[2] in [[-1, -2], 1]
input w[2] in [-0.1, 0.1]
sensor y = x + prev(A @ w)
action u[1] in [-1, 1]
assume w @ [1, 1] <= 0.2
step { x' = A @ x + B @ u + w }
reward -x' @ x'
property p: always max(abs(x)) <= 0.9
"""
POLICY = """\
const W = [[0.1, -0.7], [1e-5, 3], [1/3, 1]]
memory m[3] = 0
let h = relu(W @ y + m)
m' = if argmax(h) == 0 then W @ (h @ W) else dt * prev(h)
u = -interp(y[1], [-1, 0, 0.5], [1, 0.8, h[0]]) * ([[1.5, 2, -1]] @ h)
"""
DISC = "state x[2] in [-1, 1]\nstep { x' = x / 2 }\n"


@pytest.mark.parametrize("law", [check_plant_runner, check_smt_encoding, check_controller_exports])
def test_vector_loop_satisfies_law(law):
    rng = random.Random(0)
    inputs = [{f"w[{index}]": rng.uniform(-0.1, 0.1) for index in range(2)} for _ in range(3)]
    law(Case(SPEC, POLICY, {"x[0]": 0.7, "x[1]": -0.4}, inputs))


@hypothesis.settings(max_examples=60)
@hypothesis.given(st.data(), st.sampled_from([1, 3, 12]))
def test_product_enclosure_contains_exact_and_rounded_results(data, size):
    numbers = st.floats(-9, 9) | st.floats(allow_nan=False, allow_infinity=False)
    row, *points = (data.draw(st.tuples(*[numbers] * size)) for _ in range(3))
    box = np.sort(points, axis=0)
    with np.errstate(all="ignore"):
        for domain in (EXACT, FLOAT64):
            low, high = intervals.multiply_matrix(np.array([row]), box, domain is FLOAT64)[:, 0]
            [value] = domain.multiply_matrix((row,), [domain.convert(x) for x in points[0]])
            if domain is FLOAT64 and not math.isfinite(value):
                assert math.isinf(low) or math.isinf(high)
            else:
                assert low == -math.inf or to_exact(float(low)) <= to_exact(value)
                assert high == math.inf or to_exact(value) <= to_exact(float(high))


def test_policy_product_sums_from_left_to_right():
    spec = progverify.parse_spec("input v[3] in [0, 1]\naction u")
    agent = progverify.as_callable(spec, progverify.parse_policy("[1e16, 1, -1e16] @ v"))
    assert agent({"v": [1, 1, 1]}) == {"u": 0.0}


def test_overflow_of_a_partial_sum_is_a_fault():
    spec = "input v[3] in [1, 1]\naction u\nproperty p: always true"
    policy = "[1e308, 1e308, -1e308] @ v"
    case = Case(spec, policy, {}, [{f"v[{index}]": 1.0 for index in range(3)}])
    check_plant_runner(case)
    check_smt_encoding(case)
    check_controller_exports(case)
    builder = ObligationBuilder(lower_exact(problem := parse_plant_problem(spec, policy)))
    violation = builder.build_obligation(*problem.properties).violation
    assert not builder.analysis.is_always_false(violation)


def test_plant_reads_exact_constant_and_policy_reads_rounded_one(decide):
    spec = "const c = 1/3\nstate x = 0\naction u\npolicy { u = c }"
    assert decide(spec, "always 3*c == 1 and 3*u < 1").verdict == "proved"


@pytest.mark.parametrize(
    ("policy", "expected_text"),
    [
        ("u = c*K[1]", "const c = 0.3333333333333333\nconst K = [-1, 2]\nu = c*K[1]\n"),
        ("const c = 2; u = c", "const c = 2\nu = c\n"),
        ("x - K[0]", "x - [-1, 2][0]\n"),
        (
            "mode a { u = n } start -> a when x < n",
            "mode a {\n  const n = -2\n  u = n\n}\nstart -> a when x < -2\n",
        ),
    ],
)
def test_policy_text_includes_constants_that_it_reads(policy, expected_text):
    spec = progverify.parse_spec(
        "const c = 1/3\nconst K = [-1, 2]\nconst n = K[0]*2\nstate x = 0\naction u"
    )
    assert build_policy_text(spec, progverify.parse_policy(policy)).text == expected_text


def test_certificate_holds_without_the_loaded_files(tmp_path):
    files = {
        "a.spec": 'const c = load("c.json")\nstate x[2] in [0, 1]\naction u\npolicy "a.ctl"\n'
        "property p: always u <= 3.5",
        "a.ctl": 'const k = load("c.json")[1]\nu = k*x[0] + c[0]',
        "c.json": "[1, 2]",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    [result] = progverify.verify(tmp_path / "a.spec")
    (tmp_path / "c.json").unlink()
    result.certificate.save(tmp_path / "p.json")
    assert progverify.recheck(tmp_path / "p.json")


@pytest.mark.parametrize(("bound", "expected"), [(0.75, "proved"), (0.6, "refuted")])
def test_start_condition_restricts_proofs_and_counterexamples(decide, bound, expected):
    spec = f"{DISC}assume initially x[0]^2 + x[1]^2 <= 0.25"
    result = decide(spec, f"always sum(x) <= {bound} for 2 steps")
    assert result.verdict == expected
    if expected == "refuted":
        start = result.counterexample.steps[0]
        assert start["x[0]"] ** 2 + start["x[1]"] ** 2 <= 0.25 + 1e-15
    else:
        assert "initially x[0]^2" in result.scope


def test_start_condition_applies_only_at_step_zero(decide):
    spec = "state x in [0, 1]\nstep { x' = x + 1 }\nassume initially x <= 0.5"
    assert decide(spec, "always x <= 2").verdict == "refuted"


@pytest.mark.parametrize("condition", ["sum(x) > 2", "sqrt(x[0] - 2) >= 0"])
def test_unsatisfiable_start_condition_is_an_error(decide, condition):
    with pytest.raises(InputError, match="no run can start"):
        decide(f"{DISC}assume initially {condition}", "always x[0] <= 1")


def test_run_samples_only_allowed_starts():
    text = f"{DISC}assume initially min(x) > 0.9\nreward if min(x) > 0.9 then 1 else 0\nhorizon 1"
    assert progverify.run(progverify.parse_spec(text), episodes=50).mean_return == 1
