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
from plugrad.backends.fusion.tasks import Program
from plugrad.backends.fusion.verify import verify_program
from plugrad.backends.fusion.views import Shape
from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.lowering.native import lower
from plugrad.backends.numpy.compiler.memory import ALIGNMENT, plan_memory, steering
from plugrad.backends.numpy.compiler.overwriting import overwrite_inputs
from plugrad.backends.numpy.compiler.schedule import Region, describe, nodes_in, schedule, stages_in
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


class Blueprint:
    """A prepared `graph` as `c/runtime.c` runs it, on at most `threads`.

    The runtime is given the program's inputs and outputs, the `constants`, and an arena of
    `arena_size` bytes. `strides` and `overwritten` are those of `lowering.native.lower`, and
    `replaces` that of `overwrite_inputs`. An input that is overwritten has the role of an output.
    """

    def __init__(
        self,
        graph: Graph,
        threads: int,
        strides: Sequence[Shape] | None = None,
        overwritten: Sequence[int] = (),
        replaces: Mapping[int, int] | None = None,
    ) -> None:
        _show("graph", lambda: graph)
        free: list[Any] = [step for steps in strides or () for step in steps if is_free(step)]
        self.symbols: Symbols | None = free[0].symbols if free else graph.symbols
        after = functools.partial(_after, has_free_sizes=self.symbols is not None)
        program = after("fuse", fuse_loops(after("lower", lower(graph, strides, overwritten))))
        if replaces:
            program = after("overwrite", overwrite_inputs(program, replaces))
        self.program = program
        self.nodes = nodes = schedule(program, threads)
        self._layout = layout = plan_memory(nodes)
        self.arena_size = layout.size + ALIGNMENT
        self.kernels = kernels = [k for s in stages_in(nodes) for k in (*s.setup, *s.kernels)]
        _show("schedule", lambda: "\n".join(describe(nodes)))
        _show("source", lambda: libraries.source_of([*{k.body: None for k in kernels if k.body}]))
        if is_verifying() and self.symbols is None:
            verify_schedule(nodes)
            verify_memory(nodes, layout)

        self.regions = [node.task for node in nodes_in(nodes) if isinstance(node, Region)]
        used = [
            *(argument.buffer for kernel in kernels for argument in kernel.arguments),
            *(buffer for region in self.regions for buffer in steering(region)),
        ]
        constants = {b: b.contents for b in used if b.role == "constant" and b.contents is not None}
        self.constants = list(constants.values())
        self.tables = Tables(nodes, [*program.inputs, *program.outputs, *constants], layout.places)

    def verify_at(self, values: Values) -> None:
        """With free sizes, a check made in passing would only add its own conditions."""
        assert self.symbols is not None
        substitute = Substitution(self.symbols, values)
        numbers = {id(size): substitute(size) for size in self.symbols.sizes.values()}
        program, nodes, layout = copy.deepcopy((self.program, self.nodes, self._layout), numbers)
        verify_program(program)
        verify_schedule(nodes)
        verify_memory(nodes, layout)
