"""Changing `.grad` in place, for one tensor or many."""

from __future__ import annotations

from collections.abc import Iterable

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad.optim import checks
from plugrad.optim.step import narrow, widen
from plugrad.optim.vector import Scalar, Vector


def _gradients(parameters: Tensor | Iterable[Tensor]) -> Vector:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return Vector(param.grad for param in dict.fromkeys(listed))


def _overwrite(grads: Vector, new: Vector) -> None:
    _internal.assign(zip(grads.tensors, new.map(narrow, grads).tensors, strict=True))


@pg.no_grad
def sign_grad_(parameters: Tensor | Iterable[Tensor]) -> None:
    """Replace the gradient of one tensor, or of each of several, with its sign.

    >>> import plugrad as pg
    >>> w = pg.zeros(2, requires_grad=True)
    >>> w.grad = [0.3, -7.0]
    >>> pg.optim.sign_grad_(w)
    >>> w.grad.tolist()
    [1.0, -1.0]
    """
    grads = _gradients(parameters)
    _overwrite(grads, grads.map(widen).map(pg.sign))


@pg.no_grad
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: Scalar, foreach: bool | None = None
) -> None:
    """Clip each element of the gradients to [-clip_value, clip_value]."""
    grads, limit = _gradients(parameters), checks.positive("clip_value", clip_value)
    _overwrite(grads, grads.map(widen).map(pg.clip, -limit, limit))


@pg.no_grad
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: Scalar,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down to a joint norm of at most `max_norm`. Return the norm they had."""
    grads, limit = _gradients(parameters), checks.positive("max_norm", max_norm)
    if not grads.tensors:
        return pg.zeros(())
    sizes = grads.map(lambda grad: pg.abs(grad) if grad.dtype.kind == "c" else widen(grad))
    norm = sizes.norm(checks.positive("norm_type", float(norm_type)))
    if error_if_nonfinite:
        extend.raise_if(~pg.isfinite(norm), RuntimeError, "the gradients' norm is not finite")
    _overwrite(grads, grads.map(widen) * pg.minimum(limit / (norm + 1e-6), 1))
    return norm
