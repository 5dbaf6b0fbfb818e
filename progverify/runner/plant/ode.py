"""Integrates a flow over one period, by Dormand and Prince's adaptive method of order 5."""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import call_address, get_pointer, jit_function
from progverify.runner.layout import IS_TOO_STIFF, PERIOD, PHASE_DERIVATIVES, PHASE_PREPARE_FLOW

STAGE_COUNT = 7
# Row s weights the derivatives that give the point of stage s. The last point is the result.
_BUTCHER_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR_WEIGHTS = np.array(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
)

TOLERANCE = 1e-10
# A discontinuous derivative (dry friction, a relay) would stall the method at the full tolerance.
# So after this many substeps, the rest of the period uses a looser one.
_MAX_STRICT_SUBSTEPS, _LOOSE_TOLERANCE = 2_000, 1e-6
# A step this small, as a fraction of the period, means that the solution has diverged.
_MIN_STEP_FRACTION = 2.0**-44
# The limit on the work for one period, in accepted and rejected substeps. An explicit method needs
# about one for every three time constants of the fastest mode.
MAX_SUBSTEPS = 250_000


@jit_function
def integrate_period(plan: Any, slots: Any, workspace: Any, stop_flag: Any) -> int:
    """Put the states after one period in their next-value slots. Returns 1 after a fault.

    `workspace` has a row for each stage and one more, and a column for each state.
    """
    values, flow_slots = get_pointer(slots), plan.flow_slots
    if call_address(plan.environment_address, (values, np.int64(PHASE_PREPARE_FLOW))):
        return 1
    for state in range(len(flow_slots)):
        workspace[STAGE_COUNT, state] = values[flow_slots[state, 2]] = values[flow_slots[state, 0]]
    remaining_time = step_size = period = values[PERIOD]
    substep_count = 0
    while (
        remaining_time > 0.0
        and step_size > period * _MIN_STEP_FRACTION
        and substep_count < MAX_SUBSTEPS
        and not stop_flag[0]
    ):
        substep_count += 1
        step, error = min(step_size, remaining_time), 0.0
        for stage in range(STAGE_COUNT):
            for state in range(len(flow_slots)):
                slope = 0.0
                for earlier in range(stage):
                    slope += _BUTCHER_TABLEAU[stage, earlier] * workspace[earlier, state]
                values[flow_slots[state, 0]] = values[flow_slots[state, 2]] + step * slope
            if call_address(plan.environment_address, (values, np.int64(PHASE_DERIVATIVES))):
                error = np.inf
            for state in range(len(flow_slots)):
                workspace[stage, state] = values[flow_slots[state, 1]]
        tolerance = TOLERANCE if substep_count < _MAX_STRICT_SUBSTEPS else _LOOSE_TOLERANCE
        for state in range(len(flow_slots)):
            slope = 0.0
            for stage in range(STAGE_COUNT):
                slope += _ERROR_WEIGHTS[stage] * workspace[stage, state]
            relative_error = abs(step * slope) / (
                tolerance * (1.0 + abs(values[flow_slots[state, 0]]))
            )
            error = max(error, relative_error) if relative_error < np.inf else np.inf
        if error <= 1.0:
            remaining_time -= step
            for state in range(len(flow_slots)):
                values[flow_slots[state, 2]] = values[flow_slots[state, 0]]
        step_size = step * min(max(0.9 * (error + 1e-10) ** -0.2, 0.1), 5.0)
    for state in range(len(flow_slots)):
        values[flow_slots[state, 0]] = workspace[STAGE_COUNT, state]
    values[IS_TOO_STIFF] = remaining_time > 0.0 and substep_count == MAX_SUBSTEPS
    return int(remaining_time > 0.0)
