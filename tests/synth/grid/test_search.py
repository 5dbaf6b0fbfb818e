"""Synthesis of Karel programs and machines."""

import functools
import math
import random

import numba
import numpy as np
import pytest

import progverify
from progverify.jit.linking import KernelCompiler
from progverify.jit.rng import create_stream
from progverify.render.json_lines import format_json_line
from progverify.runner.grid.simulation import GridSimulation
from progverify.syntax.karel.nodes import iter_calls
from progverify.synth.grid.compiled import annealing, graphs, token_mutations
from progverify.synth.grid.episode_suite import GridEpisodeSuite
from progverify.synth.grid.evaluator import GenomeEvaluator
from progverify.synth.grid.machine_space import MachineSpace
from progverify.synth.grid.program_space import ProgramSpace
from progverify.synth.grid.search_space import pack_genome, unpack_genome
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck.grid.problems import check_grid_world

SOLVES_PROPERTY = "property solves: eventually solved\n"
CORNERS_PROGRAM = (
    "DEF run m( REPEAT R=4 r( WHILE c( frontIsClear c) w( move w) putMarker turnLeft r) m)"
)
HARVESTER_MACHINE = """
fuel 40
mode a { DEF run m( WHILE c( frontIsClear c) w( move pickMarker w) m) }
mode b { DEF run m( turnLeft m) }
start -> a
a -> stop when not leftIsClear and not rightIsClear
a -> b
b -> a when frontIsClear
"""


def parse_karel_task(name, extra_lines=SOLVES_PROPERTY):
    return progverify.parse_spec(f"use karel.{name}\n{extra_lines}")


def synthesize_and_verify(spec, **settings):
    result = progverify.synthesize(spec, **{"timeout": 90} | settings)
    assert result.certified, result
    assert all(progverify.verify(spec, progverify.parse_policy(result.text)))
    return result


@functools.cache
def wrap_kernel(kernel):
    """As in the product's kernels, this pipeline keeps the callees' symbols private."""
    return numba.njit(pipeline_class=KernelCompiler)(lambda *arguments: kernel(*arguments))


@pytest.mark.parametrize("kind", ["programs", "graphs", "machines"])
def test_genome_scores_match_those_of_decoded_policy(kind):
    # With a horizon and a very large call budget, a machine's dispatches do not affect the score.
    spec = parse_karel_task("harvester", "param budget = 1000000\nhorizon 60\ndraws [0]")
    checked_world = check_grid_world(spec)
    initial_tree = progverify.parse_policy(
        HARVESTER_MACHINE if kind == "machines" else CORNERS_PROGRAM
    ).tree
    space = (
        MachineSpace(checked_world.world, 16)
        if kind == "graphs"
        else ProgramSpace(checked_world, initial_tree, 30, has_open_statements=True)
    )
    suite = GridEpisodeSuite(
        GridSimulation(checked_world.world, space.control_flow_graph, None, 0), [], 1.0
    )
    suite.add_sampled_episodes(spec, random.Random(0))
    evaluator = GenomeEvaluator(space, suite)
    stop_flag = np.zeros(1, int)
    rng_state = create_stream()
    genome = pack_genome(space.initial_genome, evaluator.genome_capacity)
    genome_scores = []
    policies = []
    mutate = wrap_kernel(graphs.mutate_graph if kind == "graphs" else token_mutations.mutate_tokens)
    for _ in range(400):
        if genome[0] > space.layout.max_length:
            genome = pack_genome(space.initial_genome, evaluator.genome_capacity)
        mutate(genome, space.layout, evaluator.get_buffers(stop_flag), rng_state)
        for variant in (
            unpack_genome(genome),
            *list(space.iter_simplifications(unpack_genome(genome)))[-1:],
        ):
            outcome = evaluator.evaluate_genome(variant, stop_flag).outcomes[0]
            genome_scores.append(
                (
                    outcome[annealing.GAIN] - outcome[annealing.LOSS],
                    outcome[annealing.STEPS_PER_CELL] * 64,
                )
            )
            policies.append(reparse_policy(space.decode_genome(variant)))
    scores = progverify.run_many(spec, policies, episodes=1)
    assert np.array(genome_scores) == pytest.approx(
        np.column_stack([scores.mean_return, scores.mean_steps])
    )
    assert len(set(genome_scores)) > 20


@pytest.mark.parametrize("name", ["maze", "top_off", "harvester"])
def test_synthesize_solves_and_proves_karel_task(name):
    assert synthesize_and_verify(parse_karel_task(name)).mean_return == pytest.approx(1)


def test_synthesize_proves_two_properties_for_unbounded_grid_size():
    extra_lines = "param height in 5..\nparam width in 5..\nproperty careful: always not bumped\n"
    assert list(
        synthesize_and_verify(
            parse_karel_task("four_corners", SOLVES_PROPERTY + extra_lines)
        ).verdicts
    ) == ["solves", "careful"]


def test_cegis_handles_rare_grid_through_counterexample():
    # One grid in 5,000 has an extra wall closer to the agent.
    text = """use karel
    param height = 3
    start { choose luck in 1..5000
            if luck == 777 { wall[1, 3] = true } }
    property arrives: eventually not frontIsClear and facing == east
    property careful: always not bumped
    property ends: terminates
    """
    sketch = progverify.parse_policy("DEF run m( REPEAT R=5 r( ?? r) m)")
    assert (
        "IF" in (text := synthesize_and_verify(progverify.parse_spec(text), sketch=sketch).text)
        or "WHILE" in text
    )


