"""A Tensor's methods that work along an axis. Each also takes PyTorch's `dim` and `keepdim`."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, overload

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import AxisLike
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.functions.sorting import ValuesAndIndices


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
        unbiased: bool | None = None,
        keepdim: bool | None = None,
        *,
        correction: float | None = None,
        keepdims: bool = False,
        ddof: float | None = None,
        dim: AxisLike | EllipsisType = ...,
    ) -> Tensor:
        """The variance over `axis`. It divides by N, but given `dim` by N - 1."""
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
        unbiased: bool | None = None,
        keepdim: bool | None = None,
        *,
        correction: float | None = None,
        keepdims: bool = False,
        ddof: float | None = None,
        dim: AxisLike | EllipsisType = ...,
    ) -> Tensor:
        """The standard deviation over `axis`. It divides by N, but given `dim` by N - 1."""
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

    @overload
    def max(self, axis: AxisLike = None, *, keepdims: bool = False, dim: None = None) -> Tensor: ...
    @overload
    def max(self, other: Tensor, /) -> Tensor: ...
    @overload
    def max(
        self, *, dim: int, keepdim: bool = False, keepdims: bool = False
    ) -> ValuesAndIndices: ...
    @overload
    def max(self, axis: int, keepdim: bool) -> ValuesAndIndices: ...
    @overload
    def max(self, axis: Sequence[int] | None = None, *, keepdim: bool) -> Tensor: ...
    def max(
        self, axis: Any = None, keepdim: Any = None, *, keepdims: bool = False, dim: Any = None
    ) -> Any:
        """The maximum over `axis`. With PyTorch's `dim` or `keepdim`, also its indices."""
        return pg.max(self, axis, keepdim, keepdims=keepdims, dim=dim)  # type: ignore[call-overload]

    @overload
    def min(self, axis: AxisLike = None, *, keepdims: bool = False, dim: None = None) -> Tensor: ...
    @overload
    def min(self, other: Tensor, /) -> Tensor: ...
    @overload
    def min(
        self, *, dim: int, keepdim: bool = False, keepdims: bool = False
    ) -> ValuesAndIndices: ...
    @overload
    def min(self, axis: int, keepdim: bool) -> ValuesAndIndices: ...
    @overload
    def min(self, axis: Sequence[int] | None = None, *, keepdim: bool) -> Tensor: ...
    def min(
        self, axis: Any = None, keepdim: Any = None, *, keepdims: bool = False, dim: Any = None
    ) -> Any:
        """The minimum over `axis`. With PyTorch's `dim` or `keepdim`, also its indices."""
        return pg.min(self, axis, keepdim, keepdims=keepdims, dim=dim)  # type: ignore[call-overload]

    def argmax(
        self,
        axis: int | None = None,
        keepdim: bool = False,
        *,
        keepdims: bool = False,
        dim: int | None = None,
    ) -> Tensor:
        """The position of the first maximum along `axis`, or in the flattened tensor."""
        return pg.argmax(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def argmin(
        self,
        axis: int | None = None,
        keepdim: bool = False,
        *,
        keepdims: bool = False,
        dim: int | None = None,
    ) -> Tensor:
        """The position of the first minimum along `axis`, or in the flattened tensor."""
        return pg.argmin(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def any(
        self,
        axis: AxisLike = None,
        keepdim: bool = False,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
    ) -> Tensor:
        """Whether some element over `axis` is non-zero."""
        return pg.any(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def all(
        self,
        axis: AxisLike = None,
        keepdim: bool = False,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
    ) -> Tensor:
        """Whether every element over `axis` is non-zero."""
        return pg.all(self, axis, keepdims=keepdims, dim=dim, keepdim=keepdim)

    def logsumexp(
        self,
        axis: AxisLike = None,
        keepdim: bool = False,
        *,
        keepdims: bool = False,
        dim: AxisLike = None,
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
        descending: bool = False,
        *,
        stable: bool = True,
        dim: int | None = -1,
    ) -> Tensor:
        """The indices that sort along `axis`. Equal elements always keep their order."""
        return pg.argsort(self, axis_or_dim(axis, dim, -1), descending=descending, stable=stable)
