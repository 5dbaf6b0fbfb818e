"""The intermediate form of a layered network: a DAG of operations on float64 vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError

# A parameter prints as about 25 characters, and a controller's file is limited to 32 MiB.
MAX_PARAMETER_COUNT = 1_000_000
# The elements of all the computed vectors. Each is an expression of its own in the controller.
MAX_ELEMENT_COUNT = 200_000
# The DAG is traversed recursively.
MAX_OPERATION_COUNT = 1_000

# The elementwise operators, by their names in a controller.
ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "clip": lambda values, low, high: np.minimum(np.maximum(values, low), high),
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
}
_RIGHT_IDENTITIES = {"+": 0.0, "-": 0.0, "*": 1.0, "/": 1.0, "min": np.inf, "max": -np.inf}


@dataclass(frozen=True, eq=False)
class Vector:
    size: int


@dataclass(frozen=True, eq=False)
class Input(Vector):
    """The sensor readings."""


@dataclass(frozen=True, eq=False)
class Constant(Vector):
    values: Array


@dataclass(frozen=True, eq=False)
class Product(Vector):
    """`weights @ source`."""

    weights: Array
    source: Vector


@dataclass(frozen=True, eq=False)
class Elementwise(Vector):
    """One of `ELEMENTWISE_FUNCTIONS`, on operands of equal size."""

    operator: str
    operands: tuple[Vector, ...]


@dataclass(frozen=True, eq=False)
class Selection(Vector):
    """The elements at `indices` of the concatenation of `sources`."""

    sources: tuple[Vector, ...]
    indices: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Decision:
    """A class index: that of the first maximum of `scores`, or the last if `prefers_last`.

    With a `threshold`, there is one score, and the index is 1 if the score exceeds it, or else 0.
    `labels` are the original model's names for the classes. By default they are the indices.
    """

    scores: Vector
    labels: Sequence[Any] | None = None
    threshold: float | None = None
    prefers_last: bool = False

    def list_labels(self) -> Sequence[Any]:
        class_count = self.scores.size if self.threshold is None else 2
        return range(class_count) if self.labels is None else self.labels


@dataclass(frozen=True, eq=False)
class Network:
    """A network, and the original model that it was read from.

    `predict` maps rows of inputs to rows of the original's outputs: numbers for a vector, and
    labels for decisions. `reference` describes it, and `epsilon` is that of its arithmetic.
    If `omits_softmax`, the original's output is the softmax of `output`.
    """

    input: Input
    output: Vector | tuple[Decision, ...]
    predict: Callable[[Array], Any]
    reference: str
    epsilon: float
    input_names: Sequence[str] | None = None
    omits_softmax: bool = False


def _convert_parameters(values: Any) -> Array:
    if np.size(values) > MAX_PARAMETER_COUNT:
        raise make_size_error()
    parameters = np.array(values, np.float64)
    if not np.isfinite(parameters).all():
        raise InputError("a parameter of this model is infinite or NaN")
    return parameters


def make_size_error() -> InputError:
    return InputError(f"this model has more than {MAX_PARAMETER_COUNT:,} parameters")


def make_depth_error() -> InputError:
    return InputError(f"this model has more than {MAX_OPERATION_COUNT:,} operations")


def check_limits(vectors: Sequence[Vector]) -> None:
    computed_sizes = [vector.size for vector in vectors if not isinstance(vector, Constant)]
    if count_parameters(vectors) > MAX_PARAMETER_COUNT:
        raise make_size_error()
    if len(computed_sizes) > MAX_OPERATION_COUNT:
        raise make_depth_error()
    if sum(computed_sizes) > MAX_ELEMENT_COUNT:
        raise InputError(f"this model computes more than {MAX_ELEMENT_COUNT:,} values")


def build_constant(values: Any, size: int) -> Constant:
    """A vector of `size` elements from `values`, which has that many elements or one."""
    parameters = _convert_parameters(values).ravel()
    if len(parameters) not in (1, size):
        raise InputError(f"a layer of size {size} has {len(parameters)} parameters")
    return Constant(size, np.broadcast_to(parameters, size))


def apply_elementwise(operator: str, source: Vector, *arguments: Any) -> Vector:
    """`operator` on `source` and `arguments`, each a `Vector`, an array or a scalar."""
    if operator in _RIGHT_IDENTITIES:
        values = arguments[0].values if isinstance(arguments[0], Constant) else arguments[0]
        if np.all(values == _RIGHT_IDENTITIES[operator]):
            return source
    operands = [
        argument if isinstance(argument, Vector) else build_constant(argument, source.size)
        for argument in arguments
    ]
    if operator == "/" and isinstance(operands[0], Constant) and not operands[0].values.all():
        raise InputError("this model divides by a constant zero")
    return Elementwise(source.size, operator, (source, *operands))


def apply_clip(source: Vector, low: Any, high: Any) -> Vector:
    """`source` limited to constant bounds, which may be infinite."""
    if np.all(low == -np.inf):
        operator, bounds = "min", [high]
    elif np.all(high == np.inf):
        operator, bounds = "max", [low]
    else:
        operator, bounds = "clip", [low, high]
    return apply_elementwise(operator, source, *bounds)


def apply_leaky_relu(source: Vector, slope: float) -> Vector:
    """`source` where it is positive, and otherwise `slope * source`."""
    scaled = apply_elementwise("*", source, slope)
    return apply_elementwise("max" if slope <= 1 else "min", source, scaled)


def apply_standardization(source: Vector, mean: Any, variance: Any, epsilon: float) -> Vector:
    """`(source - mean) / sqrt(variance + epsilon)`."""
    with np.errstate(invalid="ignore"):  # A NaN is rejected as a parameter.
        deviation = np.sqrt(np.asarray(variance, np.float64) + epsilon)
    return apply_elementwise("/", apply_elementwise("-", source, mean), deviation)


def apply_dense(source: Vector, weights: Any, bias: Any = None) -> Vector:
    """`weights @ source + bias`."""
    matrix = _convert_parameters(weights)
    if matrix.ndim != 2 or matrix.shape[1] != source.size or not matrix.size:
        raise InputError(f"weights of shape {matrix.shape} do not fit {source.size} inputs")
    product = Product(len(matrix), matrix, source)
    return product if bias is None else apply_elementwise("+", product, bias)


def select_elements(sources: Sequence[Vector], indices: Sequence[int]) -> Vector:
    if len(sources) == 1 and list(indices) == list(range(sources[0].size)):
        return sources[0]
    return Selection(len(indices), tuple(sources), tuple(indices))


def list_operands(vector: Vector) -> tuple[Vector, ...]:
    match vector:
        case Product():
            return (vector.source,)
        case Elementwise():
            return vector.operands
        case Selection():
            return vector.sources
    return ()


def sort_vectors(roots: Sequence[Vector]) -> list[Vector]:
    """Every vector that `roots` depend on, each after its operands."""
    ordered: dict[Vector, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        vector, is_expanded = stack.pop()
        if is_expanded:
            ordered[vector] = None
        elif vector not in ordered:
            stack += [
                (vector, True),
                *((operand, False) for operand in list_operands(vector)[::-1]),
            ]
    return list(ordered)


def count_parameters(vectors: Sequence[Vector]) -> int:
    """The number of weights, constants and indices that `vectors` hold."""
    return sum(
        vector.weights.size if isinstance(vector, Product) else vector.size
        for vector in vectors
        if isinstance(vector, Product | Constant | Selection)
    )
