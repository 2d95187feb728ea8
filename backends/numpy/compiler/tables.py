"""A schedule laid out as the structs of `c/runtime.c`, every field of which is 64 bits."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Branch, Repeat
from plugrad.backends.numpy.compiler import scipy_functions
from plugrad.backends.numpy.compiler.kernels.kernel import Argument, Kernel
from plugrad.backends.numpy.compiler.kernels.routines import CONTROL
from plugrad.backends.numpy.compiler.memory import Place
from plugrad.backends.numpy.compiler.schedule import Node, Phase, Region, nodes_in, stages_in
from plugrad.backends.numpy.compiler.shared import NODE_BRANCH, NODE_PHASE, NODE_REPEAT

_TABLES = "nodes phases repeats branches stages steps arguments params windows swaps homes"
_NONE = -1

Row: TypeAlias = tuple[int | Kernel | str, ...]
"""A kernel stands for its address, and a string for that of a library's function."""


class Tables:
    """The `Program` struct: a pointer to each of `rows`, then `counts`. `kernels` are its steps.

    A running program finds memory through slots: one for each of the caller's `arrays`, then the
    arena, the `Control`, and the buffers that move about.
    """

    def __init__(
        self, nodes: Sequence[Node], arrays: Sequence[Buffer], places: dict[Buffer, Place]
    ) -> None:
        self._places = places
        self.rows: dict[str, list[Row]] = {name: [] for name in _TABLES.split()}
        self.kernels: list[Kernel] = []
        self._arena = len(arrays)
        self._slots = {buffer: slot for slot, buffer in enumerate(arrays)}
        self._slots[CONTROL] = self._arena + 1
        for region in (node for node in nodes_in(nodes) if isinstance(node, Region)):
            if isinstance(task := region.task, Repeat):
                windows = [rows.window for rows in (*task.read_rows, *task.written_rows)]
                for buffer in dict.fromkeys(
                    [*windows, *(b for pair in task.carries for b in pair)]
                ):
                    home = places.get(buffer, Place(0)).offset
                    self._slots[buffer] = self._arena + 2 + self._add("homes", home)
        whole = self._block(nodes)
        self.threads = max((stage.threads for stage in stages_in(nodes)), default=1)
        self.counts = *whole, self._arena, self._arena + 2 + len(self.rows["homes"]), self.threads

    def image(self, addresses: Mapping[Kernel, int]) -> list[int]:
        """The `Program` struct and then its tables, with pointers that count from its start."""
        rows: dict[str, Any] = dict(self.rows)
        rows["steps"] = [(addresses[kernel], *fields) for kernel, *fields in rows["steps"]]
        rows["params"] = [
            (scipy_functions.address(p) if type(p) is str else p,) for (p,) in rows["params"]
        ]
        words = [*[0] * len(rows), *self.counts]
        for number, table in enumerate(rows.values()):
            words[number] = len(words) * np.dtype(np.int64).itemsize
            words += itertools.chain.from_iterable(table)
        return words

    def _add(self, table: str, *fields: int) -> int:
        self.rows[table].append(fields)
        return len(self.rows[table]) - 1

    def _extend(self, table: str, rows: Sequence[Row]) -> tuple[int, int]:
        """Add `rows`, and return their range."""
        self.rows[table] += rows
        return len(self.rows[table]) - len(rows), len(self.rows[table])

    def _block(self, nodes: Sequence[Node]) -> tuple[int, int]:
        return self._extend("nodes", [self._node(node) for node in nodes])

    def _node(self, node: Node) -> tuple[int, int]:
        if isinstance(node, Phase):
            return NODE_PHASE, self._phase(node)
        blocks = [bound for block in node.blocks for bound in self._block(block)]
        if isinstance(task := node.task, Branch):
            return NODE_BRANCH, self._add(
                "branches", *blocks, self._pointer(task.flag.buffer, task.flag.offset)
            )
        windows = [
            (
                self._slots[window],
                self._pointer(stack.buffer, stack.offset),
                stack.strides[0] * window.dtype.itemsize,
            )
            for window, stack in (*task.read_rows, *task.written_rows)
        ]
        return NODE_REPEAT, self._add(
            "repeats",
            *blocks,
            *self._extend("windows", windows),
            *self._extend("swaps", self._swaps(task)),
            _NONE if task.length is None else task.length,
            task.reverse,
            self._pointer(task.flag),
            self._pointer(task.position),
            100 + round(sum(stage.cost for stage in stages_in(node.blocks[0]))),
        )

    def _swaps(self, task: Repeat) -> list[tuple[int, ...]]:
        """Exchanges of two slots that, in order, give each carry the memory of its next value."""
        holds = {buffer: buffer for pair in task.carries for buffer in pair}
        swaps: list[tuple[int, ...]] = []
        for old, new in task.carries:
            holder = next(buffer for buffer, held in holds.items() if held is new)
            holds[old], holds[holder] = holds[holder], holds[old]
            swaps.append((self._slots[old], self._slots[holder]))
        return swaps

    def _phase(self, phase: Phase) -> int:
        stages: list[tuple[int, ...]] = []
        for stage in phase.stages:
            setup, first = self._extend("steps", [self._step(kernel, 1) for kernel in stage.setup])
            _, end = self._extend("steps", [self._step(k, stage.units) for k in stage.kernels])
            stages.append((setup, first, end, stage.units, stage.chunk, stage.threads))
        threads = max(stage.threads for stage in phase.stages)
        return self._add("phases", *self._extend("stages", stages), threads, phase.is_shared)

    def _step(self, kernel: Kernel, units: int) -> Row:
        self.kernels.append(kernel)
        arguments = self._extend("arguments", list(map(self._locate, kernel.arguments)))
        params, _ = self._extend("params", [(param,) for param in kernel.params])
        return kernel, kernel.extent // units, *arguments, params

    def _pointer(self, buffer: Buffer | None, offset: int = 0) -> int:
        return (
            _NONE
            if buffer is None
            else self._add("arguments", *self._locate(Argument(buffer, offset)))
        )

    def _locate(self, argument: Argument) -> tuple[int, ...]:
        buffer, itemsize = argument.buffer, argument.element.itemsize
        place = Place(0) if buffer in self._slots else self._places[buffer]
        return (
            self._slots.get(buffer, self._arena),
            place.offset + argument.offset * itemsize,
            place.per_thread + argument.thread_stride * itemsize,
            place.per_unit,
        )
