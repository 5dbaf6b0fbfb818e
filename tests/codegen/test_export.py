import ctypes
import json
import math
import random
import subprocess
import sys

import pytest

import progverify
from progverify.fuzz.export_laws import check_exports
from progverify.typecheck.dispatch import build_problem

OPEN_LOOP_SPEC = "input p in [-4, 4]\ninput q in [-4, 4]\naction u in [-1, 1]\n"
MIXED_TYPES_SPEC = """\
input x in [-1, 1]
input n in 0..3
input on: bool
input double: {low, élevé}
action int: {left, right}
action push: bool
action k: int in [0, 2]
"""


def export_source(spec, policy, to, **options):
    spec, policy = progverify.parse_spec(spec), progverify.parse_policy(policy)
    return progverify.export(spec, policy, to=to, **options)


def load_python_export(spec, policy):
    module = {}
    exec(export_source(spec, policy, "python"), module)
    return module


def compile_c(build_directory, text, *flags):
    (build_directory / "policy.c").write_text(text)
    command = ["cc", *flags, "policy.c", "-o", "built", "-lm"]
    return subprocess.run(command, cwd=build_directory, capture_output=True, text=True)


def load_c_export(build_directory, text, *flags):
    """Return a function from readings to the status and the first action, 7 if not written."""
    assert compile_c(build_directory, text, "-shared", "-fPIC", *flags).returncode == 0
    library, state = ctypes.CDLL(str(build_directory / "built")), ctypes.create_string_buffer(4096)
    library.policy_reset(state)

    def step(*readings):
        actions = (ctypes.c_double * 4)(7)
        return library.policy_step(state, (ctypes.c_double * 8)(*readings), actions), actions[0]

    return step


@pytest.mark.parametrize(
    "name", ["pirl_aalborg", "cart_switched", "cartpole_switch", "pendulum", "shuttle", "farmer"]
)
def test_exported_examples_pass_vectors_in_every_build(name):
    spec = progverify.load_spec(f"examples.{name}")
    check_exports(build_problem(spec, spec.own_policy()))


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        (
            MIXED_TYPES_SPEC,
            "int = if double == élevé and on then left else right\npush = x > 0\nk = n",
        ),
        (
            OPEN_LOOP_SPEC,
            "let a = prev(p, 2)\nu = prev(a) - -1*q + mod(p, -0.3) + round(q) / sign(p)",
        ),
        (OPEN_LOOP_SPEC, "def f(a) = 1\nu = f(1/p) + float32(q*1e38) + atan2(-0*p, q)"),
        (
            OPEN_LOOP_SPEC,
            "mode a {\nmemory n = 1\nu = 1/n\nn' = n + p\n}\nmode b { u = prev(q) }\n"
            "start -> a | b\na -> stop when p > 1.5\na -> b: 0.1, a: 0.9\nb -> a when q > -1",
        ),
        # The nesting exceeds Python's limit on block depth.
        (
            OPEN_LOOP_SPEC,
            "u = "
            + "".join(
                f"if p < {level / 50 - 2} and 1/q > {level / 99} then {level / 300} else "
                for level in range(200)
            )
            + "q",
        ),
        (OPEN_LOOP_SPEC, "u = " + " + ".join(["0.0001*p*q"] * 1_000)),
        ("action u\nstate x = 0\nsensor c = 3", "c"),
    ],
    ids=["mixed_types", "history", "faults", "machine", "deep", "long", "constant"],
)
def test_exported_edge_case_policies_pass_vectors(spec, policy):
    check_exports(build_problem(progverify.parse_spec(spec), progverify.parse_policy(policy)))


def test_c_step_clips_actions_and_writes_none_on_error(tmp_path):
    step = load_c_export(
        tmp_path, export_source(OPEN_LOOP_SPEC, "memory n = 0\nu = n + p/q\nn' = n + 0.25", "c")
    )
    assert [step(reading, 1) for reading in (math.nan, math.inf)] == [(1, 7), (1, 7)]
    assert [step(1, 0), step(1e300, 1e-300)] == [(2, 7), (2, 7)]
    assert [step(0, 1), step(0, 1), step(9, 1), step(-9, 1)] == [(0, 0), (0, 0.25), (0, 1), (0, -1)]


def test_exported_guard_faults_outside_exact_integer_range(tmp_path):
    spec = "use karel\nsensor id = 1000 + col"
    policy = "mode go { DEF run m( move m) }\nstart -> go when mod(id^6, 2) == 1\ngo -> stop"
    module = load_python_export(spec, policy)
    assert module["Policy"]()([1, 0, 1, 0, 1, 401]) == {"action": "move"}
    with pytest.raises(module["Fault"]):
        module["Policy"]()([1, 0, 1, 0, 1, 1001])
    step = load_c_export(tmp_path, export_source(spec, policy, "c"))
    assert [step(1, 0, 1, 0, 1, reading)[0] for reading in (1001, 2**53, 401)] == [2, 1, 0]


