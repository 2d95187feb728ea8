"""Keeping the `backward` of a `torch.autograd.Function`, which `torch.export` would drop.

It is traced straight after `forward`, into the same graph, on stand-ins for the cotangents. One
node then names the parts, and a program makes a `custom_vjp` of them.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import FunctionCtx, _SingleLevelFunction
from torch.fx import Node

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.torch_import.calls import Call

_library = torch.library.Library("plugrad", "DEF")
_library.define("cotangent(Tensor result) -> Tensor")
_library.define(
    "with_backward(Tensor[] results, Tensor[] inputs, Tensor[] cotangents, Tensor[] gradients)"
    " -> Tensor[]"
)
_library.impl("cotangent", torch.empty_like, "CompositeExplicitAutograd")
_library.impl(
    "with_backward", lambda results, *_: [x.clone() for x in results], "CompositeExplicitAutograd"
)
WITH_BACKWARD = torch.ops.plugrad.with_backward.default


class _Context(FunctionCtx):
    to_save: tuple[Any, ...] = ()
    non_differentiable: tuple[Any, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


def _is_inexact(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    context = _Context()
    context.needs_input_grad = tuple(map(_is_inexact, args))
    with torch.no_grad():
        if cls.setup_context is _SingleLevelFunction.setup_context:
            output = cls.forward(context, *args, **kwargs)
        else:
            output = cls.forward(*args, **kwargs)
            cls.setup_context(context, args, output)
    parts = list(output) if isinstance(output, tuple) else [output]
    constant = set(map(id, context.non_differentiable))
    varying = [i for i, x in enumerate(parts) if _is_inexact(x) and id(x) not in constant]
    if not (torch.is_grad_enabled() and varying and any(context.needs_input_grad)):
        return output

    cotangents = [torch.zeros_like(x) if isinstance(x, torch.Tensor) else None for x in parts]
    for i in varying:
        cotangents[i] = torch.ops.plugrad.cotangent(parts[i].detach())
    gradients = cls.backward(context, *cotangents)
    pairs = zip(args, gradients if isinstance(gradients, tuple) else [gradients], strict=False)
    fitted = [
        (x, g.sum_to_size(x.shape).to(x.dtype))
        for x, g in pairs
        if _is_inexact(x) and g is not None
    ]
    results = WITH_BACKWARD(
        [parts[i] for i in varying],
        [x for x, _ in fitted],
        [cotangents[i] for i in varying],
        [g for _, g in fitted],
    )
    for i, result in zip(varying, results, strict=True):
        parts[i] = result
    return tuple(parts) if isinstance(output, tuple) else parts[0]


@contextlib.contextmanager
def tracing_backwards() -> Iterator[None]:
    """PyTorch has no hook for `Function.apply`, so replace it, for this thread's calls only."""
    tracer = threading.current_thread()

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        is_op = cls.__name__.startswith("GeneratedBackwardFor")  # of torch.library: a node already
        if threading.current_thread() is tracer and not is_op:
            return _apply(cls, *args, **kwargs)
        return super(_SingleLevelFunction, cls).apply(*args, **kwargs)

    with mock.patch.object(_SingleLevelFunction, "apply", classmethod(apply)):
        yield


def call_of(node: Node, program: Callable[..., Any]) -> Call:
    """`program(inputs, outputs)` makes a function of a part of the graph."""
    results, inputs, cotangents, gradients = node.args
    backward, pending = set(cotangents), list(cotangents)
    while pending:
        users = pending.pop().users.keys() - backward - {node}
        backward |= users
        pending += users
    read = {source for part in backward - set(cotangents) for source in part.all_input_nodes}
    saved = sorted((read | set(gradients)) - backward - set(results))
    pullback = program([*cotangents, *results, *saved], gradients)
    return Call(functools.partial(_with_backward, pullback), [results, inputs, saved], {})


def _with_backward(
    pullback: Callable[..., Any], results: list[Tensor], inputs: list[Tensor], saved: Sequence[Any]
) -> Any:
    tensors = {i: x for i, x in enumerate(saved) if isinstance(x, Tensor)}  # the rest are sizes

    @pg.custom_vjp
    def attached(results: Any, inputs: Any, tensors: Any) -> Any:
        return results

    def forward(results: Any, inputs: Any, tensors: Any) -> Any:
        outputs = attached(results, inputs, tensors)
        return outputs, (outputs, tensors)

    def backward(kept: Any, cotangents: Any) -> Any:
        outputs, tensors = kept
        values = [tensors.get(i, x) for i, x in enumerate(saved)]
        return None, pullback(*cotangents, *outputs, *values), None

    attached.defvjp(forward, backward)
    return attached(results, inputs, tensors)
