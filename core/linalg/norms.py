"""Norms of vectors and matrices. Each has gradient 0 where it is 0."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.functions.arguments import ArrayLike, AxisLike, as_tensor, normalize_axes
from plugrad.functions.pytorch.keywords import reduced_axes
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.factorizations import svdvals
from plugrad.linalg.operands import as_finite_matrices, as_matrices
from plugrad.ops.arithmetic import plain_abs
from plugrad.ops.conversion import straight_through
from plugrad.ops.linalg import solvers, spectra
from plugrad.ops.linalg.doubts import unknown_slope
from plugrad.ops.norm import norm as norm_op, with_kink


def vector_norm(
    x: ArrayLike,
    /,
    *,
    axis: AxisLike = None,
    keepdims: bool = False,
    ord: float = 2,
    dim: AxisLike = None,
    keepdim: bool = False,
) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `axis`. `ord` may be ±inf, or 0 to count non-zeros."""
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord must be a number, got {ord!r}")
    x = as_tensor(x)
    axes = normalize_axes(reduced_axes(axis, dim), x.ndim, "vector_norm")
    dtype = dtypes.inexact_of(x.dtype)
    wide = pg.asarray(x, dtypes.accumulator_of(dtype))
    return pg.asarray(_p_norm(wide, ord, axes, keepdims or keepdim), dtypes.real_of(dtype))


def _p_norm(x: Tensor, p: float, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    def total(terms: Tensor) -> Tensor:
        return pg.sum(terms, axis=axes, keepdims=keepdims)

    if p == 0:
        return total(x != 0)
    if p != 1 and not math.isinf(p):
        return norm_op(x, axes=tuple(sorted(axes)), keepdims=bool(keepdims), p=float(p))
    if p == 1 or (p == math.inf and x.size == 0):
        length = total(plain_abs(x))
    else:
        length = (pg.max if p > 0 else pg.min)(plain_abs(x), axis=axes, keepdims=keepdims)
    return with_kink(length, x, axes=axes)


def _singular_values(x: Tensor) -> Tensor:
    return spectra.kinked_svdvals(as_finite_matrices("matrix_norm", x))


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm over the last two axes.

    `ord` is "fro", "nuc" (the sum of singular values), or ±1, ±2, ±inf for the largest (+) or
    smallest (-) column sum, singular value and row sum.
    """
    x = as_tensor(x)
    wide = as_matrices("matrix_norm", x)
    if ord == "fro":
        result = vector_norm(wide, axis=(-2, -1))
    elif ord == "nuc":
        result = vector_norm(_singular_values(wide), axis=-1, ord=1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        axis = -2 if abs(ord) == 1 else -1
        sizes = _singular_values(wide) if abs(ord) == 2 else vector_norm(wide, axis=axis, ord=1)
        result = vector_norm(sizes, axis=-1, ord=ord * math.inf)
    else:
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}")
    result = with_kink(result, wide, axes=(wide.ndim - 2, wide.ndim - 1))
    result = pg.asarray(result, dtypes.real_of(dtypes.inexact_of(x.dtype)))
    return result[..., None, None] if keepdims else result


def norm(
    x: ArrayLike,
    ord: float | str | None = None,
    axis: AxisLike = None,
    keepdims: bool = False,
    *,
    dim: AxisLike = None,
    keepdim: bool = False,
) -> Tensor:
    """NumPy's `norm`: `vector_norm` over one axis, and `matrix_norm` over two."""
    x = as_tensor(x)
    axes, keepdims = normalize_axes(reduced_axes(axis, dim), x.ndim, "norm"), keepdims or keepdim
    if ord is None:
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ValueError(f"norm: ord={ord!r} needs one or two axes, got {len(axes)}")
    result = matrix_norm(pg.moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return pg.moveaxis(result, (-2, -1), axes) if keepdims else result


def cond(x: ArrayLike, p: float | str | None = None) -> Tensor:
    """The condition number in `matrix_norm`'s norm `p`, by default 2. Singular gives inf."""
    x = as_matrices("cond", x, square=p not in (None, 2, -2))
    if p is None or p in (2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        return _or_infinite(ratio, pg.isfinite(ratio), x)
    inverse = solvers.inv(x)
    regular = pg.isfinite(inverse)
    product = matrix_norm(x, ord=p) * matrix_norm(pg.where(regular, inverse, 0), ord=p)
    return _or_infinite(product, pg.all(regular, axis=(-2, -1)) | pg.isnan(product), x)


def _or_infinite(number: Tensor, is_regular: Tensor, x: Tensor) -> Tensor:
    """Infinity for a singular `x`, with a slope of NaN in each of its elements."""
    anchor = unknown_slope(pg.real(pg.sum(x, axis=(-2, -1))), ~is_regular)
    return pg.where(is_regular, number, straight_through(anchor, pg.full_like(anchor, math.inf)))
