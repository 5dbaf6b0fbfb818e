"""The tensors of a traced torch module, each a batch of one row, and the operations on them."""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np

from progverify.errors import InputError
from progverify.importers.network import (
    Vector,
    apply_clip,
    apply_elementwise,
    apply_leaky_relu,
    build_constant,
)


class Proxy:
    """Replaces an object during a trace. `object`'s defaults would not be the original's."""

    def _reject_condition(self, *_: object) -> NoReturn:
        raise InputError("a condition or comparison on a tensor or module cannot be imported")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _reject_condition
    __hash__ = __repr__ = _reject_condition


class TracedTensor(Proxy):
    """`value` is an array for a constant. If `is_softmax`, the tensor is the softmax of `value`."""

    def __init__(self, value: Vector | np.ndarray, is_softmax: bool = False) -> None:
        self._value, self._is_softmax, self._is_overwritten = value, is_softmax, False

    def __getattr__(self, name: str) -> Callable[..., TracedTensor]:
        if name not in TENSOR_FUNCTIONS:
            hint = f"the supported methods are {', '.join(TENSOR_FUNCTIONS)}"
            raise InputError(f"`Tensor.{name}` cannot be imported", hint=hint)
        return partial(TENSOR_FUNCTIONS[name], self)

    def _apply_operator(self, operator: str, other: object, inplace: bool = False) -> TracedTensor:
        return _apply_arithmetic(operator, self, other, inplace)

    def _apply_reflected(self, operator: str, other: object) -> TracedTensor:
        return _apply_arithmetic(operator, other, self)

    __add__, __radd__ = partialmethod(_apply_operator, "+"), partialmethod(_apply_reflected, "+")
    __sub__, __rsub__ = partialmethod(_apply_operator, "-"), partialmethod(_apply_reflected, "-")
    __mul__, __rmul__ = partialmethod(_apply_operator, "*"), partialmethod(_apply_reflected, "*")
    __truediv__ = partialmethod(_apply_operator, "/")
    __rtruediv__ = partialmethod(_apply_reflected, "/")
    __iadd__ = partialmethod(_apply_operator, "+", inplace=True)
    __isub__ = partialmethod(_apply_operator, "-", inplace=True)
    __imul__ = partialmethod(_apply_operator, "*", inplace=True)
    __itruediv__ = partialmethod(_apply_operator, "/", inplace=True)
    __neg__ = partialmethod(_apply_operator, "*", -1)


def _is_computed(tensor: object) -> bool:
    return isinstance(tensor, TracedTensor) and isinstance(tensor._value, Vector)


def read_scores(tensor: Any) -> tuple[Vector, bool]:
    """The vector of `tensor`, and whether `tensor` is its softmax."""
    if not _is_computed(tensor):
        raise InputError("expected one tensor that is computed from the input")
    if tensor._is_overwritten:
        raise InputError("a tensor is read after an in-place operation has changed it")
    return tensor._value, tensor._is_softmax


def read_vector(tensor: Any, inplace: bool = False) -> Vector:
    """The vector of `tensor`. If `inplace`, `tensor` cannot be read again."""
    vector, is_softmax = read_scores(tensor)
    if is_softmax:
        raise InputError("a softmax is supported only as the last layer, over the class scores")
    tensor._is_overwritten = bool(inplace)
    return vector


def _read_operand(operand: object, size: int) -> Vector:
    if isinstance(operand, int | float):
        return build_constant(operand, size)
    if isinstance(operand, TracedTensor) and not _is_computed(operand):
        return build_constant(operand._value, size)
    if (vector := read_vector(operand)).size != size:
        raise InputError(f"tensors of the sizes {size} and {vector.size} are combined")
    return vector


def _apply_arithmetic(
    operator: str, left: object, right: object, inplace: bool = False
) -> TracedTensor:
    size = read_vector(left if _is_computed(left) else right).size
    operands = _read_operand(left, size), _read_operand(right, size)
    if inplace:
        read_vector(left, inplace)
    return TracedTensor(apply_elementwise(operator, *operands))


def _apply_activation(operator: str, input: object, inplace: bool = False) -> TracedTensor:
    return TracedTensor(apply_elementwise(operator, read_vector(input, inplace)))


def _apply_leaky_relu(
    input: object, negative_slope: float = 0.01, inplace: bool = False
) -> TracedTensor:
    return TracedTensor(apply_leaky_relu(read_vector(input, inplace), float(negative_slope)))


def _apply_clamp(input: object, min: object = None, max: object = None) -> TracedTensor:
    source = read_vector(input)
    low = -np.inf if min is None else _read_operand(min, source.size)
    high = np.inf if max is None else _read_operand(max, source.size)
    return TracedTensor(apply_clip(source, low, high))


def apply_softmax(input: object, dim: int | None = None) -> TracedTensor:
    if dim not in (1, -1):
        raise InputError(f"a softmax with `dim` = {dim} cannot be imported", hint="use dim=-1")
    return TracedTensor(read_vector(input), is_softmax=True)


# The names of the functions and of their parameters are torch's.
TENSOR_FUNCTIONS: dict[str, Callable[..., TracedTensor]] = {
    **{name: partial(_apply_activation, name) for name in ("relu", "tanh", "sigmoid")},
    "leaky_relu": _apply_leaky_relu,
    **dict.fromkeys(("clamp", "clip"), _apply_clamp),
    **dict.fromkeys(("softmax", "log_softmax"), apply_softmax),
}
