"""Tracing a user's function into a graph that an op takes as a parameter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from plugrad.engine import profiling
from plugrad.engine.cell import Cell, read, wrap, write_all
from plugrad.engine.dispatch import bind
from plugrad.engine.errors import TraceError
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.graph.trace import Trace
from plugrad.engine.history import same_history
from plugrad.ops.random_bits import furthest
from plugrad.transforms.jit.guards import Effects, Observer

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Tensors
    from plugrad.engine.spec import Spec
    from plugrad.engine.value import Value


class Write(NamedTuple):
    """A write to a tensor from outside the body."""

    cell: Cell
    before: Value  # what it holds outside
    after: Var
    recorded: bool  # whether the tape saw the write
    is_counter: bool  # of a random stream


class Body:
    """One symbolic run of a function. Nothing outside it has changed yet.

    What the function closes over becomes operands, `closure`, and what it writes to becomes
    results, `writes`. Both are keyed by identity, so that several bodies can share them.
    """

    def __init__(self, function: Callable[..., Tensors], specs: Sequence[Spec], name: str) -> None:
        trace = Trace(body_of=name)
        try:
            with trace.running():
                arguments = list(map(trace.new_input, specs))
                results = list(map(read, profiling.watched(function, *map(wrap, arguments))))
            if trace.has_hooks:
                raise TraceError(f"{name}: hooks and retain_grad would be lost inside its function")
            self._close(trace, arguments, results)
        finally:
            trace.release()

    def _close(self, trace: Trace, arguments: list[Value], results: list[Value]) -> None:
        self.writes: dict[int, Write] = {}
        outside: dict[int, tuple[Value, Var]] = {}
        written = []
        for key, access in trace.accesses.items():
            assert access.outer is not None and access.read is not None
            outside[key] = access.outer, access.read.data
            if (after := access.written) is not None:
                recorded = after.node is not access.read.node
                is_counter = key in trace.counters
                self.writes[key] = Write(
                    access.cell, access.outer, after.data, recorded, is_counter
                )
                written.append(after)
        graph = trace.graph([], results + written)
        outside.update({id(value): (value, var) for value, var in trace.captured})
        used = {var for equation in graph.equations for var in equation.inputs}.union(graph.outputs)

        self.arguments: list[Var] = [value.data for value in arguments]
        self.results = graph.outputs[: len(results)]
        self.closure = {key: value for key, (value, var) in outside.items() if var in used}
        self._variables = {key: var for key, (_, var) in outside.items()}
        self._equations = graph.equations
        if trace.parent is not None:
            trace.parent.probes.update(trace.probes)

    def variables(self, closure: dict[int, Value]) -> list[Var]:
        """The inputs that stand for these outside values, whether or not this body reads them."""
        return [self._variables.setdefault(key, Var(value.spec)) for key, value in closure.items()]

    def final(self, writes: dict[int, Write]) -> list[Var]:
        """What these cells hold when the body ends, whether or not it is the one to write them."""
        return [self.writes[k].after if k in self.writes else self._variables[k] for k in writes]

    def graph(self, inputs: Sequence[Var], outputs: Sequence[Var]) -> Graph:
        return rewrite.prune(Graph(inputs, self._equations, outputs))

    def closed(self) -> Graph:
        """The graph from arguments, then closure, to results, then writes."""
        inputs = self.arguments + self.variables(self.closure)
        return self.graph(inputs, [*self.results, *self.final(self.writes)])


def repeated_body(
    function: Callable[..., Tensors], specs: Sequence[Spec], name: str, *given: Any
) -> Body:
    """The body of a loop. One trace stands for every step, so it must not differ from the next.

    `given` are the user's functions, which `function` calls.
    """
    observer = Observer(None, given)

    def watched(*arguments: Tensor) -> Tensors:
        with observer:
            return function(*arguments)

    body = Body(watched, specs, name)
    effects = Effects(observer)
    changes = [effects.describe(slot) for slot in effects.stores if effects.is_read(slot)]
    doubt = effects.impurity or effects.unrepeatable or next(iter(changes), None)
    if effects.drew or (doubt and Body(function, specs, name).closed() != body.closed()):
        raise TraceError(
            f"{name}: its function is traced once for all steps, but {doubt}. Draw from pg.random, "
            "and keep what changes from step to step in the carry or in a tensor"
        )
    return body


def commit_writes(writes: Iterable[Write], values: Sequence[Value]) -> None:
    """Carry out a body's writes, with the values that its op gave for them."""
    pairs = [
        (write, bind(furthest, [new])[0] if write.is_counter else new)
        for write, new in zip(writes, values, strict=True)
    ]
    write_all(
        [write.cell for write, _ in pairs],
        [new if write.recorded else same_history(write.before, new) for write, new in pairs],
    )
