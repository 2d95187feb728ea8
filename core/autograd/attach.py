"""Giving results that are already computed a gradient rule written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.cell import read, wrap
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.functions.tensor.tensor import Tensor

Rule: TypeAlias = Callable[[Tensors, MaybeTensors], MaybeTensors]
"""`(results, their gradients) -> the gradients of the inputs`."""


def attach(inputs: Tensors, results: Tensors, rule: Rule) -> Tensors:
    """`results`, which have no history, as functions of `inputs` whose gradient is `rule`."""
    is_boxed = any(read(x).level is not None for x in (*inputs, *results))
    if is_boxed or context.current().trace is not None:
        return _as_custom_rule(inputs, results, rule)
    return _HookedRule(inputs, results, rule).attached()


def _as_custom_rule(inputs: Tensors, results: Tensors, rule: Rule) -> Tensors:
    def select(inputs: Tensors, results: Tensors) -> Tensors:
        return results

    def forward(inputs: Tensors, results: Tensors) -> tuple[Tensors, Tensors]:
        attached = custom(inputs, results)
        return attached, attached

    custom: Any = pg.custom_vjp(select)
    custom.defvjp(forward, lambda attached, cotangents: (list(rule(attached, cotangents)), None))
    return custom(list(inputs), list(results))


class _HookedRule:
    """A rule on the tape, which would trace an op's rule but runs a hook as it is.

    Each result hangs from a copy of every input, with gradient zero. The sweep visits later nodes
    first, so it has shown the results' hooks all their gradients when it reaches those copies.
    """

    def __init__(self, inputs: Tensors, results: Tensors, rule: Rule) -> None:
        self._inputs, self._results, self._rule = inputs, results, rule
        self._cotangents: dict[int, Tensor] = {}
        self._gradients: dict[int, Tensor | None] = {}

    def attached(self) -> Tensors:
        copies = [x.clone() for x in self._inputs]
        for index, x in enumerate(copies):
            x.register_hook(functools.partial(self._hand_out, index))
        nothing = sum(x.flatten()[:0].sum().real for x in copies)
        attached = []
        for index, y in enumerate(self._results):
            anchor = pg.broadcast_to(pg.astype(nothing, y.dtype, device=y.device), y.shape)
            anchor.register_hook(functools.partial(self._cotangents.__setitem__, index))
            # The copy takes the user's own hooks, which must come before this one.
            attached.append(wrap(read(y).with_node(read(anchor).node)).clone())
        return attached

    def _hand_out(self, index: int, zeros: Tensor) -> Tensor | None:
        if self._cotangents:
            cotangents = [self._cotangents.pop(i, None) for i in range(len(self._results))]
            results = self._results
            if pg.is_grad_enabled():  # kept, results with a history would form a cycle
                results = _HookedRule(self._inputs, results, self._rule).attached()
            self._gradients = dict(enumerate(self._rule(results, cotangents)))
        return self._gradients.pop(index, None)
