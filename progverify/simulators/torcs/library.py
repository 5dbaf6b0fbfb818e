"""Loads the installed TORCS libraries, and defines the field offsets of their structs.

The offsets are valid for release 1.3.7 on x86-64. No part of TORCS is shipped with this package.
"""

import ctypes
import os
from ctypes import c_char_p, c_double, c_float, c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from progverify.errors import InputError, Position, suggest_name

_INSTALL_HINT = "on Debian or Ubuntu: apt-get install --no-install-recommends torcs torcs-data"
_LIBRARIES = (
    "lib/libtxml.so",
    "lib/libtgf.so",
    "lib/librobottools.so",
    "modules/track/track.so",
    "modules/simu/simuv2.so",
)
_FUNCTIONS: dict[str, tuple[str, Any, list[Any]]] = {
    "start": ("_Z6GfInitv", None, []),
    "read": ("_Z14GfParmReadFilePKci", c_void_p, [c_char_p, c_int]),
    "merge": ("_Z18GfParmMergeHandlesPvS_i", c_void_p, [c_void_p, c_void_p, c_int]),
    "build": ("_Z12TrackBuildv1Pc", c_void_p, [c_char_p]),
    "locate": ("_Z19RtTrackLocal2GlobalP10tTrkLocPosPfS1_i", None, [c_void_p] * 3 + [c_int]),
    "heading": ("_Z19RtTrackSideTgAngleLP10tTrkLocPos", c_float, [c_void_p]),
    "height": ("_Z14RtTrackHeightLP10tTrkLocPos", c_float, [c_void_p]),
    "open": ("_Z7SimInitiP6tTrackff", None, [c_int, c_void_p, c_float, c_float]),
    "close": ("_Z11SimShutdownv", None, []),
    "add": ("_Z9SimConfigP6CarEltP6RmInfo", None, [c_void_p, c_void_p]),
    "update": ("_Z9SimUpdateP9Situationdi", None, [c_void_p, c_double, c_int]),
}

# Byte offsets in the car struct.
SKILL, LENGTH, WIDTH, X, Y, Z, YAW, SPEED = 144, 160, 164, 328, 332, 336, 348, 352
POSITION, HANDLE, WHEEL_SPIN, WHEEL_SIZE, ENGINE_SPEED, CAR_SIZE = 544, 848, 920, 88, 1352, 2672
STEER, ACCEL, BRAKE, GEAR = 1536, 1540, 1544, 1552
# Byte offsets in a track position. TO_START is in meters on a straight, and radians on a curve.
SEGMENT, TO_START, TO_RIGHT, TO_MIDDLE, POSITION_SIZE = 0, 12, 16, 20, 24
# Byte offsets in a segment.
SEGMENT_ID, SEGMENT_TYPE, SEGMENT_LENGTH, SEGMENT_WIDTH, FROM_START, ARC, NEXT_SEGMENT = (
    8,
    12,
    24,
    28,
    40,
    56,
    232,
)
RIGHT, LEFT, STRAIGHT = 1, 2, 3
# The offset of a segment's surface, which segments may share; and of a surface's friction.
SURFACE, FRICTION = 200, 16
# Byte offsets in the track, situation and race structs.
SEGMENT_COUNT, TRACK_LENGTH, LAST_SEGMENT = 48, 56, 144
CAR_COUNT, STATE, CARS, SITUATION_SIZE = 0, 8, 56, 64
TRACK, RACE_SIZE = 16, 400


def _get_directories() -> tuple[Path, Path]:
    library_directory = os.environ.get("TORCS_LIB_DIR", "/usr/lib/x86_64-linux-gnu/torcs")
    return Path(library_directory), Path(os.environ.get("TORCS_DATA_DIR", "/usr/share/games/torcs"))


def find_track_file(name: str, position: Position) -> Path:
    """TORCS exits the process if a file is missing, so check first that all of them exist."""
    library_directory, data_directory = _get_directories()
    tracks = {
        path.stem.lower(): path
        for path in sorted(data_directory.glob("tracks/*/*/*.xml"))
        if path.stem == path.parent.name
    }
    if not tracks or not all(
        path.is_file()
        for path in (*list_car_files(), *(library_directory / name for name in _LIBRARIES))
    ):
        raise InputError("TORCS is not installed", position, _INSTALL_HINT)
    if name.lower() not in tracks:
        raise InputError(f"there is no track `{name}`", position, suggest_name(name, tracks))
    return tracks[name.lower()]


def list_car_files() -> list[Path]:
    """The XML files of the car's category and of the car."""
    return [
        _get_directories()[1] / name
        for name in ("categories/trb1.xml", "cars/car1-trb1/car1-trb1.xml")
    ]


def create_version_error(reason: str) -> InputError:
    return InputError(f"this is not TORCS 1.3.7 for x86-64: {reason}", hint=_INSTALL_HINT)


@cache
def load_functions() -> dict[str, Any]:
    # TORCS prints as it loads, and standard output may be carrying JSON.
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), 1)
    try:
        libraries = [
            ctypes.CDLL(str(_get_directories()[0] / name), ctypes.RTLD_GLOBAL)
            for name in _LIBRARIES
        ]
    except OSError as error:
        raise create_version_error(str(error)) from None
    functions: dict[str, Any] = {}
    for name, (symbol, result_type, argument_types) in _FUNCTIONS.items():
        if not (
            library := next(
                (candidate for candidate in libraries if hasattr(candidate, symbol)), None
            )
        ):
            raise create_version_error(f"it has no {symbol}")
        functions[name] = library[symbol]
        functions[name].restype, functions[name].argtypes = result_type, argument_types
    functions["start"]()
    return functions


class Struct:
    """Memory at `address`, read and written as `struct[offset, ctypes_type]`."""

    def __init__(self, address: int, owner: Any = None) -> None:
        self.address, self._owner = address, owner

    @staticmethod
    def allocate_zeroed(size: int) -> Struct:
        return Struct(ctypes.addressof(memory := ctypes.create_string_buffer(size)), memory)

    def __getitem__(self, field: tuple[int, Any]) -> Any:
        return field[1].from_address(self.address + field[0]).value

    def __setitem__(self, field: tuple[int, Any], value: Any) -> None:
        field[1].from_address(self.address + field[0]).value = value