def test_synthesize_without_properties_reaches_target_return():
    result = progverify.synthesize(
        "karel.seesaw", machine=True, options={"target": 0.3}, timeout=90
    )
    assert result.mean_return > 0.25 and result.score.mean_progress == pytest.approx(1)
    assert (result.verdicts, result.certified) == ({}, False)
    assert result.stopped_because == "the target was reached"


@pytest.mark.slow
def test_synthesize_result_depends_on_seed_but_not_on_job_count():
    def synthesize_text(seed, jobs):
        result = progverify.synthesize(
            "karel.one_stroke", candidates=60_000, seed=seed, jobs=jobs, timeout=90
        )
        assert result.stopped_because == "the candidates ran out"
        assert 60_000 <= result.candidates < 60_008
        return result.text

    assert synthesize_text(1, 1) == synthesize_text(1, 2) != synthesize_text(2, 2)


def test_synthesize_preserves_fixed_parts_of_sketch():
    sketch = progverify.parse_policy("DEF run m( REPEAT R=4 r( WHILE c( ?? c) w( move w) ?? r) m)")
    assert (
        synthesize_and_verify(parse_karel_task("four_corners"), sketch=sketch).text.replace(
            "turnLeft putMarker", "putMarker turnLeft"
        )
        == CORNERS_PROGRAM + "\n"
    )


def test_synthesize_completes_guards_and_modes_of_machine_sketch():
    sketch = """mode go { DEF run m( move m) }
    mode mark { DEF run m( ?? m) }
    start -> go; go -> go when ??; go -> mark; mark -> go"""
    result = synthesize_and_verify(
        parse_karel_task("four_corners"), sketch=progverify.parse_policy(sketch)
    )
    assert "go -> go when " in result.text and "putMarker" in result.text


def test_repair_of_one_wrong_action_changes_one_line():
    broken = progverify.parse_policy(CORNERS_PROGRAM.replace("turnLeft", "turnRight"))
    result = synthesize_and_verify(parse_karel_task("four_corners"), repair=broken)
    changes = [line for line in result.diff.splitlines()[2:] if line[0] in "+-"]
    assert [line[0] for line in changes] == ["-", "+"]


def test_repair_leaves_correct_policy_unchanged():
    result = synthesize_and_verify(
        parse_karel_task("four_corners"), repair=progverify.parse_policy(CORNERS_PROGRAM)
    )
    assert (result.diff, result.stopped_because) == ("", "it needs no repair")


@pytest.mark.slow
def test_repair_fixes_machine_with_missing_transition():
    spec = progverify.load_spec("examples.shuttle_missing_row")
    result = synthesize_and_verify(spec, repair=spec.own_policy())
    assert 1 <= len([line for line in result.diff.splitlines()[2:] if line[0] in "+-"]) <= 2


def test_synthesize_reproduces_demonstrations(tmp_path):
    teacher = progverify.parse_policy(
        "DEF run m( WHILE c( frontIsClear c)"
        " w( move IF c( markersPresent c) i( putMarker i) w) turnLeft m)"
    )
    spec = parse_karel_task("top_off", "param budget = 500")
    traces = [progverify.run(spec, teacher, episodes=1, trace=True, seed=seed) for seed in range(6)]
    (tmp_path / "d.json").write_text(
        "\n".join(format_json_line(trace.as_dict()) for trace in traces)
    )
    result = progverify.synthesize(spec, demos=tmp_path / "d.json", timeout=90)
    assert result and result.agreement == 1
    assert len(list(iter_calls(result.policy.tree.body))) <= 5
    for seed, trace in enumerate(traces):
        assert (
            progverify.run(spec, result.policy, episodes=1, trace=True, seed=seed).steps
            == trace.steps
        )


def test_synthesize_uses_custom_actions_of_grid_world():
    text = """param height = 1
    param width = 1
    grid unused[r, c] = 0
    state n in 1..9
    perception isZero = n == 0
    action down { n = n - 1 }
    action up { n = n + 1 }
    action ring { fail when n != 0
                  n = 100 }
    solved when n == 100
    property rings: eventually solved within 10 steps
    """
    result = synthesize_and_verify(progverify.parse_spec(text))
    assert result.text == "DEF run m( WHILE c( not c( isZero c) c) w( down w) ring m)\n"


@pytest.mark.parametrize(
    "formula",
    [
        "reachable markers[3, 3] == 2",
        "always eventually col == 4\nproperty q: eventually t == 30",
        "not bumped until row == 6 and col == 6",
        "col == 3 and facing == west at step 7",
    ],
)
def test_synthesize_satisfies_each_temporal_operator(formula):
    spec = progverify.parse_spec(f"use karel\nproperty p: {formula}")
    assert synthesize_and_verify(spec, timeout=math.inf, candidates=5_000_000).policy.tree.body


@pytest.mark.slow
def test_synthesize_satisfies_settling_response_and_lemma():
    text = """use karel
    lemma inside: always col <= 5
    property settles: eventually always col == 4 within 6 steps
    property marks: always (col == 2 implies eventually markers[row, 3] == 1 within 3 steps)"""
    result = synthesize_and_verify(
        progverify.parse_spec(text), timeout=math.inf, candidates=5_000_000
    )
    assert set(result.verdicts) == {"inside", "settles", "marks"}


def test_synthesize_does_not_certify_unsatisfiable_property():
    result = progverify.synthesize(
        parse_karel_task("harvester", "property quick: eventually solved within 9 steps"),
        candidates=20_000,
    )
    assert (result.verdicts, result.certified, bool(result)) == ({"quick": "refuted"}, False, False)
