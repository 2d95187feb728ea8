"""Letting XLA write a step's results over the results of the step before last.

New memory costs a page fault for every 4 KiB. Donating the inputs would avoid that too, but a
step that raises must leave them as they were.
"""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from plugrad.backends.jax import staging
from plugrad.extend import Graph

MIN_BYTES = 64 * 1024


def _references(arrays: Sequence[Any]) -> list[int]:
    return list(map(sys.getrefcount, arrays))


(_UNSHARED,) = _references([object()])


def large_outputs(graph: Graph) -> list[int]:
    """The positions of the results that are worth it."""
    specs = enumerate(graph.output_specs)
    return [index for index, spec in specs if spec.size * spec.dtype.itemsize >= MIN_BYTES]


def compile_recycling(graph: Graph, device: Any) -> Callable[..., Sequence[Any]]:
    function, large = staging.traceable(graph), large_outputs(graph)
    specs = [graph.output_specs[index] for index in large]
    compiled = staging.jit(
        lambda spare, *arrays: function(*arrays), device, donate_argnums=0, keep_unused=True
    )
    recent: collections.deque[list[Any]] = collections.deque(maxlen=2)

    def spare_arrays() -> list[Any]:
        try:
            old = recent.popleft() if len(recent) == 2 else []
        except IndexError:  # other threads got there first
            old = []
        counts = _references(old)
        return [
            old[index]
            if old and counts[index] == _UNSHARED
            else jax.device_put(np.empty(spec.shape, spec.dtype), device, may_alias=False)
            for index, spec in enumerate(specs)
        ]

    def run(*arrays: Any) -> Sequence[Any]:
        with jax.enable_x64(True):
            outputs: Sequence[Any] = compiled(spare_arrays(), *arrays)
        recent.append([outputs[index] for index in large])
        return outputs

    return run
