"""A compiled graph, and the call into it."""

from __future__ import annotations

import copy
import ctypes
import functools
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plugrad._internal import Derived, thread_limit
from plugrad._sizes import Substitution, Values
from plugrad.backends.fusion.strided import Shape
from plugrad.backends.numpy import pools
from plugrad.backends.numpy.compiler import libraries, scipy_functions
from plugrad.backends.numpy.compiler.ahead import Ahead
from plugrad.backends.numpy.compiler.blueprint import Blueprint, is_verifying
from plugrad.backends.numpy.compiler.formulas import Template
from plugrad.backends.numpy.compiler.schedule import shares_lapack
from plugrad.backends.numpy.compiler.shared import BAD_LAYOUT, MAX_THREADS
from plugrad.extend import Graph, Spec

_CONTIGUOUS, _ALIGNED = 0x1, 0x100  # NumPy's flags
_BRIEF = 20_000  # cycles: too few to let go of Python's lock for

_idle_arenas: list[np.ndarray] = []  # shared by all programs: one for each call in progress


def thread_count() -> int:
    """`PLUGRAD_NUM_THREADS`, or else the number of cores that this process may use."""
    setting = os.environ.get("PLUGRAD_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"PLUGRAD_NUM_THREADS must be a positive integer, not {setting!r}")
    return int(min(int(setting or libraries.core_count()), MAX_THREADS, thread_limit.get()))


class Build:
    """A prepared `graph` as machine code, for results of `specs`. `Executable` runs it.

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
        blueprint = Blueprint(
            graph, thread_count(), strides, overwritten, replaces, strides is None
        )
        program, kernels, self.symbols = blueprint.program, blueprint.kernels, blueprint.symbols
        preparing = [kernel for section in blueprint.ahead.values() for kernel in section.kernels]
        addresses, self._libraries = libraries.build([*kernels, *preparing])
        self.prepared: list[tuple[int, Derived]] = []
        for position, section in blueprint.ahead.items():
            ahead, holder = Ahead(section, addresses), graph.inputs[position].holder
            assert holder is not None
            self.prepared.append((position, Derived(holder, ahead.recipe, ahead)))
        words = [*blueprint.tables.image(addresses), blueprint.arena_size]
        self.template, self.arena_word = Template(words, self.symbols), len(words) - 1
        self.steps = [(kernel.label, kernel.lines) for kernel in blueprint.tables.kernels]
        self.constants, self.errors = blueprint.constants, program.errors
        self.poisons, self.threads = is_verifying(), blueprint.tables.threads
        self.verify_at = blueprint.verify_at if self.poisons and self.symbols else None
        self.shares_lapack = shares_lapack(blueprint.nodes)
        self.is_whole_step = strides is None
        self.pool = pools.STEPS if self.is_whole_step else pools.EAGER
        self.overwritten = [n for n, buffer in enumerate(program.inputs) if buffer.role == "output"]
        places = {buffer: output for output, buffer in enumerate(program.outputs)}
        self.reused = {
            places[program.inputs[position]]: position
            for position in self.overwritten
            if program.inputs[position] in places
        }
        new = {n: spec for n, spec in enumerate(specs) if n not in self.reused}
        self.free_specs = {n: spec for n, spec in new.items() if spec.symbols}
        self.allocators = [
            pools.allocator(self.pool, spec) if n in new and not spec.symbols else _nothing
            for n, spec in enumerate(specs)
        ]
        if self.is_whole_step:
            weakref.finalize(self, _give_memory_back).atexit = False
        repeats = blueprint.regions or any(kernel.label == "scalar loop" for kernel in kernels)
        self.is_brief = not repeats and sum(kernel.cost for kernel in kernels) < _BRIEF


_nothing = functools.partial(np.empty, 0)


class Executable:
    """A `build` at these `values` of its free sizes. Call it with arrays for the graph's inputs."""

    def __init__(self, build: Build, values: Values = ()) -> None:
        self._build, self._values, self._allocators = build, values, build.allocators
        self._words, address = build.template.at(values if build.symbols else ())
        self._arena_size = self._words.item(build.arena_word)
        if build.free_specs:
            self._allocators, substitute = build.allocators.copy(), self._substitution()
            for output, spec in build.free_specs.items():
                self._allocators[output] = pools.allocator(build.pool, substitute(spec))
        if build.verify_at:
            build.verify_at(values)
        flags = _ALIGNED | _CONTIGUOUS * build.is_whole_step
        self._prepare(libraries.Call(program=address, flags=flags, is_brief=build.is_brief))

    def _prepare(self, call: libraries.Call) -> None:
        run = functools.partial(libraries.runtime().pg_call, ctypes.addressof(call))
        confine = scipy_functions.without_blas_threads
        self._call, self._run = call, confine(run) if self._build.shares_lapack else run

    def _substitution(self) -> Substitution:
        assert self._build.symbols is not None
        return Substitution(self._build.symbols, self._values)

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        build, outputs = self._build, list(map(operator.call, self._allocators))
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.size < self._arena_size:
            arena = np.empty(self._arena_size, np.uint8)
        if build.poisons:  # as NaN, or as -1
            for array in (arena[: self._arena_size], *outputs):
                array.reshape(-1).view(np.uint8)[:] = 0xFF
        if build.overwritten:
            inputs = self._lend(list(inputs), outputs)
        try:
            rest = (*outputs, *build.constants, arena)
            if build.prepared:
                kept = [array for n, derived in build.prepared for array in derived(inputs[n])]
                rest = (*outputs, *kept, *build.constants, arena)
            status = self._run((*inputs, *rest))
            if status == BAD_LAYOUT and build.is_whole_step:
                dense = [np.require(array, requirements=["C", "A", "E"]) for array in inputs]
                status = self._run((*dense, *rest))
        finally:
            _idle_arenas.append(arena)
        if status == BAD_LAYOUT:
            raise RuntimeError("plugrad's C runtime does not know this NumPy's array layout")
        if status:
            error, message = build.errors[status - 1]
            raise error(self._substitution()(message) if build.symbols else message)
        return outputs

    def _lend(self, inputs: list[Any], outputs: list[np.ndarray]) -> tuple[Any, ...]:
        """Make inputs stand for the outputs that replace them. A view's memory is another's too."""
        for position in self._build.overwritten:
            flags = inputs[position].flags
            if not (flags.carray and flags.owndata):
                inputs[position] = np.array(inputs[position], order="C")
        for output, position in self._build.reused.items():
            outputs[output] = inputs[position]
        return tuple(inputs)

    def summary(self) -> str:
        """What `explain` says of it."""
        build, scratch = self._build, self._arena_size
        kernels, threads = len(build.steps), build.threads
        return f"kernels: {kernels}, threads: {threads}, scratch: {scratch:,} bytes"

    def profile(
        self, *inputs: Any
    ) -> tuple[list[np.ndarray], list[tuple[str, Sequence[Any], float]]]:
        """The results of one run, and each kernel's label, lines and seconds on all threads."""
        nanoseconds = np.zeros(len(self._build.steps), np.int64)
        timed, call = copy.copy(self), copy.copy(self._call)
        call.nanoseconds = nanoseconds.ctypes.data
        timed._prepare(call)
        results = timed(*inputs)
        times = zip(self._build.steps, nanoseconds.tolist(), strict=True)
        return results, [(label, lines, total / 1e9) for (label, lines), total in times]


def _give_memory_back() -> None:
    _idle_arenas.clear()
    pools.STEPS.sweep(forget=True)
