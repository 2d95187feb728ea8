"""Errors that depend on data. They are ops, so they raise under every transform too."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import Fused
from plugrad.engine.op import Op
from plugrad.engine.plan import Plan

if TYPE_CHECKING:
    from plugrad import Tensor


def _check_kernel(plan: Plan) -> Callable[[Any], tuple[()]]:
    to_numpy = plan.device.backend.to_numpy

    def run(failed: Any) -> tuple[()]:
        if to_numpy(failed):
            raise plan.params["error"](plan.params["message"])
        return ()

    return run


check: Op = Op(
    "check",
    lambda failed, error, message: (),
    batch=lambda batched, failed, **params: check.apply(pg.any(failed), **params),
    kernel=_check_kernel,
    multiple=True,
    effect=True,
)


def raise_if(failed: Tensor, error: type[Exception], message: str) -> None:
    """Raise `error(message)` if any element of `failed` is true.

    Under `jit` the call raises when it ends, and commits nothing. The ops after the check still
    run, so they must be harmless for bad data.

    >>> @pg.jit
    ... def root(x):
    ...     pg.extend.raise_if(x < 0, ValueError, "x must not be negative")
    ...     return pg.sqrt(abs(x))
    >>> root(pg.tensor([4.0, -1.0]))
    Traceback (most recent call last):
    ValueError: x must not be negative
    """
    check.apply(pg.any(failed) if failed.ndim else failed, error=error, message=message)


def _decompose_checked(x: Tensor, failed: Tensor, error: type[Exception], message: str) -> Tensor:
    raise_if(failed, error, message)
    return x


# `x`, after `raise_if(failed, ...)`. A derivative rule's bare checks are dropped, as repeats of
# those of the forward pass; this one stays for as long as its result is used.
checked: Op = Fused("checked", _decompose_checked)
