"""All the passes from a graph to C source and tables. No C compiler runs here."""

from __future__ import annotations

import copy
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plugrad._sizes import Substitution, Symbols, Values, is_free
from plugrad.backends.fusion import fuse_loops
from plugrad.backends.fusion.listing import listing
from plugrad.backends.fusion.strided import Buffer, Shape
from plugrad.backends.fusion.tasks import Program
from plugrad.backends.fusion.verify import verify_program
from plugrad.backends.numpy.compiler import libraries, steady
from plugrad.backends.numpy.compiler.lowering.native import lower
from plugrad.backends.numpy.compiler.memory import plan_memory, steering
from plugrad.backends.numpy.compiler.overwriting import overwrite_inputs
from plugrad.backends.numpy.compiler.schedule import (
    Node,
    Region,
    describe,
    nodes_in,
    schedule,
    stages_in,
)
from plugrad.backends.numpy.compiler.shared import CACHE_LINE
from plugrad.backends.numpy.compiler.tables import Tables
from plugrad.backends.numpy.compiler.verify import verify_memory, verify_schedule
from plugrad.extend import Graph


def is_verifying() -> bool:
    return os.environ.get("PLUGRAD_VERIFY") == "1"


def _show(name: str, text: Callable[[], object]) -> None:
    if name in os.environ.get("PLUGRAD_DEBUG", "").split(","):
        print(f"--- {name}\n{text()}", file=sys.stderr)


def _after(name: str, program: Program, has_free_sizes: bool) -> Program:
    _show(name, lambda: listing(program))
    if is_verifying() and not has_free_sizes:
        verify_program(program)
    return program


def _buffers_in(nodes: Sequence[Node]) -> list[Buffer]:
    kernels = [kernel for stage in stages_in(nodes) for kernel in (*stage.setup, *stage.kernels)]
    regions = [node.task for node in nodes_in(nodes) if isinstance(node, Region)]
    used = [argument.buffer for kernel in kernels for argument in kernel.arguments]
    return list(dict.fromkeys([*used, *(b for region in regions for b in steering(region))]))


class Section:
    """Nodes as `c/runtime.c` runs them.

    It is given the `arrays`, the `constants`, and an arena of `arena_size` bytes.
    """

    def __init__(self, nodes: list[Node], arrays: Sequence[Buffer], has_free_sizes: bool) -> None:
        self.nodes, self.arrays, self._layout = nodes, arrays, plan_memory(nodes)
        self.arena_size = self._layout.size + CACHE_LINE
        self.kernels = kernels = [k for s in stages_in(nodes) for k in (*s.setup, *s.kernels)]
        _show("schedule", lambda: "\n".join(describe(nodes)))
        _show("source", lambda: libraries.source_of(libraries.generated(kernels)))
        if is_verifying() and not has_free_sizes:
            verify_schedule(nodes)
            verify_memory(nodes, self._layout)
        used = _buffers_in(nodes)
        constants = {b: b.contents for b in used if b.role == "constant" and b.contents is not None}
        self.constants = list(constants.values())
        self.tables = Tables(nodes, [*arrays, *constants], self._layout.places)


class Blueprint(Section):
    """A prepared `graph`, on at most `threads`. Its arrays are the program's inputs and outputs.

    If it `keeps_weights`, more follow: the results of the sections that run `ahead`, in order. Each
    of those is known by the position of an input, which is its first array.

    `strides` and `overwritten` are those of `lowering.native.lower`, and
    `replaces` that of `overwrite_inputs`. An input that is overwritten has the role of an output.
    """

    def __init__(
        self,
        graph: Graph,
        threads: int,
        strides: Sequence[Shape] | None = None,
        overwritten: Sequence[int] = (),
        replaces: Mapping[int, int] | None = None,
        keeps_weights: bool = False,
    ) -> None:
        _show("graph", lambda: graph)
        free: list[Any] = [step for steps in strides or () for step in steps if is_free(step)]
        self.symbols: Symbols | None = free[0].symbols if free else graph.symbols
        after = functools.partial(_after, has_free_sizes=self.symbols is not None)
        weights = steady.steady_inputs(graph) if keeps_weights else []
        program = after("lower", lower(graph, strides, overwritten, weights))
        program = after("fuse", fuse_loops(program))
        if replaces:
            program = after("overwrite", overwrite_inputs(program, replaces))
        self.program = program
        rest, preparations = steady.separate(program)
        nodes, ahead = schedule(rest, threads, preparations)
        used, kept = set(_buffers_in(nodes) if ahead else ()), []
        self.ahead: dict[int, Section] = {}
        for source, own in ahead.items():
            results = [b for b in _buffers_in(own) if b in used and b.role == "temporary"]
            for buffer in results:
                buffer.role = "kept"
            kept += results
            self.ahead[program.inputs.index(source)] = Section(own, [source, *results], False)
        super().__init__(
            nodes, [*program.inputs, *program.outputs, *kept], self.symbols is not None
        )
        self.regions = [node.task for node in nodes_in(nodes) if isinstance(node, Region)]

    def verify_at(self, values: Values) -> None:
        """With free sizes, a check made in passing would only add its own conditions."""
        assert self.symbols is not None
        substitute = Substitution(self.symbols, values)
        numbers = {id(size): substitute(size) for size in self.symbols.sizes.values()}
        program, nodes, layout = copy.deepcopy((self.program, self.nodes, self._layout), numbers)
        verify_program(program)
        verify_schedule(nodes)
        verify_memory(nodes, layout)
