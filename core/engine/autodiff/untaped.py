"""What `no_grad` inside a graph means to the tape. Transforms take no notice of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from plugrad.engine.catalog import OPS
from plugrad.engine.graph.builder import GraphBuilder
from plugrad.engine.graph.ir import Graph

if TYPE_CHECKING:
    from plugrad.engine.plan import Plan


def plan_for_tape(plan: Plan) -> Plan:
    """`plan` as the tape must differentiate it: `no_grad` inside a subgraph stops gradients."""
    if plan.op is OPS["unrecorded_write"]:
        return OPS["straight_through"].plan(plan.inputs)

    def convert(param: Any) -> Any:
        if isinstance(param, Graph):
            return _stop_at_no_grad(param)
        if isinstance(param, tuple) and any(isinstance(item, Graph) for item in param):
            return tuple(map(convert, param))
        return param

    params = tuple((name, convert(param)) for name, param in plan.frozen_params)
    if all(new is old for (_, new), (_, old) in zip(params, plan.frozen_params, strict=True)):
        return plan
    return plan.op.plan(plan.inputs, params)


def _stop_at_no_grad(graph: Graph) -> Graph:
    write = OPS["unrecorded_write"]
    if all(equation.taped and equation.op is not write for equation in graph.walk()):
        return graph
    builder = GraphBuilder(graph)
    stop = OPS["stop_gradient"]
    for plan, inputs, outputs, taped in graph.equations:
        operands = builder.resolve(inputs)
        if not taped:
            operands = tuple(builder.apply(stop, v) if v.spec.inexact else v for v in operands)
        builder.rename(outputs, builder.emit(plan_for_tape(plan), operands))
    return builder.finish()
