"""Upper bounds on an affine function of one step of a run, by substitution back to earlier steps.

Each step has the same variables, all within [-1, 1]: the states, the saturated values, and then the
inputs. A saturated value s = clip(u) with coefficient g is removed by g*s = m*u + (g*s - m*u),
whose last term is greatest at a corner of the clip. That is sound for any multiplier m. The best
multipliers give the bound of the convex relaxation, and gradient descent approaches them.
"""

import math
from typing import NamedTuple

from progverify.domains.intervals import Array
from progverify.jit.intrinsics import jit_function, jit_internal

# The columns of an affine form. Its error includes the rounding errors of scaling and adding it.
CONSTANT, ERROR, FIRST_COEFFICIENT = range(3)
# m = SLOPE*g + OFFSET. An offset is used only on a range that a case split has narrowed.
SLOPE, OFFSET = range(2)
# The last column of `Problem.ranges`.
IS_NARROWED = 2
# The columns of `Problem.trace`. The last four are the moments of the gradients.
GAIN, _CORNER, _MOMENTS, TRACE_COLUMN_COUNT = 0, 1, 2, 6
# Substitution ends once the states contribute less than this fraction of the bound's magnitude.
_NEGLIGIBLE_FRACTION = 2.0**-12
_LEARNING_RATE = 0.1


class Problem(NamedTuple):
    # For each step: the forms of its states over the step before, and of its clips' operands.
    state_forms: Array
    operand_forms: Array
    # For each step and clip: bounds on the operand, and 1 if a case split has narrowed them.
    ranges: Array
    # For each clip: its limits.
    limits: Array
    # These have an entry for each lag before the last step. `multipliers` is updated.
    multipliers: Array
    trace: Array
    coefficients: Array


@jit_internal
def _add_form(target: Array, factor: float, form: Array) -> None:
    error = target[ERROR] + abs(factor) * form[ERROR]
    for column in range(len(form)):
        target[column] += factor * form[column]
    target[ERROR] = error


@jit_internal
def _remove_clip(
    problem: Problem, step: int, lag: int, clip: int, gain: float
) -> tuple[float, float, float]:
    """Return the multiplier, the maximum of the last term, and the magnitude of its parts."""
    bounds = problem.ranges[step, clip]
    low, high, is_narrowed = bounds[0], bounds[1], bounds[IS_NARROWED]
    floor, ceiling = problem.limits[clip, 0], problem.limits[clip, 1]
    multipliers = problem.multipliers[lag, clip]
    if floor <= low and high <= ceiling:
        multipliers[SLOPE] = 1.0
    elif high <= floor or ceiling <= low:
        multipliers[SLOPE] = 0.0
    multiplier = multipliers[SLOPE] * gain + multipliers[OFFSET] * is_narrowed
    maximum, best_corner = -math.inf, low
    for corner in (low, min(max(floor, low), high), min(max(ceiling, low), high), high):
        value = gain * min(max(corner, floor), ceiling) - multiplier * corner
        if value > maximum:
            maximum, best_corner = value, corner
    problem.trace[lag, clip, GAIN], problem.trace[lag, clip, _CORNER] = gain, best_corner
    return multiplier, maximum, abs(gain) + abs(multiplier) * (abs(low) + abs(high))


@jit_internal
def _substitute_back(problem: Problem, objective: Array) -> tuple[float, int]:
    """Return an upper bound on `objective` at the last step, or NaN, and the greatest lag used."""
    step_count, state_count, width = problem.state_forms.shape
    first_clip = FIRST_COEFFICIENT + state_count
    total = magnitude = 0.0
    lag, form = 0, problem.coefficients[0]
    for column in range(width):
        form[column] = objective[column]
    while True:
        step = step_count - 1 - lag
        for clip in range(len(problem.limits) - 1, -1, -1):
            gain, form[first_clip + clip] = form[first_clip + clip], 0.0
            multiplier, maximum, size = _remove_clip(problem, step, lag, clip, gain)
            total, magnitude = total + maximum, magnitude + size
            _add_form(form, multiplier, problem.operand_forms[step, clip])
        noise, state_norm = form[ERROR], 0.0
        for column in range(first_clip, width):
            noise += abs(form[column])
        for column in range(FIRST_COEFFICIENT, first_clip):
            state_norm += abs(form[column])
        total, magnitude = total + form[CONSTANT] + noise, magnitude + abs(form[CONSTANT]) + noise
        if step == 0 or not state_norm > _NEGLIGIBLE_FRACTION * (
            magnitude - abs(objective[CONSTANT])
        ):
            return total + state_norm + (magnitude + state_norm) * 2.0**-32 + 1e-280, lag
        lag += 1
        earlier = problem.coefficients[lag]
        for column in range(width):
            earlier[column] = 0.0
        for state in range(state_count):
            _add_form(earlier, form[FIRST_COEFFICIENT + state], problem.state_forms[step, state])
        form = earlier


