"""The unrealizability check accepts only runs that rule out every completion of a sketch."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import progverify
from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.unrealizability import HoleConstraints
from progverify.prove.plant.counterexamples import choices_from_floats
from progverify.synth.plant.sketch import initialize_holes, parameterize_holes

OPEN_LOOP = "input x in [-1, 1]\naction u\n"
COUNTER = "state s = 0\naction u\nstep { s' = s + u }\n"


def check_unrealizable(text, sketch, *runs):
    spec = progverify.parse_spec(text)
    problem, _ = parameterize_holes(
        spec, initialize_holes(spec, progverify.parse_policy(sketch).tree)
    )
    constraints = HoleConstraints(problem)
    for inputs in runs:
        choices = choices_from_floats(problem, [0] * len(problem.start_choices), inputs)
        for prop in problem.properties:
            constraints.add_run_constraint(prop, choices)
    return constraints.check_unrealizable()


@pytest.mark.parametrize(
    ("text", "sketch", "runs"),
    [
        (OPEN_LOOP + "property p: always abs(u - x) <= 0.5", "u = ??", [[[-1]], [[1]]]),
        (COUNTER + "property p: eventually s >= 9 within 4 steps", "u = ??[0, 2]", [[[]] * 5]),
        (COUNTER + "property p: s == 7 at step 3", "u = ??[3, 4]", [[[]] * 4]),
    ],
)
def test_check_accepts_runs_that_exclude_every_completion(text, sketch, runs):
    assert "no numbers" in check_unrealizable(text, sketch, *runs)


@pytest.mark.parametrize(
    ("text", "sketch", "runs"),
    [
        # Exactly one value of the hole satisfies the property.
        (OPEN_LOOP + "property p: always abs(u - x) <= 1", "u = ??", [[[-1]], [[1]]]),
        (COUNTER + "property p: eventually s >= 8 within 4 steps", "u = ??[0, 2]", [[[]] * 5]),
        # The spec does not allow the run.
        (OPEN_LOOP + "property p: always abs(u - x) <= 1", "u = ??", [[[-1]], [[3]]]),
        (
            OPEN_LOOP + "assume x >= 0\nproperty p: always abs(u - x) <= 0.5",
            "u = ??",
            [[[-1]], [[1]]],
        ),
        (
            OPEN_LOOP + "assume x == prev(x)\nproperty p: always abs(u - x + prev(x)) <= 0.1",
            "u = ??",
            [[[-1], [1]]],
        ),
        # The property is decided, or the run ends, before the steps that would violate it.
        (COUNTER + "property p: always s <= 3 for 3 steps", "u = ??[1, 2]", [[[]] * 9]),
        (COUNTER + "done when s >= 2\nproperty p: always s <= 3", "u = ??[1, 2]", [[[]] * 9]),
        (COUNTER + "property p: s <= 3 until s == 2", "u = ??[1, 2]", [[[]] * 9]),
        (COUNTER + "property p: eventually s >= 99", "u = ??[1, 2]", [[[]] * 9]),
        (OPEN_LOOP + "property p: reachable u == x", "u = ??", [[[-1]], [[1]]]),
        # The property holds only because of rounding.
        (OPEN_LOOP + "property p: always u == 1", "u = 1 + ??[1e-20, 2e-20]", [[[0]]]),
    ],
)
def test_check_rejects_insufficient_or_disallowed_runs(text, sketch, runs):
    with pytest.raises(EvidenceRejectedError):
        check_unrealizable(text, sketch, *runs)


@settings(max_examples=40)
@given(
    st.sampled_from(
        [
            "{}*x + {}",
            "if x > {} then {} else x",
            "{}*tanh(x) - {}*prev(x)",
            "max({}*sin(x), {}) / 3",
            "{}*x*{}",
        ]
    ),
    st.tuples(st.floats(-9, 9), st.floats(-9, 9)),
    st.lists(st.tuples(st.floats(-1, 1)), min_size=1, max_size=4),
)
def test_check_never_excludes_exactly_matching_completion(template, values, inputs):
    from progverify.check.plant.replay import decode_choices
    from progverify.reference.plant.run import PlantRun
    from progverify.typecheck.dispatch import build_problem

    problem = build_problem(
        progverify.parse_spec(OPEN_LOOP),
        progverify.parse_policy(template.format(*(f"({value!r})" for value in values))),
    )
    run = PlantRun(problem, {})
    conditions = []
    for step, row in enumerate(choices_from_floats(problem, [], inputs).inputs):
        run.set_inputs(decode_choices(problem.inputs, row))
        run.read_sensors()
        run.run_policy()
        conditions.append(
            f"(t == {step} implies u == {run.frames[-1][problem.actions[0].symbol]!r})"
        )
        run.advance_step()
    with pytest.raises(EvidenceRejectedError, match="do not rule out"):
        check_unrealizable(
            f"{OPEN_LOOP}property p: always {' and '.join(conditions)}",
            template.format("??", "??[-9, 9]"),
            inputs,
        )
