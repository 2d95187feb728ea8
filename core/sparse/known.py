"""The values that a pattern may rest on. Each is computed, and guarded, only if it is needed.

They follow from constants, NumPy's arrays among them, and from tensors of integers or booleans.
Floating tensors are parameters, and what differs from one example or step to the next is unknown.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.engine import context
from plugrad.engine.cell import Cell
from plugrad.engine.dispatch import bind
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.graph.trace import Borrowed, Trace
from plugrad.engine.value import Value
from plugrad.ops.indexing import wrap_indices
from plugrad.transforms import trees


class Known:
    """`compute` of the values of `operands`. It `is_constant` if no tensor leads to it."""

    def __init__(
        self, compute: Callable[..., Any], operands: Sequence[Known] = (), is_constant: bool = True
    ) -> None:
        self._compute, self._operands = compute, operands
        self.is_constant: bool = is_constant and all(x.is_constant for x in operands)
        self.result: Any = None

    @classmethod
    def of(cls, value: Value, is_constant: bool = True) -> Known:
        return cls(lambda: value, (), is_constant)

    def array(self) -> np.ndarray:
        pending = [self]  # a loop's counter would be too deep for recursion
        while pending:
            last = pending[-1]
            if missing := [x for x in last._operands if x.result is None]:
                pending += missing
            elif pending.pop().result is None:
                last.result = last._compute(*(x.result for x in last._operands))
        array: np.ndarray = self.result.spec.device.backend.to_numpy(self.result.data)
        return array


def results_of(equation: Equation, operands: Sequence[Known | None]) -> list[Known | None]:
    op, params, known = equation.op, equation.params, list(filter(None, operands))
    if op is wrap_indices:  # a bad index is an error only where its branch is taken
        params = {**params, "message": None}
    elif equation.has_effect or op.host:
        return [None] * len(equation.outputs)
    if len(known) < len(operands):
        return [None] * len(equation.outputs)

    def compute(*values: Value) -> list[Value]:
        with context.eagerly():
            return bind(op, values, tuple(params.items()))

    together = Known(compute, known)
    return [Known(operator.itemgetter(i), [together]) for i in range(len(equation.outputs))]


def at_fixed_sizes(graph: Graph) -> Graph:
    if (symbols := graph.symbols) is None:
        return graph
    sizes = map(symbols.symbol, range(len(symbols.examples)))
    return Substitution(symbols, [size.fix() for size in sizes])(graph)


def known_from(value: Value, trace: Trace | None) -> Known | None:
    """What can be told now of a value that code under `trace` holds."""
    if value.level is not None:
        return None
    if isinstance(value, Borrowed):
        return Known(functools.partial(_compared_at_each_call, value))
    if not isinstance(value.data, Var):
        return None if value.spec.inexact else Known.of(value, is_constant=False)
    if value.data.constant is not None:
        return Known.of(value.data.constant)
    while trace is not None and trace.scope.order != value.data.trace_order:
        trace = trace.parent
    return None if trace is None else _computed_in(trace, value.data)


def _compared_at_each_call(value: Borrowed) -> Value:
    value.was_downloaded = True
    return value


def _computed_in(trace: Trace, var: Var) -> Known | None:
    needed = rewrite.prune(Graph([], trace.equations, [var]), keep_effects=False).equations
    graph = rewrite.subgraph(needed, [var])
    inputs = [_input_of(trace, var) for var in graph.inputs]
    if not all(inputs):
        return None
    graph = at_fixed_sizes(graph)
    scope = dict(zip(graph.inputs, inputs, strict=True))

    def look_up(var: Var) -> Known | None:
        return Known.of(var.constant) if var.constant else scope[var]

    for equation in graph.equations:
        results = results_of(equation, list(map(look_up, equation.inputs)))
        scope.update(zip(equation.outputs, results, strict=True))
    return look_up(graph.outputs[0])


def _input_of(trace: Trace, var: Var) -> Known | None:
    for value, own in trace.captured:
        if own is var:
            return known_from(value, trace.parent)
    for access in trace.accesses.values():
        if access.read is not None and access.outer is not None and access.read.data is var:
            known = known_from(access.outer, trace.parent)
            if known is None or trace.body_of is not None:  # a body is traced for each use
                return known
            if _is_closed_over(access.cell, trace):
                return Known(functools.partial(_guarded, access.cell, trace), [known])
    return None


def _is_closed_over(cell: Cell, trace: Trace) -> bool:
    """Whether every call of the jitted function reads this cell, unlike an argument's twin."""
    observer: Any = trace.observer
    if observer is None or id(cell) not in observer.reach.snapshot.objects:
        return False
    return not any(x is cell for slot in observer.carried for x in trees.tree_leaves(slot.value))


def _guarded(cell: Cell, trace: Trace, value: Value) -> Value:
    def the_indices_behind_a_sparse_pattern() -> bool:
        return cell._value is value

    trace.probes[the_indices_behind_a_sparse_pattern] = True
    return value
