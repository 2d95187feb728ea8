"""A compiled graph: the tables that `c/runtime.c` walks, and the call into it."""

from __future__ import annotations

import collections
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad.backends.fusion import fuse_loops, lower
from plugrad.backends.fusion.tasks import Program
from plugrad.backends.fusion.views import Buffer, Shape
from plugrad.backends.numpy import recycling
from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.kernel import Argument, Kernel, stored_dtype
from plugrad.backends.numpy.compiler.memory import ALIGNMENT, Place, plan_memory
from plugrad.backends.numpy.compiler.schedule import CYCLES_TO_SHARE, Schedule, schedule
from plugrad.backends.numpy.compiler.verify import verify_schedule
from plugrad.extend import Graph

MAX_THREADS = 256  # mirrors c/runtime.c
_NOT_CONTIGUOUS = 1
_CONTIGUOUS, _ALIGNED = 0x1, 0x100  # NumPy's flags

_idle_arenas: list[np.ndarray] = []  # shared by all programs: one for each call in progress


def thread_count() -> int:
    """`PLUGRAD_NUM_THREADS`, or else the number of cores that this process may use."""
    setting = os.environ.get("PLUGRAD_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"PLUGRAD_NUM_THREADS must be a positive integer, not {setting!r}")
    return min(int(setting or libraries.core_count()), MAX_THREADS)


def _after(name: str, result: Any) -> Any:
    if name in os.environ.get("PLUGRAD_DEBUG", "").split(","):
        print(f"--- {name}\n{result}", file=sys.stderr)
    return result


class Executable:
    """Call it with arrays for the graph's inputs.

    With `strides`, it is a piece of eager mode that reads views of that layout in place. Without,
    it is a whole step: it copies inputs that are not contiguous, and reuses its own old results.
    """

    def __init__(self, graph: Graph, strides: Sequence[Shape] | None = None) -> None:
        program = _after(
            "fuse", fuse_loops(_after("lower", lower(_after("graph", graph), strides)))
        )
        plan: Schedule = _after("schedule", schedule(program, thread_count()))
        if os.environ.get("PLUGRAD_VERIFY") == "1":
            verify_schedule(plan)
        kernels = [k for phase in plan.phases for s in phase for k in (*s.setup, *s.kernels)]
        _after(
            "source", libraries.source_of(list(dict.fromkeys(k.body for k in kernels if k.body)))
        )
        addresses, self._libraries = libraries.build(kernels)

        constants = {
            a.buffer: None for k in kernels for a in k.arguments if a.buffer.role == "constant"
        }
        self._constants = [buffer.contents for buffer in constants]
        self._outputs = [(recycling.allocator(s), s.shape, s.dtype) for s in graph.output_specs]
        self._is_whole_step = strides is None
        self._recent: collections.deque[list[np.ndarray]] = collections.deque(maxlen=2)
        layout = plan_memory(plan)
        self._arena_size = layout.size + ALIGNMENT
        self._tables = _Tables(program, list(constants), layout.places, addresses).of(
            plan, self._is_whole_step
        )
        self._address = self._tables[0].ctypes.data
        self._run = libraries.runtime().pg_run

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        outputs = self._fresh_outputs()
        arena = _take_arena(self._arena_size)
        try:
            rest = (*outputs, *self._constants, arena)
            if self._run(self._address, (*inputs, *rest)) == _NOT_CONTIGUOUS:
                dense = [np.require(array, requirements=["C", "A", "E"]) for array in inputs]
                if not self._is_whole_step or self._run(self._address, (*dense, *rest)):
                    raise RuntimeError(
                        "plugrad's C runtime does not know this NumPy's array layout"
                    )
        finally:
            _idle_arenas.append(arena)
        if self._is_whole_step:
            self._recent.append(outputs)
        return outputs.copy()

    def _fresh_outputs(self) -> list[np.ndarray]:
        """A training step's state alternates between two sets of arrays."""
        if not self._is_whole_step:
            return [allocate(shape, dtype) for allocate, shape, dtype in self._outputs]
        try:
            arrays = self._recent.popleft() if len(self._recent) == 2 else []
        except IndexError:  # other threads got there first
            arrays = []
        if not arrays:
            return [np.empty(shape, dtype) for _, shape, dtype in self._outputs]
        counts = recycling.references(arrays)
        if max(counts) > recycling.UNSHARED:
            for index, count in enumerate(counts):
                if count > recycling.UNSHARED:
                    arrays[index] = np.empty(*self._outputs[index][1:])
        return arrays


def _take_arena(size: int) -> np.ndarray:
    try:
        arena = _idle_arenas.pop()
    except IndexError:
        return np.empty(size, np.uint8)
    return arena if arena.size >= size else np.empty(size, np.uint8)


class _Tables:
    """Lays a schedule out as the structs of `c/runtime.c`, every field of which is 64 bits."""

    def __init__(
        self,
        program: Program,
        constants: Sequence[Buffer],
        places: dict[Buffer, Place],
        addresses: dict[Kernel, int],
    ) -> None:
        arrays = [*program.inputs, *program.outputs, *constants]
        self._slots = {buffer: slot for slot, buffer in enumerate(arrays)}
        self._places, self._addresses = places, addresses
        self._steps: list[tuple[int, ...]] = []
        self._arguments: list[tuple[int, ...]] = []
        self._params: list[int] = []

    def of(self, plan: Schedule, is_dense: bool) -> list[np.ndarray]:
        """The `Program` struct, then the arrays that it points to."""
        phases: list[tuple[int, ...]] = []
        stages: list[tuple[int, ...]] = []
        for phase in plan.phases:
            is_shared = any(s.threads > 1 and s.cost >= CYCLES_TO_SHARE for s in phase)
            phases.append((len(stages), len(stages) + len(phase), is_shared))
            for stage in phase:
                first = len(self._steps)
                for kernel in stage.setup:
                    self._add_step(kernel, 1)
                for kernel in stage.kernels:
                    self._add_step(kernel, stage.units)
                bounds = first, first + len(stage.setup), len(self._steps)
                stages.append((*bounds, stage.units, stage.chunk, stage.threads))
        rows = phases, stages, self._steps, self._arguments, self._params
        tables = [np.array(table, np.int64) for table in rows]
        python = id(np.ndarray), object.__basicsize__, tuple.__basicsize__
        header = [
            *(t.ctypes.data for t in tables),
            len(phases),
            plan.threads,
            len(self._slots) + 1,
            *python,
            _ALIGNED | _CONTIGUOUS * is_dense,
        ]
        return [np.array(header, np.int64), *tables]

    def _add_step(self, kernel: Kernel, units: int) -> None:
        arguments = len(self._arguments), len(kernel.arguments)
        self._steps.append(
            (self._addresses[kernel], kernel.extent // units, *arguments, len(self._params))
        )
        self._arguments += map(self._locate, kernel.arguments)
        self._params += kernel.params

    def _locate(self, argument: Argument) -> tuple[int, ...]:
        buffer, itemsize = argument.buffer, stored_dtype(argument.buffer).itemsize
        place = self._places.get(buffer, Place(0))
        return (
            self._slots.get(buffer, len(self._slots)),  # the arena comes last
            place.offset + argument.offset * itemsize,
            place.per_thread + argument.thread_stride * itemsize,
            place.per_unit,
        )
