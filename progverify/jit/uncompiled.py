"""Runs kernels as plain Python, so that a proof can be checked without trusting numba or LLVM."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, cast

_PACKAGE_PREFIX = __name__.partition(".")[0] + "."
# For each enclosing `disable_compilation`: the uncompiled copy of each module's globals, by name.
_NAMESPACE_STACK: list[dict[str, dict[str, Any]]] = []
_LOCK = threading.Lock()


@contextmanager
def disable_compilation() -> Iterator[None]:
    """In this context, `select_kernel` returns plain Python functions, on every thread."""
    _NAMESPACE_STACK.append({})
    try:
        yield
    finally:
        _NAMESPACE_STACK.pop()


def select_kernel[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    if not _NAMESPACE_STACK:
        return kernel
    with _LOCK:
        return cast(Kernel, _copy_uncompiled(kernel, _NAMESPACE_STACK[-1]))


def _copy_uncompiled(value: Any, namespaces: dict[str, dict[str, Any]]) -> Any:
    """Replace a compiled function, or those of a module, by Python functions."""
    if isinstance(value, ModuleType):
        is_own_module = value.__name__.startswith(_PACKAGE_PREFIX)
        return SimpleNamespace(**_copy_globals(vars(value), namespaces)) if is_own_module else value
    if isinstance(function := getattr(value, "py_func", None), FunctionType):
        return FunctionType(function.__code__, _copy_globals(function.__globals__, namespaces))
    return value


def _copy_globals(source: dict[str, Any], namespaces: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if source["__name__"] not in namespaces:
        copy = namespaces[source["__name__"]] = {}
        copy.update({name: _copy_uncompiled(value, namespaces) for name, value in source.items()})
    return namespaces[source["__name__"]]
