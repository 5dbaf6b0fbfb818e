"""The grid checker proves true properties, refutes false ones, and rejects invalid evidence."""

import json

import pytest

import progverify
from progverify import parse_policy, parse_spec
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof, ExplicitStateProof, GridChoices
from progverify.check.grid.checker import GridChecker
from progverify.typecheck.grid.problems import check_grid_problem


def format_policy(body):
    return f"policy {{ DEF run m( {body} m) }}"


WALK = "WHILE c( frontIsClear c) w( move w)"
CORRIDOR = f'use karel\nmap ["######", "#>.?.#", "######"]\n{format_policy(WALK)}'
WIDE = f"use karel\nparam width in 4..\n{format_policy(WALK)}"
IDLE = "use karel\n" + format_policy("move WHILE c( frontIsClear c) w( w)")
SPIN = "use karel\n" + format_policy("WHILE c( noMarkersPresent c) w( turnLeft w)")
MODES = "mode wait { DEF run m( turnLeft m) }\nmode put { DEF run m( putMarker m) }\n"
COIN = f"use karel\npolicy {{ {MODES}start -> wait\nwait -> wait: 0.9, put: 0.1\nput -> stop }}"
TRAP = f"use karel\npolicy {{ {MODES}start -> wait | put\nwait -> wait\nput -> stop }}"
HOUSE = "use karel.clean_house\n"


@pytest.mark.parametrize(
    ("spec", "true_claim", "false_claim"),
    [
        (CORRIDOR, "always col <= 4", "always col <= 3"),
        (CORRIDOR, "always col <= 3 for 2 steps", "always col <= 3 for 3 steps"),
        (CORRIDOR, "eventually col == 2", "eventually col == 3"),
        (CORRIDOR, "col == 2 at step 1", "col == 3 at step 2"),
        (CORRIDOR, "frontIsClear until col >= 2", "col < 2 until not frontIsClear"),
        (CORRIDOR, "reachable col == 4", "reachable bumped"),
        (CORRIDOR, "always col - prev(col) <= 1", "always col - prev(col, 2) <= 1"),
        (WIDE, "terminates", "eventually not frontIsClear within 25 steps"),
        (WIDE, "eventually col == width - 2", "always col < 30"),
        (WIDE, "always t == col - 1", "eventually 2*col > width"),
        (WIDE, "always markers[mod(2*width, 2), 1] == 0", "always mod(col, 3) != 0"),
        (WIDE + "assume width >= 100", "eventually col == 98", "eventually col == 99"),
        (
            CORRIDOR + "param k = 1 def ago(e, k) = prev(e, k)",
            "always col - ago(col, 2) <= 2",
            "always col - ago(col, 2) <= 1",
        ),
        (IDLE, "always eventually col == 2", "terminates"),
        (IDLE, "col == 2 at step 1", "true at step 2"),
        (SPIN, "always eventually facing == west", "always eventually bumped"),
        (SPIN, "facing == north at step 41", "eventually t == 3 and facing == north"),
        (SPIN, "always row == 1 for 1000000000 steps", "eventually bumped within 100000 steps"),
        (COIN, "eventually markersPresent almost surely", "eventually markersPresent"),
        (COIN, "always markersPresent implies prev(mode) == put", "always mode != stop"),
        (TRAP + "def is_in(put) = mode == put", "reachable is_in(mode)", "always not is_in(start)"),
        (TRAP, "always not stuck", "eventually markersPresent almost surely"),
        (
            HOUSE + format_policy("WHILE c( noMarkersPresent c) w( move turnLeft pickMarker w)"),
            "eventually solved",
            "eventually solved within 100 steps",
        ),
    ],
)
def test_verify_decides_each_temporal_operator(decide, spec, true_claim, false_claim):
    assert decide(spec, true_claim).verdict == "proved"
    assert decide(spec, false_claim).verdict == "refuted"


def test_verify_reports_probability_zero_counterexample(decide):
    assert "probability zero" in decide(COIN, "terminates").scope
    assert "probability zero" not in decide(TRAP, "terminates").scope


def test_verify_returns_unknown_for_huge_choice_range(decide):
    spec = IDLE + "start { choose a in 0..9007199254740992*9007199254740992 }"
    assert decide(spec, "always true", timeout=1).verdict == "unknown"


def test_verify_reports_lasso_without_actions(decide):
    result = decide(IDLE, "terminates")
    assert "never acts" in result.scope
    assert (result.counterexample.loop, len(result.counterexample.steps)) == (1, 2)


def test_verify_reports_smallest_failing_size(decide):
    assert decide(WIDE, "always col < 30").counterexample.params["width"] == 32


