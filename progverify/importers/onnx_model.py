"""Reads an ONNX model as a network. Reading it runs no code and opens no other file."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.files import read_bytes
from progverify.importers.network import (
    MAX_OPERATION_COUNT,
    MAX_PARAMETER_COUNT,
    Input,
    Network,
    make_depth_error,
    make_size_error,
)
from progverify.importers.onnx_operators import FLOAT_TYPES, OPERATORS, Node
from progverify.importers.onnx_tensors import Role, Tensor, Value, make_role_error, wrap_vector

# The newest version of the default operator set whose definitions `OPERATORS` implements.
MAX_OPSET = 29
# An exporter may pass each weight through several nodes, such as Constant, Transpose and Cast.
_MAX_TOTAL_ELEMENTS = 5 * MAX_PARAMETER_COUNT
# The inputs of all nodes. Concat, Min and Max may each have any number.
_MAX_OPERAND_COUNT = 5 * MAX_OPERATION_COUNT
_DEFAULT_DOMAINS = ("", "ai.onnx")
_INTEGER_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


def load_onnx_file(path: Path) -> onnx.ModelProto:
    data = read_bytes(path)
    try:
        model = onnx.load_model_from_string(data)
    except Exception as error:  # The exception type depends on protobuf's backend.
        raise InputError(f"{path} is not an ONNX model: {error}") from None
    if not model.HasField("graph"):
        raise InputError(f"{path} is not an ONNX model: it has no graph")
    return model


def _quote_name(name: str | bytes) -> str:
    """protobuf returns bytes for a name that is not UTF-8."""
    return f"`{ascii(name).lstrip('b')[1:-1][:60]}`"


def _format_reason(error: Exception) -> str:
    """The first line of a library's message, which may quote a name with control characters."""
    line = str(error).strip().partition("\n")[0][:300]
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _describe_node(node: onnx.NodeProto, index: int) -> str:
    return f"node {_quote_name(node.name) if node.name else index} ({node.op_type})"


def _format_type(data_type: int) -> str:
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    return names.get(data_type, str(data_type)).lower()


def _check_operators(model: onnx.ModelProto) -> None:
    if len(model.graph.node) > MAX_OPERATION_COUNT:
        raise make_depth_error()
    if sum(len(node.input) for node in model.graph.node) > _MAX_OPERAND_COUNT:
        raise InputError(f"this graph's nodes have more than {_MAX_OPERAND_COUNT:,} inputs")
    unsupported_names = {
        _quote_name(node.op_type)
        + ("" if node.domain in _DEFAULT_DOMAINS else f" of the domain {_quote_name(node.domain)}")
        for node in model.graph.node
        if node.domain not in _DEFAULT_DOMAINS or node.op_type not in OPERATORS
    }
    if unsupported_names:
        names = ", ".join(sorted(unsupported_names)[:12])
        raise InputError(
            f"this model has unsupported ONNX operators: {names}",
            hint=f"the supported operators are {', '.join(sorted(OPERATORS))}",
        )
    if model.functions:
        raise InputError(
            f"this model defines the function {_quote_name(model.functions[0].name)}",
            hint="inline it with onnx.inliner.inline_local_functions",
        )
    if model.graph.sparse_initializer:
        name = _quote_name(model.graph.sparse_initializer[0].values.name)
        raise InputError(f"the sparse initializer {name} cannot be imported")


def _get_opset(model: onnx.ModelProto) -> int:
    versions = {entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS}
    if len(versions) != 1 or not 1 <= min(versions) <= MAX_OPSET:
        raise InputError(
            f"this model should declare one ONNX opset from 1 to {MAX_OPSET}, "
            f"and declares {sorted(versions)}"
        )
    return min(versions)


def _read_tensor(tensor: onnx.TensorProto) -> np.ndarray:
    name = _quote_name(tensor.name)
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        raise InputError(
            f"the tensor {name} is stored as external data, which is never read",
            hint="export with external_data=False, or, if you trust the model, make one file with "
            "onnx.save(onnx.load(path), new_path)",
        )
    if tensor.data_type not in (*FLOAT_TYPES, *_INTEGER_TYPES):
        raise InputError(
            f"the tensor {name} has the unsupported type {_format_type(tensor.data_type)}"
        )
    if math.prod(tensor.dims) > MAX_PARAMETER_COUNT:
        raise make_size_error()
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise InputError(f"the tensor {name} is malformed: {error}") from None


def _read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    attributes = {}
    for attribute in node.attribute:
        if attribute.name not in OPERATORS[node.op_type].attributes or attribute.ref_attr_name:
            raise InputError(
                f"the attribute {_quote_name(attribute.name)} of {node.op_type} is not supported"
            )
        value = onnx.helper.get_attribute_value(attribute)
        attributes[attribute.name] = (
            _read_tensor(value) if isinstance(value, onnx.TensorProto) else value
        )
    return attributes


