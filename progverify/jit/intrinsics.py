"""Low-level operations for compiled code: raw pointers and calls by address.

Calls by address let the kernel, the interpreter and each environment be compiled and cached
separately.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from progverify.jit.cache import enable_caching
from progverify.jit.linking import DeferredCompiler, KernelCompiler

SLOTS_POINTER = types.CPointer(types.float64)
CODE_POINTER = types.CPointer(types.int32)
# (slots, phase) -> 0, or 1 after a fault
PLANT_SIGNATURE = types.int64(SLOTS_POINTER, types.int64)
# (slots, code, entry) -> 0, or 1 after a fault
INTERPRETER_SIGNATURE = types.int64(SLOTS_POINTER, CODE_POINTER, types.int64)
# (memory, task) -> the task's result
GRID_SIGNATURE = types.int64(types.CPointer(types.int64), types.int64)


_NJIT_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL_OPTIONS = _NJIT_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": DeferredCompiler}
# Prevents numba from typing an int as a literal, which would compile a function once per value.
to_int64 = cast(Callable[[Any], int], np.int64)
# Booleans that numba does not type as literals, for the same reason.
TRUE, FALSE = cast(tuple[bool, bool], (np.True_, np.False_))


def _create_pointer_cast(element_type: Any) -> Any:
    """Create an intrinsic that reinterprets a pointer as a pointer to `element_type`."""

    @intrinsic
    def cast_pointer(_: Any, pointer: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element_type)(pointer), generate_code

    return cast_pointer


as_float64 = _create_pointer_cast(types.float64)
as_uint64 = _create_pointer_cast(types.uint64)


def _create_address_cast(element_type: Any) -> Any:
    """Create an intrinsic that converts an int64 address to a pointer to `element_type`."""

    @intrinsic
    def cast_address(_: Any, address: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element_type)(types.int64), generate_code

    return cast_address


to_float32_pointer = _create_address_cast(types.float32)
to_float64_pointer = _create_address_cast(types.float64)
to_int32_pointer = _create_address_cast(types.int32)
to_int64_pointer = _create_address_cast(types.int64)


@intrinsic
def select_value(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, without a branch: numba is slow to compile many branches."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*values)

    return a(types.boolean, a, a), generate_code


@intrinsic
def get_pointer(_: Any, array: Any) -> Any:
    """The data pointer of `array`. Indexing it needs no reference counting or wraparound check."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate_code


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`, which returns an int64, with the tuple `arguments`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        argument_values = [
            builder.extract_value(values[1], index) for index in range(len(arguments))
        ]
        function_type = ir.FunctionType(ir.IntType(64), [value.type for value in argument_values])
        return builder.call(
            builder.inttoptr(values[0], function_type.as_pointer()), argument_values
        )

    return types.int64(types.int64, arguments), generate_code


def jit_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `function` that does not allocate, without reference counting or the GIL."""
    return cast(
        Function, enable_caching(njit(pipeline_class=KernelCompiler, **_NJIT_OPTIONS)(function))
    )


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_function`, but much faster to compile, for a function that Python never calls."""
    return cast(Function, njit(**_INTERNAL_OPTIONS)(function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_internal`, but always inlined: for part of a hot loop that has two callers."""
    return cast(Function, njit(forceinline=True, **_INTERNAL_OPTIONS)(function))


def jit_macro[Function: Callable[..., Any]](function: Function) -> Function:
    """Expand a small `function` in its callers before typing, so that it may return a view."""
    return cast(Function, njit(inline="always")(function))
