"""Compiled code that advances the car by one step and computes its sensor readings."""

import math
from typing import Any

import numpy as np

from progverify.jit.intrinsics import (
    call_address,
    get_pointer,
    jit_function,
    jit_internal,
    to_float32_pointer,
    to_float64_pointer,
    to_int32_pointer,
    to_int64,
    to_int64_pointer,
)
from progverify.simulators.base import HEADER_SIZE, STEP_REWARD
from progverify.simulators.torcs import library as lib
from progverify.simulators.torcs import tracks

_RAY_DEGREES = (45, 19, 12, 7, 4, 2.5, 1.7, 1, 0.5)
_RAY_ANGLES = np.radians([*_RAY_DEGREES, 0, *(-degrees for degrees in reversed(_RAY_DEGREES))])
_COSINES, _SINES = np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)
_RAY_COUNT = len(_RAY_ANGLES)
_RAY_RANGE = 200.0
ACTIONS = ("steer", "accel", "brake")
SENSORS: tuple[str, ...] = ("trackPos", "angle", "speedX", "speedY", "speedZ", "rpm")
SENSORS += (
    *(f"wheelSpin{wheel}" for wheel in range(4)),
    *(f"track{ray}" for ray in range(_RAY_COUNT)),
)
READINGS = (*SENSORS, "gained", "east", "north", "lap_time", "lapped", "crashed")
SUBSTEP_SECONDS = 0.002
_SUBSTEP_COUNT = 10
SHIFT_COUNT = 5
_KMH_PER_MPS = 3.6
_STALLING_KMH = 5.0
_GRACE_SECONDS = 4.0

# Indices into `io_buffer`. The current sensor values come last; the reported ones may lag them by
# one step.
_REPORTED_SENSORS, _SENSOR_COUNT = HEADER_SIZE + len(ACTIONS), len(SENSORS)
_GAINED, _EAST, _NORTH, _LAP_TIME, _LAPPED, _CRASHED, PRIVATE_OFFSET = (
    _REPORTED_SENSORS + _SENSOR_COUNT + offset for offset in range(7)
)
# Pointers, the number of gates, and the track's length.
(
    CAR_ADDRESS,
    SITUATION_ADDRESS,
    UPDATE_ADDRESS,
    SEGMENTS_ADDRESS,
    GATES_ADDRESS,
    GATE_COUNT,
    LAP_LENGTH,
) = range(PRIVATE_OFFSET, PRIVATE_OFFSET + 7)
# Episode state: 1, or -1 if the track is mirrored; the elapsed time and the time at which the start
# line was crossed, in seconds; the distance driven past the line and the position within the lap,
# in meters.
MIRROR_SIGN, ELAPSED_TIME, START_LINE_TIME, DISTANCE_DRIVEN, LAP_POSITION = range(
    LAP_LENGTH + 1, LAP_LENGTH + 6
)
# The spec's params.
LAG, CRASH_COST, VARIED, SHIFT_MARGIN, SHIFT_SPEEDS = range(LAP_POSITION + 1, LAP_POSITION + 6)
_CURRENT_SENSORS = SHIFT_SPEEDS + SHIFT_COUNT
PRIVATE_SIZE = _CURRENT_SENSORS + _SENSOR_COUNT - PRIVATE_OFFSET


