"""Letting XLA write a step's results over arrays that nothing holds any more.

Donating the inputs would save the page faults too, but a step that raises must leave them as they
were.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from plugrad.backends.jax import staging
from plugrad.extend import ArrayPool, Graph, Spec

MIN_BYTES = 2**16

_pool = ArrayPool()


def large_outputs(graph: Graph) -> list[int]:
    """The positions of the results that are worth it."""
    return [index for index, spec in enumerate(graph.output_specs) if spec.nbytes >= MIN_BYTES]


def compile_recycling(graph: Graph, device: Any) -> Callable[..., Sequence[Any]]:
    function = staging.traceable(graph)
    specs = {index: graph.output_specs[index] for index in large_outputs(graph)}
    compiled = staging.jit(
        lambda spare, *arrays: function(*arrays), device, donate_argnums=0, keep_unused=True
    )

    def spare(spec: Spec) -> Any:
        if (idle := _pool.take(spec)) is not None:
            return idle
        return jax.device_put(np.empty(spec.shape, spec.dtype), device, may_alias=False)

    @staging.under_own_settings
    def run(*arrays: Any) -> Sequence[Any]:
        outputs: Sequence[Any] = compiled(list(map(spare, specs.values())), *arrays)
        for index, spec in specs.items():
            _pool.keep(spec, outputs[index])
        return outputs

    weakref.finalize(run, _pool.sweep, forget=True).atexit = False
    return run
