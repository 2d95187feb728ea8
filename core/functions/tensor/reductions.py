"""A Tensor's methods that work along an axis. Each also takes PyTorch's `dim` and `keepdim`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import AxisLike
from plugrad.functions.pytorch.keywords import axis_or_dim, extreme_axis, spread_correction
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor


class Reductions(Protocols):
    """The part of Tensor that reduces, accumulates and normalizes."""

    __slots__ = ()

    def sum(
        self,
        axis: AxisLike = None,
        dtype: DTypeLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The sum over `axis`."""
        return pg.sum(self, axis_or_dim(axis, dim), dtype, keepdims=keepdims or keepdim)

    def prod(
        self,
        axis: AxisLike = None,
        dtype: DTypeLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The product over `axis`."""
        return pg.prod(self, axis_or_dim(axis, dim), dtype, keepdims=keepdims or keepdim)

    def mean(
        self,
        axis: AxisLike = None,
        dtype: DTypeLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The mean over `axis`."""
        return pg.mean(self, axis_or_dim(axis, dim), dtype, keepdims=keepdims or keepdim)

    def var(
        self,
        axis: AxisLike = None,
        *,
        correction: float | None = None,
        keepdims: bool = False,
        ddof: float | None = None,
        dim: AxisLike = None,
        keepdim: bool = False,
        unbiased: bool | None = None,
    ) -> Tensor:
        """The variance over `axis`. It divides by N, unless `correction=1`."""
        given = correction if ddof is None else correction or ddof
        taken = spread_correction("var", axis, dim is not None or keepdim, given, unbiased)
        return pg.var(self, axis_or_dim(axis, dim), correction=taken, keepdims=keepdims or keepdim)

    def std(
        self,
        axis: AxisLike = None,
        *,
        correction: float | None = None,
        keepdims: bool = False,
        ddof: float | None = None,
        dim: AxisLike = None,
        keepdim: bool = False,
        unbiased: bool | None = None,
    ) -> Tensor:
        """The standard deviation over `axis`. It divides by N, unless `correction=1`."""
        given = correction if ddof is None else correction or ddof
        taken = spread_correction("std", axis, dim is not None or keepdim, given, unbiased)
        return pg.std(self, axis_or_dim(axis, dim), correction=taken, keepdims=keepdims or keepdim)

    def max(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The maximum over `axis`, without the indices that PyTorch adds."""
        return pg.max(self, extreme_axis("max", axis, dim), keepdims=keepdims or keepdim)

    def min(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The minimum over `axis`, without the indices that PyTorch adds."""
        return pg.min(self, extreme_axis("min", axis, dim), keepdims=keepdims or keepdim)

    def argmax(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        dim: int | None = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The position of the first maximum along `axis`, or in the flattened tensor."""
        return pg.argmax(self, axis_or_dim(axis, dim), keepdims=keepdims or keepdim)

    def argmin(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        dim: int | None = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The position of the first minimum along `axis`, or in the flattened tensor."""
        return pg.argmin(self, axis_or_dim(axis, dim), keepdims=keepdims or keepdim)

    def any(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """Whether some element over `axis` is non-zero."""
        return pg.any(self, axis_or_dim(axis, dim), keepdims=keepdims or keepdim)

    def all(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """Whether every element over `axis` is non-zero."""
        return pg.all(self, axis_or_dim(axis, dim), keepdims=keepdims or keepdim)

    def logsumexp(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """log(sum(exp(x))) over `axis`, without overflow."""
        return pg.logsumexp(self, axis_or_dim(axis, dim), keepdims=keepdims or keepdim)

    def softmax(self, axis: AxisLike = -1, *, dim: AxisLike = -1) -> Tensor:
        """exp(x), scaled to sum to 1 over `axis`."""
        return pg.softmax(self, axis_or_dim(axis, dim, -1))

    def log_softmax(self, axis: AxisLike = -1, *, dim: AxisLike = -1) -> Tensor:
        """The logarithm of `softmax`, without its underflow."""
        return pg.log_softmax(self, axis_or_dim(axis, dim, -1))

    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike = None, *, dim: int | None = None
    ) -> Tensor:
        """The running sum along `axis`, or of the flattened tensor."""
        return pg.cumsum(self, axis_or_dim(axis, dim), dtype)

    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike = None, *, dim: int | None = None
    ) -> Tensor:
        """The running product along `axis`, or of the flattened tensor."""
        return pg.cumprod(self, axis_or_dim(axis, dim), dtype)

    def argsort(
        self,
        axis: int | None = -1,
        *,
        descending: bool = False,
        stable: bool = True,
        dim: int | None = -1,
    ) -> Tensor:
        """The indices that sort along `axis`. Equal elements always keep their order."""
        return pg.argsort(self, axis_or_dim(axis, dim, -1), descending=descending, stable=stable)
