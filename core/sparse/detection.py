"""Finding where the Jacobian of a function of one vector can have entries.

The pattern is read from the graph of the function's tangent. So it is that of the derivative which
plugrad computes, whatever custom rules and stopped gradients go into it.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plugrad.engine import context
from plugrad.engine.cell import wrap
from plugrad.engine.errors import TraceError
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.host import lent
from plugrad.engine.op import Tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.sparse.control import pattern_of
from plugrad.sparse.dependence import MOST_ENTRIES, TooDense, relation, union
from plugrad.sparse.known import Known, at_fixed_sizes, known_from
from plugrad.sparse.pattern import Pattern
from plugrad.sparse.propagation import Operand
from plugrad.transforms.body import Body
from plugrad.transforms.control.derive import pull_graph, push_graph
from plugrad.transforms.jit.guards import while_tracing


class _Finding(NamedTuple):
    outcome: Pattern | str  # or why there is none
    premises: dict[int, np.ndarray]  # the operands that it rests on, by position


class VectorFunction:
    """A function of one vector as a graph. Calls evaluate that, so the pattern is surely theirs."""

    def __init__(self, f: Callable[[Tensor], Tensor], x: Tensor, caller: str) -> None:
        with context.changed(grad_enabled=True):  # or `no_grad` around it would stop every op
            body = Body(lambda x: [f(x)], [x._spec], caller)
        if body.writes:
            raise TraceError(
                f"{caller}: its function cannot draw random numbers or write to tensors from "
                "outside, as it is evaluated more than once. Do that before the call"
            )
        self._caller, self._graph = caller, body.closed()
        self._closure = list(body.closure.values())
        self.shape = body.results[0].spec.size, x.size

    def __call__(self, x: Tensor) -> Tensor:
        return evaluate(self._graph, [x, *map(wrap, self._closure)])[0]

    def _operands(self) -> tuple[Graph, list[Known | None]]:
        trace = context.current().trace
        graph, constants = rewrite.constants_as_inputs(at_fixed_sizes(self._graph))
        closure = [known_from(value, trace) for value in self._closure]
        return graph, [None, *closure, *map(Known.of, constants)]

    def stays_within(self, pattern: Pattern) -> bool:
        """Whether the graph proves that it does, whatever any tensor holds."""
        graph, known = self._operands()
        constants = [x if x and x.is_constant else None for x in known]
        outcome = while_tracing(
            _look_up, graph, constants, min(16 * pattern.size, MOST_ENTRIES)
        ).outcome
        return not isinstance(outcome, str) and while_tracing(_is_within, outcome, pattern)

    def pattern(self, limit: int = MOST_ENTRIES) -> Pattern:
        """Raises TooDense if it may have more than `limit` entries."""
        trace, (graph, known) = context.current().trace, self._operands()
        outcome, premises = while_tracing(_look_up, graph, known, limit)
        if isinstance(outcome, str):
            raise TooDense(outcome)
        # The guards of `jit` notice a change between calls, but none sees one between two steps.
        for position, value in enumerate(self._closure, 1):
            if trace and position in premises and (it := known[position]) and not it.is_constant:
                message = "the loop around it changes the indices that its pattern was found from"
                differs = wrap(value) != wrap(lent(premises[position], value.spec.device))
                raise_if(differs, ValueError, f"{self._caller}: {message}; carry them instead")
        return outcome


@functools.lru_cache(maxsize=16)
def _is_within(inner: Pattern, outer: Pattern) -> bool:
    both = union(relation(*it.places(False), it.shape) for it in (inner, outer))
    return bool(both.nnz == outer.size)


@functools.lru_cache(maxsize=16)
def _findings(graph: Graph, kinds: tuple[object, ...], limit: int) -> collections.deque[_Finding]:
    return collections.deque(maxlen=2)


def _look_up(graph: Graph, known: Sequence[Known | None], limit: int) -> _Finding:
    findings = _findings(graph, tuple(x and x.is_constant for x in known), limit)
    given = {position: x for position, x in enumerate(known) if x is not None}
    for finding in tuple(findings):
        if all(np.array_equal(given[i].array(), old) for i, old in finding.premises.items()):
            return finding
    outcome: Pattern | str
    try:
        outcome = _detect(graph, known, limit)
    except TooDense as reason:
        outcome = str(reason)
    premises = {position: x.array().copy() for position, x in given.items() if x.result is not None}
    findings.appendleft(finding := _Finding(outcome, premises))
    return finding


def _detect(graph: Graph, known: Sequence[Known | None], limit: int) -> Pattern:
    specs = [var.spec for var in graph.inputs]
    fixed = [None] * (len(specs) - 1)

    def push(tangent: Tensor, *inputs: Tensor) -> Tensors:
        return push_graph(graph, inputs, [tangent, *fixed], [True])[1]

    def pull(cotangent: Tensor, *inputs: Tensor) -> Tensors:
        return pull_graph(graph, inputs, [cotangent], [True, *map(bool, fixed)])

    try:
        linear, is_transposed = trace_pure(push, [specs[0], *specs]), False
    except NotImplementedError:  # a reverse rule that cannot be transposed
        linear, is_transposed = trace_pure(pull, [*graph.output_specs, *specs]), True
    linear = rewrite.prune(linear, keep_effects=False)
    pairs = zip(linear.inputs, [None, *known], strict=True)
    operands = [Operand(var.spec.shape, None, x) for var, x in pairs]
    sets = pattern_of(linear, operands, [True, *[False] * len(specs)], limit=limit)
    sets = sets.T.tocsr() if is_transposed else sets.sorted_indices()
    return Pattern(sets.indptr, sets.indices, sets.shape)
