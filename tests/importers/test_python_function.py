import itertools
import math

import pytest

import progverify
from progverify.importers import python_operators
from progverify.reference.expressions import EvaluationError
from tests.importers.controllers import (
    ENUM_SPEC,
    NUMBER_SPEC,
    SENSORS,
    import_model,
    run_policy,
    sample_rows,
)

# Zeros, ties between sensors, and both sides of the threshold 0.5.
GRID_ROWS = itertools.product([-1.0, 0.0, 0.5, math.nextafter(0.5, 1)], repeat=3)
ROWS = [*map(list, GRID_ROWS), *sample_rows(15).tolist()]


@pytest.fixture
def import_source(tmp_path):
    def write_and_import(source, spec=NUMBER_SPEC, **options):
        (tmp_path / "policy.py").write_text(source)
        return import_model(tmp_path / "policy.py", spec, **options)

    return write_and_import


def load_function(source):
    exec(source, namespace := {})
    return namespace["play"]


@pytest.mark.parametrize(
    "expression",
    [
        "a - (b - c) * 0.1 / 3 + -a",
        "a // 0.1 + b % -0.3",
        "a / b if b else c",
        "b != 0 and a / b > 1",
        "(a or b) - (b and c and 3)",
        "not a < b <= c",
        "0 < b < 1 / b",
        "(a > 0) - (b > 0) + 2 * ((a > 0) & (b >= 0.5) | (c == a))",
        "float((a > 0) * (b > 0)) + (c > 0) + (int(max(a > 0, b > 0)) + (c > 0))",
        "a in (0, 0.5) or b not in [c]",
        "min(a, b, 0.2) + max([c, a]) + abs(b)",
        "int(2.5 * a) + round(b) + math.ceil(c) + math.floor(a) + float(c > 0)",
        "math.sqrt(a) + math.log(a) if a > 0 else math.exp(b) * math.cos(math.radians(c))",
        "math.atan2(a, b) + math.tau + math.degrees(c)",
        "np.clip(a, -0.5, b) + np.sign(c) + np.minimum(a, b)",
        "((a, b) if c > 0 else (b, 1))[-1] + len((a, b, c)[1:])",
    ],
)
def test_expression_has_the_value_that_python_computes(import_source, expression):
    source = f"import math\nimport numpy as np\ndef play(a, b, c):\n    return {expression}"
    actual = [actions[0] for actions in run_policy(import_source(source), NUMBER_SPEC, ROWS)]
    assert actual == list(itertools.starmap(load_function(source), ROWS))