@jit_internal
def _evaluate_form(form: Array, values: Array) -> float:
    total = form[CONSTANT]
    for column in range(FIRST_COEFFICIENT, len(form)):
        total += form[column] * values[column]
    return total


@jit_internal
def _find_max_gain(problem: Problem, max_lag: int) -> float:
    """The greatest magnitude of the coefficient of a clip that is not certainly inactive."""
    max_gain = 0.0
    for lag in range(max_lag + 1):
        ranges = problem.ranges[len(problem.state_forms) - 1 - lag]
        for clip in range(len(ranges)):
            low, high, is_narrowed = ranges[clip, 0], ranges[clip, 1], ranges[clip, IS_NARROWED]
            if is_narrowed or low < problem.limits[clip, 0] or problem.limits[clip, 1] < high:
                max_gain = max(max_gain, abs(problem.trace[lag, clip, GAIN]))
    return max_gain


@jit_internal
def _descend_gradient(
    problem: Problem, max_lag: int, max_gain: float, rate: float, iteration: int
) -> None:
    """Follow the relaxation's worst run forward, and update the multipliers as Adam does.

    Nothing here affects soundness.
    """
    step_count, state_count, width = problem.state_forms.shape
    first_clip = FIRST_COEFFICIENT + state_count
    for lag in range(max_lag, -1, -1):
        step, values = step_count - 1 - lag, problem.coefficients[lag]
        for column in range(FIRST_COEFFICIENT, width):
            values[column] = (values[column] > 0) * 1.0 - (values[column] < 0) * 1.0
        for state in range(state_count if lag < max_lag else 0):
            form = problem.state_forms[step, state]
            values[FIRST_COEFFICIENT + state] = _evaluate_form(form, problem.coefficients[lag + 1])
        for clip in range(len(problem.limits)):
            trace, multipliers = problem.trace[lag, clip], problem.multipliers[lag, clip]
            operand = _evaluate_form(problem.operand_forms[step, clip], values)
            corner = trace[_CORNER]
            clipped = min(max(corner, problem.limits[clip, 0]), problem.limits[clip, 1])
            values[first_clip + clip] = clipped + multipliers[SLOPE] * (operand - corner)
            for index in range(2 if problem.ranges[step, clip, IS_NARROWED] else 1):
                gradient = (operand - corner) * (trace[GAIN] if index == SLOPE else 1.0)
                moments = trace[_MOMENTS + 2 * index :]
                moments[0] = 0.6 * moments[0] * (iteration > 0) + 0.4 * gradient
                moments[1] = 0.9 * moments[1] * (iteration > 0) + 0.1 * gradient * gradient
                scale = math.sqrt(moments[1] / (1 - 0.9 ** (iteration + 1))) + 1e-300
                multipliers[index] -= rate * moments[0] / scale * (max_gain if index else 1.0)
            multipliers[SLOPE] = min(max(multipliers[SLOPE], 0.0), 1.0)


@jit_function
def bound_objective(
    problem: Problem, objective: Array, iteration_count: int, target: float
) -> tuple[float, int]:
    """Return the least upper bound found, and the last pass's greatest lag. Stop below `target`."""
    best, max_lag = math.inf, 0
    for iteration in range(iteration_count):
        bound, max_lag = _substitute_back(problem, objective)
        if bound < best:
            best = bound
        max_gain = _find_max_gain(problem, max_lag)
        if best < target or not (bound < math.inf and max_gain > 0):
            break
        rate = _LEARNING_RATE * (1 - iteration / iteration_count)
        _descend_gradient(problem, max_lag, max_gain, rate, iteration)
    return best, max_lag
