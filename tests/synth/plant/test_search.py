"""Synthesis of controllers and state machines for a plant."""

import math

import pytest

import progverify
from progverify.render.json_lines import format_json_line

SERVO_SPEC = """
state x in [-0.5, 0.5]
state v in [-0.5, 0.5]
action u in [-1, 1]
step { x' = x + 0.1*v
       v' = v + 0.1*u }
reward -x'^2
horizon 60
"""
SAFETY_PROPERTY = "property safe: always abs(x) <= 1\n"
OPEN_LOOP_SPEC = "input x in [-1, 1]\ninput y in [0, 2]\naction u\n"


def synthesize_and_verify(text, policy_texts=None, **settings):
    spec = progverify.parse_spec(text)
    settings |= {
        name: progverify.parse_policy(policy) for name, policy in (policy_texts or {}).items()
    }
    result = progverify.synthesize(spec, **{"timeout": 90, "options": {"islands": 2}} | settings)
    if result.certified:
        assert all(progverify.verify(spec, progverify.parse_policy(result.text)))
    return result


def test_synthesize_reaches_target_with_recheckable_certificate():
    result = synthesize_and_verify(
        SERVO_SPEC + SAFETY_PROPERTY, options={"islands": 2, "target": -1.2}
    )
    assert result.certified and result.mean_return > -1.3
    assert result.results[0].certificate and progverify.recheck(result.results[0].certificate)


@pytest.mark.slow
def test_synthesize_proves_unbounded_safety_with_discrete_action():
    result = synthesize_and_verify(
        "use cartpole\nproperty safe: always abs(x) <= 2.4 and abs(theta) <= 0.2094"
    )
    assert result.certified and result.mean_return == 500


@pytest.mark.slow
def test_synthesize_prioritizes_property_over_return():
    result = synthesize_and_verify(
        OPEN_LOOP_SPEC + "reward u\nhorizon 1\nproperty low: always u <= x + 2.5",
        {"sketch": "u = ??"},
        candidates=3_000,
    )
    assert result.certified and 1.3 <= result.mean_return <= 1.5


@pytest.mark.slow
def test_synthesize_result_depends_on_seed_but_not_on_job_count():
    texts = [
        synthesize_and_verify(SERVO_SPEC, candidates=2_500, seed=seed, jobs=jobs).text
        for seed, jobs in ((1, 1), (1, 2), (2, 2))
    ]
    assert texts[0] == texts[1] != texts[2]


def test_synthesize_machine_respects_mode_limit():
    text = """state x in [18, 22]
    action heat: bool
    step { x' = x + (if heat then 0.5 else -0.5) }
    property mild: always 17 <= x <= 23"""
    result = synthesize_and_verify(text, machine=True, options={"modes": 2})
    assert result.certified and result.text.count("mode ") <= 2


def test_smt_completion_solves_tight_tolerance_with_few_candidates():
    result = synthesize_and_verify(
        OPEN_LOOP_SPEC + "property near: always abs(u - (317.25*x - 0.004*y + 5)) <= 1e-6",
        {"sketch": "u = ??*x + ??*y + ??"},
    )
    assert (result.text, result.certified) == ("u = 317.25*x - 0.004*y + 5\n", True)
    assert result.candidates < 20


@pytest.mark.parametrize(
    ("formula", "sketch"),
    [
        ("always abs(u - abs(x)) <= 0.4", "u = ??*x + ??"),
        ("always u >= 5", "u = ??[-pi, pi]"),
        ("always u >= 3*y", "u = ??[0, 2.9]*y"),
        ("always abs(u - x) <= 0.01", "u = ??*tanh(x)"),
    ],
)
def test_synthesize_refutes_unrealizable_sketch_and_writes_no_file(formula, sketch, tmp_path):
    result = synthesize_and_verify(
        f"{OPEN_LOOP_SPEC}property p: {formula}", {"sketch": sketch}, output=tmp_path / "u.ctl"
    )
    assert (result.stopped_because, result.verdicts, result.policy) == (
        "no filling exists",
        {"p": "refuted"},
        None,
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "sketch",
    [
        "memory m = 1/??[-1, 1]; u = m",
        "mode a { u = 2 }; start -> a when ??[0, 10] > 7; a -> a",
        "mode a { u = ?? }; start -> a when x < ??; start -> a | stop when x < 0"
        "\nstart -> a; a -> a",
    ],
)
@pytest.mark.slow
def test_synthesize_skips_completion_that_is_invalid_or_has_dead_transitions(sketch):
    assert synthesize_and_verify(
        OPEN_LOOP_SPEC + "property p: always u >= 1.5", {"sketch": sketch}
    ).certified


