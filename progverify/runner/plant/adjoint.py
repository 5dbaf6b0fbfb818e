"""The gradient of a run's robustness at one step, with respect to all the choices before it.

This is the adjoint method: a backward pass along the run, whose cost is linear in its length. Each
step's derivatives are finite differences, so the pass needs no rule for any operator or flow.
"""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import call_address, get_pointer, jit_function, jit_internal
from progverify.runner import layout
from progverify.runner.layout import PHASE_ASSUME, PHASE_SENSE
from progverify.runner.plant import kernel

# A perturbation is this fraction of a choice's range, or of a state's magnitude plus the second.
_RELATIVE_PERTURBATION, _MIN_STATE_MAGNITUDE = 1e-6, 1e-3
# A slope above this multiple of the adjoint's norm may come from a discontinuity.
_MAX_SMOOTH_SLOPE = 100.0
# The pass ends when the adjoint's norm is below this fraction of its maximum.
_NEGLIGIBLE_DECAY = 1e-5


@jit_internal
def _evaluate_step(
    plan: Any, buffers: Any, point: Any, adjoint: Any, step: int, is_last: bool
) -> float:
    """Run one step from `point`, which has the choices and then the states, ignoring assumptions.

    Return the robustness if `is_last`, and otherwise `adjoint` times the next state. A fault gives
    NaN.
    """
    slots, code = get_pointer(buffers.slots), get_pointer(plan.code)
    choice_count = len(plan.choices)
    for index in range(len(adjoint)):
        slots[plan.trace_slots[index]] = point[choice_count + index]
    for index in range(plan.start_count if step else 0, choice_count):
        slots[int(plan.choices[index, 0])] = point[index]
    slots[layout.IS_FIRST_STEP] = step == 0
    if step == 0 and call_address(plan.interpreter_address, (slots, code, plan.init_entry)):
        return np.nan
    for phase in range(PHASE_ASSUME, PHASE_SENSE + 1):
        if plan.phase_mask & 1 << phase:
            call_address(plan.environment_address, (slots, np.int64(phase)))
    if kernel.evaluate_policy(plan, buffers) == kernel.FAULTED or call_address(
        plan.interpreter_address, (slots, code, plan.monitor_entry)
    ):
        return np.nan
    if is_last:
        has_fault = call_address(plan.interpreter_address, (slots, code, plan.robustness_entry))
        return np.nan if has_fault else float(slots[layout.HOLD_MARGIN])
    if kernel.finish_step(plan, buffers):
        return np.nan
    value = 0.0
    for index in range(len(adjoint)):
        value += adjoint[index] * slots[plan.trace_slots[index]]
    return value


@jit_function
def compute_gradient(plan: Any, buffers: Any, points: Any, adjoint: Any, slopes: Any) -> None:
    """Differentiate the robustness at the last row of `points`, and write the result to `slopes`.

    Both have a row for each step: the choices, and then the states in `plan.trace_slots`. `adjoint`
    is a workspace with an entry for each state. `slopes` must be zero on entry.
    """
    choice_count, norm, max_norm = len(plan.choices), 1.0, 0.0
    for step in range(len(points) - 1, -1, -1):
        point, is_last = points[step], step == len(points) - 1
        # Once the adjoint has decayed, the earlier steps have no effect.
        if not norm > _NEGLIGIBLE_DECAY * max_norm:
            return
        value = _evaluate_step(plan, buffers, point, adjoint, step, is_last)
        for index in range(plan.start_count if step else 0, len(point) if step else choice_count):
            original, is_integer = point[index], False
            perturbation = _RELATIVE_PERTURBATION * (abs(original) + _MIN_STATE_MAGNITUDE)
            if index < choice_count:
                low, high, is_integer = plan.choices[index, 1:4]
                perturbation = (
                    min(high - low, 1.0) if is_integer else _RELATIVE_PERTURBATION * (high - low)
                )
                perturbation = perturbation if original + perturbation <= high else -perturbation
            slope = 0.0
            for side in range(2 if perturbation else 0):
                point[index] = original + (-perturbation if side else perturbation)
                difference = _evaluate_step(plan, buffers, point, adjoint, step, is_last) - value
                side_slope = difference / (-perturbation if side else perturbation)
                if side:
                    # The minmod limiter: a discontinuity on either side contributes nothing.
                    is_smaller = abs(side_slope) < abs(slope)
                    slope = (side_slope if is_smaller else slope) * (slope * side_slope > 0)
                    break
                slope = side_slope
                if is_integer or abs(slope) <= _MAX_SMOOTH_SLOPE * norm:
                    break
            point[index] = original
            slopes[step, index] = slope if abs(slope) < np.inf else 0.0
        norm = 0.0
        for index in range(len(adjoint)):
            adjoint[index] = slopes[step, choice_count + index]
            norm += abs(adjoint[index])
        max_norm = max(max_norm, norm)
