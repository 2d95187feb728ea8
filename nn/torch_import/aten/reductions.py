"""Reductions, scans and sorting. PyTorch lets each of them name axis 0 of a scalar."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.torch_import.aten.table import lowers, rows

Dims = int | Sequence[int] | None
Pair = tuple[Tensor, Tensor]


def _axes(x: Tensor, dim: Dims) -> tuple[int, ...] | None:
    """An empty list means every axis."""
    dims = (dim,) if isinstance(dim, int) else tuple(dim or ())
    return dims if dims and x.ndim else None


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: pg.DTypeLike = None,
) -> Tensor:
    return function(pg.asarray(x, dtype), _axes(x, dim), keepdims=keepdim)


def _along_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function that keeps the rank of its first argument take a scalar."""

    def on_any_rank(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.ndim:
            return function(x, *args, **kwargs)
        return pg.tree_map(lambda part: part.reshape(()), function(x[None], *args, **kwargs))

    return on_any_rank


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "sum sum.dim_IntList": pg.sum,
    "mean mean.dim": pg.mean,
    "prod prod.dim_int": pg.prod,
    "amax max": pg.max,
    "amin min": pg.min,
    "any any.dim": pg.any,
    "all all.dim": pg.all,
    "logsumexp": pg.logsumexp,
}
rows({names: functools.partial(_reduce, function) for names, function in _REDUCTIONS.items()})
rows(
    {
        "any.dims": lambda x, dim, keep: x != 0 if dim == [] else _reduce(pg.any, x, dim, keep),
        "argmax": lambda x, dim, keepdim: pg.argmax(x, dim if x.ndim else None, keepdims=keepdim),
        "argmin": lambda x, dim, keepdim: pg.argmin(x, dim if x.ndim else None, keepdims=keepdim),
        "cumsum": _along_axis(lambda x, dim, dtype: pg.cumsum(pg.asarray(x, dtype), dim)),
        "cumprod": _along_axis(lambda x, dim, dtype: pg.cumprod(pg.asarray(x, dtype), dim)),
        "_softmax": _along_axis(lambda x, dim, half_to_float: pg.softmax(x, dim)),
        "_log_softmax": _along_axis(lambda x, dim, half_to_float: pg.log_softmax(x, dim)),
        "topk": _along_axis(
            lambda x, k, dim, largest, sorted: pg.top_k(x, k, dim, largest=largest)
        ),
    }
)


def _spread(
    function: Callable[..., Tensor], x: Tensor, dim: Dims, correction: float | None, keepdim: bool
) -> Tensor:
    correction = 1 if correction is None else correction
    return function(x, _axes(x, dim), correction=correction, keepdims=keepdim)


def _with_mean(
    function: Callable[..., Tensor], x: Tensor, dim: Dims, correction: float | None, keepdim: bool
) -> Pair:
    return _spread(function, x, dim, correction, keepdim), _reduce(pg.mean, x, dim, keepdim)


rows(
    {
        "var.correction": functools.partial(_spread, pg.var),
        "std.correction": functools.partial(_spread, pg.std),
        "var_mean.correction": functools.partial(_with_mean, pg.var),
        "std_mean.correction": functools.partial(_with_mean, pg.std),
    }
)


@lowers("linalg_vector_norm")
def _vector_norm(x: Tensor, order: float, dim: Dims, keepdim: bool, dtype: pg.DTypeLike) -> Tensor:
    x = x if pg.isdtype(x.dtype, "complex floating") else pg.asarray(x, dtype)
    return pg.linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=order)


def _picked(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Pair:
    """The elements at `indices`, which alone get the gradient, and the indices."""
    values = pg.take_along_axis(x, indices, dim)
    return (values, indices) if keepdim else (pg.squeeze(values, dim), pg.squeeze(indices, dim))


def _kth(x: Tensor, k: int, dim: int, keepdim: bool) -> Pair:
    return _picked(x, pg.take(pg.argsort(x, dim), [k - 1], axis=dim), dim, keepdim)


def _median(x: Tensor, dim: int, keepdim: bool) -> Pair:
    """The lower of the two middle elements, or the first NaN."""
    middle, missing = _kth(x, (x.shape[dim] + 1) // 2, dim, keepdim=True)[1], pg.isnan(x)
    first_missing = pg.argmax(missing, dim, keepdims=True)
    return _picked(
        x, pg.where(missing.any(dim, keepdims=True), first_missing, middle), dim, keepdim
    )


def _sort(x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> Pair:
    return _picked(x, pg.argsort(x, dim, descending=descending), dim, keepdim=True)


def _extreme(find: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool) -> Pair:
    return _picked(x, find(x, dim, keepdims=True), dim, keepdim)


def _scanned(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """The running `combine` along the last axis, in steps that double."""
    for step in (2**power for power in range((x.shape[-1] - 1).bit_length())):
        x = pg.concat([x[..., :step], combine(x[..., :-step], x[..., step:])], axis=-1)
    return x


def _running_extreme(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Pair:
    lanes = pg.moveaxis(x.detach(), dim, -1)
    is_record = (lanes == _scanned(combine, lanes)) | pg.isnan(lanes)
    indices = _scanned(pg.maximum, pg.where(is_record, pg.arange(x.shape[dim]), 0))
    return _picked(x, pg.moveaxis(indices, -1, dim), dim, keepdim=True)


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return pg.moveaxis(_scanned(pg.logaddexp, pg.moveaxis(x, dim, -1)), -1, dim)


_ALONG_ONE_AXIS: dict[str, Callable[..., Any]] = {
    "max.dim": functools.partial(_extreme, pg.argmax),
    "min.dim": functools.partial(_extreme, pg.argmin),
    "cummax": functools.partial(_running_extreme, pg.maximum),
    "cummin": functools.partial(_running_extreme, pg.minimum),
    "logcumsumexp": _logcumsumexp,
    "sort sort.stable": _sort,
    "kthvalue": _kth,
    "median.dim": _median,
}
rows({names: _along_axis(function) for names, function in _ALONG_ONE_AXIS.items()})


@lowers("median")
def _median_of_all(x: Tensor) -> Tensor:
    """The elements that equal it share its gradient."""
    middle = _median(x.detach().flatten(), 0, keepdim=False)[0]
    if not pg.isdtype(x.dtype, "real floating"):
        return middle
    return pg.where(pg.isnan(middle), middle, pg.max(pg.where(x == middle, x, -math.inf)))
