"""The default backend."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plugrad._sizes import by_case, by_pattern, resized, with_sizes, wrapped
from plugrad.backends.numpy import eager, native, pools
from plugrad.backends.numpy.kernels import KERNELS, fitted
from plugrad.backends.numpy.layouts import by_layout
from plugrad.extend import Backend, Equation, Graph, Plan, Spec, Var, as_slices

# NumPy keeps its error state in a context variable. Entering a ready-made context silences
# its warnings, as on every other backend, for a tenth of the cost of `np.errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")


_WORTH_POOLING = 2**16  # bytes: the C library reuses smaller blocks well enough for single ops


@dataclasses.dataclass(frozen=True)
class _Silent:
    """A kernel that needs no such context."""

    kernel: Callable[..., Any]

    def __call__(self, *arrays: Any) -> Any:
        return self.kernel(*arrays)


def _only_result(run: Callable[..., Sequence[Any]]) -> Callable[..., Any]:
    return lambda *arrays: run(*arrays)[0]


def _pooled(kernel: np.ufunc, result: Spec) -> Callable[..., Any]:
    allocate = pools.allocator(pools.EAGER, result)
    return lambda *arrays: kernel(*arrays, out=allocate())


class NumpyBackend(Backend):
    """Arrays are ndarrays or, for some 0-d results, NumPy scalars."""

    name = "numpy"
    kernels = KERNELS
    version = np.__version__

    def from_numpy(self, array: np.ndarray, device: str) -> np.ndarray:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    @property
    def _takes_free_sizes(self) -> bool:
        return type(self) is NumpyBackend and not (self.passes or self.overridden)

    def kernel_for(self, plan: Plan) -> Callable[..., Any] | None:
        if eager.pays_alone(plan) and self._generates(plan):
            is_shared = plan.symbols is None and self._takes_free_sizes
            run = resized(*by_pattern(plan, self, self._alone)) if is_shared else self._alone(plan)
            return run if plan.op.multiple else wrapped(run, _only_result)
        name = plan.op.name
        kernel = self.offered_kernel(plan) or self.kernels.get(name)
        if isinstance(kernel, np.ufunc) and not plan.params:
            is_large = plan.outputs[0].nbytes >= _WORTH_POOLING
            pooled = functools.partial(_pooled, kernel)
            return with_sizes(plan.outputs[0], pooled) if is_large else kernel
        if kernel is None or not self._is_stock(plan):
            return super().kernel_for(plan)
        made = with_sizes(plan.frozen_params, fitted.maker(plan))
        return wrapped(made, _Silent) if name in fitted.SILENT else made

    def _is_stock(self, plan: Plan) -> bool:
        """Whether neither a subclass nor a plugin has replaced the op's kernel."""
        name = plan.op.name
        return self.kernels.get(name) is KERNELS.get(name) and not self.offered_kernel(plan)

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        if isinstance(function, _Silent):
            return function.kernel
        quiet = _quiet.copy  # one context cannot be entered twice at once
        return lambda *arrays: quiet().run(function, *arrays)

    @property
    def compiler(self) -> str:  # type: ignore[override]
        from plugrad.backends.numpy.compiler import toolchain

        try:
            return f"C ({' '.join(toolchain.compiler())})"
        except toolchain.CompilerError as error:
            return f"none: {str(error).splitlines()[0]}"

    def compiles(self, plan: Plan) -> bool:
        return self._generates(plan) if native.is_available() else super().compiles(plan)

    def why_not_compiled(self, plan: Plan) -> str:
        return native.refusal(self, plan) or super().why_not_compiled(plan)

    def compile(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        if not eager.is_worth_compiling(graph):
            return super().interpret(graph)
        return by_case(graph.symbols, lambda sized: native.compile_graph(self, sized(graph)))

    def compile_in_place(
        self, graph: Graph, candidates: Mapping[int, int]
    ) -> tuple[Callable[..., Sequence[Any]], list[int]] | None:
        return native.compile_in_place(self, graph, candidates)

    def compacted(self, array: Any) -> Any:
        if array.flags.c_contiguous:
            return array
        start, end = np.lib.array_utils.byte_bounds(array)
        return array if array.nbytes > end - start else array.copy(order="C")

    def interpret(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        plans = [equation.plan for equation in graph.equations]
        if (
            eager.pays_for(plans)
            and eager.has_much_to_fuse(graph)
            and all(map(self._generates, plans))
        ):
            return self._eagerly(graph)
        return super().interpret(graph)

    def _alone(self, plan: Plan) -> Any:
        inputs, outputs = tuple(map(Var, plan.inputs)), tuple(map(Var, plan.outputs))
        return self._eagerly(Graph(inputs, [Equation(plan, inputs, outputs)], outputs))

    def _eagerly(self, graph: Graph) -> Any:
        """`graph` compiled when it is first called."""
        return by_layout(graph, functools.partial(native.compile_graph, self))

    def _generates(self, plan: Plan) -> bool:
        return native.refusal(self, plan) is None

    def overwrite(self, plan: Plan, array: Any, *operands: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.base is not None:
            return False
        *indices, update = operands
        array[tuple(indices) or as_slices(plan.params["window"])] = update
        return True

    def overwrite_view(self, array: Any, cut: Callable[[Any], Any], update: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.base is not None:
            return False
        if (part := cut(array)).base is not array:
            return False
        part[...] = update
        return True
