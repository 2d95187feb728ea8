"""A program's kernels, compiled, and the order in which they and its products are issued."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import cupy
import numpy as np

from plugrad._sizes import Substitution
from plugrad.backends.cupy.compiler import cublas, loops, products, rows
from plugrad.backends.cupy.compiler.memory import plan_arena
from plugrad.backends.cupy.compiler.products import Gemm
from plugrad.backends.cupy.compiler.source import OPTIONS, Launch, module_source
from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Loop, MoveRows, Product, Program, Task

BLOCK = 256


class Kernels:
    """Make it with its GPU current. It serves every value of the program's free sizes.

    For each `indirect` buffer, kernels are told where its address is stored instead of the address.
    """

    def __init__(self, program: Program, indirect: Collection[Buffer] = ()) -> None:
        steps = [step for task in program.tasks for step in _steps(task)]
        definitions = [s.definition(indirect) if isinstance(s, Launch) else "" for s in steps]
        distinct = dict.fromkeys(filter(None, definitions))
        names = {definition: f"fused{number}" for number, definition in enumerate(distinct)}
        module = cupy.RawModule(code=module_source(names), options=OPTIONS)
        kernels = {definition: module.get_function(name) for definition, name in names.items()}
        self.steps = list(zip(steps, map(kernels.get, definitions), strict=True))
        self.atoms = [step.atoms if isinstance(step, Launch) else [] for step in steps]
        used = dict.fromkeys(buffer for step in steps for buffer in step.buffers)
        self.constants = {b: cupy.asarray(b.contents) for b in used if b.contents is not None}


class Schedule:
    """`kernels` at particular sizes. Issuing it allocates nothing and never waits."""

    def __init__(self, kernels: Kernels, substitution: Substitution | None) -> None:
        def sized(item: Any) -> Any:
            return item if substitution is None else substitution(item)

        self._constants = kernels.constants
        self._steps: list[tuple[Launch | Gemm, Any, list[np.uint64]]] = []
        for (step, kernel), atoms in zip(kernels.steps, kernels.atoms, strict=True):
            values = [np.uint64(substitution[n] % 2**64) for n in atoms] if substitution else []
            step = (
                step.at(sized)
                if isinstance(step, Gemm)
                else step._replace(threads=sized(step.threads))
            )
            self._steps.append((step, kernel, values))
        self._offsets, self.arena_bytes = plan_arena([x.buffers for x, _ in kernels.steps], sized)
        self.has_products = any(isinstance(step, Gemm) for step, _ in kernels.steps)

    def issue(self, given: Mapping[Buffer, int], arena: int, workspace: int | None = None) -> None:
        """Queue every step on the current stream. `given` locates the inputs and the outputs."""
        addresses = {buffer: arena + offset for buffer, offset in self._offsets.items()}
        addresses.update((buffer, array.data.ptr) for buffer, array in self._constants.items())
        addresses.update(given)
        if self.has_products:
            handle = cublas.use_stream(cupy.cuda.get_current_stream().ptr, workspace)
        for step, kernel, sizes in self._steps:
            if isinstance(step, Gemm):
                cublas.multiply(handle, step, addresses)
            else:
                pointers = [np.uint64(addresses[buffer]) for buffer in step.buffers]
                kernel((math.ceil(step.threads / BLOCK),), (BLOCK,), (*pointers, *sizes))


def _steps(task: Task) -> Iterator[Launch | Gemm]:
    if isinstance(task, Product):
        return products.steps(task)
    if isinstance(task, MoveRows):
        return rows.launches(task)
    assert isinstance(task, Loop)
    return loops.launches(task)
