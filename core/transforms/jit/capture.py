"""Tracing one call into a graph, and replaying that graph against the cells it touched."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad.autodiff.node import Node, history, leaf_of
from plugrad.engine import cell as cells, context
from plugrad.engine.cell import Cell, wrap
from plugrad.engine.dispatch import bind
from plugrad.engine.mutation import same_history
from plugrad.engine.spec import Spec
from plugrad.engine.tensor import Tensor
from plugrad.engine.value import Value
from plugrad.graph import rewrite
from plugrad.graph.evaluate import replay
from plugrad.graph.ir import Graph, Var
from plugrad.graph.trace import Trace
from plugrad.ops.random_bits import random_bits
from plugrad.transforms import trees
from plugrad.transforms.jit.call import call
from plugrad.transforms.jit.guards import Guards, Walk


class Result(NamedTuple):
    """One output of the graph, and what the tape knew of it."""

    var: Var
    history: str | None  # "computed", a new "leaf", the "same" leaf as before, or None


def _result(value: Value, cell: Cell, before: Value | None = None) -> Result:
    if value.level is not None:
        raise value.level.leak_error()
    if before is not None and value.node is before.node:
        return Result(value.data, "same")
    kind = history(value, cell)
    return Result(value.data, None if kind == "computed" and value.node.freed else kind)


def fingerprint(tensor: Cell) -> tuple[Any, ...]:
    """All that a trace can learn about a tensor without reading its elements."""
    value = tensor._value
    if value.node is None and value.level is None:
        return (value.spec,)
    kind = history(value, tensor)
    return value.spec, kind, value.node.hooks if kind == "leaf" else ()


class Capture:
    """One trace of a function.

    Cells are numbered: first the call's tensor arguments, then those the function reached by
    itself, then the `.grad` tensors that it changes in place. The graph's inputs are cell values,
    then `.grad` values, then captured values. Its outputs are the returned tensors, then cell
    writes, then `.grad` writes, then escapees.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Tensor], walk: Walk
    ) -> None:
        trace = Trace()
        trace.walk = walk
        try:
            with trace.running(vmaps=()):
                returned = self._trace_results(function(*arguments))
                grads = {
                    id(access.cell): None
                    if access.grad is None
                    else _result(cells.read(access.grad), access.grad)
                    for access in list(trace.accesses.values())
                    if access.grad_read is not None or access.grad_written
                }
            self._close(trace, arguments, returned, grads)
        finally:
            trace.release()
        self.guards = Guards(walk)

    def _trace_results(self, result: Any) -> list[Result]:
        leaves, self._structure = trees.flatten(result)
        if any(callable(leaf) and not isinstance(leaf, type) for leaf in leaves):
            raise TypeError("jit: a jitted function cannot return a function; call it inside")
        tensors = {i: trees.strong(x) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        self._arrays_at = [i for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
        self._leaves: list[Any] = [None if i in tensors else leaf for i, leaf in enumerate(leaves)]
        self._returned_at = list(tensors)
        return [_result(cells.read(tensor), tensor) for tensor in tensors.values()]

    def _close(
        self,
        trace: Trace,
        arguments: Sequence[Tensor],
        results: list[Result],
        grads: dict[int, Result | None],
    ) -> None:
        accesses = list(trace.accesses.values())
        numbers = {id(tensor): number for number, tensor in enumerate(arguments)}
        self.cells = [access.cell for access in accesses if id(access.cell) not in numbers]
        numbers.update({id(cell): n for n, cell in enumerate(self.cells, len(arguments))})
        self.cell_ids = {id(cell) for cell in self.cells}
        self._remember_cells()

        reads = [(numbers[id(a.cell)], a.read.data) for a in accesses if a.read is not None]
        self._grads_seen: list[tuple[int, Spec | None]] = []
        grad_reads: list[tuple[int, Var]] = []
        self._writes: list[int] = []
        self._grad_writes: list[int] = []
        self._grad_clears: list[int] = []
        self._grads_changed: list[int] = []
        grad_results = []
        for access in accesses:
            number, first = numbers[id(access.cell)], None
            if access.written is not None:
                self._writes.append(number)
                results.append(_result(access.written, access.cell, access.read))
            if access.grad_read is not None:
                (first,) = access.grad_read
                self._grads_seen.append((number, None if first is None else first.spec))
                if first is not None:
                    grad_reads.append((number, first.data))
            if (grad := grads.get(id(access.cell))) is None:
                self._grad_clears += [number] if access.grad_written else []
            elif first is not None and access.grad is access.first_grad:
                if grad.var is not first.data:
                    self._writes.append(len(arguments) + len(self.cells) + len(self._grads_changed))
                    self._grads_changed.append(number)
                    results.append(grad)
            else:
                self._grad_writes.append(number)
                grad_results.append(grad)
            access.grad = access.first_grad = access.read = access.written = None
        results += grad_results
        # Whether it matters if an argument is also one of `cells`.
        self.minds_aliasing = any(
            (self._writes, self._grad_writes, self._grad_clears, self._leaf_nodes)
        )

        self._escapees = _survivors(trace)
        results += [_result(cell._value, cell) for cell in self._escapees]
        self.escaped = bool(self._escapees)
        self._histories = [result.history for result in results]
        self.is_taped = "computed" in self._histories
        self.may_alias_grads = bool(grad_reads and self._writes)
        self.has_hooks = trace.has_hooks
        self.probes = list(trace.probes.items())

        inputs = [var for group in (reads, grad_reads, trace.captured) for _, var in group]
        whole = rewrite.prune(Graph(inputs, trace.equations, [result.var for result in results]))
        used = {inputs[index] for index in rewrite.used_inputs(whole)}
        self.graph = Graph([var for var in inputs if var in used], whole.equations, whole.outputs)
        self._reads = [number for number, var in reads if var in used]
        self._grad_reads = [number for number, var in grad_reads if var in used]
        self._captured = [value for value, var in trace.captured if var in used]
        self.draws = any(equation.op is random_bits for equation in self.graph.walk())
        self._is_simple = not self.escaped and set(self._histories) <= {None, "same"}
        self._same_nodes = [
            (position, number)
            for position, number in enumerate(self._writes, len(self._returned_at))
            if self._histories[position] == "same"
        ]
        self._returns_a_tensor = self._structure.is_leaf() and bool(self._returned_at)
        self._slots = ["_value"] * len(self._writes)
        self._slots += ["_grad"] * (len(self._grad_writes) + len(self._grad_clears))

    def _remember_cells(self) -> None:
        self._fingerprints = list(map(fingerprint, self.cells))
        self._specs = [cell._value.spec for cell in self.cells]
        kinds = [history(cell._value, cell) for cell in self.cells]
        # Holding on to a computed node would keep its history alive: let that never match.
        self._nodes = [
            kind if kind == "computed" else kind and cell._value.node
            for cell, kind in zip(self.cells, kinds, strict=True)
        ]
        self._leaf_nodes = [node for node in self._nodes if isinstance(node, Node)]
        self._hooks = [node.hooks for node in self._leaf_nodes]

    def mismatch(self, arguments: Sequence[Tensor]) -> str | None:
        """Why this trace does not describe a call made now, or None if it does."""
        values = [cell._value for cell in self.cells]
        is_unchanged = (
            [value.spec for value in values] == self._specs
            and [value.node for value in values] == self._nodes
            and [node.hooks for node in self._leaf_nodes] == self._hooks
            and context.current().scope is context.ROOT
        )
        if not is_unchanged and list(map(fingerprint, self.cells)) != self._fingerprints:
            return "the shape, dtype, device or requires_grad of a tensor that it uses"
        if self._grads_seen:
            known = [*arguments, *self.cells]
            for number, spec in self._grads_seen:
                grad = known[number]._grad
                if (None if grad is None else grad._value.spec) is not spec:
                    return "whether a .grad is None"
        for probe, expected in self.probes:
            if probe() is not expected:
                return probe.__name__
        return self.guards.failure()

    def reaches_a_grad_twice(self, arguments: Sequence[Tensor]) -> bool:
        """Whether a `.grad` that it reads is also an argument, closed over or another `.grad`."""
        known = [*arguments, *self.cells]
        grads = [id(known[number]._grad) for number, spec in self._grads_seen if spec is not None]
        return len({*grads}.difference(map(id, known))) < len(grads)

    def same_program(self, other: Capture) -> bool:
        """Whether two traces compute the same thing on the same cells."""

        def summary(capture: Capture) -> tuple[Any, ...]:
            numbers = capture._reads, capture._writes, capture._grad_writes, capture._grad_clears
            return capture.graph, list(map(id, capture.cells)), numbers, repr(capture._leaves)

        return summary(self) == summary(other)

    def run(self, arguments: Sequence[Tensor], compile: bool = True) -> Any:
        """Read the cells, run the graph, commit the writes and return the results."""
        known: list[Any] = [*arguments, *self.cells]
        if self._grads_changed:
            known += [known[number]._grad for number in self._grads_changed]
        values = [known[number]._value for number in self._reads]
        for number in self._grad_reads:
            values.append(known[number]._grad._value)
        values += self._captured
        targets = list(map(known.__getitem__, self._writes))
        returned, written = len(self._returned_at), len(targets)
        graph = self.graph

        if compile and self._is_simple and context.current().scope is context.ROOT:
            arrays = graph.compiled(*[value.data for value in values])
            outputs = list(map(Value, arrays, graph.output_specs))
            for position, number in self._same_nodes:
                outputs[position].node = known[number]._value.node
            tensors = list(map(wrap, outputs[:returned]))
        else:
            # The function may have turned the tape on; the graph knows where it was off.
            with context.changed(grad_enabled=self.is_taped or context.current().grad_enabled):
                params = (("graph", graph),)
                outputs = bind(call, values, params) if compile else replay(graph, values)
            tensors = list(map(wrap, outputs[:returned]))
            owners = [*tensors, *targets, *[None] * len(self._grad_writes), *self._escapees]
            outputs = list(map(_restore_history, outputs, self._histories, owners))
            for tensor, value in zip(tensors, outputs, strict=False):
                tensor._value = value
            for escapee, value in zip(self._escapees[::-1], outputs[::-1], strict=False):
                escapee._scope, escapee._value = context.current().scope, value
            for target, value in zip(targets, outputs[returned:], strict=False):
                cells.require_writable(target, value)

        end = returned + written
        contents: list[Any] = outputs[returned:end]
        contents += map(wrap, outputs[end : end + len(self._grad_writes)])
        contents += [None] * len(self._grad_clears)
        targets += map(known.__getitem__, self._grad_writes + self._grad_clears)
        cells.commit(targets, self._slots, contents)

        if self._returns_a_tensor:
            return tensors[0]
        leaves = self._leaves.copy()
        for position in self._arrays_at:
            leaves[position] = leaves[position].copy()
        for position, tensor in zip(self._returned_at, tensors, strict=True):
            leaves[position] = tensor
        return self._structure.unflatten(leaves)


def _survivors(trace: Trace) -> list[Cell]:
    """The tensors made during a trace that Python code still holds."""
    if any(reference() is not None for reference in trace.born):
        gc.collect()  # some may be mere garbage
    return [cell for reference in trace.born if (cell := reference()) is not None]


def _restore_history(value: Value, kind: str | None, cell: Any) -> Value:
    """Give an output of the graph the place on the tape that it had in the trace."""
    if kind == "computed":
        return value
    if kind == "same" and cell._value.node is not None:
        return same_history(cell._value, value)
    if value.level is not None:
        return value
    return value.with_node(leaf_of(cell) if kind == "leaf" and cell is not None else None)
