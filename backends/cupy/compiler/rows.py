"""Gathers and scatters as CUDA kernels, with a thread for each element that moves."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plugrad.backends.cupy.compiler import loops
from plugrad.backends.cupy.compiler.source import Launch, index
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Loop, MoveRows, Store


def has_atomic_add(dtype: np.dtype[np.generic]) -> bool:
    return dtype.itemsize >= 4


def launches(task: MoveRows) -> Iterator[Launch]:
    """The kernels that carry out `task`, whose operands are contiguous matrices."""
    out, source, indices = task.out.buffer, task.source.buffer, task.indices.buffer
    width = index(task.out.shape[1])
    chosen = f"p2[t / {width}] * {width} + t % {width}"

    def move(statement: str, *others: Buffer) -> Launch:
        return Launch(
            indices.size * task.out.shape[1], [statement], [out, source, indices, *others], [out]
        )

    if task.op == "gather":
        yield move(f"p0[t] = p1[{chosen}];")
    elif task.op == "scatter":
        # Any of repeated writes may win on a GPU, so first find the last write to each row.
        last = Buffer(np.dtype("uint64"), task.out.shape[0])
        yield from _clear(last)
        yield Launch(indices.size, ["atomicMax(p0 + p1[t], (uint64_t)t);"], [last, indices], [last])
        yield move(f"if (p3[p2[t / {width}]] == t / {width}) p0[{chosen}] = p1[t];", last)
    else:
        # CUDA adds no signed 64-bit integers, but an unsigned sum has the same bits.
        added = "uint64_t" if out.dtype == np.int64 else C_TYPES[out.dtype]
        yield from _clear(out)
        yield move(f"atomicAdd(({added}*)p0 + {chosen}, ({added})p1[t]);")


def _clear(buffer: Buffer) -> Iterator[Launch]:
    shape = (buffer.size,)
    zero = View.constant(np.zeros((), buffer.dtype)).broadcast(shape)
    return loops.launches(Loop(shape, [], [Store(View.of(buffer, shape), zero)]))
