"""NumPy's functions that put values at chosen places, or count them there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.errors import TraceError
from plugrad.engine.sizes.asking import as_size
from plugrad.functions.arguments import ArrayLike, as_tensor
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.functions import implements
from plugrad.ops.checks import raise_if
from plugrad.ops.indexing import scatter_add


@implements(np.bincount)
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    given, x, length = x, as_tensor(x), as_size(minlength)
    if x._spec.inexact and x.size:
        raise TypeError(f"bincount: needs integers, not {x.dtype.name}")
    terms = pg.ones(x.shape, pg.int64) if weights is None else as_tensor(weights)
    if x.ndim != 1 or terms.shape != x.shape or length < 0:
        raise ValueError(
            f"bincount: needs vectors of one length and minlength >= 0, got shapes {x.shape} and "
            f"{terms.shape} and minlength={length}"
        )
    x = pg.asarray(x, pg.int64)
    raise_if(x < 0, ValueError, "bincount: a value is negative")
    try:
        values = x if isinstance(given, Tensor) else np.asarray(given)  # these jit can read
        length = max(length, int(values.max()) + 1 if x.size else 0)
    except TraceError as error:
        if not length:
            raise TraceError("bincount: under jit or vmap, give the length as minlength") from error
        raise_if(x >= length, ValueError, "bincount: under jit or vmap, values must be < minlength")
    if weights is not None and not terms._spec.inexact:
        terms = terms.astype(float)
    return scatter_add(pg.clip(x, 0, max(length - 1, 0)), terms, size=length)


@implements(np.fill_diagonal)
def fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix or axes of one length, got {a.shape}")
    if a.ndim == 2 and wrap and a.size:
        places = np.unravel_index(np.arange(0, a.size, a.shape[1] + 1), a.shape)
    else:
        places = (np.arange(min(a.shape)),) * a.ndim
    values = as_tensor(val).flatten()
    if values.size:
        a[places] = values[np.arange(len(places[0])) % values.size]


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Tensor:
    x = as_tensor(arr)
    values = pg.asarray(values, x.dtype)
    # NumPy arranges the elements' numbers, so its rules for broadcasting hold as they are.
    old = np.arange(x.size).reshape(x.shape)
    new = np.arange(x.size, x.size + values.size).reshape(values.shape)
    sources = np.insert(old, obj.numpy() if isinstance(obj, Tensor) else obj, new, axis)
    return pg.take(pg.concat([x, values], None), sources)


@implements(np.piecewise)
def piecewise(
    x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any
) -> Tensor:
    x = as_tensor(x)
    is_one = np.isscalar(condlist) or (
        condlist.ndim == x.ndim
        if hasattr(condlist, "ndim")
        else np.ndim(condlist[0]) < min(x.ndim, 1)
    )
    conditions = [
        pg.broadcast_to(pg.asarray(c, pg.bool), x.shape)
        for c in ([condlist] if is_one else condlist)
    ]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~pg.any(pg.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError(f"piecewise: {len(conditions)} conditions but {len(funclist)} functions")
    result = pg.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result = pg.where(condition, pg.asarray(piece, x.dtype), result)
        elif (chosen := _known(condition)) is None:
            result = pg.where(condition, _everywhere(piece, x, condition, args, kw), result)
        elif chosen.any():
            result[chosen] = piece(x[chosen], *args, **kw)
    return result


def _everywhere(
    piece: Callable[..., Any], x: Tensor, condition: Tensor, args: Any, kw: Any
) -> Tensor:
    """`piece` of all of `x`. That equals NumPy's result only if it treats each element alone."""

    def apply(part: Tensor) -> Tensor:
        values = pg.asarray(piece(part.clone(), *args, **kw), x.dtype, device=x.device)
        return pg.broadcast_to(values, part.shape)

    together, alone = apply(x), pg.vmap(apply)(x.detach().reshape(x.size, 1)).reshape(x.shape)
    slack = math.sqrt(pg.finfo(x).eps) if x._spec.inexact else 0
    agree = pg.isclose(together.detach(), alone, slack, slack, equal_nan=True)
    raise_if(
        condition & ~agree, ValueError, "piecewise: under jit or vmap, a piece must be elementwise"
    )
    return together


def _known(condition: Tensor) -> np.ndarray | None:
    try:
        return condition.numpy()
    except TraceError:
        return None