PROGRAMS = {
    "early returns": """
def play(x):
    '''A docstring.'''
    if x[0] > 0.5:
        if x[1] == 0:
            return 1, 2
        gain = x[2] / x[1]
    elif x[1] >= 0.5:
        gain = 2
    else:
        return [x[2], -1]
    if x[2] == 0:
        return 0, gain
    gain += 1 / x[2]
    return gain, x[-1]
""",
    "helpers and loops": """
from math import pi
GAINS = (0.1, 0.2, 0.3)
LIMIT: float = pi / 4

def saturate(value, limit=LIMIT, *, low=None if False else -1):
    if value > limit:
        return limit
    return max(value, low)

def play(observation: list[float]) -> tuple:
    total = 0
    for index in range(len(GAINS)):
        total = total + GAINS[index] * saturate(observation[index], low=-0.5)
        if total > 0.14:
            return total, index
    return total, -1

if __name__ == "__main__":
    raise SystemExit("this never runs")
""",
    "names that the controller reserves": """
def play(x):
    b, a, let = x
    u, t = a + 1, b * 2
    if let > 0:
        u, t = t, u
    pi = größe = u - t
    return pi * größe, let
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_returns_what_python_returns(import_source, name):
    function = load_function(PROGRAMS[name])
    actual = run_policy(import_source(PROGRAMS[name]), NUMBER_SPEC, ROWS)
    assert actual == [list(function(row)) for row in ROWS]


def test_import_command_prints_the_function_and_says_that_it_was_not_run(command):
    source = "def play(x):\n    lean = x[0] + 2 * x[1]\n    return 2 if lean > 0.5 else 0\n"
    process = command("import", "p.py", "a.spec", files={"p.py": source, "a.spec": ENUM_SPEC})
    assert process.stdout == "let lean = a + 2*b\nu = if lean > 0.5 then right else left\n"
    assert "syntax tree (the file was never run): every action is the same" in process.stderr


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("return 'left' if a < 0 else 'stay' if a == 0 else 'right'", {}),
        ("move = 'stay'\n if a: move = 'left' if a < 0 else 'right'\n return {'u': move}", {}),
        ("move = 1\n if a < 0: move = 0\n if a > 0: move = 2\n return move", {}),
        ("return 0 if a == 0 else 2 if a < 0 else 1", {"classes": "stay,right,left"}),
    ],
)
def test_names_and_indices_select_enum_values(import_source, body, options):
    policy = import_source(f"def decide(a):\n {body}", ENUM_SPEC, **options)
    rows = [[a, 0, 0] for a in (-1, 0, 1)]
    assert run_policy(policy, ENUM_SPEC, rows) == [["left"], ["stay"], ["right"]]


@pytest.mark.parametrize(
    ("source", "features"),
    [
        ("def play(c, b): return b - c", None),
        ("def play(s): return s['b'] - s.c", None),
        ("def play(s): return s[0] - s[1]", "b,c"),
        ("def play(p, q): return p - q", "b,c"),
        ("def play(p, c): return p - c", "p=b"),
        ("def play(b, offset=4): return b - offset", None),
        ("def play(x): return x - 6", "c"),
        ("def play(p=0, q=0): return p - q", "b,c"),
        ("def play(s=(0, 0, 0)): return s[1] - s[2]", None),
    ],
)
def test_parameters_receive_sensors_by_name_or_position(import_source, source, features):
    policy = import_source(source, features=features)
    assert run_policy(policy, NUMBER_SPEC, [[1, 2, 4]]) == [[-2, 0]]


def test_function_reads_array_enum_and_boolean_sensors(import_source):
    spec = "input on: bool\ninput x[2] in [0, 9]\ninput gear: {low, high}\naction u[2]"
    source = "def play(x, gear, on): return {'u': [x[1] if gear == 'high' else on, gear + 1]}"
    rows = [[True, 3, 4, "high"], [True, 3, 4, "low"]]
    assert run_policy(import_source(source, spec), spec, rows) == [[4, 2], [1, 1]]


def test_controller_faults_where_python_raises_even_if_the_value_is_unused(import_source):
    policy = import_source("def play(a, b):\n if a > 0:\n  return (1 / b, 2)[1]\n return 3")
    assert run_policy(policy, NUMBER_SPEC, [[0, 0, 0], [1, 1, 0]]) == [[3, 0], [2, 0]]
    with pytest.raises(EvaluationError, match="division by zero"):
        run_policy(policy, NUMBER_SPEC, [[1, 0, 0]])


def test_comparison_reports_the_rounding_of_a_power(import_source):
    assert 0 < import_source("def play(a): return a ** 7").comparison.max_difference < 1e-13


def test_validation_rejects_a_mistranslated_comparison(import_source, monkeypatch):
    relations = python_operators._RELATIONS
    node_type = next(key for key, (symbol, _) in relations.items() if symbol == "<")
    monkeypatch.setitem(relations, node_type, ("<=", relations[node_type][1]))
    with pytest.raises(progverify.InputError, match="cannot be imported exactly"):
        import_source("def play(a): return a < 0")


def test_file_is_never_run(import_source, tmp_path):
    with pytest.raises(progverify.InputError, match="`open` cannot be imported"):
        import_source(f"marker = open({str(tmp_path / 'ran')!r}, 'w')\ndef play(x): return 0")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def play(x):\n  while x[0]: pass", "2:3: error: a `while` loop"),
        ("def play(x): é = 1; return sum(x)", "1:28: error: `sum` cannot be imported"),
        ("def play(x) return 0", "1:13: error: this is not valid Python"),
        ("def play(a, a): return 0", "duplicate"),
        ("# coding: utf-7\ndef play(x): return 0", "declares the encoding"),
        ("import random\ndef play(x): return 0", "the module `random`"),
        ("from math import *\ndef play(x): return 0", r"`math\.\*` cannot"),
        ("import math\nmath.pi = 3\ndef play(x): return 0", "2:1: .* item or attribute"),
        ("def f(g): return g\n@f\ndef play(x): return 0", "2:2: error: a decorator"),
        ("def play(x):\n  return 0\n  yield", "3:3: error: `yield`"),
        ("n = 0\ndef play(x):\n  global n\n  return n", "`global`"),
        ("n = 0\ndef play(x):\n  n += 1\n  return n", "`n` may be read before"),
        ("def play(a):\n  if a: n = 1\n  return n", "3:10: .* `n` may be read before"),
        ("def play(a):\n  if a: return 1", "can reach its end"),
        ("def play(a): return play(a)", "calls itself"),
        ("def f(a): return 1\ndef g(a): return 2", "2 candidate functions"),
        ("def play(a, speed): return a", "no sensor `speed`"),
        ("def play(x): return x[3]", "index 3 is out of range"),
        ("def play(x): return x[int(x[0])]", "expected a constant integer"),
        ("def play(x): return 2 * x", "the sequence of all sensors"),
        ("def play(a): return 2 ** a", "a constant exponent"),
        ("def play(a): return (a > 0) + (a > 1)", "logical `or` in numpy"),
        ("def play(a): return (a > 0) * (a < 2) + (a > 1)", "logical `or` in numpy"),
        ("def play(a): return abs(max([a > 0, a < 2])) + (a > 1)", "logical `or` in numpy"),
        ("def play(a): return (a > 0 if a else 0) + (a > 1)", "logical `or` in numpy"),
        ("from numpy import e, log\ndef play(a): return (log(e) > 0) + True", "logical `or`"),
        ("from numpy import exp\ndef play(a): return exp(a > 0)", "`numpy.exp` of a boolean"),
        ("from numpy import array\ndef play(a): return array([a > 0])", "array` of a boolean"),
        ("n = 0\nglobals().update(n=1).x: int\ndef play(a): return n", "2:1: .* annotation"),
        ("__builtins__ = {'abs': float}\ndef play(a): return abs(a)", "`__builtins__`"),
        ("n = 0\ndef play[n](a): return a if n else 0", "a type parameter"),
        ("def f(a): return a\nplay = abs", "`play` should be a function"),
        ("def play(\uff49\uff46): return 0", "`if` is a keyword"),
        ("n = 0\ndef play(a): return n\nif __name__ == '__main__': n = 1", "`n` is redefined"),
        ("def play(a): return len(range(90_000)[:][:])", "more than 200,000"),
        ("import math\ndef play(a): return math.atan2(-a, -1)", "sign of a zero"),
        ("def play(a): return round(a, ndigits=1)", "argument `ndigits`"),
        ("def play(a): return a + 1e999", "only finite"),
        ("def play(a): return a + 9 ** 9 ** 9", "OverflowError"),
        ("def play(a): return 'u = 1' if a else 'b'", "is not an enum value"),
        ("def play(a): return (1, 2) if a else 3", "one branch gives"),
        ("def play(a): return {'uu': a}", "no such action"),
        ("def play(a):\n  for i in range(10**9): a += 1\n  return a", "more than 200,000"),
        ("def play(a): return " + "-" * 9_000 + "a", "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_unsupported_code_is_rejected_by_name(import_source, source, message):
    with pytest.raises(progverify.InputError, match=message):
        import_source(source)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("int(a)", "needs a class"),
        ("3 if a else 0", "`3` is not a value"),
        ("gear == 'left'", "never"),
    ],
)
def test_result_outside_the_enumeration_is_rejected(import_source, result, message):
    spec = SENSORS + "input gear: {low, high}\naction u: {left, stay, right}"
    with pytest.raises(progverify.InputError, match=message):
        import_source(f"def play(a, gear): return {result}", spec)
