"""Running a `torch.autograd.Function` as one of ours.

PyTorch has no hook for `apply`, which is native and is often bound to a name beforehand. But each
call begins by making a context. That is our cue to step in when it next calls `forward`.
"""

from __future__ import annotations

import copy
import functools
import threading
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, FunctionCtx

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.torch_import.arrays import mapped
from plugrad.nn.torch_import.interception import Wrapped, inside, outside, wrapped
from plugrad.nn.torch_import.scope import scope


class _Cue(threading.local):
    pending: tuple[type, bool] | None = None  # the class, and the grad mode that `apply` turns off


_cue = _Cue()


def install() -> None:
    def on_new_context(ctx: Any) -> None:
        if scope.device is not None:
            pg.while_tracing(_step_in_front_of, ctx._forward_cls)
            _cue.pending = ctx._forward_cls, torch.is_grad_enabled()

    BackwardCFunction.__init__ = on_new_context


def _step_in_front_of(cls: Any) -> None:
    if hasattr(plain := cls.forward, "awaits_cue"):
        return

    @functools.wraps(plain)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if _cue.pending is None:
            return plain(*args, **kwargs)
        (applied, records), _cue.pending = _cue.pending, None
        with torch.set_grad_enabled(records):
            return _apply(applied, args if _sets_up_apart(applied) else args[1:], kwargs)

    vars(forward)["awaits_cue"] = True
    cls.forward = staticmethod(forward)


def _sets_up_apart(cls: Any) -> bool:
    return cls.setup_context is not torch.autograd.Function.setup_context


class _Context(FunctionCtx):
    to_save = dirty_tensors = non_differentiable = saved_tensors = ()
    materialize_grads = True


def _inner(x: Any) -> Any:
    return x.inner if type(x) is Wrapped else x


def _apply(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    device, theirs = scope.device, _Context()
    assert device is not None

    def run_forward() -> Any:
        if not _sets_up_apart(cls):
            return cls.forward(theirs, *args, **kwargs)
        output = cls.forward(*args, **kwargs)
        cls.setup_context(theirs, args, output)
        return output

    def forward(ctx: Any, *ours: Any) -> Any:
        theirs.needs_input_grad = ctx.needs_input_grad
        output = inside(run_forward, device)
        ctx.save_for_backward(
            *(x if x is None else pg.asarray(x) for x in theirs.__dict__.pop("to_save", ()))
        )
        ctx.mark_dirty(*map(_inner, theirs.dirty_tensors))
        ctx.mark_non_differentiable(*map(_inner, theirs.non_differentiable))
        ctx.set_materialize_grads(theirs.materialize_grads)
        return tuple(map(_inner, output)) if isinstance(output, tuple) else _inner(output)

    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        own = copy.copy(theirs)
        own.saved_tensors = tuple(map(wrapped, ctx.saved_tensors))
        return mapped(_inner, inside(lambda: cls.backward(own, *map(wrapped, gradients)), device))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    ours: Any = type(cls.__name__, (pg.autograd.Function,), methods)
    output = outside(lambda: ours.apply(*map(_inner, args)))
    given = {id(x.inner): x for x in args if type(x) is Wrapped}
    return mapped(lambda x: given[id(x)] if id(x) in given else wrapped(x), output)
