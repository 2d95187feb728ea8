"""Running a lowered program: loops as generated kernels, products by cuBLAS."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import cupy

from plugrad.backends.cupy.compiler.source import OPTIONS, Launch, launches, module_source
from plugrad.backends.cupy.kernels import indexing
from plugrad.backends.fusion.tasks import Loop, MoveRows, Product, Program
from plugrad.backends.fusion.views import Buffer, Shape, View

BLOCK = 256

Memory: TypeAlias = dict[Buffer, Any]
"""A contiguous CuPy array, of any shape, for each buffer that is alive."""
Step: TypeAlias = Launch | Product | MoveRows


class Executable:
    """Make it, and call it, with its GPU current. Calls share nothing but constants."""

    def __init__(self, program: Program, output_shapes: Sequence[Shape]) -> None:
        self._inputs = program.inputs
        self._outputs = list(zip(program.outputs, output_shapes, strict=True))
        steps: list[Step] = []
        for task in program.tasks:
            assert isinstance(task, Loop | Product | MoveRows)
            steps += launches(task) if isinstance(task, Loop) else [task]
        definitions = dict.fromkeys(step.definition for step in steps if isinstance(step, Launch))
        names = {definition: f"fused{number}" for number, definition in enumerate(definitions)}
        module = cupy.RawModule(code=module_source(names), options=OPTIONS)
        kernels = {definition: module.get_function(name) for definition, name in names.items()}

        last_use = {buffer: index for index, step in enumerate(steps) for buffer in _buffers(step)}
        self._constants = {b: cupy.asarray(b.contents) for b in last_use if b.contents is not None}
        self._steps: list[tuple[Callable[[Memory], None], list[Buffer]]] = []
        for index, step in enumerate(steps):
            if isinstance(step, Launch):
                run = functools.partial(_launch, kernels[step.definition], step)
            elif isinstance(step, Product):
                run = functools.partial(_multiply, step)
            else:
                run = functools.partial(_move_rows, step)
            dead = [b for b in _buffers(step) if b.role == "temporary" and last_use[b] == index]
            self._steps.append((run, dead))

    def __call__(self, *arrays: Any) -> list[Any]:
        memory = dict(self._constants)
        # A raw kernel sees only the pointer, not the strides.
        memory.update(zip(self._inputs, map(cupy.ascontiguousarray, arrays), strict=True))
        for run, dead in self._steps:
            run(memory)
            for buffer in dead:  # CuPy's pool reuses memory in stream order, so this is safe
                del memory[buffer]
        return [memory[buffer].reshape(shape) for buffer, shape in self._outputs]


def _buffers(step: Step) -> Sequence[Buffer]:
    if isinstance(step, Launch):
        return step.buffers
    return list(dict.fromkeys(view.buffer for view in (*step.reads(), *step.writes())))


def _launch(kernel: Callable[..., None], launch: Launch, memory: Memory) -> None:
    for buffer in launch.buffers:
        if buffer not in memory:
            memory[buffer] = cupy.empty(buffer.size, buffer.dtype)
    arguments = tuple([memory[buffer] for buffer in launch.buffers])
    kernel((math.ceil(launch.threads / BLOCK),), (BLOCK,), arguments)


def _as_array(view: View, memory: Memory) -> Any:
    if view.is_whole:
        return memory[view.buffer].reshape(view.shape)
    # Start from the lowest address and flip afterwards, so that CuPy sees only forward strides.
    axes = list(zip(view.shape, view.strides, strict=True))
    lowest = view.offset + sum((n - 1) * stride for n, stride in axes if stride < 0)
    forward = cupy.lib.stride_tricks.as_strided(
        memory[view.buffer].reshape(-1)[lowest:],
        view.shape,
        [abs(stride) * view.buffer.dtype.itemsize for stride in view.strides],
    )
    return forward[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in view.strides)]


def _multiply(task: Product, memory: Memory) -> None:
    out = task.out
    result = cupy.matmul(_as_array(task.left, memory), _as_array(task.right, memory))
    axes = range(len(out.shape))
    if summed := tuple(axis for axis in axes if out.shape[axis] > 1 and out.strides[axis] == 0):
        result = cupy.sum(result, summed, keepdims=True)
    layout = sorted(axes, key=lambda axis: -out.strides[axis])
    memory[out.buffer] = cupy.ascontiguousarray(result.transpose(layout))


def _move_rows(task: MoveRows, memory: Memory) -> None:
    source, indices = _as_array(task.source, memory), _as_array(task.indices, memory)
    if task.op == "gather":
        result = indexing.gather(source, indices)
    elif task.op == "scatter":
        result = indexing.scatter(_as_array(task.out, memory), indices, source)
    else:
        result = indexing.scatter_add(indices, source, task.out.shape[0])
    memory[task.out.buffer] = cupy.ascontiguousarray(result)
