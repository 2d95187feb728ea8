"""Graph-to-graph passes that need no backend. Each takes time linear in the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from plugrad.engine.graph.builder import GraphBuilder
from plugrad.engine.graph.ir import Equation, Graph, Var

if TYPE_CHECKING:
    from plugrad.engine.caller import Line
    from plugrad.engine.plan import Plan
    from plugrad.engine.value import Value


def prune(graph: Graph, keep_effects: bool = True) -> Graph:
    """Drop the equations that no output depends on."""
    live = set(graph.outputs)
    kept = []
    for equation in reversed(graph.equations):
        if not live.isdisjoint(equation.outputs) or (keep_effects and equation.has_effect):
            live.update(equation.inputs)
            kept.append(equation)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def subgraph(equations: Sequence[Equation], outputs: Sequence[Var]) -> Graph:
    """The graph whose inputs are whatever these need and do not make."""
    made = {var for equation in equations for var in equation.outputs}
    needed = dict.fromkeys([*(var for equation in equations for var in equation.inputs), *outputs])
    return Graph([v for v in needed if v not in made and v.constant is None], equations, outputs)


def used_inputs(graph: Graph) -> list[int]:
    """The positions of the inputs that something reads."""
    used = {var for equation in graph.equations for var in equation.inputs}.union(graph.outputs)
    return [index for index, var in enumerate(graph.inputs) if var in used]


def constants_as_inputs(
    graph: Graph, is_chosen: Callable[[Var], bool] = lambda var: True
) -> tuple[Graph, list[Value]]:
    """With further inputs in their place, so that a new number is no new graph; and the values."""
    operands = (var for equation in graph.equations for var in equation.inputs)
    constants = {var: var.constant for var in operands if var.constant and is_chosen(var)}
    inputs = {var: Var(var.spec) for var in constants}
    equations = [
        e._replace(inputs=tuple(inputs.get(v, v) for v in e.inputs)) for e in graph.equations
    ]
    general = Graph([*graph.inputs, *inputs.values()], equations, graph.outputs)
    return general, list(constants.values())


def deduplicate(graph: Graph) -> Graph:
    """Compute each repeated expression once."""
    builder = GraphBuilder(graph)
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
    builder = GraphBuilder(graph)

    def expand(body: Graph, operands: Sequence[Var], outer_line: Line | None) -> list[Var]:
        scope = dict(zip(body.inputs, operands, strict=True))
        for plan, inputs, outputs, _ in body.equations:
            arguments = [scope.get(var, var) for var in inputs]
            line = (outputs[0].line if outputs else None) or outer_line
            results: Sequence[Var]
            if plan.op.forwards is not None:
                results = [arguments[plan.op.forwards]]
            elif plan.op.decomposition is not None and expands(plan):
                results = expand(plan.decomposition, arguments, line)
            else:
                results = builder.emit(plan, arguments)
                for var in results:
                    var.line = line
            scope.update(zip(outputs, results, strict=True))
        return [scope.get(var, var) for var in body.outputs]

    outputs = expand(graph, graph.inputs, None)
    return Graph(graph.inputs, builder.equations, outputs)


def simplify(graph: Graph, keeps: Callable[[Plan], bool]) -> Graph:
    """`graph` made ready to run: decomposed, with no repeated or unused work.

    Args:
        graph: Any graph. The result no longer says where derivatives stop.
        keeps: Whether an op that has a decomposition is to stay whole.

    >>> graph = pg.jit(lambda x: pg.relu(x) + pg.relu(x)).graph(pg.ones(2))
    >>> [equation.op.name for equation in pg.extend.simplify(graph, lambda plan: False).equations]
    ['maximum', 'add']
    """
    return prune(deduplicate(inline(graph, lambda plan: not keeps(plan))))


def to_kernels(graph: Graph) -> Graph:
    """`graph` with each op that its backend has no kernel for replaced by its decomposition.

    >>> graph = pg.jit(lambda x: x.clone() + 1).graph(pg.ones(2))
    >>> [equation.op.name for equation in pg.extend.to_kernels(graph).equations]
    ['add']
    """
    return inline(graph, lambda plan: plan.device.backend.kernel_for(plan) is None)
