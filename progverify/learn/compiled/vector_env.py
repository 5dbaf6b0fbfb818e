"""Kernels for runs that execute a sequence of programs (options), as a state machine does.

A run's `totals` are the kernel's result columns, followed by the call count at the last reward.
"""

from typing import Any

from progverify.jit.intrinsics import (
    call_address,
    get_pointer,
    jit_function,
    jit_internal,
    to_int64,
)
from progverify.model.grid import control_flow
from progverify.runner.grid import kernel, memory
from progverify.runner.grid.kernel import (
    CALLS,
    ENDED,
    EXECUTED_CALLS,
    PROGRESS,
    RETURN,
    SOLVED,
    STEPS,
)
from progverify.synth.grid.compiled import evaluation, tokens
from progverify.synth.grid.compiled.evaluation import CALL_BUDGET, IS_TERMINAL, MEMORY_LENGTH

LAST_REWARD_CALL = CALLS + 1


@jit_internal
def _link_option(genome: Any, layout: Any, buffers: Any, base: int) -> int:
    """Link `genome` to exit to STUCK, which distinguishes its end from the end of the episode."""
    return tokens.link_tokens(genome, layout, buffers, base, to_int64(control_flow.STUCK))


@jit_internal
def _run_option(buffers: Any, episode_row: Any, entry: int, limits: Any, totals: Any) -> bool:
    """Run the program at `entry` from the state in `buffers`. Returns whether the run continues."""
    grid_memory, results = get_pointer(buffers.thread_buffers.memory), get_pointer(buffers.results)
    max_calls = min(episode_row[CALL_BUDGET], limits.max_calls)
    max_stalled_calls = (
        limits.max_calls_per_cell * grid_memory[memory.HEIGHT] * grid_memory[memory.WIDTH]
    )
    totals[CALLS] += limits.fuel > 0
    remaining_calls = int(max_calls - totals[CALLS])
    remaining_calls = min(remaining_calls, limits.fuel) if limits.fuel else remaining_calls
    stall_limit = int(min(max_stalled_calls, remaining_calls))
    fault = kernel.run_policy(
        buffers.plan,
        buffers.thread_buffers,
        entry,
        grid_memory[memory.TAPE_OFFSET],
        remaining_calls,
        stall_limit,
        buffers.log,
        results,
    )
    for column in (RETURN, PROGRESS, EXECUTED_CALLS, STEPS, CALLS):
        totals[column] += results[column]
    totals[SOLVED], totals[ENDED] = results[SOLVED], results[ENDED] - results[kernel.STUCK]
    if results[PROGRESS] > 0:
        totals[LAST_REWARD_CALL] = totals[CALLS]
    is_truncated = (
        totals[CALLS] >= min(max_calls, totals[LAST_REWARD_CALL] + max_stalled_calls)
        or buffers.thread_buffers.stop_flag[0]
    )
    is_truncated |= totals[STEPS] >= buffers.plan.horizon or not (limits.fuel or results[ENDED])
    return not (fault or is_truncated or totals[ENDED])


@jit_function
def reset_envs(run_indices: Any, env: Any, suite: Any) -> None:
    """Reset the runs with indices `run_indices` to the initial states of their episodes."""
    for run in run_indices:
        episode_row = get_pointer(suite.episodes[env.episodes[run]])
        initial_memory = get_pointer(suite.memory[episode_row[evaluation.MEMORY_OFFSET] :])
        kernel.copy_values(initial_memory, get_pointer(env.memory[run]), episode_row[MEMORY_LENGTH])
        env.is_running[run] = not episode_row[IS_TERMINAL]


