"""The interface between the kernel and a simulator: one shared buffer and two callbacks."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from progverify.errors import InputError, ProgverifyError

# The header of `io_buffer`: the episode's seed, in [0, 1); the reward of the last step; the total
# step count; and whether the last step ended the episode only by a time limit.
# The actions, the readings and the simulator's private data follow the header.
EPISODE_SEED, STEP_REWARD, TOTAL_STEPS, TRUNCATED, HEADER_SIZE = range(5)
_CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class Simulator:
    """`reset_address` and `step_address` are function pointers.

    Each function writes the readings to `io_buffer` and returns 0, or returns nonzero on failure.
    """

    reset_address: int
    step_address: int
    has_integer_actions = False

    def __init__(
        self, name: str, actions: Sequence[str], readings: Sequence[str], private_size: int = 0
    ) -> None:
        self.name = name
        self.action_names = list(actions)
        self.reading_names = list(readings)
        self.io_buffer = np.zeros(HEADER_SIZE + len(actions) + len(readings) + private_size)
        self._callbacks: list[Any] = []
        self._pending_errors: list[Exception] = []

    def register_callback(self, method: Callable[[], None]) -> int:
        """Return a function pointer that calls `method`.

        An exception cannot propagate through compiled code, so it is stored for
        `raise_pending_error`.
        """

        def invoke_method(_: Any) -> int:
            try:
                method()
            except Exception as error:
                self._pending_errors.append(error)
            return len(self._pending_errors)

        self._callbacks.append(_CALLBACK_TYPE(invoke_method))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value or 0

    def raise_pending_error(self) -> None:
        if self._pending_errors:
            if isinstance(error := self._pending_errors.pop(), ProgverifyError):
                raise error
            raise InputError(f"{self.name} failed: {type(error).__name__}: {error}")
