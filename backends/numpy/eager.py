"""Compiled code for eager mode, where it pays: on large float32 arrays.

Matrix products go this way too. BLAS would be as quick, but its threads and ours would spin
against each other for the same cores.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad.extend import Graph, Plan

if TYPE_CHECKING:
    from plugrad.backends.numpy.compiler.executable import Executable

MAX_LAYOUTS = 8
_LARGE = 2**14  # elements
_LARGE_PRODUCT = 2**18  # multiplications: where BLAS starts to use its threads
# One op by itself gains threads, and for these the result rounds as NumPy's does.
_EXACT_OPS = frozenset(["add", "subtract", "multiply", "divide", "negative", "where", "maximum"])
_SLOW_OPS = frozenset(["erf", "log1p", "tanh"])  # NumPy's kernels take several times as long


def pays_for(plans: Sequence[Plan]) -> bool:
    """Whether these ops work on large arrays, all of them float32 or masks."""
    specs = [spec for plan in plans for spec in (*plan.inputs, *plan.outputs)]
    large = [spec for spec in specs if spec.size >= _LARGE]
    for plan in plans:
        if plan.op.name == "matmul" and _multiplications(plan) >= _LARGE_PRODUCT:
            large += plan.outputs
    return {spec.dtype.name for spec in large} - {"bool"} == {"float32"}


def _multiplications(product: Plan) -> int:
    return product.outputs[0].size * product.inputs[0].shape[-1]


def pays_alone(plan: Plan) -> bool:
    """Whether one op by itself is better compiled."""
    name = plan.op.name
    if name == "random_bits":
        return plan.outputs[0].size >= _LARGE
    return (name == "matmul" or name in _EXACT_OPS or name in _SLOW_OPS) and pays_for([plan])


class ByLayout:
    """A graph compiled for each layout of its inputs, since eager results are often views."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._executables: dict[tuple[tuple[int, ...], ...], Executable] = {}

    def __call__(self, *arrays: Any) -> Sequence[np.ndarray]:
        layout = tuple([array.strides for array in arrays])
        executable = self._executables.get(layout)
        if executable is None:
            from plugrad.backends.numpy.compiler.executable import Executable

            if len(self._executables) >= MAX_LAYOUTS:
                self._executables.clear()
            strides = [tuple(step // x.itemsize for step in x.strides) for x in arrays]
            executable = self._executables[layout] = Executable(self._graph, strides)
        return executable(*map(np.asarray, arrays))