def _get_only_value(values: list[onnx.ValueInfoProto], kind: str) -> onnx.ValueInfoProto:
    if len(values) != 1:
        names = ", ".join(_quote_name(value.name) for value in values[:12])
        raise InputError(
            f"the graph should have one {kind}, and has {names or 'none'}",
            hint="onnx.utils.extract_model extracts the part that computes the actions",
        )
    return values[0]


def _read_input_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """The shape of one observation: a dimension of unspecified size is a batch of size 1."""
    tensor_type, name = value.type.tensor_type, _quote_name(value.name)
    if tensor_type.elem_type not in FLOAT_TYPES:
        raise InputError(
            f"the input {name} should be a tensor of float or double, "
            f"and is {_format_type(tensor_type.elem_type)}"
        )
    shape = tuple(max(dimension.dim_value, 1) for dimension in tensor_type.shape.dim)
    if math.prod(shape) > MAX_PARAMETER_COUNT or len(shape) > 32:
        raise InputError(f"the shape of the input {name} is too large")
    return shape


def _convert_nodes(
    model: onnx.ModelProto, opset: int, attributes: list[dict[str, Any]], values: dict[str, Value]
) -> None:
    """Add the first output of each node to `values`."""
    element_count = 0
    for index, node in enumerate(model.graph.node):
        try:
            if missing_names := [name for name in node.input if name and name not in values]:
                raise InputError(f"the secondary output {_quote_name(missing_names[0])} is read")
            inputs = [values[name] if name else None for name in node.input]
            with np.errstate(all="ignore"):
                values[node.output[0]] = OPERATORS[node.op_type].convert(
                    Node(inputs, attributes[index], opset)
                )
        except InputError as error:
            message = f"{_describe_node(node, index)} cannot be imported: {error.message}"
            raise InputError(message, hint=error.hint) from None
        except (ValueError, IndexError, TypeError, OverflowError) as error:  # From numpy.
            raise InputError(f"{_describe_node(node, index)} is invalid: {error}") from None
        # A node copies its weights, which many nodes may share.
        element_count += max(
            values[name].size for name in (node.output[0], *filter(None, node.input))
        )
        if element_count > _MAX_TOTAL_ELEMENTS:
            raise InputError(f"this graph's nodes have more than {_MAX_TOTAL_ELEMENTS:,} elements")


def _run_reference(model: onnx.ModelProto, name: str, observations: np.ndarray) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            evaluator = ReferenceEvaluator(model)
            return [np.ravel(evaluator.run(None, {name: row})) for row in observations]
    except Exception as error:  # The evaluator raises built-in exceptions of any type.
        reason = _format_reason(error)
        message = f"the import cannot be checked, because onnx.reference fails: {reason}"
        raise InputError(message) from None


def read_onnx_network(model: onnx.ModelProto) -> Network:
    graph = model.graph
    _check_operators(model)
    opset = _get_opset(model)
    try:
        # These two steps reject external data, which the checker would look for on disk.
        values: dict[str, Value] = {
            tensor.name: _read_tensor(tensor) for tensor in graph.initializer
        }
        attributes = [_read_attributes(node) for node in graph.node]
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InputError(f"this ONNX model is invalid: {_format_reason(error)}") from None
    # Before IR version 4, every initializer is also listed as an input.
    graph_input = _get_only_value(
        [item for item in graph.input if item.name not in values], "input"
    )
    output_name = _get_only_value(list(graph.output), "output").name
    shape = _read_input_shape(graph_input)
    input_type = FLOAT_TYPES[graph_input.type.tensor_type.elem_type]
    source = Input(math.prod(shape))
    values[graph_input.name] = wrap_vector(source, shape)
    _convert_nodes(model, opset, attributes, values)
    if not isinstance(output := values.get(output_name), Tensor):
        raise InputError(f"the output {_quote_name(output_name)} is not computed from the input")
    if output.role not in (Role.NUMBERS, Role.SOFTMAX, Role.CLASS):
        raise make_role_error(f"the output {_quote_name(output_name)}", output.role)
    has_float32 = input_type == np.float32 or any(
        node_attributes.get("to") == onnx.TensorProto.FLOAT for node_attributes in attributes
    )

    def predict_rows(rows: Array) -> list[Any]:
        return _run_reference(model, graph_input.name, rows.astype(input_type).reshape(-1, *shape))

    return Network(
        source,
        (output.decision,) if output.decision else output.flatten(),
        predict_rows,
        f"onnx.reference in {'float32' if has_float32 else 'float64'}",
        float(np.finfo(np.float32 if has_float32 else np.float64).eps),
        omits_softmax=output.role is Role.SOFTMAX,
    )
