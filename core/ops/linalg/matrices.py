"""The notation that matrix rules are written in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import plugrad as pg
from plugrad.engine.autodiff import reverse
from plugrad.engine.kinds import broadcast_batch
from plugrad.engine.op import MaybeTensors, Op, Rule, Tensors

if TYPE_CHECKING:
    from plugrad import Tensor


class MatrixOp(Op):
    """An op on the last two axes of operands whose other axes are equal."""

    def __init__(self, name: str, infer: Rule | None, **options: Any) -> None:
        options.setdefault("batch", self._batch)
        super().__init__(name, infer, host_fallback=True, **options)

    def _batch(self, batched: Sequence[bool], *inputs: Tensor, **params: Any) -> Any:
        return self._as_result(self.apply(*broadcast_batch(batched, inputs), **params))


def transposed(linear: Callable[[Tensor], Tensors], a: Tensor, gs: MaybeTensors) -> Tensor:
    """The gradient that the cotangents `gs` give through a linear function of a change in `a`."""
    [gradient] = reverse.transpose(lambda ts: linear(cast("Tensor", ts[0])), [a], [True], gs)
    return cast("Tensor", gradient)


def adjoint(x: Tensor) -> Tensor:
    return pg.conj(x).mT


def hermitian_part(x: Tensor) -> Tensor:
    half = x * 0.5  # first, so that the sum cannot overflow
    return half + adjoint(half)


def on_diagonal(x: Tensor) -> Tensor:
    """The mask of the diagonal of the square matrices `x`."""
    return pg.eye(x.shape[-1], dtype=pg.bool, device=x.device)


def identity_like(x: Tensor) -> Tensor:
    return pg.broadcast_to(on_diagonal(x).astype(x.dtype), x.shape)


def diagonal_of(x: Tensor) -> Tensor:
    return pg.sum(pg.where(on_diagonal(x), x, 0), axis=-1)


def largest(x: Tensor) -> Tensor:
    """The size of each matrix's largest element, which broadcasts against it."""
    return (pg.max if x.size else pg.sum)(abs(x), axis=(-2, -1), keepdims=True)


def as_row(x: Tensor) -> Tensor:
    """`matrix * as_row(x)` is `matrix @ diag(x)`."""
    return pg.expand_dims(x, axis=-2)


def as_column(x: Tensor) -> Tensor:
    return pg.expand_dims(x, axis=-1)
