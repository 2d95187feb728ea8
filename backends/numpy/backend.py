"""The default backend."""

from __future__ import annotations

import contextvars
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.backends.numpy import eager, recycling
from plugrad.backends.numpy.kernels import KERNELS
from plugrad.extend import Backend, Equation, Graph, Plan, Var, as_slices

# NumPy keeps its error state in a context variable. Entering a ready-made context silences
# its warnings, as on every other backend, for a tenth of the cost of `np.errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")


@functools.cache
def _has_compiler() -> bool:
    from plugrad.backends.numpy.compiler import toolchain

    try:
        toolchain.load("int works;")
    except toolchain.CompilerError as error:
        warnings.warn(
            f"plugrad runs NumPy's kernels one by one, which is slower: {error}. "
            "Install gcc or clang, or name one in the CC environment variable",
            stacklevel=2,
        )
        return False
    return True


def _has_much_to_fuse(graph: Graph) -> bool:
    """For a single op, NumPy's kernel is as good and needs no compiling."""
    from plugrad.backends.fusion.lower import VIEW_OPS

    return sum(equation.op.name not in VIEW_OPS for equation in graph.equations) > 1


class NumpyBackend(Backend):
    """Arrays are ndarrays or, for some 0-d results, NumPy scalars."""

    name = "numpy"
    kernels = KERNELS
    version = np.__version__
    unroll_limit = 2000  # steps then fuse with each other, and share their packed weights

    def from_numpy(self, array: np.ndarray, device: str) -> np.ndarray:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def kernel_for(self, plan: Plan) -> Callable[..., Any] | None:
        kernel = super().kernel_for(plan)
        if kernel is not None and eager.pays_alone(plan) and self._generates(plan):
            inputs, outputs = tuple(map(Var, plan.inputs)), tuple(map(Var, plan.outputs))
            run = eager.ByLayout(Graph(inputs, [Equation(plan, inputs, outputs)], outputs))
            return lambda *arrays: run(*arrays)[0]
        if isinstance(kernel, np.ufunc) and recycling.allocator(plan.outputs[0]) is not np.empty:
            shape, dtype = plan.outputs[0].shape, plan.outputs[0].dtype
            return lambda *arrays: kernel(*arrays, out=recycling.empty(shape, dtype))
        return kernel

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        quiet = _quiet.copy  # one context cannot be entered twice at once
        return lambda *arrays: quiet().run(function, *arrays)

    @property
    def compiler(self) -> str:  # type: ignore[override]
        from plugrad.backends.numpy.compiler import toolchain

        try:
            return f"C ({toolchain.command()[0]})"
        except toolchain.CompilerError as error:
            return f"none: {error}"

    def compiles(self, plan: Plan) -> bool:
        return self._generates(plan) if _has_compiler() else super().compiles(plan)

    def compile(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        if not (_has_compiler() and _has_much_to_fuse(graph)):
            return super().interpret(graph)
        from plugrad.backends.numpy.compiler.executable import Executable

        return Executable(graph)

    def interpret(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        plans = [equation.plan for equation in graph.equations]
        if eager.pays_for(plans) and _has_much_to_fuse(graph) and all(map(self._generates, plans)):
            return eager.ByLayout(graph)
        return super().interpret(graph)

    def _generates(self, plan: Plan) -> bool:
        from plugrad.backends.fusion import can_lower

        return can_lower(plan) and plan.op.name not in self.overridden and _has_compiler()

    def overwrite(self, plan: Plan, array: Any, *operands: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.base is not None:
            return False
        *indices, update = operands
        array[tuple(indices) or as_slices(plan.params["window"])] = update
        return True
