"""A compiled graph: the passes that make it, and the call into it."""

from __future__ import annotations

import copy
import functools
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.backends.fusion import fuse_loops
from plugrad.backends.fusion.listing import listing
from plugrad.backends.fusion.tasks import Program
from plugrad.backends.fusion.verify import verify_program
from plugrad.backends.fusion.views import Shape
from plugrad.backends.numpy import pools
from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.lowering.native import lower
from plugrad.backends.numpy.compiler.memory import ALIGNMENT, plan_memory, steering
from plugrad.backends.numpy.compiler.schedule import Region, describe, nodes_in, schedule, stages_in
from plugrad.backends.numpy.compiler.tables import Tables
from plugrad.backends.numpy.compiler.verify import verify_memory, verify_schedule
from plugrad.extend import Graph, Spec

MAX_THREADS = 256  # mirrors c/runtime.c
_BAD_LAYOUT = -2  # mirrors c/python.c
_CONTIGUOUS, _ALIGNED = 0x1, 0x100  # NumPy's flags
_BRIEF = 20_000  # cycles: too few to let go of Python's lock for

_idle_arenas: list[np.ndarray] = []  # shared by all programs: one for each call in progress


def thread_count() -> int:
    """`PLUGRAD_NUM_THREADS`, or else the number of cores that this process may use."""
    setting = os.environ.get("PLUGRAD_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"PLUGRAD_NUM_THREADS must be a positive integer, not {setting!r}")
    return min(int(setting or libraries.core_count()), MAX_THREADS)


def is_verifying() -> bool:
    return os.environ.get("PLUGRAD_VERIFY") == "1"


def _show(name: str, text: Callable[[], object]) -> None:
    if name in os.environ.get("PLUGRAD_DEBUG", "").split(","):
        print(f"--- {name}\n{text()}", file=sys.stderr)


def _after(name: str, program: Program) -> Program:
    _show(name, lambda: listing(program))
    if is_verifying():
        verify_program(program)
    return program


class Executable:
    """Call it with arrays for the inputs of a prepared `graph`, to get arrays of `specs`.

    With `strides`, it is a piece of eager mode that reads views of that layout in place. Without,
    it is a whole step, and copies the inputs that are not contiguous. The inputs
    at the positions `overwritten` are the call's to destroy, and may come back as results.
    """

    def __init__(
        self,
        graph: Graph,
        specs: Sequence[Spec],
        strides: Sequence[Shape] | None = None,
        overwritten: Sequence[int] = (),
    ) -> None:
        _show("graph", lambda: graph)
        program = _after("fuse", fuse_loops(_after("lower", lower(graph, strides, overwritten))))
        nodes = schedule(program, thread_count())
        layout, stages = plan_memory(nodes), stages_in(nodes)
        kernels = [kernel for stage in stages for kernel in (*stage.setup, *stage.kernels)]
        _show("schedule", lambda: "\n".join(describe(nodes)))
        _show("source", lambda: libraries.source_of([*{k.body: None for k in kernels if k.body}]))
        self._arena_size, self._poisons = layout.size + ALIGNMENT, is_verifying()
        if self._poisons:
            verify_schedule(nodes)
            verify_memory(nodes, layout)
        addresses, self._libraries = libraries.build(kernels)

        regions = [node.task for node in nodes_in(nodes) if isinstance(node, Region)]
        used = [
            *(a.buffer for k in kernels for a in k.arguments),
            *(b for r in regions for b in steering(r)),
        ]
        constants = [buffer for buffer in dict.fromkeys(used) if buffer.role == "constant"]
        self._constants = [buffer.contents for buffer in constants]
        arrays = [*program.inputs, *program.outputs, *constants]
        self._tables = Tables(nodes, arrays, layout.places, addresses)
        self._errors = program.errors
        self.threads = max((stage.threads for stage in stages), default=1)

        self._is_whole_step = strides is None
        pool = pools.STEPS if self._is_whole_step else pools.EAGER
        self._allocators = [pools.allocator(pool, spec) for spec in specs]
        self._overwritten = overwritten
        self._reused = [
            (program.outputs.index(program.inputs[position]), position)
            for position in overwritten
            if program.inputs[position] in program.outputs
        ]
        for output, _ in self._reused:
            self._allocators[output] = functools.partial(np.empty, 0)
        if self._is_whole_step:
            weakref.finalize(self, _give_memory_back).atexit = False
        repeats = regions or any(kernel.label == "scalar loop" for kernel in kernels)
        is_brief = not repeats and sum(kernel.cost for kernel in kernels) < _BRIEF
        flags = _ALIGNED | _CONTIGUOUS * self._is_whole_step
        self._call = np.array([self._tables.address, flags, is_brief, 0], np.int64)
        self._run = functools.partial(libraries.runtime().pg_call, self._call.ctypes.data)

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        outputs = [allocate() for allocate in self._allocators]
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.size < self._arena_size:
            arena = np.empty(self._arena_size, np.uint8)
        if self._poisons:  # as NaN, or as -1
            for array in (arena[: self._arena_size], *outputs):
                array.reshape(-1).view(np.uint8)[:] = 0xFF
        if self._overwritten:
            inputs = self._lend(list(inputs), outputs)
        try:
            rest = (*outputs, *self._constants, arena)
            status = self._run((*inputs, *rest))
            if status == _BAD_LAYOUT and self._is_whole_step:
                dense = [np.require(array, requirements=["C", "A", "E"]) for array in inputs]
                status = self._run((*dense, *rest))
        finally:
            _idle_arenas.append(arena)
        if status == _BAD_LAYOUT:
            raise RuntimeError("plugrad's C runtime does not know this NumPy's array layout")
        if status:
            error, message = self._errors[status - 1]
            raise error(message)
        return outputs

    def _lend(self, inputs: list[Any], outputs: list[np.ndarray]) -> tuple[Any, ...]:
        """Make inputs stand for the outputs that replace them. A view's memory is another's too."""
        for position in self._overwritten:
            inputs[position] = np.require(inputs[position], requirements=["C", "A", "E", "W", "O"])
        for output, position in self._reused:
            outputs[output] = inputs[position]
        return tuple(inputs)

    def summary(self) -> str:
        """What `explain` says of it."""
        kernels, scratch = len(self._tables.kernels), self._arena_size
        return f"kernels: {kernels}, threads: {self.threads}, scratch: {scratch:,} bytes"

    def profile(
        self, *inputs: Any
    ) -> tuple[list[np.ndarray], list[tuple[str, Sequence[Any], float]]]:
        """The results of one run, and each kernel's label, lines and seconds on all threads."""
        kernels = self._tables.kernels
        nanoseconds = np.zeros(len(kernels), np.int64)
        timed = copy.copy(self)
        timed._call = np.array([*self._call[:-1], nanoseconds.ctypes.data], np.int64)
        timed._run = functools.partial(self._run.func, timed._call.ctypes.data)
        results = timed(*inputs)
        return results, [
            (k.label, k.lines, t / 1e9) for k, t in zip(kernels, nanoseconds.tolist(), strict=True)
        ]


def _give_memory_back() -> None:
    _idle_arenas.clear()
    pools.STEPS.sweep(forget=True)
