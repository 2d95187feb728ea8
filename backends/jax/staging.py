"""Handing a graph to XLA so that a maximum still equals one of its operand's elements.

XLA recomputes a cheap value in each loop that reads it, and may round it differently each time,
with a fused multiply-add in one loop and none in the next. The derivative of `max` looks for the
elements that equal the result, and would find none. A barrier has the operand computed once.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from plugrad.backends.jax.layouts import channels_last, matrices_in_place
from plugrad.extend import Graph, GraphBuilder, get_op, straight_line, to_kernels

Result = TypeVar("Result")

_EXTREMA = {"max", "min", "max_pool"}
# On a CPU, JAX 0.10 otherwise drops the barriers before it fuses.
_KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def traceable(graph: Graph) -> Callable[..., Sequence[Any]]:
    """The graph as a function of JAX arrays, to be called under `jit`."""
    graph = to_kernels(graph)
    readers = collections.Counter(var for equation in graph.equations for var in equation.inputs)
    readers.update(graph.outputs)
    searched = {equation.inputs[0] for equation in graph.equations if equation.op.name in _EXTREMA}
    builder = GraphBuilder(graph)
    for equation in graph.equations:
        builder.keep(equation)
        for var in equation.outputs:
            if var in searched and readers[var] > 1 and var.spec.kind == "f":
                builder.rename([var], [builder.apply(get_op("barrier"), var)])
    return straight_line(channels_last(matrices_in_place(builder.finish())))


def jit(function: Callable[..., Any], device: Any, **options: Any) -> Callable[..., Any]:
    """`jax.jit` for one device. Call it `under_own_settings`."""

    def lenient(*arrays: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arrays)

    return jax.jit(
        lenient,
        out_shardings=jax.sharding.make_single_device_sharding(device),
        compiler_options=_KEEP_BARRIERS if device.platform == "cpu" else None,
        **options,
    )


def under_own_settings(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function` with 64-bit types, and outside any `jax.jit` of the user's that is tracing."""

    def run(*arguments: Any) -> Result:
        with jax.enable_x64(True), jax.core.eval_context():
            return function(*arguments)

    return run
