"""Runs a sketch with many values for its holes, all on the same episodes."""

from typing import Any

from progverify.jit.intrinsics import jit_function
from progverify.jit.rng import seed_stream
from progverify.runner.plant import kernel

# The columns of `episode_table`: the episode's rows in `scripts`, which are none if it is sampled;
# its horizon; and its index, which determines its random stream.
SCRIPT_OFFSET, SCRIPT_LENGTH, HORIZON, EPISODE_INDEX = range(4)
# The columns of a result.
END_STATUS, STEPS, TOTAL_REWARD, MARGIN = range(4)


@jit_function
def run_batch(
    plan: Any,
    buffers: Any,
    hole_values: Any,
    episode_table: Any,
    scripts: Any,
    seed: Any,
    trace: Any,
    results: Any,
) -> None:
    """`results[v, e]` is for row v of `hole_values` in episode e. `trace` holds the last run."""
    for episode in range(len(episode_table)):
        offset = episode_table[episode, SCRIPT_OFFSET]
        script = scripts[offset : offset + episode_table[episode, SCRIPT_LENGTH]]
        for row in range(len(hole_values)):
            for hole in range(len(plan.hole_slots)):
                buffers.slots[plan.hole_slots[hole]] = hole_values[row, hole]
            seed_stream(buffers.stream, seed, episode_table[episode, EPISODE_INDEX])
            end_status, step_count, total_reward, margin = kernel.run_episode(
                plan, buffers, episode_table[episode, HORIZON], script, trace, 0
            )
            result = results[row, episode]
            result[END_STATUS] = end_status
            result[STEPS] = step_count
            result[TOTAL_REWARD] = total_reward
            result[MARGIN] = margin
