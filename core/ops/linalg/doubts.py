"""Derivatives that do not exist are NaN, and spoil nothing else.

A rule computes finite numbers throughout, since a matrix product would spread one NaN over all
that is well defined. What it cannot vouch for is made NaN afterwards, in a way that is linear, so
that reverse mode gives NaN only if the loss uses it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.cell import read, wrap
from plugrad.engine.kinds import Linear, broadcast_batch
from plugrad.engine.op import MaybeTensors, Op
from plugrad.engine.plan import Plan
from plugrad.engine.value import Value
from plugrad.ops.arithmetic import masked_multiply
from plugrad.ops.linalg.matrices import as_column, as_row, on_diagonal

if TYPE_CHECKING:
    from plugrad import Tensor

_ROUNDINGS = 4  # that the elements of a matrix are taken to have been through


def rounding(x: Tensor) -> float:
    """The relative error of the elements of `x`. What is closer than that counts as equal."""
    return _ROUNDINGS * float(pg.finfo(x.dtype).eps)


def anywhere(x: Tensor) -> Tensor:
    """One flag per matrix, which broadcasts against it."""
    return pg.any(x, axis=(-2, -1), keepdims=True)


def widened(first: Tensor, rest: Tensor | bool, basis: Tensor) -> Tensor:
    """A row with a flag for each column of `basis`, from those of its first columns."""
    extra = basis.shape[-1] - first.shape[-1]
    if extra == 0:
        return first
    others = pg.zeros((*first.shape[:-1], extra), pg.bool, device=first.device)
    return pg.concat([first, others | rest], axis=-1)


def _nan_unless_zero(x: Tensor) -> Tensor:
    return masked_multiply(x, math.nan, both=False)


def nan_if_moved(x: Tensor, lost: Tensor, change: Tensor) -> Tensor:
    """`x`, with NaN in the `lost` places if any element of the matrix `change` is not 0."""
    moved = pg.real(pg.sum(_nan_unless_zero(change), axis=(-2, -1), keepdims=True))
    # Each end tests its own elements, which no sum has yet let cancel, so the transpose is alike.
    return x + _nan_unless_zero(pg.broadcast_to(pg.where(lost, moved, 0).astype(x.dtype), x.shape))


def is_singular(a: Tensor, inverse: Tensor) -> Tensor:
    """Whether the rounding of the elements of `a` could make its determinant 0."""
    shares = abs(a.detach() * inverse.detach().mT)
    return ~(pg.sum(shares * shares, axis=(-2, -1), keepdims=True) < rounding(a) ** -2)


def are_alike(values: Tensor) -> Tensor:
    """Which values of a row share nearly all their digits with another."""
    near = abs(values - values.mT) <= 2 * rounding(values) * abs(values)
    return pg.any(near & ~on_diagonal(near), axis=-2, keepdims=True)


# `(x, doubtful) -> x`, with a slope of NaN where it is doubtful, even along a change of 0.
unknown_slope: Op = Op(
    "unknown_slope",
    lambda x, doubtful: x,
    jvp=lambda tangents, out, x, doubtful: pg.where(doubtful, math.nan, tangents[0]),
    vjp=lambda g, out, x, doubtful: (pg.where(doubtful, math.nan, g), None),
    batch=lambda batched, *inputs: unknown_slope(*broadcast_batch(batched, inputs)),
    converts_operands=False,
    forwards=0,
)


class _Tilt(Linear):
    """`(vectors, values) -> vectors`. Under reverse mode, those of alike values leave the axes.

    At the identity, an element of V log(w) Vᴴ off the diagonal sends only zeros to V and to w, as
    if it used neither. A tilt far below rounding leaves a trace in the cotangent of w.
    """

    def __init__(self) -> None:
        super().__init__(
            "tilt",
            lambda vectors, values: [vectors],
            lambda gs, vectors, values: (gs[0], None),
            batch=lambda batched, *inputs: self.apply(*broadcast_batch(batched, inputs)),
            decomposition=lambda vectors, values: [vectors],
            multiple=True,  # only such an op is asked `before_reverse`
            converts_operands=False,
        )

    def _jvp(self, tangents: MaybeTensors, out: Tensor, *inputs: Tensor, **params: Any) -> Any:
        return tangents[:1]

    def before_reverse(
        self, plan: Plan, values: Sequence[Value], wanted: Sequence[bool]
    ) -> list[Value]:
        vectors, spectrum = map(wrap, values)
        alike = are_alike(as_row(spectrum.detach()))
        rows = as_column(pg.arange(vectors.shape[-2], device=vectors.device))
        tilts = (rows + 1).astype(vectors.dtype) * rounding(vectors) ** 3
        return [read(vectors + pg.where(widened(alike, False, vectors), tilts, 0))]


tilt = _Tilt()
