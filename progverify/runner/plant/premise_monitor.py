"""Counts the violations of a proof's premise during an episode in an external simulator."""

from typing import Any

import numpy as np

from progverify.check.value_conversion import from_number
from progverify.domains.intervals import Array
from progverify.jit.intrinsics import get_pointer, jit_internal
from progverify.simulators import premises
from progverify.simulators.premises import PremiseReport, Violation
from progverify.syntax.typed import CLOCK, PlantProblem

# The header of a monitor array: two counts; and the first violation's step, input index and
# reading. A ring buffer of the latest steps' inputs follows, which stops at the first violation.
_CLIPPED_COUNT, _VIOLATED_COUNT, _FIRST_STEP, _FIRST_INPUT, _FIRST_READING, _HEADER_SIZE = range(6)
_UNSET = -1

_is_rounded_bound = jit_internal(premises.is_rounded_bound)


def create_monitor(problem: PlantProblem) -> Array:
    row_count = problem.history_depth + 1 if problem.assumptions else 0
    return np.zeros(_HEADER_SIZE + row_count * len(problem.inputs))


@jit_internal
def reset_monitor(monitor: Any) -> None:
    monitor[_CLIPPED_COUNT] = monitor[_VIOLATED_COUNT] = 0
    monitor[_FIRST_STEP] = monitor[_FIRST_INPUT] = _UNSET


@jit_internal
def record_clipping(
    monitor: Any, step: int, input_index: int, reading: float, clipped: float, is_integer: bool
) -> None:
    """Count a `reading` that was replaced by `clipped`, unless it is a rounding of that bound."""
    if is_integer or not _is_rounded_bound(reading, clipped):
        monitor[_CLIPPED_COUNT] += 1
        if monitor[_FIRST_STEP] == _UNSET:
            monitor[_FIRST_STEP], monitor[_FIRST_INPUT] = step, input_index
            monitor[_FIRST_READING] = reading


@jit_internal
def record_assumptions(plan: Any, slots: Any, step: int, is_satisfied: bool) -> None:
    monitor, buffer_size = get_pointer(plan.monitor), len(plan.monitor) - _HEADER_SIZE
    if monitor[_FIRST_STEP] == _UNSET:
        input_count = len(plan.reading_offsets)
        for index in range(input_count if buffer_size else 0):
            slot = int(plan.choices[plan.start_count + index, 0])
            monitor[_HEADER_SIZE + (step * input_count + index) % buffer_size] = slots[slot]
        if not is_satisfied:
            monitor[_FIRST_STEP] = step
    monitor[_VIOLATED_COUNT] += not is_satisfied


def read_report(problem: PlantProblem, monitor: Array, row: Array) -> PremiseReport:
    """Return the episode's report. `row` has `problem.displayed_symbols` at any of its steps."""
    clipped_count, violated_count = int(monitor[_CLIPPED_COUNT]), int(monitor[_VIOLATED_COUNT])
    if not (clipped_count or violated_count):
        return PremiseReport()
    return PremiseReport(clipped_count, violated_count, _read_violation(problem, monitor, row))


def _read_violation(problem: PlantProblem, monitor: Array, row: Array) -> Violation:
    step, input_index = int(monitor[_FIRST_STEP]), int(monitor[_FIRST_INPUT])
    if input_index != _UNSET:
        reading = float(monitor[_FIRST_READING])
        return premises.describe_range_violation(problem.inputs[input_index], reading, step)
    inputs = [choice.symbol for choice in problem.inputs]
    buffer = monitor[_HEADER_SIZE:].reshape(problem.history_depth + 1, len(inputs))
    frames = []
    for past_step in range(max(step - problem.history_depth, 0), step + 1):
        numbers = dict(zip(problem.displayed_symbols, row.tolist(), strict=True))
        numbers.update(zip(inputs, buffer[past_step % len(buffer)].tolist(), strict=True))
        frame = {symbol: from_number(number, symbol.type) for symbol, number in numbers.items()}
        frames.append(frame | {CLOCK: past_step})
    # The compiled code alone fails on an overflow in a `prev` operand that is not yet read.
    assumption = premises.find_violated_assumption(problem.assumptions, frames)
    return premises.describe_assumption_violation(
        assumption or problem.assumptions[0], frames[-1], step
    )
