"""Tracing one call into a graph, and replaying that graph against the cells it touched."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from plugrad.engine import cell as cells, context
from plugrad.engine.autodiff.node import history, leaf_of
from plugrad.engine.cell import Cell, wrap
from plugrad.engine.dispatch import bind
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import replay
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.graph.trace import Trace
from plugrad.engine.mutation import same_history
from plugrad.engine.spec import Spec
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.random_bits import random_bits
from plugrad.transforms import trees
from plugrad.transforms.jit.call import call
from plugrad.transforms.jit.guards import Guards, Walk
from plugrad.transforms.jit.replay import Wiring, direct_call, unchanged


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

    The graph's inputs are cell values, then `.grad` values, then captured values. Its outputs are
    the returned tensors, then cell writes, then `.grad` writes, then escapees.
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
        self._fingerprints = list(map(fingerprint, self.cells))
        self._is_unchanged = unchanged(self.cells)

        reads = [(numbers[id(a.cell)], a.read.data) for a in accesses if a.read is not None]
        self._grads_seen: list[tuple[int, Spec | None]] = []
        grad_reads: list[tuple[int, Var]] = []
        wiring = self._wiring = Wiring()
        grad_results = []
        for access in accesses:
            number, first = numbers[id(access.cell)], None
            if access.written is not None:
                wiring.writes.append(number)
                results.append(_result(access.written, access.cell, access.read))
            if access.grad_read is not None:
                (first,) = access.grad_read
                self._grads_seen.append((number, None if first is None else first.spec))
                if first is not None:
                    grad_reads.append((number, first.data))
            if (grad := grads.get(id(access.cell))) is None:
                wiring.grad_clears += [number] if access.grad_written else []
            elif first is not None and access.grad is access.first_grad:
                if grad.var is not first.data:
                    wiring.writes.append(
                        len(arguments) + len(self.cells) + len(wiring.grads_changed)
                    )
                    wiring.grads_changed.append(number)
                    results.append(grad)
            else:
                wiring.grad_writes.append(number)
                grad_results.append(grad)
            access.grad = access.first_grad = access.read = access.written = None
        results += grad_results
        # Whether it matters if an argument is also one of `cells`.
        has_leaves = any(history(cell._value, cell) == "leaf" for cell in self.cells)
        self.minds_aliasing = any(
            (wiring.writes, wiring.grad_writes, wiring.grad_clears, has_leaves)
        )

        self._escapees = _survivors(trace)
        results += [_result(cell._value, cell) for cell in self._escapees]
        self.escaped = bool(self._escapees)
        self._histories = [result.history for result in results]
        self.is_taped = "computed" in self._histories
        self.may_alias_grads = bool(grad_reads and wiring.writes)
        self.has_hooks = trace.has_hooks
        self.probes = list(trace.probes.items())

        inputs = [var for group in (reads, grad_reads, trace.captured) for _, var in group]
        whole = rewrite.prune(Graph(inputs, trace.equations, [result.var for result in results]))
        used = {inputs[index] for index in rewrite.used_inputs(whole)}
        self.graph = Graph([var for var in inputs if var in used], whole.equations, whole.outputs)
        wiring.reads = [number for number, var in reads if var in used]
        wiring.grad_reads = [number for number, var in grad_reads if var in used]
        self._captured = [value for value, var in trace.captured if var in used]
        self.draws = any(equation.op is random_bits for equation in self.graph.walk())
        self._is_off_tape = not self.escaped and set(self._histories) <= {None, "same"}
        self._returns_a_tensor = self._structure.is_leaf() and bool(self._returned_at)
        self._arity = len(arguments)

    def mismatch(self, arguments: Sequence[Tensor]) -> str | None:
        """Why this trace does not describe a call made now, or None if it does."""
        is_unchanged = self._is_unchanged() and context.current().scope is context.ROOT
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
            return (
                capture.graph,
                list(map(id, capture.cells)),
                capture._wiring,
                repr(capture._leaves),
            )

        return summary(self) == summary(other)

    def run(self, arguments: Sequence[Tensor], compile: bool = True) -> Any:
        """Read the cells, run the graph, commit the writes and return the results."""
        if compile and self._is_off_tape and context.current().scope is context.ROOT:
            tensors = self._run_directly(*arguments)
        else:
            tensors = self._run_as_op(arguments, compile)
        if self._returns_a_tensor:
            return tensors[0]
        leaves = self._leaves.copy()
        for position in self._arrays_at:
            leaves[position] = leaves[position].copy()
        for position, tensor in zip(self._returned_at, tensors, strict=True):
            leaves[position] = tensor
        return self._structure.unflatten(leaves)

    @cached_property
    def _run_directly(self) -> Callable[..., list[Tensor]]:
        same = [kind == "same" for kind in self._histories]
        return direct_call(self.graph, self._wiring, self._arity, self.cells, self._captured, same)

    def _run_as_op(self, arguments: Sequence[Tensor], compile: bool) -> list[Tensor]:
        """Go through dispatch, so that the tape and any running transform see the call."""
        graph, wiring = self.graph, self._wiring
        known: list[Any] = [*arguments, *self.cells]
        known += [known[number]._grad for number in wiring.grads_changed]
        values = [known[number]._value for number in wiring.reads]
        values += [known[number]._grad._value for number in wiring.grad_reads]
        values += self._captured
        # The function may have turned the tape on; the graph knows where it was off.
        with context.changed(grad_enabled=self.is_taped or context.current().grad_enabled):
            outputs = bind(call, values, (("graph", graph),)) if compile else replay(graph, values)

        tensors = list(map(wrap, outputs[: len(self._returned_at)]))
        targets = [known[number] for number in wiring.writes]
        owners = [*tensors, *targets, *[None] * len(wiring.grad_writes), *self._escapees]
        remaining = map(_restore_history, outputs, self._histories, owners)
        for tensor in tensors:
            tensor._value = next(remaining)
        written = [next(remaining) for _ in targets]
        grads = [wrap(next(remaining)) for _ in wiring.grad_writes]
        for escapee in self._escapees:
            escapee._scope, escapee._value = context.current().scope, next(remaining)
        for target, value in zip(targets, written, strict=True):
            cells.require_writable(target, value)
        holders = [known[number] for number in wiring.grad_writes + wiring.grad_clears]
        cells.commit(
            targets + holders,
            ["_value"] * len(targets) + ["_grad"] * len(holders),
            [*written, *grads, *[None] * len(wiring.grad_clears)],
        )
        return tensors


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