def test_verify_warns_of_deadlocks_livelocks_and_unreachable_transitions(decide):
    table = "start -> wait\nwait -> put when markersPresent\nwait -> wait when frontIsClear"
    assert decide(f"use karel\npolicy {{ {MODES}{table} }}", "terminates").notes == [
        "a run can reach a state in which no row for `wait` applies",
        "the mode `put` is never reached",
        "the row `wait -> put when markersPresent`, on line 5, is never reached",
        "the row `wait -> wait when frontIsClear`, on line 6, is never reached",
    ]
    assert "cycle through `wait` for ever" in decide(TRAP, "always true").notes[0]
    assert decide(COIN, "always true").notes == []


@pytest.mark.parametrize(
    "spec",
    [
        "use karel.snake\n" + format_policy("WHILE c( noMarkersPresent c) w( move w)"),
        "use karel.maze\nparam height in 7..\n" + format_policy(f"turnLeft {WALK}"),
        HOUSE + format_policy("move"),
        TRAP,
    ],
)
def test_counterexample_replays_identically_in_runner(decide, spec):
    counterexample = decide(spec, "eventually solved").counterexample
    steps = progverify.run(parse_spec(counterexample.replay), episodes=1, trace=True, seed=5).steps
    assert steps == counterexample.steps


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("param width in 4..9\nassume width > 9", "no run can start"),
        ("after move { choose k in col..2 }", "nothing to choose"),
        ("param width in 4..\nrequire width < 12", "requires"),
    ],
)
def test_verify_raises_input_error_for_vacuous_or_faulty_world(decide, lines, message):
    with pytest.raises(progverify.InputError, match=message):
        decide(f"use karel\n{lines}\n{format_policy(WALK)}", "always true")


def build_checker(spec, claim):
    spec = parse_spec(f"{spec}\nproperty p: {claim}")
    problem = check_grid_problem(spec, spec.own_policy())
    return GridChecker(problem, problem.properties[0])


@pytest.mark.parametrize(
    "proof",
    [
        None,
        ExplicitStateProof(),
        *(AbstractionProof(value_bound) for value_bound in (-3, 0, 1, 8)),
        AbstractionProof(6, 2, 2, forgets_cells=True),
        AbstractionProof(6, concrete_grids=True),
        *(AbstractionProof(3, 1, 2, partition_radius=radius) for radius in (-1, 0, 1)),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    ("spec", "claim"),
    [
        (WIDE, "always col < 1000"),
        (WIDE, "eventually col == width - 2 within 50 steps"),
        (WIDE.replace(WALK, "WHILE c( noMarkersPresent c) w( move w)"), "terminates"),
        (
            WIDE.replace("( move w", "( move turnLeft turnLeft move turnLeft turnLeft w"),
            "terminates",
        ),
        (WIDE + "after move { choose x in 0..width where false }", "eventually false"),
        (WIDE + "start { choose x in 0..width where x + width < 1000 }", "terminates"),
        (WIDE + "start { choose 3 cells r, c where r == 1 == c: markers[r, c] = 1 }", "terminates"),
    ],
)
def test_checker_rejects_every_proof_of_false_property(spec, claim, proof):
    with pytest.raises(EvidenceRejectedError):
        build_checker(spec, claim).check_proof(proof)


@pytest.mark.parametrize(
    "choices",
    [
        GridChoices({}, (1, 9, 0)),
        GridChoices({}, (1, 8, 0)),
        GridChoices({}, (0,)),
        GridChoices({}, (-1, 0)),
    ],
)
def test_checker_rejects_safe_or_infeasible_run(choices):
    with pytest.raises(EvidenceRejectedError):
        build_checker(CORRIDOR, "always col <= 3").replay_run(choices)


def test_verify_command_reports_each_of_several_policies(command, tmp_path):
    files = {"a.spec": "use karel\nproperty gets_far: eventually col == 6", "broken.karel": "m("}
    files |= {"far.karel": f"m( {WALK} m)", "near.karel": "m( move m)"}
    process = command("verify", *files, "--save", "runs", files=files)
    assert process.returncode == 2
    assert "far.karel   proved\nnear.karel  refuted\n1 proved, 1 refuted" in process.stdout
    replayed = command("run", "runs/a-near-gets_far.spec", "--json")
    assert json.loads(replayed.stdout)["mean_steps"] == 1


def test_verify_many_yields_results_in_input_order():
    spec = parse_spec("use karel\nproperty p: eventually col == 4")
    policies = [
        parse_policy(f"m( REPEAT R={repeat_count} r( move r) m)", str(repeat_count))
        for repeat_count in range(6)
    ]
    results = list(progverify.verify_many([(spec, policy) for policy in policies]))
    assert [(result.policy, bool(result)) for result in results] == [
        (str(repeat_count), repeat_count >= 3) for repeat_count in range(6)
    ]


def test_replay_reports_int_that_is_too_large_to_represent():
    spec = progverify.parse_spec(
        "use karel\nstate x = 2\nafter turnLeft { x = x*x }\n"
        "policy { DEF run m( REPEAT R=19 r( turnLeft r) m) }\nproperty p: always t < 18"
    )
    with pytest.raises(progverify.InputError, match="more than 32,768 bits"):
        progverify.verify(spec)
