"""Converts each supported ONNX operator, for every opset version, to operations of a network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from onnx import TensorProto

from progverify.errors import InputError
from progverify.importers.network import (
    ELEMENTWISE_FUNCTIONS,
    Decision,
    apply_clip,
    apply_dense,
    apply_elementwise,
    apply_leaky_relu,
    apply_standardization,
    select_elements,
)
from progverify.importers.onnx_tensors import (
    Role,
    Tensor,
    Value,
    broadcast_to_vector,
    build_shape_only,
    check_shape,
    has_role,
    rearrange_elements,
    require_numbers,
    wrap_vector,
)

FLOAT_TYPES: dict[int, type] = {TensorProto.FLOAT: np.float32, TensorProto.DOUBLE: np.float64}
_CAST_TYPES = {**FLOAT_TYPES, TensorProto.INT32: np.int32, TensorProto.INT64: np.int64}


@dataclass(frozen=True)
class Node:
    """A node that onnx.checker has matched to its schema. An omitted input is None."""

    optional_inputs: list[Value | None]
    attributes: dict[str, Any]
    opset: int

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.optional_inputs if value is not None]

    def get_constant(self, index: int, name: str, default: Any = None) -> Any:
        """The parameter `name`: an attribute in old opsets, and the input at `index` in others."""
        value = self.optional_inputs[index] if index < len(self.optional_inputs) else None
        if isinstance(value, Tensor):
            raise InputError(f"its `{name}` depends on the input, and must be a constant")
        return self.attributes.get(name, default) if value is None else value

    def get_tensor(self) -> Tensor:
        """The first input, which must depend on the graph's input."""
        if not isinstance(value := self.inputs[0], Tensor):
            raise InputError("its first input is a constant")
        return value


