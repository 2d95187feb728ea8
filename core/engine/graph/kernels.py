"""Finding the function that carries out an op on a backend."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad.engine.errors import BackendError
from plugrad.engine.plugins import registry

if TYPE_CHECKING:
    from plugrad.engine.plan import Plan


def resolve(plan: Plan) -> Callable[..., Any]:
    """The backend's own kernel if it has one, else the decomposition, else the host's."""
    op, device = plan.op, plan.device
    if (index := op.forwards) is not None:
        return lambda *arrays: arrays[index]
    if (kernel := device.backend.kernel_for(plan)) is not None:
        return device.backend.prepare(kernel, device.name)
    if op.kernel is not None:
        return op.kernel(plan)
    if op.host is not None:
        return _on_host(plan, functools.partial(op.host, **plan.params))
    if op.decomposition is not None:
        run = plan.eager_decomposition.interpreted
        return run if op.multiple else lambda *arrays: run(*arrays)[0]
    if op.host_fallback:
        host = registry.get_backend("numpy")
        if (kernel := host.kernel_for(plan)) is not None:
            _warn_once(device.backend.name, op.name)
            return _on_host(plan, host.prepare(kernel, "cpu"))
    raise BackendError(
        f"{op.name}: the {device.backend.name} backend has no kernel for operands "
        f"{list(plan.inputs)}. Move them to another backend with .to()"
    )


def _on_host(plan: Plan, kernel: Callable[..., Any]) -> Callable[..., Any]:
    backend, device = plan.device.backend, plan.device.name

    def run(*arrays: Any) -> Any:
        results = kernel(*map(backend.to_numpy, arrays))
        uploaded = [
            backend.from_numpy(np.array(result, spec.dtype, order="C").reshape(spec.shape), device)
            for result, spec in zip(
                results if plan.op.multiple else [results], plan.outputs, strict=True
            )
        ]
        return uploaded if plan.op.multiple else uploaded[0]

    return run


@functools.cache
def _warn_once(backend: str, op: str) -> None:
    warnings.warn(f"the {backend} backend has no {op} kernel, so it runs on the host", stacklevel=2)
