"""Sums, extrema, moments and softmax."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Unpack, overload

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import Cell, read
from plugrad.engine.dispatch import apply_binary, apply_unary
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.op import Op
from plugrad.engine.plan import Params
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.spec import Spec
from plugrad.functions.arguments import (
    ArrayLike,
    AxisLike,
    as_tensor,
    is_sequence,
    normalize_axes,
    normalize_axis,
)
from plugrad.functions.pytorch.keywords import (
    as_flag,
    as_numpy_reduction,
    as_numpy_spread,
    axis_or_dim,
    reduced_axes,
)
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.sorting import ValuesAndIndices
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import reduction, softmax as softmax_ops
from plugrad.ops.indexing import pick_along_axis
from plugrad.ops.norm import norm
from plugrad.ops.precision import widened


def _axes(x: Tensor, axis: AxisLike, caller: str) -> tuple[int, ...]:
    ndim = x._spec.ndim
    if type(axis) is int:
        return (normalize_axis(axis, ndim, caller),)
    return tuple(range(ndim) if axis is None else sorted(normalize_axes(axis, ndim, caller)))


def _plain(x: Any, axis: Any, keepdims: bool) -> Params | None:
    """The parameters of a reduction, if there is nothing to do but apply its op."""
    is_simple = isinstance(x, Cell) and (axis is None or type(axis) is int)
    return _plain_params(read(x).spec, axis, bool(keepdims)) if is_simple else None


@functools.lru_cache(maxsize=256)
def _plain_params(spec: Spec, axis: int | None, keepdims: bool) -> Params | None:
    is_valid = axis is None or -spec.ndim <= axis < spec.ndim
    is_wide = spec.inexact and dtypes.accumulator_of(spec.dtype) == spec.dtype and not spec.weak
    if spec.symbols or not (is_valid and is_wide and 0 < spec.size <= reduction.MOST_ROWS):
        return None
    axes = tuple(range(spec.ndim)) if axis is None else (axis % spec.ndim,)
    return ("axes", axes), ("keepdims", keepdims)


def _widened(op: Op, x: Tensor, axis: AxisLike, **params: Any) -> Tensor:
    """Apply an op that adds values up, in float32 if `x` has half precision."""
    dtype, axes = x.dtype, _axes(x, axis, op.name)
    wide = dtypes.accumulator_of(dtype)
    if wide is dtype:
        return op(x, axes=axes, **params)
    return op(x.astype(wide), axes=axes, **params).astype(dtype)


def accumulable(x: ArrayLike, dtype: DTypeLike) -> Tensor:
    """`x` in the dtype of its sum: `dtype` if given, and 64 bits for integers."""
    tensor = as_tensor(x)
    if dtype is None and not tensor._spec.inexact:
        dtype = dtypes.uint64 if tensor._spec.kind == "u" else dtypes.int64
    return tensor if dtype is None else pg.asarray(tensor, dtype)


def _inexact(x: ArrayLike) -> Tensor:
    tensor = as_tensor(x)
    return tensor if tensor._spec.inexact else tensor.astype(float)


def sum(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    keepdim: bool = False,
    **unused: Unpack[Out],
) -> Tensor:
    """The sum over `axis`."""
    if unused:
        check_unused("sum", unused, Out)
    if dtype is None and dim is None and (params := _plain(x, axis, keepdims or keepdim)):
        return apply_unary(reduction.reduce_sum, x, params)
    axis, dtype, keepdims = as_numpy_reduction(axis, dtype, keepdims, dim, keepdim)
    x, op = accumulable(x, dtype), reduction.reduce_sum
    if x._spec.inexact and (x._spec.symbols or x._spec.size > reduction.MOST_ROWS):
        rows = reduction.row_count(x.shape, _axes(x, axis, "sum"))
        op = reduction.long_sum if is_free(rows) or rows > reduction.MOST_ROWS else op
    return _widened(op, x, axis, keepdims=bool(keepdims))


def prod(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    keepdim: bool = False,
    **unused: Unpack[Out],
) -> Tensor:
    """The product over `axis`. Its derivatives are right at zeros too."""
    if unused:
        check_unused("prod", unused, Out)
    axis, dtype, keepdims = as_numpy_reduction(axis, dtype, keepdims, dim, keepdim)
    return _widened(reduction.reduce_prod, accumulable(x, dtype), axis, keepdims=bool(keepdims))


def _pytorchs_extreme(
    name: str, x: Tensor, axis: Any, dim: int | None, keepdim: bool | None, keepdims: bool
) -> Tensor | ValuesAndIndices:
    """The forms of `max` and `min` that NumPy lacks."""
    over_axes, position, of_two = (
        (max, argmax, pg.maximum) if name == "max" else (min, argmin, pg.minimum)
    )
    if isinstance(axis, Tensor):
        if dim is not None or keepdim is not None or keepdims:
            raise TypeError(f"{name}: give either a second tensor or an axis, not both")
        return of_two(x, axis)
    if is_sequence(dim):
        raise TypeError(f"{name}: dim must be one axis, not {dim}. For several, use a{name}")
    axis, keepdims = axis_or_dim(axis, dim), as_flag(name, "keepdim", keepdim) or keepdims
    if axis is None or is_sequence(axis):
        return over_axes(x, axis, keepdims=keepdims)
    axis = normalize_axis(axis, x.ndim, name)
    indices = position(x, axis, keepdims=True)
    pair = pick_along_axis(x, indices, axis), indices
    return ValuesAndIndices(*(part if keepdims else part.squeeze(axis) for part in pair))


@overload
def max(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    *,
    keepdims: bool = False,
    dim: None = None,
    **unused: Unpack[Out],
) -> Tensor: ...
@overload
def max(x: ArrayLike, other: Tensor, /, **unused: Unpack[Out]) -> Tensor: ...
@overload
def max(
    x: ArrayLike,
    /,
    *,
    dim: int,
    keepdim: bool = False,
    keepdims: bool = False,
    **unused: Unpack[Out],
) -> ValuesAndIndices: ...
@overload
def max(x: ArrayLike, /, axis: int, keepdim: bool, **unused: Unpack[Out]) -> ValuesAndIndices: ...
@overload
def max(
    x: ArrayLike, /, axis: Sequence[int] | None = None, *, keepdim: bool, **unused: Unpack[Out]
) -> Tensor: ...
def max(
    x: ArrayLike,
    /,
    axis: Any = None,
    keepdim: bool | None = None,
    *,
    keepdims: bool = False,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor | ValuesAndIndices:
    """The maximum over `axis`. Ties share the gradient equally.

    PyTorch's forms give PyTorch's results. With `dim` or `keepdim`, that is the values along one
    axis and their indices, and the first of a tie gets the gradient. `max(x, other)` is `maximum`.

    >>> pg.grad(pg.max)(pg.tensor([2.0, 1.0, 2.0])).tolist()
    [0.5, 0.0, 0.5]
    """
    if unused:
        check_unused("max", unused, Out)
    if dim is not None or keepdim is not None or isinstance(axis, Tensor):
        return _pytorchs_extreme("max", as_tensor(x), axis, dim, keepdim, keepdims)
    if (params := _plain(x, axis, keepdims)) is None:
        x = as_tensor(x)
        params = ("axes", _axes(x, axis, "max")), ("keepdims", bool(keepdims))
    return apply_unary(reduction.reduce_max, x, params)


@overload
def min(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    *,
    keepdims: bool = False,
    dim: None = None,
    **unused: Unpack[Out],
) -> Tensor: ...
@overload
def min(x: ArrayLike, other: Tensor, /, **unused: Unpack[Out]) -> Tensor: ...
@overload
def min(
    x: ArrayLike,
    /,
    *,
    dim: int,
    keepdim: bool = False,
    keepdims: bool = False,
    **unused: Unpack[Out],
) -> ValuesAndIndices: ...
@overload
def min(x: ArrayLike, /, axis: int, keepdim: bool, **unused: Unpack[Out]) -> ValuesAndIndices: ...
@overload
def min(
    x: ArrayLike, /, axis: Sequence[int] | None = None, *, keepdim: bool, **unused: Unpack[Out]
) -> Tensor: ...
def min(
    x: ArrayLike,
    /,
    axis: Any = None,
    keepdim: bool | None = None,
    *,
    keepdims: bool = False,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor | ValuesAndIndices:
    """The minimum over `axis`. Ties share the gradient equally. PyTorch's forms are as in `max`."""
    if unused:
        check_unused("min", unused, Out)
    if dim is not None or keepdim is not None or isinstance(axis, Tensor):
        return _pytorchs_extreme("min", as_tensor(x), axis, dim, keepdim, keepdims)
    if (params := _plain(x, axis, keepdims)) is None:
        x = as_tensor(x)
        params = ("axes", _axes(x, axis, "min")), ("keepdims", bool(keepdims))
    return apply_unary(reduction.reduce_min, x, params)