def test_one_random_number_suffices_for_many_random_transitions(tmp_path):
    idle_program = "{ DEF run m( IF c( markersPresent c) i( pickMarker i) m) }"
    policy = "".join(
        f"mode c{index} {idle_program}\nc{index} -> c0 | c{index + 1}\n" for index in range(6)
    )
    policy += "mode c6 { DEF run m( move m) }\nc6 -> c0\nstart -> c0"
    rng = random.Random(0)
    python_policy = load_python_export("use karel", policy)["Policy"](rng.random)
    step = load_c_export(tmp_path, export_source("use karel", policy, "c"))
    for _ in range(30):
        assert python_policy([1, 1, 1, 0, 1]) == {"action": "move"}
        assert step(1, 1, 1, 0, 1, rng.random()) == (0, 0)


def test_c_export_prevents_fused_multiply_add(tmp_path):
    text = export_source(OPEN_LOOP_SPEC, "p*p - q", "c")
    step = load_c_export(tmp_path, text, "-O3", "-march=native", "-ffp-contract=fast")
    values = [random.Random(seed).random() for seed in range(50)]
    assert {step(value, value * value) for value in values} == {(0, 0)}


@pytest.mark.parametrize(
    "flag",
    [
        "-ffast-math",
        "-Ofast",
        "-ffinite-math-only",
        "-fno-signed-zeros",
        "-fsingle-precision-constant",
    ],
)
def test_c_export_fails_to_compile_with_non_ieee_flags(tmp_path, flag):
    process = compile_c(tmp_path, export_source(OPEN_LOOP_SPEC, "p", "c"), "-c", flag)
    assert process.returncode and ("fast-math" in process.stderr or "doubles" in process.stderr)


def test_c_step_detects_linking_with_fast_math(tmp_path):
    assert not compile_c(
        tmp_path, export_source(OPEN_LOOP_SPEC, "p", "c"), "-c", "-DPOLICY_TEST"
    ).returncode
    (tmp_path / "built").rename(tmp_path / "policy.o")
    subprocess.run(["cc", "-ffast-math", "policy.o", "-o", "fast", "-lm"], cwd=tmp_path, check=True)
    process = subprocess.run([tmp_path / "fast"], capture_output=True, text=True)
    assert process.returncode and "the status is 5" in process.stdout


@pytest.mark.parametrize("name", ["examples.servo", "examples.shuttle"])
def test_c_export_compiles_without_warnings_and_self_test_detects_mutation(tmp_path, name):
    text = progverify.export(name, to="c", name="ours")
    flags = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-DOURS_TEST"
    assert compile_c(tmp_path, text, *flags).stderr == ""
    assert subprocess.run([tmp_path / "built"], capture_output=True).returncode == 0
    compile_c(tmp_path, text.replace("y[i] + 0.0", "y[i] + 1e-15"), *flags)
    assert subprocess.run([tmp_path / "built"], capture_output=True).returncode == 1


def test_python_export_accepts_and_returns_declared_types():
    module = load_python_export(
        MIXED_TYPES_SPEC, "int = if double == low then left else right\npush = on\nk = n"
    )
    policy, readings = module["Policy"](), {"x": 0, "n": 3, "on": True, "double": "low"}
    assert policy(readings) == {"int": "left", "push": True, "k": 2}
    assert policy([0, 1, 0, 1]) == {"int": "right", "push": False, "k": 1}
    for invalid_reading in (
        {"x": math.nan},
        {"n": 0.5},
        {"on": 2},
        {"double": "no"},
        {"x": None},
        {"x": "1"},
    ):
        with pytest.raises(module["BadReading"]):
            policy(readings | invalid_reading)


def test_policy_hash_matches_in_export_certificate_and_report(command, tmp_path):
    name = 'odd """ \\\n#error.spec'
    files = {
        name: OPEN_LOOP_SPEC + "property small: always u <= 0.5",
        "a.ctl": "min(p, 0.5) # a comment",
    }
    command("verify", name, "a.ctl", "--certificate", "proofs", "--report", "r.html", files=files)
    (certificate,) = (tmp_path / "proofs").iterdir()
    digest = json.loads(command("recheck", certificate, "--json").stdout)["policy_sha256"]
    c_source = command("export", name, "--policy", "a.ctl", "--to", "C").stdout
    command("export", name, "--policy", "a.ctl", "--to", "python", "-o", "a.py")
    for text in (c_source, (tmp_path / "a.py").read_text(), (tmp_path / "r.html").read_text()):
        assert len(digest) == 64 and digest in text
    assert compile_c(tmp_path, c_source, "-c").returncode == 0
    isolated_process = subprocess.run(
        [sys.executable, "-IS", tmp_path / "a.py"], capture_output=True
    )
    assert b"test vectors pass" in isolated_process.stdout


def test_export_rejects_missing_policy_invalid_name_and_unknown_language():
    with pytest.raises(progverify.InputError, match="has no policy"):
        progverify.export("cartpole", to="c")
    with pytest.raises(progverify.InputError, match="not a valid C identifier"):
        progverify.export("examples.servo", to="c", name="a-b")
    with pytest.raises(progverify.InputError, match="no language `rust`"):
        progverify.export("examples.servo", to="rust")
