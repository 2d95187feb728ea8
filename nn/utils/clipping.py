"""Limiting `.grad` in place."""

from __future__ import annotations

from collections.abc import Iterable

import plugrad as pg
from plugrad import Tensor, _internal, extend


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    return [parameter.grad for parameter in listed if parameter.grad is not None]


def _wide(x: Tensor) -> Tensor:
    return pg.asarray(x, pg.result_type(x, pg.float32))


def _require_limit(name: str, limit: Tensor | float) -> None:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ValueError(f"{name} must not be negative, got {limit}")


@pg.no_grad
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: Tensor | float, foreach: bool | None = None
) -> None:
    """Clip each element of the gradients to [-clip_value, clip_value]."""
    _require_limit("clip_value", clip_value)
    _internal.assign(
        (grad, pg.asarray(pg.clip(grad, -clip_value, clip_value), grad.dtype))
        for grad in _gradients(parameters)
    )


@pg.no_grad
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: Tensor | float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down to a joint norm of at most `max_norm`. Return the norm they had."""
    _require_limit("max_norm", max_norm)
    grads, order = [grad for grad in _gradients(parameters) if grad.size], float(norm_type)
    if not grads:
        return pg.zeros(())
    norms = [pg.linalg.vector_norm(_wide(grad), ord=order).to(grads[0].device) for grad in grads]
    norm = pg.linalg.vector_norm(pg.stack(norms), ord=order)
    if error_if_nonfinite:
        extend.raise_if(~pg.isfinite(norm), RuntimeError, "the gradients' norm is not finite")
    scale = pg.minimum(max_norm / (norm + 1e-6), 1)
    _internal.assign(
        (grad, pg.asarray(_wide(grad) * scale.to(grad.device), grad.dtype)) for grad in grads
    )
    return norm
