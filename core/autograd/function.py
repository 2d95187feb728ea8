"""PyTorch's `autograd.Function`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad.autograd.attach import Rule, attach
from plugrad.autograd.ctx import FunctionCtx
from plugrad.engine import context
from plugrad.engine.autodiff.rules import fit_gradient
from plugrad.engine.cell import read, wrap
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.profiling import watched
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.conversion import stop_gradient


class Function:
    """An op with a gradient of your own: define `forward` and `backward`, and call `apply`.

    On the tape both are ordinary Python. Under a transform `backward` is traced, as a rule of
    `custom_vjp` is, so it cannot read values there.

    >>> class StraightThrough(pg.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x.sign()
    ...     @staticmethod
    ...     def backward(ctx, gradient):
    ...         (x,) = ctx.saved_tensors
    ...         return gradient * (x.abs() < 1)
    >>> x = pg.tensor([0.5, -3.0], requires_grad=True)
    >>> StraightThrough.apply(x).sum().backward()
    >>> x.grad.tolist()
    [1.0, 0.0]
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """`(ctx, *args) -> result or tuple`, or without `ctx` if `setup_context` is defined."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Fill `ctx` after a `forward` that does not take it."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """From a gradient for each result to a gradient, or None, for each argument."""
        raise NotImplementedError("a Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        if any(map(_may_carry_derivative, kwargs.values())):
            raise TypeError(f"{cls.__name__}.apply: pass the tensors to differentiate by position")
        ctx = FunctionCtx(tuple(map(_may_carry_derivative, args)))
        inputs = [_snapshot(x) for x, on in zip(args, ctx.needs_input_grad, strict=True) if on]
        with pg.no_grad():
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(ctx, *args, **kwargs)
            else:
                returned = cls.forward(*args, **kwargs)
                cls.setup_context(ctx, args, returned)

        raw = list(returned) if isinstance(returned, tuple) else [returned]
        results = [stop_gradient(y) if isinstance(y, Tensor) else y for y in raw]
        places = [
            place
            for place, y in enumerate(raw)
            if isinstance(y, Tensor) and y._spec.inexact and not _is_among(y, ctx._constant)
        ]
        if inputs and places:
            rule = _rule(cls, ctx, args, raw, places)
            for place, y in zip(
                places, attach(inputs, [results[p] for p in places], rule), strict=True
            ):
                results[place] = y
        for place, y in enumerate(raw):
            if _is_among(y, ctx._dirty):
                results[place] = y._overwrite(results[place])
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _may_carry_derivative(x: Any) -> bool:
    if not isinstance(x, Tensor) or not x._spec.inexact:
        return False
    value = read(x)
    return (
        value.level is not None
        or context.current().trace is not None  # the graph may be differentiated later
        or (value.node is not None and pg.is_grad_enabled())
    )


def _snapshot(x: Tensor) -> Tensor:
    """`x` as it is now, history and all, whatever is written to it later."""
    return wrap(read(x))


def _is_among(x: Any, tensors: Sequence[Any]) -> bool:
    return any(x is other for other in tensors)


def _rule(
    cls: type[Function],
    ctx: FunctionCtx,
    args: Sequence[Any],
    raw: Sequence[Any],
    places: list[int],
) -> Rule:
    """`backward` as a function of the results at `places`, and their gradients."""
    saved_results = {
        slot: index
        for slot, x in enumerate(ctx.saved_tensors)
        for index, place in enumerate(places)
        if x is raw[place] and (_is_among(x, ctx._dirty) or not _is_among(x, args))
    }
    saved = [
        None if x is None else _snapshot(x) if _is_among(x, args) else stop_gradient(x)
        for x in ctx.saved_tensors
    ]
    result_specs = [y._spec if isinstance(y, Tensor) else None for y in raw]
    needed = zip(args, ctx.needs_input_grad, strict=True)
    input_specs = [x._spec if is_needed else None for x, is_needed in needed]

    def rule(results: Tensors, cotangents: MaybeTensors) -> MaybeTensors:
        own = copy.copy(ctx)
        own.saved_tensors = tuple(
            results[saved_results[slot]] if slot in saved_results else x
            for slot, x in enumerate(saved)
        )
        given = dict(zip(places, cotangents, strict=True))
        incoming = [given.get(place) for place in range(len(result_specs))]
        for place, spec in enumerate(result_specs):
            if incoming[place] is None and spec is not None and ctx._materializes:
                incoming[place] = pg.zeros(spec.shape, spec.dtype, device=spec.device)
        return _fitted(cls.__name__, watched(cls.backward, own, *incoming), input_specs)

    return rule


def _fitted(name: str, returned: Any, specs: Sequence[Spec | None]) -> MaybeTensors:
    """The gradients that are needed, each in the shape and dtype of its argument."""
    gradients = list(returned) if isinstance(returned, tuple) else [returned]
    if len(gradients) < len(specs) or any(g is not None for g in gradients[len(specs) :]):
        raise TypeError(
            f"{name}.backward must return a gradient or None for each of the {len(specs)} "
            f"arguments, but returned {len(gradients)}"
        )
    fitted: list[Tensor | None] = []
    for position, (gradient, spec) in enumerate(zip(gradients, specs, strict=False)):
        if spec is None:
            continue
        if gradient is not None:
            gradient = pg.asarray(gradient, device=spec.device)
            sizes = zip(spec.shape[::-1], gradient.shape[::-1], strict=False)
            if gradient.ndim < spec.ndim or any(own not in (1, size) for own, size in sizes):
                raise ValueError(
                    f"{name}.backward returned a gradient of shape {gradient.shape} for "
                    f"argument {position}, which has shape {spec.shape}"
                )
            gradient = fit_gradient(gradient, spec)
        fitted.append(gradient)
    return fitted
