"""Simulates a lap of a single car in TORCS."""

import ctypes
import math
import os
import random
from collections.abc import Callable
from ctypes import c_float, c_int, c_void_p

from progverify.errors import InputError
from progverify.jit.cache import load_generated_module
from progverify.simulators.base import EPISODE_SEED, Simulator
from progverify.simulators.torcs import kernel
from progverify.simulators.torcs import library as lib
from progverify.simulators.torcs.library import Struct
from progverify.simulators.torcs.tracks import Track, read_track_xml
from progverify.simulators.torcs.variants import build_variants
from progverify.syntax import typed

# The car's initial distance before the start line, in meters.
_START_DISTANCE_RANGE = (60.0, 160.0)
# Its maximum initial offset from the center line, in half track widths.
_MAX_LATERAL_OFFSET = 0.3
# The car is dropped from `_DROP_HEIGHT`, and brakes for `_SETTLING_SUBSTEPS`.
_DROP_HEIGHT = 0.2
_SETTLING_SUBSTEPS = 501
_CAR_DIMENSIONS = (4.52, 1.94)
_PARAM_CONSTRAINTS: dict[str, tuple[str, Callable[[float], bool]]] = {
    "lag": ("0 or 1", lambda value: value in (0, 1)),
    "varied": ("one number from 0 to 1", lambda value: 0 <= value <= 1),
    "shift_margin": ("one number that is not negative", lambda value: value >= 0),
}
_STEP_SOURCE = """\
from numba import cfunc, types

from progverify.jit.intrinsics import SLOTS_POINTER
from progverify.simulators.torcs import kernel


@cfunc(types.int64(SLOTS_POINTER), cache=KEEP, error_model="numpy")
def step(io_buffer):
    return kernel.step(io_buffer)
"""


def compile_step_function() -> int:
    return load_generated_module(_STEP_SOURCE).step.address


class TorcsSimulator(Simulator):
    # The state of the physics engine is global to the process.
    _is_open = False

    def __init__(self, declaration: typed.Simulator) -> None:
        super().__init__("TORCS", kernel.ACTIONS, kernel.READINGS, kernel.PRIVATE_SIZE)
        settings = {
            name: (value, position) for name, value, position in declaration.constant_params
        }
        name, position = settings.get("track", (None, declaration.position))
        if not isinstance(name, str):
            raise InputError("TORCS needs a track", position, 'write `param track = "aalborg"`')
        param_values = []
        shift_keys = (f"shift{index + 1}" for index in range(kernel.SHIFT_COUNT))
        for key in ("lag", "crash_cost", "varied", "shift_margin", *shift_keys):
            value, param_position = settings.get(
                key, (None if "shift" in key else 0.0, declaration.position)
            )
            requirement, is_valid = _PARAM_CONSTRAINTS.get(key, ("one number", math.isfinite))
            if not isinstance(value, float) or not is_valid(value):
                raise InputError(
                    f"TORCS needs the param `{key}` to be {requirement}", param_position
                )
            param_values.append(value)
        self.io_buffer[kernel.LAG :][: len(param_values)] = param_values
        track_xml = read_track_xml(lib.find_track_file(name, position))
        self._track = Track(track_xml)
        self._functions = lib.load_functions()
        self._variants = (
            build_variants(track_xml, self._track) if self.io_buffer[kernel.VARIED] else []
        )
        self._handle = self._functions["merge"](
            *(self._functions["read"](os.fsencode(path), 1) for path in lib.list_car_files()), 15
        )
        sizes = lib.CAR_SIZE, 8, lib.SITUATION_SIZE, lib.RACE_SIZE
        self._car, self._cars, self._situation, self._race = map(Struct.allocate_zeroed, sizes)
        self._cars[0, c_void_p] = self._car.address
        self._situation[lib.CAR_COUNT, c_int] = self._situation[lib.STATE, c_int] = 1
        self._situation[lib.CARS, c_void_p] = self._cars.address
        self.reset_address = self.register_callback(self._reset)
        self.step_address = compile_step_function()

    def _load_track(self, track: Track) -> None:
        track.load_struct()
        self._race[lib.TRACK, c_void_p] = track.struct.address
        # A float64 represents an address exactly.
        self.io_buffer[kernel.CAR_ADDRESS : kernel.LAP_LENGTH + 1] = (
            self._car.address,
            self._situation.address,
            ctypes.cast(self._functions["update"], c_void_p).value,
            track.segments.ctypes.data,
            track.gates.ctypes.data,
            len(track.gates),
            track.length,
        )

    def _reset(self) -> None:
        car, functions = self._car, self._functions
        rng = random.Random(float(self.io_buffer[EPISODE_SEED]))
        if TorcsSimulator._is_open:
            functions["close"]()
        start_distance = rng.uniform(*_START_DISTANCE_RANGE)
        lateral_offset = rng.uniform(-_MAX_LATERAL_OFFSET, _MAX_LATERAL_OFFSET)
        is_varied = rng.random() < self.io_buffer[kernel.VARIED]
        track = rng.choice(self._variants) if is_varied else self._track
        self._load_track(track)
        self.io_buffer[kernel.MIRROR_SIGN] = rng.choice((-1, 1)) if is_varied else 1
        functions["open"](1, track.struct.address, 0, 0)
        TorcsSimulator._is_open = True
        ctypes.memset(car.address, 0, lib.CAR_SIZE)
        car[lib.SKILL, c_int], car[lib.HANDLE, c_void_p] = 2, self._handle
        position = Struct(car.address + lib.POSITION)
        x, y, z, yaw = track.set_position(
            position, -min(start_distance, track.length / 2), lateral_offset
        )
        car[lib.X, c_float], car[lib.Y, c_float], car[lib.Z, c_float] = x, y, z + _DROP_HEIGHT
        car[lib.YAW, c_float] = yaw % math.tau
        functions["add"](car.address, self._race.address)
        if math.dist((car[lib.LENGTH, c_float], car[lib.WIDTH, c_float]), _CAR_DIMENSIONS) > 0.01:
            raise lib.create_version_error("its car struct has a different layout")
        car[lib.BRAKE, c_float] = 1
        kernel.start_episode(self.io_buffer, _SETTLING_SUBSTEPS)
