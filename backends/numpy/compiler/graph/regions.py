"""Making loops and branches lean: nothing unused is carried, and nothing fixed is repeated."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from plugrad._internal import LOOPS
from plugrad.extend import Equation, Graph, GraphBuilder, Var

OPS = (*LOOPS, "branch")
Pass = Callable[[Graph], Graph]

_FOLDED = 64  # elements: what a body makes from constants alone stays in it, where it costs nothing


def _with(
    equation: Equation, inputs: Sequence[Var], outputs: Sequence[Var], **changes: Any
) -> Equation:
    params = tuple((equation.params | changes).items())
    plan = equation.op.plan([var.spec for var in inputs], params)
    return Equation(plan, tuple(inputs), tuple(outputs))


def _read(graph: Graph) -> list[bool]:
    used = {var for equation in graph.equations for var in equation.inputs}.union(graph.outputs)
    return [var in used for var in graph.inputs]


def _only(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return list(itertools.compress(items, flags))


def narrow(graph: Graph, simplified: Pass) -> Graph:
    """Drop the results of regions that nothing uses, and the operands that only those needed."""
    live, kept = set(graph.outputs), []
    for equation in reversed(graph.equations):
        is_live = [var in live for var in equation.outputs]
        if not any(is_live) and not equation.has_effect:
            continue
        if equation.op.name in LOOPS:
            equation = _narrow_loop(equation, is_live, simplified)
        elif equation.op.name == "branch":
            equation = _narrow_branch(equation, is_live, simplified)
        live.update(equation.inputs)
        kept.append(equation)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def _needed(body: Graph, is_live: Sequence[bool], simplified: Pass) -> Graph:
    wanted = Graph(body.inputs, body.equations, _only(body.outputs, is_live))
    return narrow(simplified(wanted), simplified)


def _narrow_loop(loop: Equation, is_live: list[bool], simplified: Pass) -> Equation:
    carries, sequences = loop.params["carries"], loop.params["sequences"]
    steering = 2 if loop.op.name == "bounded_loop" else loop.params["length"] is None
    is_live[:steering] = [True] * steering
    while True:  # a carry that a live result depends on is live too
        body = _needed(loop.params["body"], is_live, simplified)
        is_read = _read(body)
        is_carried = [live or read for live, read in zip(is_live[:carries], is_read, strict=False)]
        if is_carried == is_live[:carries]:
            break
        is_live[:carries] = is_carried
    is_read[:carries] = is_carried
    return _with(
        loop,
        _only(loop.inputs, is_read),
        _only(loop.outputs, is_live),
        body=Graph(_only(body.inputs, is_read), body.equations, body.outputs),
        carries=sum(is_carried),
        sequences=sum(is_read[carries : carries + sequences]),
    )


def _narrow_branch(branch: Equation, is_live: list[bool], simplified: Pass) -> Equation:
    arms = [_needed(arm, is_live, simplified) for arm in branch.params["branches"]]
    is_read = list(map(any, zip(*map(_read, arms), strict=True)))
    return _with(
        branch,
        _only(branch.inputs, [True, *is_read]),
        _only(branch.outputs, is_live),
        branches=tuple(Graph(_only(a.inputs, is_read), a.equations, a.outputs) for a in arms),
    )


def hoist(graph: Graph, prepared: Pass) -> Graph:
    """Prepare each region's bodies, and move what is the same at every step out of its loop."""
    builder = GraphBuilder(graph)
    for equation in graph.equations:
        if equation.op.name in LOOPS:
            equation = _hoist_from(equation, prepared(equation.params["body"]), builder)
        elif equation.op.name == "branch":
            arms = tuple(map(prepared, equation.params["branches"]))
            equation = _with(equation, equation.inputs, equation.outputs, branches=arms)
        builder.keep(equation)
    return builder.finish()


def _hoist_from(loop: Equation, body: Graph, outer: GraphBuilder) -> Equation:
    varying = loop.params["carries"] + loop.params["sequences"]
    surely_runs = loop.op.name == "loop" and loop.params["length"] is not None
    outside = dict(zip(body.inputs[varying:], loop.inputs[varying:], strict=True))
    folded: set[Var] = set()
    staying = []
    for equation in body.equations:
        operands = [var for var in equation.inputs if var.constant is None]
        may_fail = equation.has_effect or bool(equation.plan.subgraphs)
        if not all(var in outside for var in operands) or (may_fail and not surely_runs):
            staying.append(equation)
            continue
        results = outer.emit(equation.plan, [outside.get(var, var) for var in equation.inputs])
        for inner, result in zip(equation.outputs, results, strict=True):
            outside[inner], result.line = result, inner.line
        is_small = not equation.plan.symbols and all(
            v.spec.size <= _FOLDED for v in equation.outputs
        )
        if is_small and folded.issuperset(operands):
            folded.update(equation.outputs)
            staying.append(equation)
    read = [*(var for equation in staying for var in equation.inputs), *body.outputs]
    constants = [var for var in dict.fromkeys(read) if var in outside and var not in folded]
    return _with(
        loop,
        [*loop.inputs[:varying], *(outside[var] for var in constants)],
        loop.outputs,
        body=Graph([*body.inputs[:varying], *constants], staying, body.outputs),
    )
