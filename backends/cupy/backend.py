"""CuPy arrays on NVIDIA GPUs, with fused CUDA kernels under `jit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from plugrad._sizes import Resizable, Values, by_case, with_sizes
from plugrad.backends.cupy.compiler.lowering import can_compile
from plugrad.backends.cupy.compiler.runtime import Build, Executable
from plugrad.backends.cupy.kernels import KERNELS
from plugrad.extend import Backend, Graph, Plan


class CupyBackend(Backend):
    """Every call makes its own GPU current and then restores the caller's."""

    name = "cupy"
    kernels = KERNELS
    version = cupy.__version__
    compiler = "CUDA (NVRTC)"
    unroll_limit = 4096  # a loop that stays a loop goes back to Python for every step

    def __init__(self) -> None:
        count = cupy.cuda.runtime.getDeviceCount()  # raises if there is no driver
        self._ordinals = {f"gpu:{ordinal}": ordinal for ordinal in range(count)}

    @property
    def _takes_free_sizes(self) -> bool:
        return type(self) is CupyBackend and not (self.passes or self.overridden)

    def devices(self) -> Sequence[str]:
        return list(self._ordinals)

    def from_numpy(self, array: np.ndarray, device: str) -> cupy.ndarray:
        with cupy.cuda.Device(self._ordinals[device]):
            return cupy.asarray(array)

    def to_numpy(self, array: cupy.ndarray) -> np.ndarray:
        with array.device:
            return cupy.asnumpy(array)

    def adopt(self, array: Any) -> tuple[cupy.ndarray, tuple[int, ...], np.dtype[Any], str] | None:
        if not isinstance(array, cupy.ndarray):
            return None
        with array.device:
            return array.copy(), array.shape, array.dtype, f"gpu:{array.device.id}"

    def to_dlpack(self, array: cupy.ndarray, **options: Any) -> Any:
        with array.device:  # CuPy copies onto the current GPU, and waits for that GPU's stream
            return array.copy().__dlpack__(**options)

    def kernel_for(self, plan: Plan) -> Callable[..., Any] | None:
        kernel = super().kernel_for(plan)
        if kernel is None or plan.op.multiple or plan.op.effect or plan.outputs[0].size:
            return kernel
        (result,) = plan.outputs  # cuBLAS, cuFFT and indexing each refuse some empty arrays
        return lambda *arrays: cupy.empty(result.shape, result.dtype)

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        ordinal = self._ordinals[device]

        def run(*arrays: Any) -> Any:
            with cupy.cuda.Device(ordinal):
                return function(*arrays)

        return run

    def compacted(self, array: cupy.ndarray) -> cupy.ndarray:
        with array.device:
            return array if array.flags.c_contiguous or 0 in array.strides else array.copy()

    def compiles(self, plan: Plan) -> bool:
        return not self.offered_kernel(plan) and can_compile(plan)

    def interpret(self, graph: Graph) -> Any:
        return with_sizes(graph, super().interpret)

    def compile(self, graph: Graph) -> Any:
        return by_case(graph.symbols, lambda sized: self._compile(sized(graph)))

    def _compile(self, graph: Graph) -> Any:
        device = graph.equations[0].plan.device.name
        build = self.prepare(Build, device)(graph)

        def at(values: Values) -> Callable[..., Sequence[Any]]:
            return self.prepare(self.prepare(Executable, device)(build, values), device)

        return Resizable(at) if graph.symbols else at(())
