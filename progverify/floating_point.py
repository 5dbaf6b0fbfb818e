"""Sets and verifies the processor's floating-point mode, on which every proof relies.

A library in the same process can change the mode of a thread: `torch.set_flush_denormal(True)`
does, and so does loading a shared object that was built with `-ffast-math`.
"""

import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from progverify.errors import InputError

# Built from its bits, because arithmetic would give 0 in a mode that flushes subnormals.
SMALLEST_SUBNORMAL: float = struct.unpack("<d", b"\x01" + bytes(7))[0]
# Larger than `fenv_t` on every supported platform.
_ENVIRONMENT_BYTES = 256


def is_default_mode(one: float = 1.0) -> bool:
    """Whether this thread rounds to nearest and keeps subnormal operands and results.

    `one` is a parameter so that the compiler cannot fold the arithmetic.
    """
    doubled = struct.pack("<d", SMALLEST_SUBNORMAL + SMALLEST_SUBNORMAL)
    epsilon = sys.float_info.epsilon
    rounds_to_nearest = one + epsilon / 4 == one and one + 3 * epsilon / 4 == one + epsilon
    return rounds_to_nearest and doubled == b"\x02" + bytes(7)


def require_default_mode() -> None:
    if not is_default_mode():
        raise InputError(
            "this thread flushes subnormal numbers to zero or does not round to nearest",
            hint="restore the IEEE 754 defaults, as `torch.set_flush_denormal(False)` does",
        )


@contextmanager
def use_default_mode() -> Iterator[None]:
    """Run a block or a function in IEEE 754's default mode, then restore the caller's mode."""
    if is_default_mode():
        yield
        return
    import ctypes

    libc, saved_environment = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    # FE_DFL_ENV is the address -1 on Linux, and the address of a global on macOS.
    default_environment = libc._FE_DFL_ENV if sys.platform == "darwin" else ctypes.c_void_p(-1)
    libc.fegetenv(saved_environment)
    try:
        libc.fesetenv(default_environment)
        require_default_mode()
        yield
    finally:
        libc.fesetenv(saved_environment)