@jit_internal
def _cast_rays(io_buffer: Any, gate: int, x: float, y: float, yaw: float) -> None:
    """Scan the gates ahead. The left and right track edges cut off the rays, outermost first."""
    gates = to_float64_pointer(int(io_buffer[GATES_ADDRESS]))
    gate_count = int(io_buffer[GATE_COUNT])
    first_ray_index = _CURRENT_SENSORS + 10
    cosine, sine = math.cos(yaw), math.sin(yaw)
    left, right = 0, _RAY_COUNT - 1
    for ray in range(_RAY_COUNT):
        io_buffer[first_ray_index + ray] = 1.0
    for _ in range(gate_count):
        previous_gate, gate, min_squared_distance = gate, (gate + 1) % gate_count, np.inf
        for side in range(2):
            ax, ay = (
                gates[4 * previous_gate + 2 * side] - x,
                gates[4 * previous_gate + 2 * side + 1] - y,
            )
            bx, by = gates[4 * gate + 2 * side] - x, gates[4 * gate + 2 * side + 1] - y
            ax, ay = cosine * ax + sine * ay, cosine * ay - sine * ax
            bx, by = cosine * bx + sine * by, cosine * by - sine * bx
            min_squared_distance = min(min_squared_distance, bx * bx + by * by)
            while left <= right:
                ray = right if side else left
                if (_COSINES[ray] * by - _SINES[ray] * bx) * (1 - 2 * side) > 0:
                    break
                distance = (ax * by - ay * bx) / (
                    _COSINES[ray] * (by - ay) - _SINES[ray] * (bx - ax)
                )
                io_buffer[first_ray_index + ray] = (
                    min(distance / _RAY_RANGE, 1.0) if distance > 0 else 0.0
                )
                left, right = left + 1 - side, right - side
        if left > right or min_squared_distance > (1.05 * _RAY_RANGE) ** 2:
            break


