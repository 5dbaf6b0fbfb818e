"""A numba pipeline for functions that only compiled code calls, which defers their optimization.

numba optimizes each function together with all its callees, and generates machine code for the
result. A kernel whose calls are ten deep is then compiled ten times. With this pipeline a function
is only lowered, and the kernel that Python calls is optimized and compiled once, as a whole.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core import codegen, compiler


class _DeferredLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A library that can be linked into others, but is never added to the execution engine."""

    @property
    def codegen(self) -> Any:
        # numba registers each function's Python environment, which this code never reads.
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class DeferredCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _DeferredLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Make the callees private, so that LLVM can drop their unused arguments and copies.

        numba's preliminary pass is omitted: it prunes reference counts, and kernels have none.
        """
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
