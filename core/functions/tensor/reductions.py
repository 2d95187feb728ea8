"""A Tensor's methods that work along an axis. Each also takes PyTorch's `dim` and `keepdim`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import AxisLike
from plugrad.functions.pytorch.keywords import axis_or_dim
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
        return pg.sum(self, axis, dtype, keepdims=keepdims, dim=dim, keepdim=keepdim)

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
        return pg.prod(self, axis, dtype, keepdims=keepdims, dim=dim, keepdim=keepdim)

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
        return pg.mean(self, axis, dtype, keepdims=keepdims, dim=dim, keepdim=keepdim)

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
        return pg.var(
            self,
            axis,
            correction=correction,
            keepdims=keepdims,
            ddof=ddof,
            dim=dim,
            keepdim=keepdim,
            unbiased=unbiased,
        )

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
        return pg.std(
            self,
            axis,
            correction=correction,
            keepdims=keepdims,
            ddof=ddof,
            dim=dim,
            keepdim=keepdim,
            unbiased=unbiased,
        )

    def max(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The maximum over `axis`, without the indices that PyTorch adds."""
        return pg.max(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def min(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The minimum over `axis`, without the indices that PyTorch adds."""
        return pg.min(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def argmax(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        dim: int | None = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The position of the first maximum along `axis`, or in the flattened tensor."""
        return pg.argmax(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def argmin(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        dim: int | None = None,
        keepdim: bool = False,
    ) -> Tensor:
        """The position of the first minimum along `axis`, or in the flattened tensor."""
        return pg.argmin(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def any(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """Whether some element over `axis` is non-zero."""
        return pg.any(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def all(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """Whether every element over `axis` is non-zero."""
        return pg.all(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def logsumexp(
        self,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
        keepdim: bool = False,
    ) -> Tensor:
        """log(sum(exp(x))) over `axis`, without overflow."""
        return pg.logsumexp(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def softmax(
        self, axis: AxisLike = -1, *, dim: AxisLike = -1, dtype: DTypeLike = None
    ) -> Tensor:
        """exp(x), scaled to sum to 1 over `axis`."""
        return pg.softmax(self, axis, dim=dim, dtype=dtype)

    def log_softmax(
        self, axis: AxisLike = -1, *, dim: AxisLike = -1, dtype: DTypeLike = None
    ) -> Tensor:
        """The logarithm of `softmax`, without its underflow."""
        return pg.log_softmax(self, axis, dim=dim, dtype=dtype)

    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike = None, *, dim: int | None = None
    ) -> Tensor:
        """The running sum along `axis`, or of the flattened tensor."""
        return pg.cumsum(self, axis, dtype, dim=dim)

    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike = None, *, dim: int | None = None
    ) -> Tensor:
        """The running product along `axis`, or of the flattened tensor."""
        return pg.cumprod(self, axis, dtype, dim=dim)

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
