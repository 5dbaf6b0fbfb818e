import math
import random

import numpy as np
import pytest

import progverify
from progverify.synth.grid import transition_cache
from progverify.synth.grid.compiled import evaluation
from progverify.synth.grid.episode_suite import create_episode_suite
from progverify.synth.grid.evaluator import GenomeEvaluator
from progverify.synth.grid.program_space import ProgramSpace
from progverify.synth.grid.search_space import pack_genome
from progverify.typecheck.grid.problems import check_grid_with_policy

# A ring of cells with a repeatable reward, a cost, a failure and a goal.
RING_SPEC = """
param height = 1
param width = 7
param budget = 300
state position in 0..6
state tolls in 0..1
state coins = 0
perception at_gate = position == 3
perception is_rich = coins >= 2
perception is_outside = position < 0
action advance { position = mod(position + 1, width); if at_gate and tolls == 1 { cost 0.25 } }
action dig { if position == 5 { coins = min(coins + 1, 3); reward 0.5 } }
action enter { fail when position == 0; if at_gate and is_rich { coins = 4 } }
action idle { }
solved when coins == 4
property solves: eventually solved within 60 steps
property modest: always coins != 3
"""
STOP_FLAG = np.zeros(1, np.int64)


def create_evaluator(spec):
    policy = progverify.parse_policy("DEF run m( REPEAT R=0 r( ?? r) m)")
    action = next(line.name for line in spec.lines if getattr(line, "keyword", "") == "action")
    checked_world, problem = check_grid_with_policy(
        spec, progverify.parse_policy(f"DEF run m( {action} m)")
    )
    space = ProgramSpace(checked_world, policy.tree, 200)
    suite = create_episode_suite(problem, space.control_flow_graph, 0)
    suite.add_sampled_episodes(spec, random.Random(0))
    return GenomeEvaluator(space, suite)


def generate_statements(rng, depth):
    statements = []
    for _ in range(rng.randint(1, 3)):
        condition = rng.choice(["at_gate", "is_rich", "is_outside"])
        condition = rng.choice([f"c( {condition} c)", f"c( not c( {condition} c) c)"])
        templates = [f"WHILE {condition} w( {{}} w)", f"IF {condition} i( {{}} i)"]
        templates.append(f"REPEAT R={rng.randint(2, 9)} r( {{}} r)")
        if depth and rng.random() < 0.5:
            statements.append(rng.choice(templates).format(generate_statements(rng, depth - 1)))
        else:
            statements.append(rng.choice(["advance", "advance", "dig", "enter", "idle"]))
    return " ".join(statements)


def encode_program(evaluator, statements):
    program = progverify.parse_policy(f"DEF run m( {statements} m)").tree
    return evaluator.space.encode_statements(program.body)


def run_on_cache(evaluator, genome, max_calls_per_cell=math.inf):
    cache, buffers = evaluator.prepare_transition_cache(), evaluator.get_buffers(STOP_FLAG)
    outcomes = np.zeros((len(evaluator.suite), evaluation.WORK + 1))
    evaluation.evaluate_genome(
        pack_genome(genome),
        evaluator.space.layout,
        buffers._replace(plan=cache.adapt_plan(buffers.plan)),
        cache.arrays,
        np.arange(len(outcomes)),
        max_calls_per_cell,
        outcomes,
    )
    return outcomes


def test_cached_outcomes_match_those_of_runner():
    evaluator, rng = create_evaluator(progverify.parse_spec(RING_SPEC)), random.Random(0)
    episodes, distinct_outcomes = np.arange(len(evaluator.suite)), set()
    for _ in range(200):
        genome = encode_program(evaluator, generate_statements(rng, 3))
        expected, _ = evaluator.run_episodes(genome, episodes, math.inf, STOP_FLAG)
        actual = run_on_cache(evaluator, genome)
        # The two skip different cycles, so only the executed calls may differ.
        assert actual[:, : evaluation.WORK] == pytest.approx(expected[:, : evaluation.WORK])
        distinct_outcomes |= set(map(tuple, expected[:, : evaluation.WORK]))
    assert len(distinct_outcomes) > 100
    assert {outcome[evaluation.SOLVED] for outcome in distinct_outcomes} == {0, 1}


def test_cache_lowers_weight_of_ineffective_actions_and_constant_perceptions():
    evaluator = create_evaluator(progverify.parse_spec(RING_SPEC))
    run_on_cache(evaluator, encode_program(evaluator, "REPEAT R=19 r( idle dig enter advance r)"))
    run_on_cache(evaluator, encode_program(evaluator, "dig dig"))
    layout = evaluator.prepare_transition_cache().weight_calls(evaluator.space.layout)
    assert np.bincount(layout.action_pool).tolist() == [8, 8, 8, 1]
    assert np.bincount(layout.perception_pool).tolist() == [8, 8, 1]


def test_full_cache_is_abandoned(monkeypatch):
    monkeypatch.setattr(transition_cache, "_CAPACITY", 32)
    evaluator = create_evaluator(progverify.parse_spec(RING_SPEC))
    outcomes = run_on_cache(evaluator, encode_program(evaluator, "REPEAT R=9 r( advance dig r)"))
    assert outcomes[-1, evaluation.VIOLATED_COUNT] == 2
    assert evaluator.prepare_transition_cache() is None


def test_world_whose_actions_write_grid_is_not_cached():
    assert not create_evaluator(progverify.load_spec("karel.harvester")).uses_cache


@pytest.mark.parametrize(("idle_count", "is_in_time"), [(50, True), (51, False)])
def test_suite_counts_goal_at_deadline_but_not_after(idle_count, is_in_time):
    evaluator = create_evaluator(progverify.parse_spec(f"{RING_SPEC}draws [3]"))
    walk = "advance advance dig dig REPEAT R=5 r( advance r) enter"
    # The walk takes 10 steps.
    genome = encode_program(evaluator, f"REPEAT R={idle_count} r( idle r) {walk}")
    assert (evaluator.evaluate_genome(genome, STOP_FLAG).violation_rate == 0) == is_in_time
