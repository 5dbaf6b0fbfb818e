"""Compiled falsification: corners, uniform sampling, and local search on the robustness."""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import jit_function, jit_internal
from progverify.jit.rng import sample_index, sample_range, sample_uniform
from progverify.runner.plant import kernel
from progverify.runner.plant.input_sampling import sample_boundary_biased, sample_choice

NOT_FOUND = -1
# How scripts are generated. With GIVEN, `trial` is run as it is.
CORNERS, UNIFORM, DESCENT, GIVEN = range(4)
# Corners are enumerated over this many free choices, and are random in any others.
MAX_CORNER_BITS = 30
# Odd, so that multiplying by it permutes the corners. Early ones then differ in every choice.
_CORNER_MULTIPLIER = 0x1E3779B9


@jit_internal
def _perturb_value(stream: Any, value: float, choice_row: Any) -> float:
    """Return a random value near `value`, at a distance of any order of magnitude."""
    radius = (choice_row[2] / 2 - choice_row[1] / 2) * 2.0 ** (-12.0 * sample_uniform(stream) ** 2)
    radius = float(np.ceil(radius)) if choice_row[3] else radius
    return sample_range(
        stream,
        max(value - radius, choice_row[1]),
        min(value + radius, choice_row[2]),
        choice_row[3],
    )


@jit_internal
def _mutate_script(plan: Any, stream: Any, script: Any, index: int, all_steps: bool) -> None:
    """Change one choice in `script`: a start value, or an input over a range of steps."""
    choice_row, step_count = plan.choices[index], len(script)
    start, end = 0, 1 if index < plan.start_count else step_count
    if end > 1 and not all_steps:
        length = int(step_count ** sample_uniform(stream)) + 1
        start = sample_index(stream, step_count + length) - length
        start, end = max(start, 0), max(min(start + length + 1, step_count), 1)
    should_resample = all_steps or sample_uniform(stream) < 0.5
    value = (
        sample_boundary_biased(stream, choice_row)
        if should_resample
        else _perturb_value(stream, script[start, index], choice_row)
    )
    for step in range(start, end):
        script[step, index] = value


@jit_internal
def _fill_corner(plan: Any, stream: Any, script: Any, corner_index: int) -> None:
    """Hold each choice at an endpoint. With n free choices, indices below 2**n give all corners.

    Indices 2k and 2k + 1 are opposite corners.
    """
    bits, free_count = (corner_index >> 1) * _CORNER_MULTIPLIER << 1, 0
    for index in range(len(plan.choices)):
        low, high = plan.choices[index, 1], plan.choices[index, 2]
        bit = bits >> free_count if free_count < MAX_CORNER_BITS else sample_index(stream, 2)
        free_count += low < high
        for step in range(len(script)):
            script[step, index] = high if (bit ^ corner_index) & 1 else low


@jit_internal
def _fill_uniform(plan: Any, stream: Any, script: Any) -> None:
    """Sample each choice as a run does. The inputs are constant in half of the scripts."""
    is_constant = sample_index(stream, 2) == 0
    for index in range(len(plan.choices)):
        value = 0.0
        for step in range(len(script) if index >= plan.start_count else 1):
            if step == 0 or not is_constant:
                value = sample_choice(stream, plan.choices, index)
            script[step, index] = value


@jit_function
def search_counterexample(
    plan: Any,
    buffers: Any,
    strategy: int,
    first_run: int,
    run_count: int,
    horizon: int,
    is_deadline: bool,
    best: Any,
    trial: Any,
) -> tuple[int, int, float]:
    """Try `run_count` scripts of the shape of `best` and `trial`, using `buffers.stream`.

    Returns the last step of a run that appears to violate the property, which is then in `trial`,
    or NOT_FOUND; the number of runs made; and the minimum margin, whose script is in `best`. With
    `is_deadline`, not reaching the goal by step `horizon` is a violation. `first_run` is the index
    of the first corner.
    """
    stream, choice_count = buffers.stream, len(plan.choices)
    # The minimum margin is often at the start, where no later choice can change it.
    measure_from = sample_index(stream, horizon + 1) if sample_index(stream, 4) else 0
    measure_from = 0 if strategy == GIVEN else measure_from
    min_margin = np.inf
    for attempt in range(run_count):
        if strategy == GIVEN:
            pass
        elif strategy == CORNERS:
            _fill_corner(plan, stream, trial, first_run + attempt)
        elif strategy == UNIFORM:
            _fill_uniform(plan, stream, trial)
        elif choice_count:
            is_restart = attempt < max(run_count // 8, 1)
            for index in range(choice_count if is_restart else 1 + sample_index(stream, 2)):
                choice_index = index if is_restart else sample_index(stream, choice_count)
                _mutate_script(plan, stream, trial, choice_index, is_restart)
        end_status, last_step, _, margin = kernel.run_episode(
            plan, buffers, horizon, trial, trial[:0], measure_from
        )
        misses_goal = plan.has_goal and (
            end_status == kernel.TERMINATED or (is_deadline and end_status == kernel.RUNNING)
        )
        if end_status == kernel.VIOLATED or end_status == kernel.FAULTED or misses_goal:
            return last_step, attempt + 1, margin
        if end_status == kernel.STOPPED:
            return NOT_FOUND, attempt, min_margin
        is_accepted = attempt == 0 or (end_status != kernel.NO_INPUT and margin <= min_margin)
        source, target = (trial, best) if is_accepted else (best, trial)
        for step in range(len(trial) if strategy == DESCENT or is_accepted else 0):
            for index in range(choice_count):
                target[step, index] = source[step, index]
        if is_accepted and end_status != kernel.NO_INPUT:
            min_margin = margin
    return NOT_FOUND, run_count, min_margin