def _position(op: Op, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is not None:
        return op(x, axes=_axes(x, [axis], op.name), keepdims=bool(keepdims))
    position = op(x.flatten(), axes=(0,), keepdims=False)
    return position.reshape([1] * x.ndim) if keepdims else position


def argmax(
    x: ArrayLike,
    /,
    axis: int | None = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """The position of the first maximum along `axis`, or in the flattened tensor."""
    if unused:
        check_unused("argmax", unused, Out)
    axis, keepdims = axis_or_dim(axis, dim), as_flag("argmax", "keepdim", keepdim) or keepdims
    return _position(reduction.argmax, as_tensor(x), axis, keepdims)


def argmin(
    x: ArrayLike,
    /,
    axis: int | None = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """The position of the first minimum along `axis`, or in the flattened tensor."""
    if unused:
        check_unused("argmin", unused, Out)
    axis, keepdims = axis_or_dim(axis, dim), as_flag("argmin", "keepdim", keepdim) or keepdims
    return _position(reduction.argmin, as_tensor(x), axis, keepdims)


def _truth(op: Op, x: ArrayLike, axis: AxisLike, keepdims: bool, if_empty: bool) -> Tensor:
    x = pg.asarray(x, dtypes.bool_)
    axes = _axes(x, axis, "all" if if_empty else "any")
    if x.size == 0:
        return pg.full(reduction.reduced_shape(x.shape, axes, keepdims), if_empty, device=x.device)
    return op(x, axes=axes, keepdims=bool(keepdims))


def any(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    **unused: Unpack[Out],
) -> Tensor:
    """Whether some element over `axis` is non-zero."""
    if unused:
        check_unused("any", unused, Out)
    axis, keepdims = axis_or_dim(axis, dim), as_flag("any", "keepdim", keepdim) or keepdims
    return _truth(reduction.reduce_max, x, axis, keepdims, if_empty=False)


def all(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    **unused: Unpack[Out],
) -> Tensor:
    """Whether every element over `axis` is non-zero."""
    if unused:
        check_unused("all", unused, Out)
    axis, keepdims = axis_or_dim(axis, dim), as_flag("all", "keepdim", keepdim) or keepdims
    return _truth(reduction.reduce_min, x, axis, keepdims, if_empty=True)


def count_nonzero(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    keepdim: bool = False,
) -> Tensor:
    """How many elements over `axis` are non-zero."""
    axis, keepdims = reduced_axes(axis, dim), keepdims or keepdim
    return sum(pg.asarray(x, dtypes.bool_), axis, keepdims=keepdims)


def mean(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    keepdim: bool = False,
    **unused: Unpack[Out],
) -> Tensor:
    """The mean over `axis`."""
    if unused:
        check_unused("mean", unused, Out)
    axis, dtype, keepdims = as_numpy_reduction(axis, dtype, keepdims, dim, keepdim)
    if dtype is None and isinstance(x, Tensor) and (params := _plain(x, axis, keepdims)):
        total = apply_unary(reduction.reduce_sum, x, params)
        return apply_binary(pg.divide, total, read(x).spec.size // read(total).spec.size)
    x = _inexact(x) if dtype is None else pg.asarray(x, dtype)
    axes = _axes(x, axis, "mean")
    total = sum(x, axes, dtypes.accumulator_of(x.dtype), keepdims=keepdims)
    return pg.asarray(total / math.prod([x.shape[axis] for axis in axes]), x.dtype)


def _deviations(x: Tensor, axes: tuple[int, ...], correction: float) -> tuple[Tensor, float]:
    """The distances from the mean, in at least float32, and their degrees of freedom."""
    count = math.prod(x.shape[axis] for axis in axes)
    return reduction.center(widened(x), axes)[0], builtins.max(count - correction, 0)


def var(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    unbiased: bool | None = None,
    keepdim: bool | None = None,
    *,
    correction: float | None = None,
    keepdims: bool = False,
    ddof: float | None = None,
    dim: AxisLike | EllipsisType = ...,
    **unused: Unpack[Out],
) -> Tensor:
    """The variance over `axis`, dividing by N - `correction`. `ddof` is NumPy's name for it.

    By default that is 0, but 1 in a call with PyTorch's `dim` or `keepdim`.

    >>> x = pg.tensor([1.0, 3.0])
    >>> pg.var(x).item(), pg.var(x, correction=1).item()
    (1.0, 2.0)
    """
    if unused:
        check_unused("var", unused, Out)
    correction = correction if ddof is None else correction or ddof
    axis, taken = as_numpy_spread("var", axis, correction, dim, unbiased, keepdim)
    keepdims = as_flag("var", "keepdim", keepdim) or keepdims
    x = _inexact(x)
    axes = _axes(x, axis, "var")
    deviation, count = _deviations(x, axes, taken)
    squares = pg.real(deviation * pg.conj(deviation)) if x._spec.kind == "c" else deviation**2
    return pg.asarray(sum(squares, axes, keepdims=keepdims) / count, dtypes.real_of(x.dtype))


def std(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    unbiased: bool | None = None,
    keepdim: bool | None = None,
    *,
    correction: float | None = None,
    keepdims: bool = False,
    ddof: float | None = None,
    dim: AxisLike | EllipsisType = ...,
    **unused: Unpack[Out],
) -> Tensor:
    """The square root of `var`. Its gradient is 0 where it is 0."""
    if unused:
        check_unused("std", unused, Out)
    correction = correction if ddof is None else correction or ddof
    axis, taken = as_numpy_spread("std", axis, correction, dim, unbiased, keepdim)
    keepdims = as_flag("std", "keepdim", keepdim) or keepdims
    x = _inexact(x)
    axes = _axes(x, axis, "std")
    deviation, count = _deviations(x, axes, taken)
    length = norm(deviation, axes=axes, keepdims=bool(keepdims), p=2.0)
    return pg.asarray(length / count**0.5, dtypes.real_of(x.dtype))


def softmax(
    x: ArrayLike,
    /,
    axis: AxisLike = -1,
    *,
    dim: AxisLike = -1,
    dtype: DTypeLike = None,
    **unused: Unpack[Out],
) -> Tensor:
    """exp(x), scaled to sum to 1 over `axis`."""
    if unused:
        check_unused("softmax", unused, Out)
    x, axis = x if dtype is None else pg.asarray(x, dtype), axis_or_dim(axis, dim, -1)
    return _widened(softmax_ops.softmax, _inexact(x), axis)


def log_softmax(
    x: ArrayLike,
    /,
    axis: AxisLike = -1,
    *,
    dim: AxisLike = -1,
    dtype: DTypeLike = None,
    **unused: Unpack[Out],
) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    if unused:
        check_unused("log_softmax", unused, Out)
    x, axis = x if dtype is None else pg.asarray(x, dtype), axis_or_dim(axis, dim, -1)
    return _widened(softmax_ops.log_softmax, _inexact(x), axis)


def logsumexp(
    x: ArrayLike,
    /,
    axis: AxisLike = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    dim: AxisLike = None,
    **unused: Unpack[Out],
) -> Tensor:
    """log(sum(exp(x))) over `axis`, without overflow."""
    if unused:
        check_unused("logsumexp", unused, Out)
    axis, keepdims = axis_or_dim(axis, dim), as_flag("logsumexp", "keepdim", keepdim) or keepdims
    return _widened(softmax_ops.logsumexp, _inexact(x), axis, keepdims=bool(keepdims))
