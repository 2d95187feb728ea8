"""A compiled graph, and the call into it."""

from __future__ import annotations

import copy
import functools
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plugrad.backends.fusion.views import Shape
from plugrad.backends.numpy import pools
from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.blueprint import Blueprint, is_verifying
from plugrad.backends.numpy.compiler.schedule import busy_fraction
from plugrad.extend import Graph, Spec

MAX_THREADS = 256  # mirrors c/pool.h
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


class Executable:
    """Call it with arrays for the inputs of a prepared `graph`, to get arrays of `specs`.

    With `strides`, it is a piece of eager mode that reads views of that layout in place. Without,
    it is a whole step, and copies the inputs that are not contiguous. The inputs
    at the positions `self.overwritten` are the call's to destroy, and may come back as results.
    """

    def __init__(
        self,
        graph: Graph,
        specs: Sequence[Spec],
        strides: Sequence[Shape] | None = None,
        overwritten: Sequence[int] = (),
        replaces: Mapping[int, int] | None = None,
    ) -> None:
        blueprint = Blueprint(graph, thread_count(), strides, overwritten, replaces)
        program, kernels = blueprint.program, blueprint.kernels
        addresses, self._libraries = libraries.build(kernels)
        self._structs = blueprint.tables.in_memory(addresses)
        self._steps = [(kernel.label, kernel.lines) for kernel in blueprint.tables.kernels]
        self._constants, self._errors = blueprint.constants, program.errors
        self._arena_size, self._poisons = blueprint.arena_size, is_verifying()
        self.threads = blueprint.tables.threads
        self.busy_fraction = busy_fraction(blueprint.nodes, self.threads)

        self._is_whole_step = strides is None
        pool = pools.STEPS if self._is_whole_step else pools.EAGER
        self._allocators = [pools.allocator(pool, spec) for spec in specs]
        self.overwritten = [n for n, buffer in enumerate(program.inputs) if buffer.role == "output"]
        places = {buffer: output for output, buffer in enumerate(program.outputs)}
        self._reused = [
            (places[program.inputs[position]], position)
            for position in self.overwritten
            if program.inputs[position] in places
        ]
        for output, _ in self._reused:
            self._allocators[output] = functools.partial(np.empty, 0)
        if self._is_whole_step:
            weakref.finalize(self, _give_memory_back).atexit = False
        repeats = blueprint.regions or any(kernel.label == "scalar loop" for kernel in kernels)
        is_brief = not repeats and sum(kernel.cost for kernel in kernels) < _BRIEF
        flags = _ALIGNED | _CONTIGUOUS * self._is_whole_step
        self._call = np.array([self._structs[0].ctypes.data, flags, is_brief, 0], np.int64)
        self._run = functools.partial(libraries.runtime().pg_call, self._call.ctypes.data)

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        outputs = list(map(operator.call, self._allocators))
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.size < self._arena_size:
            arena = np.empty(self._arena_size, np.uint8)
        if self._poisons:  # as NaN, or as -1
            for array in (arena[: self._arena_size], *outputs):
                array.reshape(-1).view(np.uint8)[:] = 0xFF
        if self.overwritten:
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
        for position in self.overwritten:
            flags = inputs[position].flags
            if not (flags.carray and flags.owndata):
                inputs[position] = np.array(inputs[position], order="C")
        for output, position in self._reused:
            outputs[output] = inputs[position]
        return tuple(inputs)

    def summary(self) -> str:
        """What `explain` says of it."""
        kernels, scratch = len(self._steps), self._arena_size
        busy = f" (by estimate {self.busy_fraction:.0%} busy)" * (self.threads > 1)
        return f"kernels: {kernels}, threads: {self.threads}{busy}, scratch: {scratch:,} bytes"

    def profile(
        self, *inputs: Any
    ) -> tuple[list[np.ndarray], list[tuple[str, Sequence[Any], float]]]:
        """The results of one run, and each kernel's label, lines and seconds on all threads."""
        nanoseconds = np.zeros(len(self._steps), np.int64)
        timed = copy.copy(self)
        timed._call = np.array([*self._call[:-1], nanoseconds.ctypes.data], np.int64)
        timed._run = functools.partial(self._run.func, timed._call.ctypes.data)
        results = timed(*inputs)
        times = zip(self._steps, nanoseconds.tolist(), strict=True)
        return results, [(label, lines, total / 1e9) for (label, lines), total in times]


def _give_memory_back() -> None:
    _idle_arenas.clear()
    pools.STEPS.sweep(forget=True)
