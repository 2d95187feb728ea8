"""A `Call` as a kernel, with the parameters that `c/stack.h` reads."""

from __future__ import annotations

import math

from plugrad.backends.fusion.tasks import Call
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    builtin,
    is_aligned,
    is_balanced,
    private,
)


def call_kernel(task: Call, threads: int) -> Kernel:
    views, rank = [*task.outputs, *task.inputs], task.rank
    lengths = (*views[0].shape[:rank], task.pieces)
    stacks = [
        view._replace(
            shape=(*lengths, *view.shape[rank:]),
            strides=(*view.strides[:rank], 0, *view.strides[rank:]),
        )
        for view in views
    ]

    def merit(axes: int) -> tuple[bool, int, int]:
        aligned = sum(is_aligned(view, axes) for view in stacks)
        return is_balanced(math.prod(lengths[:axes]), threads) or axes > rank, aligned, axes

    outer = max(range(1, rank + 2), key=merit)  # so many axes make the kernel's range
    arguments = [
        Argument(view.buffer, view.offset, is_aligned(view, outer), number < len(task.outputs))
        for number, view in enumerate(stacks)
    ]
    dtype = task.inputs[0].buffer.dtype
    strides = [tuple(n * view.buffer.dtype.itemsize for n in view.strides) for view in stacks]
    if task.scratch:
        arguments.append(private(dtype, task.scratch))
        strides.append((0,) * len(lengths))
    params = [
        *(number for view in views for number in (*view.shape[rank:], *view.strides[rank:])),
        *task.numbers,
        *(math.prod(lengths[outer:]), len(lengths)),
        *(number for axis in zip(lengths, *strides, strict=False) for number in axis),
    ]
    code = builtin(f"{task.name}.c", "pg_each", dtype, *task.macros)
    extent = math.prod(lengths[:outer])
    return Kernel(extent, arguments, task.cycles, builtin=code, params=params, label=task.name)
