"""Running a graph on values, which may be boxed, on the tape or symbolic themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from plugrad.engine import context, dispatch
from plugrad.engine.cell import read, wrap
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.graph.ir import Graph


def replay(graph: Graph, values: Sequence[Value]) -> list[Value]:
    """Dispatch the graph's ops one by one, as the traced code did."""
    scope = dict(zip(graph.inputs, values, strict=True))
    trace = context.current().trace
    outer_line = trace.line if trace else None
    for (plan, inputs, outputs, taped), spent in zip(graph.equations, graph.spent, strict=True):
        if trace is not None:
            trace.line = (outputs[0].line if outputs else None) or outer_line
        operands = [var.constant or scope[var] for var in inputs]
        if taped:
            results = dispatch.bind(plan.op, operands, plan.frozen_params)
        else:
            with context.changed(grad_enabled=False):
                results = dispatch.bind(plan.op, operands, plan.frozen_params)
        scope.update(zip(outputs, results, strict=True))
        for var in spent:
            del scope[var]
    if trace is not None:
        trace.line = outer_line
    return [var.constant or scope[var] for var in graph.outputs]


def evaluate(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Apply a graph to tensors."""
    return list(map(wrap, replay(graph, list(map(read, tensors)))))


def run(graph: Graph, values: Sequence[Value], native: bool = False) -> list[Value]:
    """Like `replay`, but straight on the kernels when no transform and no tape is watching."""
    now = context.current()
    if now.trace is not None:
        return replay(graph, values)
    arrays = []
    for value in values:
        if value.level is not None or (value.node is not None and now.grad_enabled):
            return replay(graph, values)
        arrays.append(value.data)
    results = (graph.compiled if native else graph.interpreted)(*arrays)
    if len(results) == 1:
        return [Value(results[0], graph.output_specs[0])]
    return list(map(Value, results, graph.output_specs))
