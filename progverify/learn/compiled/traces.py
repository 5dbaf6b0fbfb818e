"""Kernels that record the branch coverage, actions and perceptions of a prefix of each run."""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import (
    call_address,
    get_pointer,
    jit_function,
    jit_internal,
    to_int64,
)
from progverify.model.grid import control_flow
from progverify.runner.grid import kernel, memory
from progverify.synth.grid.compiled import evaluation
from progverify.synth.grid.compiled.tokens import IF, KIND_MASK, WHILE

# Sentinels after the last action of a trace. END_OF_TRACE appears once if the program terminated;
# all other entries are PADDING.
END_OF_TRACE, PADDING = -1, -2
# The call limit of a run, and the number of episodes that are tried to cover one branch.
MAX_TRACE_CALLS, _MAX_COVERAGE_ATTEMPTS = 128, 96


@jit_internal
def _run_prefix(buffers: Any, suite: Any, episode: int, entry: int) -> Any:
    grid_memory, results, max_calls = (
        evaluation.restore_episode(buffers, suite, episode),
        get_pointer(buffers.results),
        to_int64(MAX_TRACE_CALLS),
    )
    kernel.run_policy(
        buffers.plan,
        buffers.thread_buffers,
        entry,
        grid_memory[memory.TAPE_OFFSET],
        max_calls,
        max_calls,
        buffers.log,
        results,
    )
    return results


@jit_internal
def _find_covering_grid(
    buffers: Any, suite: Any, entry: int, episodes: Any, used_count: int, capacity: int
) -> int:
    """Find an episode in which the run reaches STUCK.

    The first `used_count` of `episodes` are tried first, and then new ones if `capacity` allows.
    Returns the updated `used_count`, or 0 on failure.
    """
    for attempt in range(used_count + _MAX_COVERAGE_ATTEMPTS * (used_count < capacity)):
        index = min(attempt, used_count)
        if _run_prefix(buffers, suite, episodes[index], entry)[kernel.STUCK]:
            return max(used_count, index + 1)
        episodes[index] = (episodes[index] + (index == used_count)) % len(suite.episodes)
    return 0


@jit_function
def cover_branches(
    genomes: Any, layout: Any, buffers: Any, suite: Any, episodes: Any, is_covered: Any
) -> None:
    """Replace some of each program's random `episodes`, so that their runs cover every branch.

    To test whether a branch is taken, it is temporarily redirected to STUCK.
    """
    code = get_pointer(buffers.plan.code)
    for row in range(len(genomes)):
        genome, program_episodes, used_count = (
            get_pointer(genomes[row]),
            get_pointer(episodes[row]),
            1,
        )
        entry = evaluation.link_genome(genome, layout, buffers)
        for branch in range(2, 2 * genome[0]):
            if used_count and IF <= genome[branch // 2] & KIND_MASK <= WHILE:
                field = (
                    layout.first_free_node + control_flow.NODE_SIZE * (branch // 2) + 2 + branch % 2
                )
                target, code[field] = code[field], control_flow.STUCK
                used_count = _find_covering_grid(
                    buffers, suite, entry, program_episodes, used_count, episodes.shape[1]
                )
                code[field] = target
        is_covered[row] = used_count > 0


@jit_function
def record_actions(
    genomes: Any, layout: Any, buffers: Any, suite: Any, episodes: Any, actions: Any
) -> None:
    """Fill `actions[program, episode, step]`. `buffers.log` must have a row for each step."""
    for row in range(len(genomes)):
        entry = evaluation.link_genome(get_pointer(genomes[row]), layout, buffers)
        for index in range(episodes.shape[1]):
            results = _run_prefix(buffers, suite, episodes[row, index], entry)
            for step in range(actions.shape[2]):
                if step < results[kernel.STEPS]:
                    actions[row, index, step] = buffers.log[step, kernel.ACTION]
                else:
                    is_end = step == results[kernel.STEPS] and results[kernel.ENDED] != 0.0
                    actions[row, index, step] = END_OF_TRACE if is_end else PADDING


@jit_function
def record_perceptions(
    actions: Any, layout: Any, buffers: Any, suite: Any, episodes: Any, perceptions: Any
) -> None:
    """Fill `perceptions[run, step]` with the perception values before each action."""
    for row in range(len(actions)):
        grid_memory = evaluation.restore_episode(buffers, suite, episodes[row])
        for step in range(actions.shape[1]):
            for perception_index in range(layout.perception_count):
                perceptions[row, step, perception_index] = call_address(
                    buffers.plan.sense_address,
                    (grid_memory, layout.action_count + perception_index),
                )
            if (
                actions[row, step] < 0
                or call_address(
                    buffers.plan.act_address, (grid_memory, np.int64(actions[row, step]))
                )
                < 0
            ):
                break
