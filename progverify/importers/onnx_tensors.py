"""The values of an ONNX graph for one observation: constants, and views of a network's vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from progverify.errors import InputError
from progverify.importers.network import (
    MAX_PARAMETER_COUNT,
    Decision,
    Vector,
    build_constant,
    make_size_error,
    select_elements,
)


class Role(Enum):
    """What a tensor holds. Each value is the operator that produces it."""

    NUMBERS = ""
    # The softmax of the vector. It preserves the order of the elements, so ArgMax may ignore it.
    SOFTMAX = "Softmax"
    CLASS = "ArgMax"
    # Exported torch distributions subtract this from the vector, which gives its log-softmax.
    LOG_SUM_EXP = "ReduceLogSumExp"
    # They also compute a standard deviation, of which only the shape affects the action.
    SHAPE_ONLY = "Exp"


_ROLE_HINTS = {
    Role.SOFTMAX: "Softmax may only precede ArgMax, or end the graph",
    Role.CLASS: "ArgMax must end the graph",
    Role.LOG_SUM_EXP: "ReduceLogSumExp may only be subtracted from its own input",
    Role.SHAPE_ONLY: "Exp is supported only where nothing but its shape is read",
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that depends on the input. `indices` has its shape, and indexes `vector`."""

    vector: Vector
    indices: NDArray[np.intp]
    role: Role = Role.NUMBERS
    decision: Decision | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices.shape

    @property
    def size(self) -> int:
        return self.indices.size

    def flatten(self) -> Vector:
        """The elements in row-major order."""
        return select_elements([self.vector], self.indices.ravel().tolist())


Value = Tensor | np.ndarray


def wrap_vector(vector: Vector, shape: tuple[int, ...]) -> Tensor:
    return Tensor(vector, np.arange(vector.size).reshape(shape))


def check_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape`, unless a tensor of that shape is too large to allocate."""
    if math.prod(shape) > MAX_PARAMETER_COUNT:
        raise make_size_error()
    return shape


def rearrange_elements(value: Value, function: Callable[[np.ndarray], np.ndarray]) -> Value:
    """Apply `function`, which moves elements and does not compute with them."""
    if not isinstance(value, Tensor):
        return np.asarray(function(value))
    if not (indices := np.asarray(function(value.indices))).size:
        raise InputError("its result is empty")
    return replace(value, indices=indices)


def has_role(value: Value, role: Role) -> bool:
    return isinstance(value, Tensor) and value.role is role


def make_role_error(subject: str, role: Role) -> InputError:
    return InputError(f"{subject} is computed by {role.value}", hint=_ROLE_HINTS[role])


def require_numbers(value: Value) -> Value:
    if isinstance(value, Tensor) and value.role is not Role.NUMBERS:
        raise make_role_error("an input", value.role)
    return value


def build_shape_only(shape: tuple[int, ...]) -> Tensor:
    return Tensor(Vector(1), np.zeros(shape, np.intp), Role.SHAPE_ONLY)


def broadcast_to_vector(value: Value, shape: tuple[int, ...]) -> Vector:
    """The elements of `value`, broadcast to `shape`, in row-major order."""
    result = rearrange_elements(require_numbers(value), lambda array: np.broadcast_to(array, shape))
    return result.flatten() if isinstance(result, Tensor) else build_constant(result, result.size)