def _apply_operator(operator: str, *operands: Value) -> Value:
    shape = check_shape(np.broadcast_shapes(*(operand.shape for operand in operands)))
    if any(has_role(operand, Role.SHAPE_ONLY) for operand in operands):
        return build_shape_only(shape)
    constants = [operand for operand in operands if isinstance(operand, np.ndarray)]
    if len(constants) == len(operands):
        if operator != "/" or constants[0].dtype.kind == "f":
            return np.asarray(ELEMENTWISE_FUNCTIONS[operator](*constants))
        if (constants[0] < 0).any() or (constants[1] <= 0).any():
            raise InputError("it divides integers that are not both positive")
        return np.asarray(constants[0] // constants[1])
    vectors = [broadcast_to_vector(operand, shape) for operand in operands]
    return wrap_vector(apply_elementwise(operator, *vectors), shape)


def _convert_activation(operator: str, node: Node) -> Value:
    return _apply_operator(operator, node.inputs[0])


def _convert_arithmetic(operator: str, node: Node) -> Value:
    # Before opset 7, `axis` aligns the second operand with dimensions other than the last.
    if (axis := node.attributes.get("axis")) is not None:
        left, right = node.inputs
        if right.size > 1 and axis != len(left.shape) - len(right.shape):
            raise InputError(f"broadcasting at `axis` = {axis} is not supported")
    shape = np.broadcast_shapes(*(operand.shape for operand in node.inputs))
    check_shape((len(node.inputs) - 1, *shape))
    return reduce(partial(_apply_operator, operator), node.inputs)


def _convert_sub(node: Node) -> Value:
    left, right = node.inputs
    if (
        isinstance(left, Tensor)
        and isinstance(right, Tensor)
        and (left.role, right.role) == (Role.NUMBERS, Role.LOG_SUM_EXP)
        and left.vector is right.vector
        and left.size == left.vector.size
        and right.shape == (1,) * len(left.shape)
    ):
        return replace(left, role=Role.SOFTMAX)
    return _convert_arithmetic("-", node)


def _multiply_matrices(left: Value, right: Value) -> Value:
    if isinstance(left, Tensor) and isinstance(right, np.ndarray):
        tensor, weights = left, right.reshape(-1, 1).T if right.ndim == 1 else right.mT
    elif isinstance(left, np.ndarray) and isinstance(right, Tensor):
        tensor, weights = right, np.atleast_2d(left)
    else:
        raise InputError("exactly one of its factors must be a constant")
    require_numbers(tensor)
    row_count, column_count = weights.shape[-2:]
    if tensor.size != column_count or weights.size != row_count * column_count:
        raise InputError(
            f"the shapes {left.shape} and {right.shape} are not those of a matrix and one vector",
            hint="export the model with a batch size of 1, or a dynamic one",
        )
    shape = np.matmul(np.zeros(left.shape), np.zeros(right.shape)).shape
    return wrap_vector(apply_dense(tensor.flatten(), weights.reshape(row_count, -1)), shape)


def _convert_gemm(node: Node) -> Value:
    factors = []
    for factor, flag in zip(node.inputs, ("transA", "transB"), strict=False):
        if node.attributes.get(flag):
            if len(factor.shape) != 2:
                raise InputError(f"`{flag}` is set for a tensor of shape {factor.shape}")
            factor = rearrange_elements(factor, np.transpose)
        factors.append(factor)
    alpha, beta = (np.array(node.attributes.get(name, 1.0)) for name in ("alpha", "beta"))
    product = _apply_operator("*", _multiply_matrices(*factors), alpha)
    if len(node.inputs) < 3:
        return product
    result = _apply_operator("+", product, _apply_operator("*", node.inputs[2], beta))
    if result.shape != product.shape:
        raise InputError(f"its input C does not broadcast to the shape {product.shape}")
    return result


def _convert_conv(node: Node) -> Value:
    """A convolution whose kernel covers its entire input is a dense layer."""
    tensor, weights, attributes = node.get_tensor(), node.get_constant(1, "W"), node.attributes
    kernel_shape = weights.shape[2:]
    is_pointwise = math.prod(kernel_shape) == 1
    requirements = {
        "group": attributes.get("group", 1) == 1,
        "pads": not any(attributes.get("pads", ())),
        "auto_pad": is_pointwise or attributes.get("auto_pad", b"VALID") in (b"NOTSET", b"VALID"),
        "dilations": is_pointwise or set(attributes.get("dilations", ())) <= {1},
        "kernel_shape": tuple(attributes.get("kernel_shape", kernel_shape)) == kernel_shape,
    }
    hint = "only a dense convolution, whose kernel covers its whole unpadded input, is supported"
    for name in (name for name, is_met in requirements.items() if not is_met):
        raise InputError(f"`{name}` is {attributes[name]!r}", hint=hint)
    if tensor.shape != (1, *weights.shape[1:]):
        message = f"its weights have the shape {weights.shape}, and its input {tensor.shape}"
        raise InputError(message, hint=hint)
    source = broadcast_to_vector(tensor, tensor.shape)
    result = apply_dense(source, weights.reshape(len(weights), -1), node.get_constant(2, "B"))
    return wrap_vector(result, (1, result.size, *(1 for _ in kernel_shape)))


def _convert_clip(node: Node) -> Value:
    tensor = node.get_tensor()
    low, high = node.get_constant(1, "min", -np.inf), node.get_constant(2, "max", np.inf)
    if np.size(low) != 1 or np.size(high) != 1:
        raise InputError("its bounds are not scalars")
    source = broadcast_to_vector(tensor, tensor.shape)
    return wrap_vector(apply_clip(source, low, high), tensor.shape)


def _convert_leaky_relu(node: Node) -> Value:
    tensor, slope = node.get_tensor(), node.attributes.get("alpha", float(np.float32(0.01)))
    source = broadcast_to_vector(tensor, tensor.shape)
    return wrap_vector(apply_leaky_relu(source, slope), tensor.shape)


def _convert_batch_normalization(node: Node) -> Value:
    if node.opset < 14 or node.attributes.get("training_mode"):
        hint = "export the model in evaluation mode, with opset 14 or later"
        raise InputError("it may be in training mode", hint=hint)
    tensor, parameters = node.get_tensor(), []
    for index, name in enumerate(("scale", "B", "input_mean", "input_var"), 1):
        values = node.get_constant(index, name)
        if values.shape != tensor.shape[1:2]:
            raise InputError(f"its `{name}` does not have one element for each channel")
        channels = values.reshape(-1, *(1 for _ in tensor.shape[2:]))
        parameters.append(np.broadcast_to(channels, tensor.shape))
    scale, bias, mean, variance = parameters
    epsilon = node.attributes.get("epsilon", float(np.float32(1e-5)))
    source = broadcast_to_vector(tensor, tensor.shape)
    scaled = apply_elementwise("*", apply_standardization(source, mean, variance, epsilon), scale)
    return wrap_vector(apply_elementwise("+", scaled, bias), tensor.shape)


def _make_axis_error(axis: int, tensor: Tensor) -> InputError:
    return InputError(f"`axis` = {axis} does not span all the scores, of shape {tensor.shape}")


def _get_scores(node: Node) -> Tensor:
    """The input of an operator that depends only on the order of its elements."""
    if (tensor := node.get_tensor()).role is not Role.SOFTMAX:
        require_numbers(tensor)
    return tensor


def _convert_log_sum_exp(node: Node) -> Value:
    require_numbers(tensor := node.get_tensor())
    axes = np.ravel(node.get_constant(1, "axes", [])).tolist()
    if not axes or math.prod(tensor.shape[axis] for axis in axes) != tensor.size:
        raise InputError(f"`axes` = {axes} does not span all the scores, of shape {tensor.shape}")
    rank = len(tensor.shape) - (0 if node.attributes.get("keepdims", 1) else len(axes))
    return Tensor(tensor.vector, np.zeros((1,) * rank, np.intp), Role.LOG_SUM_EXP)


def _convert_softmax(node: Node) -> Value:
    tensor = _get_scores(node)
    # Before opset 13, the dimensions from `axis` on are flattened into one.
    is_flattened = node.opset < 13
    axis = node.attributes.get("axis", 1 if is_flattened else -1)
    dimensions = tensor.shape[normalize_axis_index(axis, len(tensor.shape)) :]
    if math.prod(dimensions if is_flattened else dimensions[:1]) != tensor.size:
        raise _make_axis_error(axis, tensor)
    return replace(tensor, role=Role.SOFTMAX)


def _convert_argmax(node: Node) -> Value:
    tensor = _get_scores(node)
    if tensor.shape[axis := node.attributes.get("axis", 0)] != tensor.size:
        raise _make_axis_error(axis, tensor)
    rank = len(tensor.shape) - (not node.attributes.get("keepdims", 1))
    scores = tensor.flatten()
    decision = Decision(scores, prefers_last=bool(node.attributes.get("select_last_index")))
    return Tensor(scores, np.zeros((1,) * rank, np.intp), Role.CLASS, decision)


def _convert_constant(node: Node) -> Value:
    ((name, value),) = node.attributes.items()
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


def _convert_constant_of_shape(node: Node) -> Value:
    shape = check_shape(tuple(node.get_constant(0, "input").tolist()))
    return np.full(shape, node.attributes.get("value", np.zeros(1, np.float32)).reshape(()))


def _convert_expand(node: Node) -> Value:
    value, sizes = require_numbers(node.inputs[0]), node.get_constant(1, "shape").tolist()
    shape = check_shape(np.broadcast_shapes(value.shape, sizes))
    return rearrange_elements(value, lambda array: np.broadcast_to(array, shape))


def _convert_cast(node: Node) -> Value:
    value, data_type = node.inputs[0], node.attributes["to"]
    is_class = has_role(value, Role.CLASS)
    if data_type not in (
        FLOAT_TYPES if isinstance(value, Tensor) and not is_class else _CAST_TYPES
    ):
        raise InputError(f"a cast to {TensorProto.DataType.Name(data_type)} is not supported")
    return value if isinstance(value, Tensor) else value.astype(_CAST_TYPES[data_type])


def _convert_dropout(node: Node) -> Value:
    if node.get_constant(2, "training_mode", node.opset < 7 and not node.attributes.get("is_test")):
        raise InputError("it is in training mode", hint="export the model in evaluation mode")
    return node.inputs[0]


def _convert_flatten(node: Node) -> Value:
    value, axis = node.inputs[0], node.attributes.get("axis", 1)
    if abs(axis) > len(value.shape):
        raise InputError(f"`axis` = {axis} is out of range for the shape {value.shape}")
    return rearrange_elements(value, lambda array: array.reshape(math.prod(array.shape[:axis]), -1))


def _convert_reshape(node: Node) -> Value:
    value, copies_zeros = node.inputs[0], not node.attributes.get("allowzero")
    shape = [
        value.shape[index] if size == 0 and copies_zeros else size
        for index, size in enumerate(node.get_constant(1, "shape"))
    ]
    return rearrange_elements(value, lambda array: array.reshape(shape))


def _convert_squeeze(function: Callable[..., np.ndarray], node: Node) -> Value:
    axes = node.get_constant(1, "axes")
    axes = None if axes is None else tuple(np.ravel(axes).tolist())
    if axes == ():
        raise InputError("its `axes` is empty, which runtimes read as either all axes or none")
    return rearrange_elements(node.inputs[0], lambda array: function(array, axes))


def _convert_transpose(node: Node) -> Value:
    permutation = node.attributes.get("perm")
    return rearrange_elements(node.inputs[0], lambda array: array.transpose(permutation))


def _convert_shape(node: Node) -> Value:
    dimensions = slice(node.attributes.get("start"), node.attributes.get("end"))
    return np.array(node.inputs[0].shape[dimensions], np.int64)


def _convert_gather(node: Node) -> Value:
    value, indices = require_numbers(node.inputs[0]), node.get_constant(1, "indices")
    axis = normalize_axis_index(node.attributes.get("axis", 0), len(value.shape))
    check_shape((*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :]))
    return rearrange_elements(value, lambda array: np.take(array, indices, axis))


