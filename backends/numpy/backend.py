"""The default backend."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.backends.numpy import recycling
from plugrad.backends.numpy.kernels import KERNELS
from plugrad.extend import Backend, Graph, Plan, as_slices

# NumPy keeps its error state in a context variable. Entering a ready-made context silences
# its warnings, as on every other backend, for a tenth of the cost of `np.errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")


_WORTH_COMPILING = 32768  # elements


class NumpyBackend(Backend):
    """Arrays are ndarrays or, for some 0-d results, NumPy scalars."""

    name = "numpy"
    kernels = KERNELS
    version = np.__version__
    unroll_limit = 2000  # steps then fuse with each other, and share their packed weights
    _has_compiler = True

    def from_numpy(self, array: np.ndarray, device: str) -> np.ndarray:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def kernel_for(self, plan: Plan) -> Callable[..., Any] | None:
        kernel = super().kernel_for(plan)
        if isinstance(kernel, np.ufunc) and recycling.allocator(plan.outputs[0]) is not np.empty:
            shape, dtype = plan.outputs[0].shape, plan.outputs[0].dtype
            return lambda *arrays: kernel(*arrays, out=recycling.empty(shape, dtype))
        return kernel

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        quiet = _quiet.copy  # one context cannot be entered twice at once
        return lambda *arrays: quiet().run(function, *arrays)

    @property
    def compiler(self) -> str:
        from plugrad.backends.numpy.compiler import toolchain

        try:
            return f"C ({toolchain.command()[0]})"
        except toolchain.CompilerError as error:
            return f"none: {error}"

    def compiles(self, plan: Plan) -> bool:
        if not self._has_compiler:
            return super().compiles(plan)
        from plugrad.backends.fusion import can_lower

        return can_lower(plan) and plan.op.name not in self.overridden

    def compile(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        return self._native(graph, recycles=True) or super().interpret(graph)

    def interpret(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        """On large float32 arrays, a fused op or a derivative rule is worth compiling too."""
        specs = [spec for e in graph.equations for spec in (*e.plan.inputs, *e.plan.outputs)]
        large = {spec.dtype.name for spec in specs if spec.size >= _WORTH_COMPILING}
        if large - {"bool"} == {"float32"} and all(self.compiles(e.plan) for e in graph.equations):
            return self._native(graph, recycles=False) or super().interpret(graph)
        return super().interpret(graph)

    def _native(self, graph: Graph, recycles: bool) -> Callable[..., Sequence[Any]] | None:
        from plugrad.backends.fusion.lower import VIEW_OPS
        from plugrad.backends.numpy.compiler.executable import Executable
        from plugrad.backends.numpy.compiler.toolchain import CompilerError

        # With one op there is nothing to fuse, and NumPy's kernel needs no compiling.
        if not self._has_compiler or sum(e.op.name not in VIEW_OPS for e in graph.equations) < 2:
            return None
        try:
            return Executable(graph, recycles)
        except CompilerError as error:
            self._has_compiler = False
            warnings.warn(
                f"plugrad runs NumPy's kernels one by one, which is slower: {error}. "
                "Install gcc or clang, or name one in the CC environment variable",
                stacklevel=2,
            )
            return None

    def overwrite(self, plan: Plan, array: Any, *operands: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.base is not None:
            return False
        *indices, update = operands
        array[tuple(indices) or as_slices(plan.params["window"])] = update
        return True
