"""What the passes that are written in tensors share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad._internal import current_context, wrap
from plugrad.backends.fusion.lower import VIEW_OPS
from plugrad.extend import Elementwise, Equation, Graph, Op, Var, trace_pure

_MOST_KNOWN = 4096  # elements

Rule = Callable[[Equation, list[Any]], Sequence[Any]]


def is_elementwise(op: Op) -> bool:
    return isinstance(op, Elementwise) or op.name in ("astype", "where")


def unchanged(equation: Equation, operands: Sequence[pg.Tensor]) -> list[pg.Tensor]:
    return equation.op.apply(*operands, **equation.params)


def interpret(graph: Graph, inputs: Sequence[Any], rule: Rule) -> list[Any]:
    """Apply `rule` to each equation. Values are whatever it takes, but constants are tensors."""
    scope, trace = dict(zip(graph.inputs, inputs, strict=True)), current_context().trace
    assert trace is not None

    def value(var: Var) -> Any:
        return scope[var] if var.constant is None else wrap(var.constant)

    for equation in graph.equations:
        trace.line = equation.outputs[0].line if equation.outputs else None
        results = rule(equation, list(map(value, equation.inputs)))
        scope.update(zip(equation.outputs, results, strict=True))
    return list(map(value, graph.outputs))


def retraced(graph: Graph, run: Callable[[Sequence[pg.Tensor]], Sequence[pg.Tensor]]) -> Graph:
    """The graph of `run`, with the inputs of `graph`."""
    new = trace_pure(lambda *inputs: run(inputs), [var.spec for var in graph.inputs])
    for var, old in zip(new.inputs, graph.inputs, strict=True):
        var.holder = old.holder
    return new


def known_values(graph: Graph) -> dict[Var, np.ndarray]:
    """The small arrays that are constants, or are cheaply made of them."""
    known: dict[Var, np.ndarray] = {}
    for plan, inputs, outputs, _ in graph.equations:
        small = (var for var in inputs if var.constant and var.spec.size <= _MOST_KNOWN)
        known.update((var, var.to_numpy()) for var in small)
        is_cheap = is_elementwise(plan.op) or plan.op.name in {*VIEW_OPS, "concat"}
        is_small = is_cheap and plan.symbols is None and outputs[0].spec.size <= _MOST_KNOWN
        if is_small and all(var in known for var in inputs):
            known[outputs[0]] = np.asarray(plan.kernel(*(known[var] for var in inputs)))
    return known
