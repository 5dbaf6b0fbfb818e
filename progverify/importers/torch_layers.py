"""Converts torch's own layers to operations of a network."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as module_registry

from progverify.errors import InputError
from progverify.importers.library_classes import find_library_class, identify_class
from progverify.importers.network import (
    MAX_OPERATION_COUNT,
    Vector,
    apply_clip,
    apply_dense,
    apply_elementwise,
    apply_leaky_relu,
    apply_standardization,
    make_depth_error,
)

_ACTIVATIONS = {"ReLU": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid"}
_CLIP_LAYERS = ("Hardtanh", "ReLU6")
SOFTMAX_LAYERS = ("Softmax", "LogSoftmax")
_IDENTITY_LAYERS = ("Identity", "Flatten", "Dropout")
_LAYERS = (
    "Sequential",
    "Linear",
    "BatchNorm1d",
    "LeakyReLU",
    *_ACTIVATIONS,
    *_CLIP_LAYERS,
    *SOFTMAX_LAYERS,
    *_IDENTITY_LAYERS,
)
_HINT = (
    f"the supported modules are torch.nn's own {', '.join(_LAYERS)}, and direct "
    "subclasses of Module with a `forward` of their own"
)


def reject_hooks(module: nn.Module) -> None:
    """A forward hook can replace the input or the output of a module."""
    if module_registry._global_forward_hooks or module_registry._global_forward_pre_hooks:
        raise InputError("a global forward hook is registered with torch", hint="remove it first")
    for name, child in module.named_modules():
        if child._forward_hooks or child._forward_pre_hooks:
            description = f"`{type(child).__name__}`" + (f" at `{name}`" if name else "")
            raise InputError(f"the module {description} has a forward hook", hint="remove it first")


def has_own_forward(module: nn.Module) -> bool:
    return find_library_class(module, "torch") is nn.Module


def list_layers(*modules: nn.Module) -> list[tuple[str, Any]]:
    """The class name and the module of each layer in `modules`, in the order of execution."""
    layers: list[tuple[str, Any]] = []
    stack = list(reversed(modules))
    for _ in range(MAX_OPERATION_COUNT):
        if not stack:
            return layers
        layer: Any = stack.pop()
        if has_own_forward(layer):
            layers.append((identify_class(layer, "torch", ("Module",), _HINT, "forward"), layer))
            continue
        name = identify_class(layer, "torch", _LAYERS, _HINT)
        if (base := find_library_class(layer, "torch")) is not getattr(nn, name):
            assert base is not None  # `torch.ao` has quantized layers of the same names.
            raise InputError(f"`{base.__module__}.{name}` cannot be imported", hint=_HINT)
        if name == "Sequential":
            stack += reversed(list(layer))
        elif layer.training and (name == "BatchNorm1d" or (name == "Dropout" and layer.p > 0)):
            raise InputError(f"a `{name}` is in training mode", hint="call eval() on the model")
        elif name not in _IDENTITY_LAYERS:
            layers.append((name, layer))
    raise make_depth_error()


def read_parameter(tensor: torch.Tensor) -> np.ndarray:
    is_dense = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
    if not is_dense or tensor.is_meta or tensor.dtype not in (torch.float32, torch.float64):
        raise InputError(
            "a parameter should be a dense tensor of float32 or float64, and is a "
            f"{type(tensor).__name__} of {tensor.dtype} ({tensor.layout}, on {tensor.device})"
        )
    return tensor.numpy(force=True)


def _apply_batch_norm(source: Vector, layer: Any) -> Vector:
    if layer.running_mean is None or layer.running_var is None:
        raise InputError("a `BatchNorm1d` without running statistics depends on its whole batch")
    mean, variance = read_parameter(layer.running_mean), read_parameter(layer.running_var)
    source = apply_standardization(source, mean, variance, layer.eps)
    for operator, parameter in (("*", layer.weight), ("+", layer.bias)):
        if parameter is not None:
            source = apply_elementwise(operator, source, read_parameter(parameter))
    return source


def apply_layers(source: Vector, layers: list[tuple[str, Any]]) -> Vector:
    """The result of `layers`, from `list_layers`, for the input `source`."""
    for name, layer in layers:
        if name == "Linear":
            bias = None if layer.bias is None else read_parameter(layer.bias)
            source = apply_dense(source, read_parameter(layer.weight), bias)
        elif name == "BatchNorm1d":
            source = _apply_batch_norm(source, layer)
        elif name == "LeakyReLU":
            source = apply_leaky_relu(source, layer.negative_slope)
        elif name in _CLIP_LAYERS:
            source = apply_clip(source, layer.min_val, layer.max_val)
        elif name in _ACTIVATIONS:
            source = apply_elementwise(_ACTIVATIONS[name], source)
        elif name == "Module":
            raise InputError(f"`{type(layer).__name__}` has a `forward` of its own")
        else:
            raise InputError(f"`{name}` is supported only as the last layer, over the class scores")
    return source
