"""Lowering `matmul`, with its result laid out as its user wants it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._sizes import typical
from plugrad.backends.fusion.block import SHORT_AXIS, Block
from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.fusion.strided import Shape, View
from plugrad.backends.fusion.tasks import Apply, Loop, Product, Store

_TILE_COLUMNS = 16
_WORTH_KEEPING_NARROW = 1024  # elements
_TRANSPOSING = 8  # multiplications' worth of time for each element of a right operand


def _result_dtype(left: View) -> np.dtype[Any]:
    return np.dtype("float32") if left.buffer.dtype in HALVES else left.buffer.dtype


def thin_product(block: Block, left: View, right: View, shape: Shape) -> View:
    """As a loop that multiplies and sums."""
    dtype = _result_dtype(left)
    if left.shape[-1] == 1:
        return block.elementwise("multiply", [*map(block.widened, (left, right))], shape, dtype)
    # A matrix, each of whose rows meets the one row of `vector`.
    matrix, vector = (left, right.mT) if shape[-1] == 1 else (right.mT, left)
    summed = len(shape) - 1
    if matrix.strides[-2] == 1:  # run along its columns, where its elements are adjacent
        matrix, vector, summed = matrix.mT, vector.mT, summed - 1
    terms = block.elementwise(
        "multiply", [*map(block.widened, (matrix, vector))], matrix.shape, dtype
    )
    return block.reshape(block.reduce(terms, (summed,), "add"), shape)


def integer_product(block: Block, left: View, right: View, shape: Shape) -> View:
    """As a loop over rows, depth and columns. The tiles are for floats."""
    *stack, rows, depth = left.shape
    every = (*stack, rows, depth, shape[-1])
    factors = [
        left._replace(shape=every, strides=(*left.strides, 0)),
        right._replace(shape=every, strides=(*right.strides[:-2], 0, *right.strides[-2:])),
    ]
    out = View.empty((*stack, rows, 1, shape[-1]), left.buffer.dtype)
    term = Apply("multiply", (factors[0], factors[1]), out.buffer.dtype, {})
    block.tasks.append(Loop(every, [term], [Store(out.broadcast(every), term, "add")]))
    return View.of(out.buffer, shape)


def tiled_product(
    block: Block,
    left: View,
    right: View,
    stored: Shape,
    wanted_order: Sequence[int] | None,
    precision: np.dtype[Any] | None,
) -> View:
    """`stored` is the result's shape, with 1 for each stack axis over which it is summed.

    `wanted_order` is that of a transpose which is its only user, and which then costs nothing.
    """
    ndim, rows, columns = len(stored), typical(stored[-2]), typical(stored[-1])
    order, dtype = list(range(ndim)), _result_dtype(left)
    # A small result is cheap for its users to read in either order.
    is_small = 8 * typical(math.prod(stored)) < max(left.typical_size, right.typical_size)
    # A tile widens only its right operand, and only that is packed ahead.
    stays_right = right.buffer.is_steady or (right.buffer.dtype in HALVES and precision is None)
    if (
        rows > 1
        and is_small
        and not stays_right
        and not block.transposing_is_free
        and 3 * _cost(right.mT, left.mT) < 2 * _cost(left, right)
    ):
        order[-2:] = ndim - 1, ndim - 2
    elif rows > 1 and wanted_order is not None and wanted_order[-1] >= ndim - 2:
        order = list(wanted_order)
    if left.buffer in block.rotated and left.strides[-2] == 1 and columns <= SHORT_AXIS < rows:
        out = block.rotated_empty(stored, dtype, [*range(ndim - 2), ndim - 1, ndim - 2])
    elif right.buffer in block.rotated and right.strides[-1] == 1 and rows <= SHORT_AXIS < columns:
        out = block.rotated_empty(stored, dtype, range(ndim))
    else:
        out = View.empty_in_order(stored, dtype, order)
    target = out.broadcast((*left.shape[:-1], right.shape[-1]))
    if target.strides[-1] != 1:
        target, left, right = target.mT, right.mT, left.mT
    if precision is None:
        left = block.widened(left)
        right = block.widened(right) if right.typical_size < _WORTH_KEEPING_NARROW else right
    block.tasks.append(Product(target, block.in_memory(left), block.in_memory(right), precision))
    return out


def _cost(left: View, right: View) -> int:
    """Per step of depth, in multiplications."""
    rows, columns = typical(left.shape[-2]), typical(right.shape[-1])
    tiled_columns = math.ceil(columns / _TILE_COLUMNS) * _TILE_COLUMNS
    return rows * tiled_columns + (0 if right.strides[-1] == 1 else _TRANSPOSING * columns)
