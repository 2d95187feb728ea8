"""A program's kernels, compiled, and the order in which they and its products are issued."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping

import cupy
import numpy as np

from plugrad.backends.cupy.compiler import cublas, loops, products, rows
from plugrad.backends.cupy.compiler.memory import plan_arena
from plugrad.backends.cupy.compiler.products import Gemm
from plugrad.backends.cupy.compiler.source import OPTIONS, Launch, module_source
from plugrad.backends.fusion.tasks import Loop, MoveRows, Product, Program, Task
from plugrad.backends.fusion.views import Buffer

BLOCK = 256


class Schedule:
    """Make it, and issue it, with its GPU current. Issuing allocates nothing and never waits.

    For each `indirect` buffer, kernels are told where its address is stored instead of the address.
    """

    def __init__(self, program: Program, indirect: Collection[Buffer] = ()) -> None:
        steps = [step for task in program.tasks for step in _steps(task)]
        definitions = [s.definition(indirect) if isinstance(s, Launch) else "" for s in steps]
        distinct = dict.fromkeys(filter(None, definitions))
        names = {definition: f"fused{number}" for number, definition in enumerate(distinct)}
        module = cupy.RawModule(code=module_source(names), options=OPTIONS)
        kernels = {definition: module.get_function(name) for definition, name in names.items()}
        self._steps = list(zip(steps, map(kernels.get, definitions), strict=True))

        used = dict.fromkeys(buffer for step in steps for buffer in step.buffers)
        self._constants = {b: cupy.asarray(b.contents) for b in used if b.contents is not None}
        self._offsets, self.arena_bytes = plan_arena([step.buffers for step in steps])
        self.has_products = any(isinstance(step, Gemm) for step in steps)

    def issue(self, given: Mapping[Buffer, int], arena: int, workspace: int | None = None) -> None:
        """Queue every step on the current stream. `given` locates the inputs and the outputs."""
        addresses = {buffer: arena + offset for buffer, offset in self._offsets.items()}
        addresses.update((buffer, array.data.ptr) for buffer, array in self._constants.items())
        addresses.update(given)
        if self.has_products:
            handle = cublas.use_stream(cupy.cuda.get_current_stream().ptr, workspace)
        for step, kernel in self._steps:
            if isinstance(step, Gemm):
                cublas.multiply(handle, step, addresses)
            else:
                assert kernel is not None
                pointers = tuple([np.uint64(addresses[buffer]) for buffer in step.buffers])
                kernel((math.ceil(step.threads / BLOCK),), (BLOCK,), pointers)


def _steps(task: Task) -> Iterator[Launch | Gemm]:
    if isinstance(task, Product):
        return products.steps(task)
    if isinstance(task, MoveRows):
        return rows.launches(task)
    assert isinstance(task, Loop)
    return loops.launches(task)