def test_synthesize_respects_hole_ranges_and_types():
    text = (
        "input x in [-1, 1]\naction n: int in [0, 9]\naction u\nreward u - (n - 3.3)^2\nhorizon 2"
    )
    result = synthesize_and_verify(
        text, {"sketch": "memory m = ??[-2, 0.75]\nn = ??[0, 9]\nu = m"}, candidates=1_500
    )
    assert result.text == "memory m = 0.75\nn = 3\nu = m\n"


def test_synthesize_uses_embedded_policy_with_holes_as_sketch():
    result = synthesize_and_verify(
        OPEN_LOOP_SPEC + "policy { u = ??[1, 2]*y }\nproperty p: always abs(u - 1.8*y) <= 0.2"
    )
    assert result.certified and result.text.endswith("*y\n")


def test_repair_changes_one_constant_when_that_suffices():
    result = synthesize_and_verify(
        OPEN_LOOP_SPEC + "property p: always u <= 3.5",
        {"repair": "u = 0.123456*x + 2.0*y - 0.0010"},
    )
    assert result.certified
    assert result.text.startswith("u = 0.123456*x + 1.") and result.text.endswith("*y - 0.0010\n")


def test_repair_leaves_a_const_unchanged_although_it_is_the_nearest_change():
    result = synthesize_and_verify(
        OPEN_LOOP_SPEC + "property p: always u <= 3.9",
        {"repair": "const dt = 0.02\nu = 5000*dt*dt*y"},
    )
    assert result.certified and result.text.startswith("const dt = 0.02\nu = 4")


def test_repair_adds_term_when_constants_do_not_suffice():
    result = synthesize_and_verify(
        OPEN_LOOP_SPEC + "property p: always abs(u - x - y) <= 0.3", {"repair": "u = x"}
    )
    assert result.certified and "y" in result.text


DEMO_INPUTS = [(math.sin(index * index), 1 + math.cos(3 * index)) for index in range(60)]


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.upper().replace("\n", "\r\n\r\n").replace(",", " , "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
    ],
)
def test_synthesize_reproduces_csv_demonstrations_in_each_dialect(reformat, tmp_path):
    text = "x,note,y,u\n" + "".join(f"{x},a,{y},{2.5 * x - 0.75 * y}\n" for x, y in DEMO_INPUTS)
    (tmp_path / "d.csv").write_bytes(reformat(text).encode())
    result = synthesize_and_verify(OPEN_LOOP_SPEC, demos=tmp_path / "d.csv")
    assert (result.text, result.agreement) == ("u = 2.5*x - 0.75*y\n", 1)


def test_synthesize_recovers_pid_gains_from_traces(tmp_path):
    spec = progverify.parse_spec(SERVO_SPEC)
    teacher = progverify.parse_policy("PID(x, 0, 1.5, 0.02, 20)")
    traces = (progverify.run(spec, teacher, episodes=1, trace=True, seed=seed) for seed in range(3))
    (tmp_path / "d.json").write_text(
        "\n".join(format_json_line(trace.as_dict()) for trace in traces)
    )
    result = synthesize_and_verify(
        SERVO_SPEC, {"sketch": "PID(x, 0, ??, ??, ??)"}, demos=tmp_path / "d.json"
    )
    assert result.text == "PID(x, 0, 1.5, 0.02, 20)\n"