@jit_internal
def _mirror_sensors(io_buffer: Any) -> None:
    for sensor in (_CURRENT_SENSORS, _CURRENT_SENSORS + 1, _CURRENT_SENSORS + 3):
        io_buffer[sensor] = -io_buffer[sensor]
    for wheel in (_CURRENT_SENSORS + 6, _CURRENT_SENSORS + 8):
        io_buffer[wheel], io_buffer[wheel + 1] = io_buffer[wheel + 1], io_buffer[wheel]
    for ray in range(_RAY_COUNT // 2):
        left, right = _CURRENT_SENSORS + 10 + ray, _CURRENT_SENSORS + _SENSOR_COUNT - 1 - ray
        io_buffer[left], io_buffer[right] = io_buffer[right], io_buffer[left]


@jit_internal
def _update_sensors(io_buffer: Any, is_first: int) -> None:
    car = to_float32_pointer(int(io_buffer[CAR_ADDRESS]))
    step_seconds = _SUBSTEP_COUNT * SUBSTEP_SECONDS
    segment_index = to_int32_pointer(
        to_int64_pointer(int(io_buffer[CAR_ADDRESS]) + lib.POSITION)[0] + lib.SEGMENT_ID
    )[0]
    segment = to_float64_pointer(
        int(io_buffer[SEGMENTS_ADDRESS]) + 8 * tracks.COLUMN_COUNT * segment_index
    )
    segment_offset, yaw = (
        np.float64(car[(lib.POSITION + lib.TO_START) // 4]),
        np.float64(car[lib.YAW // 4]),
    )
    for sensor in range(_SENSOR_COUNT):
        io_buffer[_REPORTED_SENSORS + sensor] = io_buffer[_CURRENT_SENSORS + sensor]
    io_buffer[_CURRENT_SENSORS] = (
        2 * car[(lib.POSITION + lib.TO_MIDDLE) // 4] / segment[tracks.WIDTH]
    )
    heading = segment[tracks.HEADING] + segment[tracks.RADIANS_PER_UNIT] * segment_offset
    io_buffer[_CURRENT_SENSORS + 1] = ((heading - yaw) / math.pi + 1) % 2 - 1
    for axis in range(3):
        io_buffer[_CURRENT_SENSORS + 2 + axis] = car[lib.SPEED // 4 + axis] * _KMH_PER_MPS / 300
    io_buffer[_CURRENT_SENSORS + 5] = car[lib.ENGINE_SPEED // 4] / 1_000
    for wheel in range(4):
        io_buffer[_CURRENT_SENSORS + 6 + wheel] = (
            car[(lib.WHEEL_SPIN + wheel * lib.WHEEL_SIZE) // 4] / 100
        )
    io_buffer[_EAST], io_buffer[_NORTH] = car[lib.X // 4], car[lib.Y // 4]
    gate_count = segment[tracks.GATE_COUNT]
    gate_offset = min(max(segment_offset / segment[tracks.EXTENT] * gate_count, 0), gate_count - 1)
    _cast_rays(
        io_buffer,
        int(segment[tracks.FIRST_GATE] + gate_offset),
        io_buffer[_EAST],
        io_buffer[_NORTH],
        yaw,
    )
    if io_buffer[MIRROR_SIGN] < 0:
        _mirror_sensors(io_buffer)
    for sensor in range(_SENSOR_COUNT if is_first or io_buffer[LAG] == 0.0 else 0):
        io_buffer[_REPORTED_SENSORS + sensor] = io_buffer[_CURRENT_SENSORS + sensor]

    lap_position = segment[tracks.DISTANCE] + segment_offset * segment[tracks.METERS_PER_UNIT]
    lap_length = io_buffer[LAP_LENGTH]
    gained = (
        0.0
        if is_first
        else (lap_position - io_buffer[LAP_POSITION] + lap_length / 2) % lap_length - lap_length / 2
    )
    driven = lap_position - lap_length if is_first else io_buffer[DISTANCE_DRIVEN] + gained
    elapsed_time = 0.0 if is_first else io_buffer[ELAPSED_TIME] + step_seconds
    # The time at which the line is crossed is interpolated within the step.
    if is_first or io_buffer[START_LINE_TIME] < 0:
        io_buffer[START_LINE_TIME] = (
            elapsed_time - step_seconds * driven / gained if driven >= 0 else -1.0
        )
    finish_time = (
        elapsed_time - step_seconds * (driven - lap_length) / gained
        if driven >= lap_length
        else elapsed_time
    )
    io_buffer[_GAINED] = gained
    io_buffer[DISTANCE_DRIVEN] = driven
    io_buffer[LAP_POSITION] = lap_position
    io_buffer[ELAPSED_TIME] = elapsed_time
    io_buffer[_LAP_TIME] = (
        finish_time - io_buffer[START_LINE_TIME] if io_buffer[START_LINE_TIME] >= 0 else 0.0
    )
    is_stalled = (
        elapsed_time > _GRACE_SECONDS and 300 * io_buffer[_CURRENT_SENSORS + 2] < _STALLING_KMH
    )
    is_racing = (
        abs(io_buffer[_CURRENT_SENSORS]) <= 1
        and abs(io_buffer[_CURRENT_SENSORS + 1]) <= 0.5
        and not is_stalled
    )
    io_buffer[_CRASHED], io_buffer[_LAPPED] = not is_racing, is_racing and driven >= lap_length


@jit_internal
def _run_substeps(io_buffer: Any, substep_count: int) -> None:
    for _ in range(substep_count):
        call_address(
            int(io_buffer[UPDATE_ADDRESS]),
            (int(io_buffer[SITUATION_ADDRESS]), np.float64(SUBSTEP_SECONDS), np.int64(-1)),
        )


@jit_internal
def step(io_buffer: Any) -> int:
    car = to_float32_pointer(int(io_buffer[CAR_ADDRESS]))
    gear_pointer = to_int32_pointer(int(io_buffer[CAR_ADDRESS]) + lib.GEAR)
    gear = 1
    for shift in range(SHIFT_COUNT):
        margin = io_buffer[SHIFT_MARGIN] * (gear_pointer[0] > shift + 1)
        gear += car[lib.SPEED // 4] * _KMH_PER_MPS > io_buffer[SHIFT_SPEEDS + shift] - margin
    gear_pointer[0] = gear
    car[lib.STEER // 4] = io_buffer[MIRROR_SIGN] * io_buffer[HEADER_SIZE]
    car[lib.ACCEL // 4], car[lib.BRAKE // 4] = (
        io_buffer[HEADER_SIZE + 1],
        io_buffer[HEADER_SIZE + 2],
    )
    _run_substeps(io_buffer, to_int64(_SUBSTEP_COUNT))
    _update_sensors(io_buffer, to_int64(0))
    io_buffer[STEP_REWARD] = (io_buffer[ELAPSED_TIME] - io_buffer[CRASH_COST]) * io_buffer[_CRASHED]
    return 0


@jit_function
def start_episode(io_buffer: Any, substep_count: int) -> None:
    _run_substeps(get_pointer(io_buffer), substep_count)
    _update_sensors(get_pointer(io_buffer), to_int64(1))
