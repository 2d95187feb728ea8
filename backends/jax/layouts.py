"""Transposes that XLA would copy on a CPU. Each pass adds more, so that they cancel in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from plugrad.extend import Elementwise, Equation, Graph, GraphBuilder, Var, get_op

Item = TypeVar("Item")

_SOURCES = ("convolution", "convolution_input_grad")
_MOVES = ("barrier", "max_pool", "slice", "unslice")


def matrices_in_place(graph: Graph) -> Graph:
    """XLA copies a transposed matrix before it meets a vector. So A.T @ v becomes (v.T @ A).T."""
    builder, transposed = GraphBuilder(graph), set[Var]()

    def flipped(var: Var) -> Var:
        *stack, rows, columns = range(var.spec.ndim)
        return builder.apply(get_op("transpose"), var, axes=(*stack, columns, rows))

    for equation in graph.equations:
        name, shape = equation.op.name, equation.outputs[0].spec.shape if equation.outputs else ()
        if name == "transpose" and equation.params["axes"][-2:-1] == (len(shape) - 1,):
            transposed.update(equation.outputs)
        if name == "matmul" and equation.plan.device == "cpu":
            left, right = equation.inputs
            if (left in transposed and shape[-1] == 1) or (right in transposed and shape[-2] == 1):
                product = builder.apply(equation.op, *map(flipped, builder.resolve([right, left])))
                builder.rename(equation.outputs, [flipped(product)])
                continue
        builder.keep(equation)
    return builder.finish()


def channels_last(graph: Graph) -> Graph:
    """XLA convolves only with channels last. The ops between convolutions then keep that order."""
    builder, images = GraphBuilder(graph), set[Var]()
    for equation in graph.equations:
        name = equation.op.name
        follows = isinstance(equation.op, Elementwise) or name in _MOVES
        if follows and len(equation.outputs) == 1 and not images.isdisjoint(equation.inputs):
            builder.rename(equation.outputs, [_transposed(builder, equation)])
            images.update(equation.outputs)
        else:
            builder.keep(equation)
            images.update(
                equation.outputs if name in _SOURCES and equation.plan.device == "cpu" else ()
            )
    return builder.finish()


def _rotated(per_axis: Sequence[Item]) -> tuple[Item, ...]:
    batch, channels, *space = per_axis
    return batch, *space, channels


def _transposed(builder: GraphBuilder, equation: Equation) -> Var:
    rank, transpose = equation.outputs[0].spec.ndim, get_op("transpose")

    def operand(var: Var) -> Var:
        if var.spec.ndim == 0:
            return var
        shape = (1,) * (rank - var.spec.ndim) + var.spec.shape
        full = builder.apply(get_op("reshape"), var, shape=shape)
        return builder.apply(transpose, full, axes=_rotated(range(rank)))

    params: dict[str, Any] = dict(equation.params)
    params |= {name: _rotated(params[name]) for name in ("shape", "window") if name in params}
    if "windows" in params:
        params["windows"] = tuple(map(_rotated, params["windows"]))
    if equation.op.name == "max_pool":  # its windows lie on the last axes
        params = {name: _rotated((1,) * (rank - len(x)) + x) for name, x in params.items()}
    result = builder.apply(equation.op, *map(operand, builder.resolve(equation.inputs)), **params)
    return builder.apply(transpose, result, axes=(0, rank - 1, *range(1, rank - 1)))