def _convert_slice(node: Node) -> Value:
    value = require_numbers(node.inputs[0])
    starts, ends = node.get_constant(1, "starts"), node.get_constant(2, "ends")
    axes = node.get_constant(3, "axes", range(len(starts)))
    steps = node.get_constant(4, "steps", [1] * len(starts))
    slices = [slice(None)] * len(value.shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 1:
            raise InputError(f"a step of {step} is not supported")
        slices[axis] = slice(start, end, step)
    return rearrange_elements(value, lambda array: array[tuple(slices)])


def _convert_concat(node: Node) -> Value:
    values, axis = node.inputs, node.attributes.get("axis", 1)
    check_shape((sum(value.size for value in values),))
    constants = [value for value in values if isinstance(value, np.ndarray)]
    if len(constants) == len(values):
        return np.concatenate(constants, axis)
    blocks, offset = [], 0
    for value in values:
        blocks.append(offset + np.arange(value.size).reshape(value.shape))
        offset += value.size
    indices = np.concatenate(blocks, axis)
    sources = [broadcast_to_vector(value, value.shape) for value in values]
    return wrap_vector(select_elements(sources, indices.ravel().tolist()), indices.shape)


class Operator(NamedTuple):
    """`attributes` are those that `convert` accounts for. A node with any other is rejected."""

    convert: Callable[[Node], Value]
    attributes: tuple[str, ...] = ()


_BROADCAST_ATTRIBUTES = ("broadcast", "axis")
OPERATORS = {
    "Add": Operator(partial(_convert_arithmetic, "+"), _BROADCAST_ATTRIBUTES),
    "Sub": Operator(_convert_sub, _BROADCAST_ATTRIBUTES),
    "Mul": Operator(partial(_convert_arithmetic, "*"), _BROADCAST_ATTRIBUTES),
    "Div": Operator(partial(_convert_arithmetic, "/"), _BROADCAST_ATTRIBUTES),
    "Neg": Operator(lambda node: _apply_operator("*", node.inputs[0], np.array(-1, np.int8))),
    "Min": Operator(partial(_convert_arithmetic, "min")),
    "Max": Operator(partial(_convert_arithmetic, "max")),
    "Relu": Operator(partial(_convert_activation, "relu")),
    "Tanh": Operator(partial(_convert_activation, "tanh")),
    "Sigmoid": Operator(partial(_convert_activation, "sigmoid")),
    "LeakyRelu": Operator(_convert_leaky_relu, ("alpha",)),
    "BatchNormalization": Operator(
        _convert_batch_normalization, ("epsilon", "momentum", "training_mode")
    ),
    "Clip": Operator(_convert_clip, ("min", "max")),
    "MatMul": Operator(lambda node: _multiply_matrices(*node.inputs)),
    "Gemm": Operator(_convert_gemm, ("alpha", "beta", "transA", "transB", "broadcast")),
    "Conv": Operator(
        _convert_conv, ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
    ),
    "Softmax": Operator(_convert_softmax, ("axis",)),
    "LogSoftmax": Operator(_convert_softmax, ("axis",)),
    "ReduceLogSumExp": Operator(_convert_log_sum_exp, ("axes", "keepdims", "noop_with_empty_axes")),
    "Exp": Operator(lambda node: build_shape_only(node.inputs[0].shape)),
    "ArgMax": Operator(_convert_argmax, ("axis", "keepdims", "select_last_index")),
    "Constant": Operator(
        _convert_constant, ("value", "value_float", "value_floats", "value_int", "value_ints")
    ),
    "ConstantOfShape": Operator(_convert_constant_of_shape, ("value",)),
    "Expand": Operator(_convert_expand),
    "Identity": Operator(lambda node: node.inputs[0]),
    "Cast": Operator(_convert_cast, ("to", "saturate", "round_mode")),
    "Dropout": Operator(_convert_dropout, ("ratio", "seed", "is_test")),
    "Flatten": Operator(_convert_flatten, ("axis",)),
    "Reshape": Operator(_convert_reshape, ("allowzero", "shape")),
    "Squeeze": Operator(partial(_convert_squeeze, np.squeeze), ("axes",)),
    "Unsqueeze": Operator(partial(_convert_squeeze, np.expand_dims), ("axes",)),
    "Transpose": Operator(_convert_transpose, ("perm",)),
    "Shape": Operator(_convert_shape, ("start", "end")),
    "Gather": Operator(_convert_gather, ("axis",)),
    "Slice": Operator(_convert_slice, ("starts", "ends", "axes")),
    "Concat": Operator(_convert_concat, ("axis",)),
}
