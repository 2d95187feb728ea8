"""Calling a compiled graph: step by step from Python, or as one CUDA graph."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from plugrad._sizes import Substitution, Values
from plugrad.backends.cupy.compiler import cublas
from plugrad.backends.cupy.compiler.lowering import lower
from plugrad.backends.cupy.compiler.schedule import Kernels, Schedule
from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.verify import verify_program
from plugrad.extend import Graph


class Build:
    """A graph, compiled. Make it with its GPU current."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.replays = graph, os.environ.get("PLUGRAD_CUDA_GRAPHS") == "1"
        self.program = program = lower(graph, products_in_arena=self.replays)
        if os.environ.get("PLUGRAD_VERIFY") == "1" and graph.symbols is None:
            verify_program(program)
        self.given = [*program.inputs, *program.outputs]
        self.kernels = Kernels(program, indirect=set(self.given) if self.replays else ())


class Executable:
    """A `build` at these `values` of its free sizes. Make it, and call it, with its GPU current.

    Every call returns new arrays.
    """

    def __init__(self, build: Build, values: Values = ()) -> None:
        symbols, specs, errors = build.graph.symbols, build.graph.output_specs, build.program.errors
        substitution = Substitution(symbols, values) if symbols else None
        if substitution:
            specs, errors = substitution((specs, tuple(errors)))
        schedule = Schedule(build.kernels, substitution)
        self._run = (_Replayed if build.replays else _Stepped)(schedule, build.given)
        self._errors = errors
        self._results = [(spec.shape, spec.dtype) for spec in specs]
        if self._errors:
            self._results.append(((len(self._errors),), np.dtype("bool")))

    def __call__(self, *arrays: Any) -> list[Any]:
        # A kernel sees only the address, not the strides.
        inputs = [cupy.ascontiguousarray(array) for array in arrays]
        outputs = [cupy.empty(shape, dtype) for shape, dtype in self._results]
        self._run([array.data.ptr for array in (*inputs, *outputs)])
        if self._errors and (failed := cupy.asnumpy(outputs.pop())).any():
            error, message = self._errors[failed.argmax()]
            raise error(message)
        return outputs


class _Stepped:
    """Each call borrows an arena from CuPy's pool, which reuses memory in stream order."""

    def __init__(self, schedule: Schedule, given: Sequence[Buffer]) -> None:
        self._schedule, self._given = schedule, given

    def __call__(self, addresses: Sequence[int]) -> None:
        arena = cupy.empty(self._schedule.arena_bytes, np.uint8)
        self._schedule.issue(dict(zip(self._given, addresses, strict=True)), arena.data.ptr)


class _Replayed:
    """A CUDA graph fixes every argument, yet the inputs and outputs move from call to call.

    So kernels look those up in a table, which each call fills before it launches the graph. The
    table and the arena are shared by all calls, which therefore run one after another.
    """

    def __init__(self, schedule: Schedule, given: Sequence[Buffer]) -> None:
        self._schedule = schedule
        self._table = cupy.empty(len(given), np.uint64)
        first, size = self._table.data.ptr, self._table.itemsize
        self._slots = {buffer: first + number * size for number, buffer in enumerate(given)}
        self._arena = cupy.empty(self._schedule.arena_bytes, np.uint8)
        self._workspace = cupy.empty(cublas.WORKSPACE_BYTES * self._schedule.has_products, np.uint8)
        self._graph: Any = None
        self._lock = threading.Lock()
        self._finished = cupy.cuda.Event(disable_timing=True)
        self._finished.record()

    def __call__(self, addresses: Sequence[int]) -> None:
        stream = cupy.cuda.get_current_stream()
        with self._lock:
            stream.wait_event(self._finished)  # the last call may have used another stream
            try:
                self._table.set(np.array(addresses, np.uint64))
                if self._graph is not None:
                    self._graph.launch(stream)
                else:
                    self._issue()  # cuBLAS sets itself up on first use, which cannot be captured
                    self._graph = self._capture()
            finally:
                self._finished.record(stream)

    def _issue(self) -> None:
        self._schedule.issue(self._slots, self._arena.data.ptr, self._workspace.data.ptr)

    def _capture(self) -> Any:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self._issue()
            finally:
                graph = stream.end_capture()
        return graph
