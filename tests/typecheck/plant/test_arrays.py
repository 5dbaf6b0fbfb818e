"""The syntax, shapes and loading of arrays and constants."""

import numpy as np
import pytest

import progverify
from progverify.files import make_source
from progverify.fuzz.laws import check_round_trip
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.syntax.parser import parse_spec
from progverify.typecheck import expression_limits
from progverify.typecheck.dispatch import build_problem
from tests.typecheck.test_diagnostics import assert_input_error

PLANT = "const A = [[1, 2], [3, 4]]\nstate x[2] in [0, 1]\naction u[2]\n"


def check_spec(text):
    spec = progverify.parse_spec(text)
    return build_problem(spec, spec.own_policy())


def get_start_values(spec, params=None):
    spec = progverify.load_spec(spec, params)
    system = lower_exact(build_problem(spec, spec.own_policy()))
    return [register.initial_value.value for register in system.registers.values()][1:]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("policy { u = A @ §[1, 2, 3] }", "cannot multiply a 2 by 2 matrix by a vector of size 3"),
        ("policy { u = x + §[1, 2, 3] }", "expected a scalar or a vector of size 2"),
        ("policy { u = §A }", "but this is a 2 by 2 matrix"),
        ("policy { u = §2 @ x }", "`*` multiplies by a scalar"),
        ("policy { u = §x[2] }", "outside the range 0 to 1"),
        ("policy { u = A[0, §-1] }", "outside the range 0 to 1"),
        ("policy { u = x[argmax(§x)] }", "must be a constant"),
        ("policy { u = §x[0][0] }", "expected a vector or a matrix"),
        ("policy { u = if §x > 0 then 1 else 0 }", "max(abs(x))"),
        ("policy { u = sum(§x[0]) }", "expected a vector"),
        ("policy { u = interp(x, §[1, 1], [0, 1]) }", "strictly increasing"),
        ("policy { u = interp(x, [0, 1], §[0, 1, 2]) }", "like the breakpoints"),
        ("policy { u = x; §u[1] = 0 }", "already assigned"),
        ("policy { u[0] = §u[1]; u[1] = 0 }", "read before it is assigned"),
        ("policy { §u[0] = 1 }", "never assigns `u[1]`"),
        ("policy { let §A = 1; u = 0 }", "already declared"),
        ("policy { let k = [1, 2]; const c = §k; u = c }", "cannot read the let"),
        ("policy { const A = 2*§A; u = A @ x }", "read before this policy replaces it"),
        ("policy { u = §A[0]; const A = 1 }", "read before this policy replaces it"),
        ("const k = [1, 1/2]\npolicy { u = x[§k[0]] }", "expected an int"),
        ("const B = [[1, 2], §[3]]", "like the first item"),
        ("const B = §[A]", "at most two dimensions"),
        ("const B = [1, 2, §1e999]", "too large for float64"),
        ("const c = §x[0]", "cannot read the state"),
        ("const c = §1/0", "division by zero"),
        ("const c = d\nconst d = §c", "in terms of itself"),
        ("§const c[2] = 0", "write `const name = value`"),
        ("state y[§0] = 0", "from 1 to 100,000"),
        ("state y = §A", "a matrix is a `const` or a `let`"),
        ("state y[2] in §[[0, 1], [1, 0]]", "`y[1]` is empty"),
        ("step { x' = x; §x[0]' = 0 }", "already has an equation"),
        ("step { x' = §x' }", "has no value here"),
        ("input w in [0, 1]\nassume initially §w > 0", "only params and states"),
        ('const B = load(§"absent.csv")', "cannot read"),
        ('const B = load(§"model.pkl")', "cannot determine the format"),
        ("use karel\n§const c = 1", "declare a constant with `param`"),
    ],
)
def test_invalid_array_is_reported_at_its_position(text, expected_message):
    prefix = "" if text.startswith("use") else PLANT
    assert_input_error(check_spec, prefix + text, expected_message)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("A @ [1, -1]", [-1, -1]),
        ("[1, -1] @ A", [-2, -2]),
        ("(A @ A)[1]", [15, 22]),
        ("2 * A @ [1, 0] / 4", [0.5, 1.5]),
        ("[A[1, 0], A[0][1], [1, 2] @ [3, 4]]", [3, 2, 11]),
        ("[sum(A), min(A[1]), max(-A), argmax([1, 3, 3])]", [10, 3, -1, 1]),
        ("relu([-1, 2]) + sigmoid(0)", [0.5, 2.5]),
        ("interp([-1, 0.5, 1, 2, 9], [0, 1, 3], [4, 2, 3])", [4, 3, 2, 2.5, 3]),
        ("clip([1, 5], 2, [3, 4])^2", [4, 16]),
        ("if A[0, 0] > 1 then 0 else A[0]", [1, 2]),
        ("twice([1, 2])", [2, 4]),
        ("3 * thirds", [1, 2]),
    ],
)
def test_array_expression_has_expected_value(expression, expected):
    prelude = "const A = [[1, 2], [3, 4]]\nconst thirds = A[0] / 3\ndef twice(v) = v + v\n"
    spec = progverify.parse_spec(f"{prelude}state y = {expression}")
    assert get_start_values(spec) == expected