@jit_function
def step_envs(
    genomes: Any, genome_indices: Any, limits: Any, env: Any, layout: Any, buffers: Any, suite: Any
) -> None:
    """Run `genomes[genome_indices[run]]` in each active run. The index `len(genomes)` stops it."""
    grid_memory, entry, linked_index = get_pointer(buffers.thread_buffers.memory), 0, -1
    for run in range(len(genome_indices)):
        if env.is_running[run]:
            episode_row, run_memory = (
                get_pointer(suite.episodes[env.episodes[run]]),
                get_pointer(env.memory[run]),
            )
            totals = get_pointer(env.totals[run])
            kernel.copy_values(run_memory, grid_memory, episode_row[MEMORY_LENGTH])
            if genome_indices[run] == len(genomes):
                env.is_running[run], totals[ENDED] = False, 1
            else:
                if genome_indices[run] != linked_index:
                    linked_index = genome_indices[run]
                    entry = _link_option(
                        get_pointer(genomes[linked_index]), layout, buffers, layout.first_free_node
                    )
                grid_memory[buffers.plan.mode_slot] = linked_index + 1
                env.is_running[run] = _run_option(buffers, episode_row, entry, limits, totals)
                kernel.copy_values(grid_memory, run_memory, episode_row[MEMORY_LENGTH])
            evaluation.compute_outcome(
                buffers.plan,
                suite,
                episode_row,
                grid_memory,
                totals,
                0,
                get_pointer(env.outcomes[run]),
            )


@jit_function
def read_sensors(env: Any, buffers: Any, suite: Any, sensors: Any) -> None:
    """Fill `sensors[run]` with the sensor values, in their memory encoding."""
    grid_memory = get_pointer(buffers.thread_buffers.memory)
    for run in range(len(sensors)):
        kernel.copy_values(
            get_pointer(env.memory[run]),
            grid_memory,
            suite.episodes[env.episodes[run], MEMORY_LENGTH],
        )
        call_address(buffers.plan.sense_address, (grid_memory, to_int64(memory.ALL_SENSORS)))
        for sensor in range(sensors.shape[1]):
            sensors[run, sensor] = grid_memory[grid_memory[memory.SCRATCH_OFFSET] + sensor]


@jit_function
def evaluate_mode_sequences(
    genomes: Any, arrays: Any, limits: Any, layout: Any, buffers: Any, suite: Any, outcomes: Any
) -> None:
    """Fill `outcomes[genome, sequence]` by cycling through each row of `arrays.sequences`.

    A row is a length followed by indices into `arrays.modes`; the index `len(arrays.modes)` denotes
    the genome. Each entry runs at least once, and repeats until it has made its
    `arrays.dwell_calls`.
    """
    entries, totals, base = (
        get_pointer(arrays.entry_nodes),
        get_pointer(arrays.totals),
        layout.first_free_node,
    )
    for mode in range(len(arrays.modes)):
        entries[mode] = _link_option(get_pointer(arrays.modes[mode]), layout, buffers, base)
        base += control_flow.NODE_SIZE * arrays.modes[mode, 0]
    for genome in range(len(genomes)):
        entries[len(arrays.modes)] = _link_option(
            get_pointer(genomes[genome]), layout, buffers, base
        )
        for sequence_index in range(len(arrays.episodes)):
            episode_row = get_pointer(suite.episodes[arrays.episodes[sequence_index]])
            sequence = get_pointer(arrays.sequences[sequence_index])
            grid_memory, dispatch_count = (
                evaluation.restore_episode(buffers, suite, arrays.episodes[sequence_index]),
                0,
            )
            for column in range(LAST_REWARD_CALL + 1):
                totals[column] = 0.0
            is_running, dwell_end, mode = not episode_row[IS_TERMINAL], 0.0, 0
            while is_running:
                if totals[CALLS] >= dwell_end:
                    index, dispatch_count = 1 + dispatch_count % sequence[0], dispatch_count + 1
                    mode, dwell_end = (
                        sequence[index],
                        totals[CALLS] + arrays.dwell_calls[sequence_index, index],
                    )
                grid_memory[buffers.plan.mode_slot] = mode + 1
                is_running = _run_option(buffers, episode_row, entries[mode], limits, totals)
            evaluation.compute_outcome(
                buffers.plan,
                suite,
                episode_row,
                grid_memory,
                totals,
                0,
                get_pointer(outcomes[genome, sequence_index]),
            )
