"""JAX arrays, with every kernel and every graph compiled by XLA."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from plugrad.backends.jax import recycling, staging
from plugrad.backends.jax.kernels import KERNELS, neural
from plugrad.backends.jax.kernels.basic import SELF_COMPILING
from plugrad.extend import Backend, Graph, Plan

_put = staging.under_own_settings(jax.device_put)
_copy = staging.under_own_settings(jax.numpy.array)


class JaxBackend(Backend):
    """JAX's settings are changed only around each call, so the user's own stay."""

    name = "jax"
    version = jax.__version__
    compiler = "XLA"
    kernels = KERNELS

    def __init__(self) -> None:
        try:
            found = jax.local_devices()
        except AssertionError as error:  # JAX passes over a platform that has no device here
            wanted = jax.config.jax_platforms
            raise RuntimeError(f"JAX found no device for JAX_PLATFORMS={wanted}") from error
        self._devices = {
            f"{device.platform}:{index}": device
            for index, device in enumerate(found)
            if device.platform != "cpu"
        }
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            self._devices["cpu"] = jax.local_devices(backend="cpu")[0]

    def devices(self) -> Sequence[str]:
        return list(self._devices)

    def from_numpy(self, array: np.ndarray, device: str) -> jax.Array:
        return _put(array, self._devices[device])

    def to_numpy(self, array: jax.Array) -> np.ndarray:
        return np.asarray(array)

    def adopt(self, array: Any) -> tuple[jax.Array, tuple[int, ...], np.dtype[Any], str] | None:
        if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
            return None
        for name, device in self._devices.items():
            if array.devices() == {device}:
                own = _put(_copy(array, array.dtype), device)  # the user may yet donate theirs
                return own, own.shape, own.dtype, name
        return None

    def kernel_for(self, plan: Plan) -> Callable[..., Any] | None:
        if neural.is_better_decomposed(plan) and not self.offered_kernel(plan):
            return None
        kernel = super().kernel_for(plan)
        if kernel is None or not plan.subgraphs:
            return kernel
        return kernel if all(self._takes(graph, plan) for graph in plan.subgraphs) else None

    def _takes(self, body: Graph, plan: Plan) -> bool:
        """Whether XLA can run all of a body. One that calls the host is looped over in Python."""
        variables = [*body.inputs, *body.outputs]
        return all(var.spec.device is plan.device for var in variables) and all(
            equation.op.forwards is not None
            or (equation.plan.device is plan.device and self.kernel_for(equation.plan) is not None)
            for equation in body.equations
        )

    def compile(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        device = graph.equations[0].plan.device.name
        if device != "cpu" or not recycling.large_outputs(graph):  # a GPU has its own pool
            return super().compile(graph)
        return recycling.compile_recycling(graph, self._devices[device])

    def interpret(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        return self.prepare(staging.traceable(graph), graph.equations[0].plan.device.name)

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        # A kernel with parameters arrives as a `functools.partial`.
        if getattr(function, "func", None) not in SELF_COMPILING:
            function = staging.jit(function, self._devices[device])
        return staging.under_own_settings(function)
