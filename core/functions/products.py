"""Matrix products and tensor contractions."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any, Unpack

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import read
from plugrad.engine.context import current
from plugrad.engine.dispatch import apply_binary
from plugrad.engine.spec import broadcast_shapes
from plugrad.functions.arguments import (
    ArrayLike,
    AxisLike,
    as_tensors,
    normalize_axes,
    normalize_axis,
)
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.supplied import Supplied
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.einsum import einsum as einsum_op, rearranged
from plugrad.ops.matmul import half_matmul, matmul as matmul_op
from plugrad.ops.reduction import Axes

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def matmul(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """x1 @ x2, in every rank that NumPy takes."""
    if unused:
        check_unused("matmul", unused, Out)
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        if hasattr(x1, "tocsr") or hasattr(x2, "tocsr"):
            product: Tensor = Supplied.interop().sparse_products.sparse_product(x1, x2)
            return product
        x1, x2 = as_tensors([x1, x2])
    left, right = read(x1).spec, read(x2).spec
    is_plain = left.ndim == 2 == right.ndim and left.kind == "f" and left.dtype.itemsize > 2
    if is_plain and left.dtype is right.dtype and left.shape[1] == right.shape[0]:
        return matmul_op(x1, x2) if current().autocast else apply_binary(matmul_op, x1, x2)
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[max(-2, -right.ndim)]:
        raise ValueError(f"matmul: shapes {left.shape} and {right.shape} do not align")
    dtype = dtypes.promote_pair(left.dtype, right.dtype)
    multiply = matmul_op if dtypes.accumulator_of(dtype) is dtype else half_matmul
    if dtype == dtypes.bool_:
        return matmul(x1.astype(dtypes.int64), x2.astype(dtypes.int64)) != 0
    if left.ndim == right.ndim == 2:
        return multiply(x1, x2)
    if right.ndim <= 2:
        # One tall product, so that the gradient of x2 is a single product too.
        rows = x1.reshape(math.prod(left.shape[:-1]), left.shape[-1])
        columns = x2 if right.ndim == 2 else x2.reshape(right.size, 1)
        return multiply(rows, columns).reshape(left.shape[:-1] + right.shape[1:])
    if left.ndim == 1:
        return matmul(x1.reshape(1, left.size), x2).squeeze(-2)
    try:
        ndim = len(broadcast_shapes(left.shape[:-2], right.shape[:-2])) + 2
    except ValueError:
        raise ValueError(
            f"matmul: shapes {left.shape} and {right.shape} do not broadcast"
        ) from None
    return multiply(
        *(x if x.ndim == ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (x1, x2))
    )


def _product_over(x1: Tensor, x2: Tensor, axes1: Axes, axes2: Axes, caller: str) -> Tensor:
    """Sum over the paired axes. The other axes of `x1`, then those of `x2`, remain."""
    inner = [x1.shape[axis] for axis in axes1]
    if inner != [x2.shape[axis] for axis in axes2]:
        raise ValueError(
            f"{caller}: axes {axes1} of shape {x1.shape} do not match axes {axes2} of {x2.shape}"
        )
    count = len(inner)
    left, right = pg.moveaxis(x1, axes1, range(-count, 0)), pg.moveaxis(x2, axes2, range(count))
    rows, columns = left.shape[: left.ndim - count], right.shape[count:]
    left = left.reshape(math.prod(rows), math.prod(inner))
    return matmul(left, right.reshape(math.prod(inner), math.prod(columns))).reshape(rows + columns)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    axes: int | Sequence[AxisLike] = 2,
    *,
    dims: int | Sequence[AxisLike] = 2,
    **unused: Unpack[Out],
) -> Tensor:
    """Sum the product over pairs of axes: two lists of them, or the last and first so many."""
    if unused:
        check_unused("tensordot", unused, Out)
    x1, x2 = as_tensors([x1, x2])
    axes = axis_or_dim(axes, dims, 2)
    if not isinstance(axes, Sequence):
        if axes < 0:
            raise ValueError(f"tensordot: the number of axes must not be negative, got {axes}")
        axes = (range(-axes, 0), range(axes))
    first, second = axes
    axes1 = normalize_axes(first, x1.ndim, "tensordot")
    return _product_over(x1, x2, axes1, normalize_axes(second, x2.ndim, "tensordot"), "tensordot")


def dot(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """NumPy's `dot`: sums over the last axis of `x1` and the last but one of `x2`."""
    if unused:
        check_unused("dot", unused, Out)
    left, right = as_tensors([x1, x2])
    if not left.ndim or not right.ndim:
        return pg.multiply(x1, x2)
    return _product_over(left, right, (left.ndim - 1,), (max(right.ndim - 2, 0),), "dot")


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The dot product of conj(x1) and x2 along `axis`. The other axes broadcast."""
    x1, x2 = as_tensors([x1, x2])
    left, right = (pg.moveaxis(x, normalize_axis(axis, x.ndim, "vecdot"), -1) for x in (x1, x2))
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(f"vecdot: shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    dtype = dtypes.promote_pair(x1.dtype, x2.dtype)
    products = pg.conj(pg.asarray(left, dtypes.accumulator_of(dtype))) * right
    return pg.asarray(pg.sum(products, -1), dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """The matrix of products of each element of `x1` with each element of `x2`."""
    if unused:
        check_unused("outer", unused, Out)
    left, right = as_tensors([x1, x2])
    return pg.multiply(left.reshape(left.size, 1), right.flatten())


def _as_subscript(labels: Sequence[Any]) -> str:
    if not all(label is ... or label in range(len(_LETTERS)) for label in labels):
        raise ValueError(f"einsum: labels are ... or integers from 0 to 51, not {labels}")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def einsum(*arguments: Any, optimize: Any = True) -> Tensor:
    """Einstein summation: `einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`.

    Takes ellipses, repeated labels and an implicit result, as NumPy does. The order of
    contraction always comes from opt_einsum, whatever `optimize` says. If one operand is only
    rearranged, the result is a view of it.
    """
    if len(arguments) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    subscripts, *operands = arguments
    if not isinstance(subscripts, str):
        operands = list(arguments[:-1:2])
        subscripts = ",".join(map(_as_subscript, arguments[1::2]))
        if len(arguments) % 2:
            subscripts += "->" + _as_subscript(arguments[-1])
    tensors = as_tensors(operands)
    if len(tensors) == 1 and (view := rearranged(tensors[0], subscripts)) is not None:
        return view
    if all(x.dtype == dtypes.bool_ for x in tensors):
        return einsum(subscripts, *(x.astype(dtypes.int64) for x in tensors)) != 0
    return einsum_op(*tensors, subscripts=subscripts)
