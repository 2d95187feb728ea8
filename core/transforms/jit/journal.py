"""From the journal of a finished trace to a graph and its wiring."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell, read
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.graph.trace import Access, Trace
from plugrad.engine.spec import Spec
from plugrad.engine.value import Value
from plugrad.transforms.jit.replay import History, Origin, Sink, Wiring


class Result(NamedTuple):
    """One output of the graph."""

    var: Var
    history: History


def result_of(value: Value, cell: Cell, before: Value | None = None) -> Result:
    if value.level is not None:
        raise value.level.leak_error()
    if before is not None and value.node is before.node:
        return Result(value.data, "same")
    kind = history(value, cell)
    return Result(value.data, None if kind == "computed" and value.node.freed else kind)


class Journal:
    """What a trace did to the cells outside it. Make it while the trace is still running."""

    def __init__(self, trace: Trace, arguments: Sequence[Cell], returned: Sequence[Result]) -> None:
        self._trace, self._arity = trace, len(arguments)
        self._numbers = {id(tensor): number for number, tensor in enumerate(arguments)}
        self.cells: list[Cell] = []
        """Those that the function reached by itself."""
        self.grads_seen: list[tuple[int, Spec | None]] = []
        """The spec of each `.grad` that it read before writing it."""
        self._inputs: list[tuple[Origin, Var]] = []
        self._outputs = [(Sink("returned", -1, result.history), result.var) for result in returned]
        self._cleared_grads: list[int] = []
        for access in list(trace.accesses.values()):
            number = self._number(access.cell)
            self._note_value(access, number)
            self._note_grad(access, number)
            access.grad = access.first_grad = None  # or they would seem to have escaped

    def _number(self, cell: Cell) -> int:
        if id(cell) not in self._numbers:
            self._numbers[id(cell)] = self._arity + len(self.cells)
            self.cells.append(cell)
        return self._numbers[id(cell)]

    def _add(self, sink: Sink, result: Result) -> None:
        self._outputs.append((sink._replace(history=result.history), result.var))

    def _note_value(self, access: Access, number: int) -> None:
        if access.read is not None:
            self._inputs.append((Origin(number), access.read.data))
        if access.written is not None:
            self._add(
                Sink("value", number, None), result_of(access.written, access.cell, access.read)
            )

    def _note_grad(self, access: Access, number: int) -> None:
        first = None
        if access.grad_read is not None:
            (first,) = access.grad_read
            self.grads_seen.append((number, None if first is None else first.spec))
            if first is not None:
                self._inputs.append((Origin(number, of_grad=True), first.data))
        if access.grad is None:
            self._cleared_grads += [number] if access.grad_written else []
            return
        final = result_of(read(access.grad), access.grad)
        if first is None or access.grad is not access.first_grad:
            self._add(Sink("grad", number, None), final)
        elif final.var is not first.data:
            self._add(Sink("grad value", number, None), final)

    def add_escapee(self, cell: Cell) -> None:
        """Give a real value, after the call, to a tensor that the trace made."""
        self._add(Sink("escapee", self._number(cell), None), result_of(cell._value, cell))

    def close(self) -> tuple[Graph, Wiring, list[Value]]:
        """The graph, its wiring, and the captured values that are its last inputs."""
        trace = self._trace
        inputs = [var for _, var in (*self._inputs, *trace.captured)]
        whole = rewrite.prune(Graph(inputs, trace.equations, [var for _, var in self._outputs]))
        used = {inputs[index] for index in rewrite.used_inputs(whole)}
        graph = Graph([var for var in inputs if var in used], whole.equations, whole.outputs)
        origins = [origin for origin, var in self._inputs if var in used]
        wiring = Wiring(
            self._arity, origins, [sink for sink, _ in self._outputs], self._cleared_grads
        )
        return graph, wiring, [value for value, var in trace.captured if var in used]
