"""Invalid input raises `InputError` with the expected message and source position."""

import pytest

import progverify
from progverify import InputError

PLANT = "state x in [0, 1]\nparam k = 2\nsensor y = x\naction u\nproperty p: always true\n"


def extract_marker(text):
    """Return `text` without the marker `§`, and the marker's line and column."""
    before = text.partition("§")[0]
    return text.replace("§", ""), (before.count("\n") + 1, len(before) - before.rfind("\n"))


def assert_input_error(function, text, expected_message):
    text, expected_position = extract_marker(text)
    with pytest.raises(InputError) as error_info:
        function(text)
    assert (error_info.value.at.line, error_info.value.at.column) == expected_position
    assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("state x in [0, 1§)", "expected `,` or `]`"),
        ("§stat x = 0", "did you mean `state`?"),
        ("state x = 5§.", "digit after its point"),
        ("state x = 0\nstep { §x = 1 }", "x' = ..."),
        ("state x = 0\nreward x *§* 2", "write `^`"),
        ("state speed = 0\nreward §sped", "did you mean `speed`?"),
        ("state x = 0\nreward §sine(x)", "did you mean `sin`?"),
        ("state x = 0\nreward §x > 1", "expected a number"),
        ("state x = 0\ndone when §x", "expected a bool"),
        ("state n: int = §0.5", "expected an int"),
        ("state x in §[2, 1]", "is empty"),
        ("state x in [0, §1/0]", "division by zero"),
        ("state §x", "needs a range"),
        ("state x = 0\nstate §x = 1", "already declared"),
        ("param a = b\nparam b = §a", "in terms of itself"),
        ("def f(a) = §f(a)", "cannot recurse"),
        ("state x = 0\nassume §x > 0", "cannot read the state"),
        ("state x = 0\naction u\nstep { x' = prev(§u) }", "only a property"),
        ("state x = 0\nreward prev(x, §5000)", "from 0 to 1,000"),
        ("state x = §1e999", "too large"),
        ('use §"nowhere.spec"', "cannot read"),
        ("use §examples.servoo", "did you mean `examples.servo`?"),
    ],
)
def test_parse_spec_reports_position_and_message_for_invalid_spec(text, expected_message):
    assert_input_error(progverify.parse_spec, text, expected_message)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("u = §x", "cannot read the state"),
        ("u = §k", "cannot read the param"),
        ("§w = 1", "not an action"),
        ("u = 1\n§u = 2", "already assigned"),
        ("u = §u", "before it is assigned"),
        ("§let a = 1", "never assigns `u`"),
        ("u = §PID(y, 1, 2)", "takes 5 arguments"),
        ("u = §??", "not filled"),
        ("u = 1 §}", "the end of the file"),
        ("fuel 9\n§}", "the end of the file"),
        ("if y > §\ufffd0.001 then 1 else 0", "perhaps a minus sign"),
    ],
)
def test_verify_reports_position_and_message_for_invalid_controller(text, expected_message):
    plant = progverify.parse_spec(PLANT)
    assert_input_error(
        lambda policy_text: progverify.verify(plant, progverify.parse_policy(policy_text)),
        text,
        expected_message,
    )


EXPONENTIAL_DEFS = "def f0(a) = a + a\n" + "".join(
    f"def f{n + 1}(a) = f{n}(a) + f{n}(a)\n" for n in range(40)
)


@pytest.mark.parametrize(
    "text",
    [
        "reward " + "(" * 50_000 + "1" + ")" * 50_000,
        "reward " + "-" * 50_000 + "1",
        EXPONENTIAL_DEFS + "reward f40(1)",
        "#" * 34_000_000,
        "reward " + "1+" * 4_000_000,
        "const c0 = pi\n" + "".join(f"const c{n + 1} = c{n} + c{n}\n" for n in range(40)),
    ],
    ids=["parentheses", "unary-minus", "inlined-defs", "file-size", "operator-count", "consts"],
)
def test_parse_spec_rejects_input_above_size_limit(text):
    with pytest.raises(InputError, match=r"more than|larger than"):
        progverify.parse_spec(text)


def test_operation_limit_ignores_operators_in_comments():
    assert progverify.parse_spec(f"{PLANT}#{'-' * 4_000_000}")


@pytest.mark.parametrize(
    "option", [{"timeout": 0}, {"timeout": float("nan")}, {"jobs": 0}, {"params": {"kk": 1}}]
)
def test_verify_rejects_invalid_option(option):
    with pytest.raises(InputError):
        progverify.verify(progverify.parse_spec(PLANT), progverify.parse_policy("0"), **option)


WRONG_TYPES = [lambda state: 0, 3, b"cartpole", object(), ["cartpole"]]
SPEC_FUNCTIONS = [
    progverify.load_spec,
    progverify.run,
    progverify.verify,
    progverify.assert_proved,
    progverify.synthesize,
    progverify.as_env,
    progverify.as_callable,
    progverify.retrieve_modes,
    lambda spec: progverify.run_many(spec, []),
    lambda spec: progverify.export(spec, to="c"),
    lambda spec: progverify.import_policy([[1]], spec),
    lambda spec: progverify.sample_programs(1, spec),
]
POLICY_FUNCTIONS = [
    progverify.load_policy,
    progverify.to_dot,
    lambda policy: progverify.write_machine(policy, "machine.svg"),
    lambda policy: progverify.run("cartpole", policy),
    lambda policy: progverify.run_many("karel.harvester", [policy]),
    lambda policy: progverify.verify("cartpole", policy),
    lambda policy: progverify.as_callable("cartpole", policy),
    lambda policy: progverify.export("cartpole", policy, to="c"),
    lambda policy: progverify.synthesize("cartpole", sketch=policy),
    lambda policy: progverify.synthesize("cartpole", repair=policy),
]


@pytest.mark.parametrize("function", SPEC_FUNCTIONS)
def test_api_with_spec_of_wrong_type_raises_input_error(function):
    for value in (*WRONG_TYPES, None, progverify.parse_policy("0")):
        with pytest.raises(InputError, match="`spec` must be a Spec, a name or a path, not "):
            function(value)


@pytest.mark.parametrize("function", POLICY_FUNCTIONS)
def test_api_with_policy_of_wrong_type_raises_input_error(function):
    for value in (*WRONG_TYPES, progverify.parse_spec(PLANT)):
        with pytest.raises(InputError, match="`policy` must be a Policy or a path, not "):
            function(value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: progverify.load_policy(None), "not None"),
        (lambda: progverify.parse_spec(b"state x = 0"), "`text` must be a str, not bytes"),
        (lambda: progverify.parse_policy(None), "`text` must be a str, not None"),
        (lambda: progverify.format_file(3), "`path` must be"),
        (lambda: progverify.run_many("karel.harvester", "a.karel"), "must be a list"),
        (lambda: progverify.run_many("karel.harvester", None), "must be a list"),
        (lambda: progverify.run("cartpole", params=["length"]), "must be a mapping"),
    ],
)
def test_api_with_other_argument_of_wrong_type_raises_input_error(function, message):
    with pytest.raises(InputError, match=message):
        function()
