"""Traces the `forward` of a torch module, with a proxy for everything that it can read.

torch.fx would silently record one path through code that has state, draws random numbers or tests
a type. Here the code can reach nothing but constants and proxies, so one path is the only path.
"""

import builtins
import dis
import inspect
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from progverify.errors import InputError
from progverify.importers.network import Vector
from progverify.importers.torch_layers import (
    SOFTMAX_LAYERS,
    apply_layers,
    list_layers,
    read_parameter,
    reject_hooks,
)
from progverify.importers.torch_tensors import (
    TENSOR_FUNCTIONS,
    Proxy,
    TracedTensor,
    apply_softmax,
    read_scores,
    read_vector,
)

_LIBRARIES = (torch, nn, functional)
_FUNCTIONS = [
    (getattr(library, name), function)
    for library in (torch, functional)
    for name, function in TENSOR_FUNCTIONS.items()
    if hasattr(library, name)
] + [(function, function) for function in (range, len, enumerate, zip)]
# These instructions keep state, reach other code, or test the type or identity of a proxy.
_REJECTED_INSTRUCTIONS = ("STORE_", "DELETE_", "IMPORT_", "MATCH_", "IS_OP", "CONTAINS_OP")
_HINT = "import the file that torch.onnx.export writes for this module"


class _LibraryProxy(Proxy):
    def __init__(self, library: ModuleType) -> None:
        self.__library = library

    def __getattr__(self, name: str) -> Any:
        return _wrap_value(getattr(self.__library, name), f"{self.__library.__name__}.{name}")


class _ModuleProxy(Proxy):
    def __init__(self, module: nn.Module) -> None:
        reject_hooks(module)  # A module in a list or a global is not a child of the root.
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        module = self.__module
        description = f"{type(module).__name__}.{name}"
        if name in vars(module) or not hasattr(type(module), name):
            if hasattr(inspect.getattr_static(type(module), name, None), "__set__"):
                raise InputError(f"the property `{description}` cannot be imported", hint=_HINT)
            return _wrap_value(getattr(module, name), description)
        if isinstance(value := inspect.getattr_static(module, name), FunctionType):
            return partial(_isolate_function(value), self)
        return _wrap_value(value, description)

    def __call__(self, tensor: object) -> Any:
        for name, layer in list_layers(self.__module):
            if name == "Module":
                tensor = _ModuleProxy(layer).forward(tensor)
            elif name in SOFTMAX_LAYERS:
                tensor = apply_softmax(tensor, layer.dim)
            else:
                source = read_vector(tensor, getattr(layer, "inplace", False))
                tensor = TracedTensor(apply_layers(source, [(name, layer)]))
        return tensor

    def __get_container(self) -> Any:
        if type(self.__module) not in (nn.Sequential, nn.ModuleList):
            raise InputError(f"the items of a `{type(self.__module).__name__}` cannot be imported")
        return self.__module

    def __len__(self) -> int:
        return len(self.__get_container())

    def __iter__(self) -> Iterator[_ModuleProxy]:
        return map(_ModuleProxy, self.__get_container())

    def __getitem__(self, index: int | slice) -> _ModuleProxy:
        return _ModuleProxy(self.__get_container()[index])


def _wrap_value(value: Any, name: str) -> Any:
    """What traced code receives for `value`. It is immutable."""
    if type(value) in (NoneType, bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return _SequenceProxy(value, name)
    if isinstance(value, nn.Module):
        return _ModuleProxy(value)
    if isinstance(value, torch.Tensor):
        if value.shape[:-1] not in ((), (1,)):
            raise InputError(f"`{name}` should be one row, and has the shape {tuple(value.shape)}")
        return TracedTensor(read_parameter(value))
    if any(value is library for library in _LIBRARIES):
        return _LibraryProxy(value)
    for original, replacement in _FUNCTIONS:
        if value is original:
            return _FunctionProxy(replacement)
    raise InputError(f"`{name}` cannot be imported", hint=_HINT)


class _FunctionProxy(Proxy):
    def __init__(self, function: Any) -> None:
        self.__function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__function(*arguments, **keywords)


class _SequenceProxy(Proxy):
    """Unlike a tuple, it has no `+=`, which would change the original list."""

    def __init__(self, items: list[Any] | tuple[Any, ...], name: str) -> None:
        self.__items, self.__name = items, name

    def __len__(self) -> int:
        return len(self.__items)

    def __getitem__(self, index: int | slice) -> Any:
        return _wrap_value(self.__items[index], self.__name)


def _find_unsupported_construct(code: CodeType) -> str | None:
    if code.co_freevars or any(isinstance(item, CodeType) for item in code.co_consts):
        return "a decorator, a closure, `super()` or a nested function"
    if code.co_exceptiontable:
        return "`try`, `with`, `yield` or a comprehension"
    for instruction in dis.get_instructions(code):
        if (
            instruction.opname.startswith(_REJECTED_INSTRUCTIONS)
            and "FAST" not in instruction.opname
        ):
            return f"the instruction {instruction.opname} in line {instruction.line_number}"
    return next((f"`{name}`" for name in code.co_names if "__" in name), None)


def _isolate_function(function: FunctionType) -> FunctionType:
    """A copy of `function` whose globals, built-ins and defaults are all from `_wrap_value`."""
    code = function.__code__
    if construct := _find_unsupported_construct(code):
        message = f"`{function.__qualname__}` uses {construct}, which cannot be imported"
        raise InputError(message, hint=_HINT)
    variables = vars(builtins) | function.__globals__
    names = [item.argval for item in dis.get_instructions(code) if item.opname == "LOAD_GLOBAL"]
    return FunctionType(
        code,
        {name: _wrap_value(variables[name], name) for name in names} | {"__builtins__": {}},
        argdefs=tuple(_wrap_value(value, "a default") for value in function.__defaults__ or ()),
        kwdefaults={
            name: _wrap_value(value, name)
            for name, value in (function.__kwdefaults__ or {}).items()
        },
    )


def trace_module(module: nn.Module, source: Vector) -> tuple[Vector, bool]:
    """The output of `module` for `source`, and whether a final softmax is omitted from it."""
    try:
        return read_scores(_ModuleProxy(module)(TracedTensor(source)))
    except InputError:
        raise
    except Exception as error:  # A user's `forward` may raise any type.
        message = f"the module cannot be traced: {type(error).__name__}: {error}"
        raise InputError(message, hint=_HINT) from None