def test_new_keywords_and_functions_are_still_valid_names():
    spec = progverify.parse_spec(
        "def relu(a) = a - 1\nparam const = 2\nparam sum = 3\nparam initially = 4\n"
        "assume initially - 1 > 0\nassume initially > 0\nstate load = relu(const) + sum"
    )
    assert get_start_values(spec) == [4]
    problem = check_spec("state const = 1\naction u\npolicy { const * 2 }")
    assert problem.policy.bindings[0].value.operators == ("*",)


def test_printer_round_trips_arrays():
    long_row = str(list(range(60)))
    text = (
        f"{PLANT}const B = [{long_row}, {long_row}]\nconst c = {long_row}\n"
        'const D = load("D.csv")[0]\nsensor y[2] = [+1, - 2.50] * (A @ x)[0]\n'
        "assume initially -1 <= x[0]\nflow 1 { der(x[0]) = (??)[0] }\n"
        "policy { memory m[2]: int = 0; m[01]' = m'[0]; u[0] = A[0, 1] }\n"
    )
    check_round_trip(make_source(text, "spec"), parse_spec)


@pytest.mark.parametrize("value", ["[5, 6]", (5, 6), np.array([5, 6])])
def test_vector_param_is_overridden_by_a_pair(value):
    spec = progverify.parse_spec("param k[2] = 0\nstate y = k")
    assert get_start_values(spec, {"k": value}) == [5, 6]


@pytest.mark.parametrize(("default", "value"), [("[1, 2]", 3), ("2*[1, 2]", (3, 4))])
def test_vector_param_is_not_overridden_by_a_scalar(default, value):
    spec = progverify.parse_spec(f"param k = {default}\nstate x[2] = k")
    with pytest.raises(progverify.InputError, match="replaces the vector `k`"):
        progverify.load_spec(spec, {"k": value})


@pytest.mark.parametrize(
    ("name", "content"),
    [("B.csv", "0,1\n2,3\n"), ("B.txt", "B = [0 1; 2 3];"), ("B.json", "[[0, 1], [2, 3]]")],
)
def test_load_reads_matrix_relative_to_its_file(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    np.save(tmp_path / "b.npy", np.array([1.0, 10.0]))
    (tmp_path / "a.spec").write_text(f'const B = load("{name}")\nstate y = B @ load("b.npy")')
    assert get_start_values(tmp_path / "a.spec") == [10, 32]


@pytest.mark.parametrize(
    "text", ["state y = [v, v, v][0, 0]", "state y = v[0 + 0] + v[0 + 0] + v[0 + 0]"]
)
def test_each_copy_of_an_array_counts_toward_the_operation_limit(monkeypatch, text):
    monkeypatch.setattr(expression_limits, "MAX_OPERATIONS", 250)
    declaration = f"const v = {[0] * 100}" if "[v" in text else "param v[100] in [0, 1]"
    check_spec(declaration)
    with pytest.raises(progverify.InputError, match="operations"):
        check_spec(f"{declaration}\n{text}")


def test_goal_of_a_machine_shares_nested_products():
    network = "relu(W @ " * 12 + "u" + ")" * 12
    problem = check_spec(
        f"const W = {[[0.1] * 4] * 4}\nstate x = 0\naction u[4]\n"
        "policy { mode a { u = 1 } start -> a when x > 0 }\n"
        f"property p: eventually sum({network}) <= 1"
    )
    assert sum(term.operator == "dot" for term in lower_exact(problem).terms.all_terms) < 100


def test_deeply_nested_products_have_a_term_for_each_row():
    weights = (np.eye(20) / 2 + 0.01).tolist()
    network = "tanh(W @ " * 12 + "x" + ")" * 12
    problem = check_spec(
        f"const W = {weights}\nstate x[20] in [-1, 1]\naction u[20]\n"
        f"policy {{ let h = {network}; u = h }}\nproperty p: always max(u) <= 1"
    )
    builder = ObligationBuilder(lower_exact(problem))
    assert sum(term.operator == "dot" for term in builder.terms.all_terms) == 12 * 20
    assert builder.analysis.is_always_false(builder.build_obligation(*problem.properties).violation)
