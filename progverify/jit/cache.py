"""Stores machine code between runs, keyed by the import closure of the module that defines it.

This replaces numba's own cache, which notices a change only in a function's own file, loads
damaged object code unchecked, and raises if its directory is not writable.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, ccallback, compiler, serialize, types
from numba.core.runtime import rtsys

from progverify.cache_entries import CacheEntry
from progverify.jit.import_closure import hash_module_closure, hash_source_closure

_TOOLCHAIN = (
    sys.version,
    numba.__version__,
    llvmlite.__version__,
    np.__version__,
    # Variables such as NUMBA_OPT and NUMBA_BOUNDSCHECK change the generated code.
    sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_")),
)
# The global of a generated module that holds the digest of its import closure.
_DIGEST_GLOBAL = "__closure_digest__"
_MAY_COMPILE = ContextVar("may_compile", default=True)


class CacheMissError(Exception):
    """A function had to be compiled inside `forbid_compilation`."""


@contextmanager
def forbid_compilation() -> Iterator[None]:
    """Raise `CacheMissError` instead of compiling, which takes seconds and has no timeout."""
    token = _MAY_COMPILE.set(False)
    try:
        yield
    finally:
        _MAY_COMPILE.reset(token)


def _describe_type(numba_type: Any) -> object:
    """Add a named tuple's field names, which its type's name omits and its layout depends on."""
    if isinstance(numba_type, types.BaseTuple):
        fields = getattr(numba_type, "fields", None)
        owner = getattr(numba_type, "instance_class", None)
        return owner, fields, [_describe_type(member) for member in numba_type]
    return str(numba_type)


class _FunctionCache(caching.NullCache):  # type: ignore[misc]
    """numba's cache interface, with one `CacheEntry` for each signature of `function`."""

    def __init__(self, function: FunctionType, closure_digest: str) -> None:
        if function.__closure__:
            raise TypeError(f"cannot cache {function.__qualname__}: it has free variables")
        line_number = function.__code__.co_firstlineno
        self._key = closure_digest, function.__module__, function.__qualname__, line_number

    def _get_entry(self, signature: Any, codegen: Any) -> CacheEntry:
        argument_types = [
            _describe_type(argument) for argument in getattr(signature, "args", signature)
        ]
        return CacheEntry(
            "compiled", (self._key, argument_types, codegen.magic_tuple(), _TOOLCHAIN)
        )

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        payload = self._get_entry(signature, target_context.codegen()).read_payload()
        if payload is None:
            if not _MAY_COMPILE.get():
                raise CacheMissError(self._key[2])
            return None
        # Machine code needs only the runtime's symbols. `target_context.refresh` would also import
        # all of numba's implementations and scipy.linalg, which takes a third of a second.
        rtsys.initialize(target_context)
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        # Dynamic globals are addresses, which are valid in this process only.
        if not result.library.has_dynamic_globals:
            payload = serialize.dumps(result._reduce())
            self._get_entry(signature, result.codegen).write_payload(payload)


def _create_cfunc_cache(function: FunctionType) -> Any:
    """Create the cache of a `cfunc(cache=True)`. Other programs' functions keep numba's own."""
    closure_digest = function.__globals__.get(_DIGEST_GLOBAL)
    if closure_digest is None:
        return caching.FunctionCache(function)
    return _FunctionCache(function, closure_digest)


# `cfunc` creates its cache and compiles in one call, so the cache cannot be replaced afterwards.
ccallback.FunctionCache = _create_cfunc_cache


def enable_caching(dispatcher: Any) -> Any:
    """Enable caching for `dispatcher`, an `njit` function that is defined in this package."""
    function = dispatcher.py_func
    dispatcher._cache = _FunctionCache(function, hash_module_closure(function.__module__))
    return dispatcher


@lru_cache(maxsize=64)
def load_generated_module(source: str, keep: bool = True) -> ModuleType:
    """Execute `source`, which must contain no user text, as a module. It sees `keep` as `KEEP`."""
    closure_digest = hash_source_closure(source)
    module = ModuleType(f"generated_{closure_digest[:24]}")
    if keep:
        # numba looks a function's module up by name when it loads the function's machine code.
        sys.modules[module.__name__] = module
    vars(module).update({"KEEP": keep, _DIGEST_GLOBAL: closure_digest})
    exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))
    return module
