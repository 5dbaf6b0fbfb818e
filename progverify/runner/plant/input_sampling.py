"""Samples a step's inputs so that they satisfy the assumptions."""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import call_address, get_pointer, jit_inline, jit_internal
from progverify.jit.rng import sample_index, sample_range, sample_uniform
from progverify.runner.layout import ASSUMPTIONS_HOLD, PHASE_ASSUME

# The columns of `plan.choices`. The standard deviation is 0 unless the choice is `normal`.
SLOT, LOW, HIGH, IS_INTEGER, MEAN, STANDARD_DEVIATION, IS_CONSTRAINED = range(7)
# The attempts of rejection sampling, when the previous inputs violate the assumptions too.
_MAX_RANDOM_ATTEMPTS = 20_000
_MAX_SHRINK_STEPS = 64
_BISECTION_STEPS = 10


@jit_internal
def satisfies_assumptions(plan: Any, slots: Any) -> bool:
    return (
        not call_address(plan.environment_address, (get_pointer(slots), np.int64(PHASE_ASSUME)))
        and slots[ASSUMPTIONS_HOLD] != 0.0
    )


@jit_internal
def _sample_standard_normal(stream: Any) -> float:
    """The Box-Muller transform."""
    radius = np.sqrt(-2.0 * np.log(1.0 - sample_uniform(stream)))
    return float(radius * np.cos(2.0 * np.pi * sample_uniform(stream)))


@jit_inline
def sample_choice(stream: Any, choices: Any, index: int) -> float:
    """Sample row `index` of `choices` from its distribution."""
    if choices[index, STANDARD_DEVIATION] == 0.0:
        return sample_range(
            stream, choices[index, LOW], choices[index, HIGH], choices[index, IS_INTEGER]
        )
    deviate = _sample_standard_normal(stream)
    return float(choices[index, MEAN] + choices[index, STANDARD_DEVIATION] * deviate)


@jit_internal
def _load_combination(plan: Any, slots: Any, combination: int) -> None:
    """Set the constrained inputs to the digits of `combination`, a mixed-radix number."""
    choices = plan.choices
    for index in range(plan.start_count, len(choices)):
        if choices[index, IS_CONSTRAINED]:
            radix = int(choices[index, HIGH] - choices[index, LOW]) + 1
            slots[int(choices[index, SLOT])] = choices[index, LOW] + combination % radix
            combination //= radix


@jit_internal
def resample_inputs(plan: Any, slots: Any, stream: Any) -> bool:
    """Sample the constrained inputs conditioned on the assumptions. Return whether that succeeded.

    If rejection sampling fails, the combinations are enumerated with reservoir sampling, provided
    that `plan.input_combination_count` is not 0. Then a failure means that none is allowed.
    """
    choices = plan.choices
    for _ in range(plan.max_rejections):
        for index in range(plan.start_count, len(choices)):
            if choices[index, IS_CONSTRAINED]:
                slots[int(choices[index, SLOT])] = sample_choice(stream, choices, index)
        if satisfies_assumptions(plan, slots):
            return True
    allowed_count = selected = 0
    for combination in range(plan.input_combination_count):
        _load_combination(plan, slots, combination)
        if satisfies_assumptions(plan, slots):
            allowed_count += 1
            if sample_index(stream, allowed_count) == 0:
                selected = combination
    if allowed_count == 0:
        return False
    _load_combination(plan, slots, selected)
    return satisfies_assumptions(plan, slots)


@jit_internal
def sample_boundary_biased(stream: Any, choice_row: Any) -> float:
    """Sample an endpoint of a choice's range, its midpoint, or a uniform value in it."""
    low, high, kind = choice_row[LOW], choice_row[HIGH], sample_index(stream, 5)
    if kind < 2:
        return float(high if kind else low)
    middle = low / 2 + high / 2
    if kind == 2:
        return float(np.floor(middle) if choice_row[IS_INTEGER] else middle)
    return sample_range(stream, low, high, choice_row[IS_INTEGER])


@jit_internal
def repair_inputs(
    plan: Any, slots: Any, previous_inputs: Any, stream: Any, seek_boundary: bool
) -> bool:
    """Replace the infeasible inputs in `slots` by feasible ones. Return whether any were found.

    From a feasible point (`previous_inputs`, if still feasible), each input in turn moves towards
    its requested value, by Neal's slice sampling. That is uniform where the feasible values form an
    interval, however narrow. With `seek_boundary` it then bisects towards the feasible set's
    boundary.
    """
    choices, first_input = plan.choices, plan.start_count
    for index in range(first_input, len(choices)):
        slot = int(choices[index, SLOT])
        previous_inputs[index], slots[slot] = slots[slot], previous_inputs[index]
    attempt_count = 0
    while not satisfies_assumptions(plan, slots):
        attempt_count += 1
        if attempt_count > _MAX_RANDOM_ATTEMPTS or first_input == len(choices):
            return False
        for index in range(first_input, len(choices)):
            slots[int(choices[index, SLOT])] = sample_boundary_biased(stream, choices[index])
    for index in range(first_input, len(choices)):
        slot = int(choices[index, SLOT])
        low, high = choices[index, LOW], choices[index, HIGH]
        is_integer = choices[index, IS_INTEGER]
        feasible = anchor = slots[slot]
        infeasible = candidate = previous_inputs[index]
        for _ in range(_MAX_SHRINK_STEPS):
            slots[slot] = candidate
            if satisfies_assumptions(plan, slots):
                feasible = candidate
                break
            infeasible = candidate
            low, high = (
                (low, infeasible - is_integer)
                if infeasible > anchor
                else (infeasible + is_integer, high)
            )
            if seek_boundary:
                low, high = (anchor, high) if infeasible > anchor else (low, anchor)
            candidate = sample_range(stream, low, high, is_integer)
        for _ in range(
            _BISECTION_STEPS if seek_boundary and not is_integer and feasible != infeasible else 0
        ):
            slots[slot] = candidate = feasible / 2 + infeasible / 2
            feasible, infeasible = (
                (candidate, infeasible)
                if satisfies_assumptions(plan, slots)
                else (feasible, candidate)
            )
        slots[slot] = feasible
    return satisfies_assumptions(plan, slots)
