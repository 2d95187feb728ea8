"""Graph-to-graph passes that need no backend. Each takes time linear in the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.graph.ir import Equation, Graph, Var

if TYPE_CHECKING:
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Plan


class Builder:
    """Builds a graph from an old one, equation by equation."""

    def __init__(self, source: Graph) -> None:
        self.source = source
        self.equations: list[Equation] = []
        self.renamed: dict[Var, Var] = {}

    def resolve(self, variables: Sequence[Var]) -> tuple[Var, ...]:
        """The new graph's variables for those of the old."""
        return tuple([self.renamed.get(var, var) for var in variables])

    def rename(self, old: Sequence[Var], new: Sequence[Var]) -> None:
        self.renamed.update(zip(old, new, strict=True))

    def keep(self, equation: Equation) -> None:
        plan, inputs, outputs, taped = equation
        self.equations.append(Equation(plan, self.resolve(inputs), outputs, taped))

    def emit(self, plan: Plan, inputs: Sequence[Var], taped: bool = True) -> tuple[Var, ...]:
        outputs = tuple(map(Var, plan.outputs))
        self.equations.append(Equation(plan, tuple(inputs), outputs, taped))
        return outputs

    def apply(self, op: Op, *inputs: Var, taped: bool = True, **params: Any) -> Var:
        """Emit a single-result op whose operands need no promotion."""
        specs = [var.spec for var in inputs]
        plan = pg.engine.plan.plan_for(op, specs, tuple(params.items()))
        if plan.targets is not None:  # a weak operand, which has the right dtype already
            plan = pg.engine.plan.plan_for(op, plan.targets, plan.frozen_params)
        return self.emit(plan, inputs, taped)[0]

    def finish(self) -> Graph:
        return Graph(self.source.inputs, self.equations, self.resolve(self.source.outputs))


def prune(graph: Graph, keep_effects: bool = True) -> Graph:
    """Drop the equations that no output depends on."""
    live = set(graph.outputs)
    kept = []
    for equation in reversed(graph.equations):
        if not live.isdisjoint(equation.outputs) or (keep_effects and equation.has_effect):
            live.update(equation.inputs)
            kept.append(equation)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def used_inputs(graph: Graph) -> list[int]:
    """The positions of the inputs that something reads."""
    used = {var for equation in graph.equations for var in equation.inputs}.union(graph.outputs)
    return [index for index, var in enumerate(graph.inputs) if var in used]


def deduplicate(graph: Graph) -> Graph:
    """Compute each repeated expression once."""
    builder = Builder(graph)
    seen: dict[Hashable, tuple[Var, ...]] = {}
    for equation in graph.equations:
        operands = [var.constant or var for var in builder.resolve(equation.inputs)]
        key = (equation.op, equation.plan.frozen_params, *operands)
        if key in seen and not equation.has_effect:
            builder.rename(equation.outputs, seen[key])
        else:
            seen[key] = equation.outputs
            builder.keep(equation)
    return builder.finish()


def inline(graph: Graph, expands: Callable[[Plan], bool]) -> Graph:
    """Replace the chosen ops by their decompositions, and drop those that compute nothing.

    The result is for running: it no longer says where derivatives stop.
    """
    builder = Builder(graph)

    def expand(body: Graph, operands: Sequence[Var]) -> list[Var]:
        scope = dict(zip(body.inputs, operands, strict=True))
        for plan, inputs, outputs, _ in body.equations:
            arguments = [scope.get(var, var) for var in inputs]
            results: Sequence[Var]
            if plan.op.forwards is not None:
                results = [arguments[plan.op.forwards]]
            elif plan.op.decomposition is not None and expands(plan):
                results = expand(plan.decomposition, arguments)
            else:
                results = builder.emit(plan, arguments)
            scope.update(zip(outputs, results, strict=True))
        return [scope.get(var, var) for var in body.outputs]

    outputs = expand(graph, graph.inputs)
    return Graph(graph.inputs, builder.equations, outputs)


def to_kernels(graph: Graph) -> Graph:
    """`inline` every op that its backend has no kernel for."""
    return inline(graph, lambda plan: plan.device.backend.kernel_for(plan) is None)


def plan_for_tape(plan: Plan) -> Plan:
    """`plan` as the tape must differentiate it: `no_grad` inside a subgraph stops gradients."""
    if plan.op is pg.autodiff.unrecorded.unrecorded_write:
        return pg.engine.plan.plan_for(pg.ops.conversion.straight_through, plan.inputs)

    def convert(param: Any) -> Any:
        if isinstance(param, Graph):
            return _stop_at_no_grad(param)
        if isinstance(param, tuple) and any(isinstance(item, Graph) for item in param):
            return tuple(map(convert, param))
        return param

    params = tuple((name, convert(param)) for name, param in plan.frozen_params)
    if all(new is old for (_, new), (_, old) in zip(params, plan.frozen_params, strict=True)):
        return plan
    return pg.engine.plan.plan_for(plan.op, plan.inputs, params)


def _stop_at_no_grad(graph: Graph) -> Graph:
    write = pg.autodiff.unrecorded.unrecorded_write
    if all(equation.taped and equation.op is not write for equation in graph.walk()):
        return graph
    builder = Builder(graph)
    stop = pg.ops.conversion.stop_gradient
    for plan, inputs, outputs, taped in graph.equations:
        operands = builder.resolve(inputs)
        if not taped:
            operands = tuple(builder.apply(stop, v) if v.spec.inexact else v for v in operands)
        builder.rename(outputs, builder.emit(plan_for_tape(plan), operands))
    return builder.finish()
