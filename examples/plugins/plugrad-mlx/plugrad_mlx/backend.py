"""MLX, a lazy library, with `mx.compile` as the compiler. Its own autograd is never used."""

import functools
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

import plugrad as pg
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.extend import Graph, Var, straight_line
from plugrad_mlx import kernels


class MLXBackend(ArrayAPIBackend):
    """Arrays lie in memory that both devices share. The stream decides which one computes."""

    compiler = "mx.compile"

    def __init__(self) -> None:
        gpus = {f"gpu:{i}": mx.Device(mx.gpu, i) for i in range(mx.device_count(mx.gpu))}
        super().__init__("mlx", mx, {**gpus, "cpu": mx.Device(mx.cpu)})
        self.dtypes |= {pg.float16: mx.float16, pg.bfloat16: mx.bfloat16}
        # Only the CPU has float64. Without it, a check there runs what a GPU would run.
        self.dtypes.pop(pg.float64, None)
        self.kernels |= kernels.KERNELS
        by_sorting = self.kernels["scatter_add"]

        def scatter_add(indices: mx.array, updates: mx.array, size: int) -> mx.array:
            # A GPU scatters no 64-bit type. Adding in order drifts, and `by_sorting` adds in pairs.
            if not mx.issubdtype(updates.dtype, mx.floating) or indices.size > 2048:
                return by_sorting(indices, updates, size=size)
            return mx.zeros((size, *updates.shape[1:]), updates.dtype).at[indices].add(updates)

        self.kernels["scatter_add"] = scatter_add

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        def run(*arrays: mx.array) -> Any:
            with mx.stream(self.placements[device]):
                results = function(*arrays)
            mx.eval(results)  # or a loop that never reads a value would pile up work for ever
            return results

        return run

    def compile(self, graph: Graph) -> Callable[..., Any]:
        # MLX would print each constant into its source: a kernel for every value, and 0 for -0.0.
        device = graph.equations[0].plan.device.name
        lifted = {v: Var(v.spec) for e in graph.equations for v in e.inputs if v.constant}
        equations = [
            e._replace(inputs=tuple(lifted.get(v, v) for v in e.inputs)) for e in graph.equations
        ]
        whole = Graph([*lifted.values(), *graph.inputs], equations, graph.outputs)
        constants = [self.from_numpy(var.to_numpy(), device) for var in lifted]
        return self.prepare(functools.partial(mx.compile(straight_line(whole)), *constants), device)

    # NumPy and MLX do not know each other's bfloat16, so it crosses as float32.

    def from_numpy(self, array: np.ndarray, device: str) -> mx.array:
        if array.dtype == pg.bfloat16:
            return mx.array(array.astype(np.float32), mx.bfloat16)
        return mx.array(array)

    def to_numpy(self, array: mx.array) -> np.ndarray:
        if array.dtype == mx.bfloat16:
            return np.asarray(array.astype(mx.float32)).astype(pg.bfloat16)
        return np.asarray(array)
