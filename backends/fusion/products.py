"""Lowering `matmul`, with its result laid out as its user wants it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plugrad._sizes import typical
from plugrad.backends.fusion.block import SHORT_AXIS, Block
from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.fusion.tasks import Product
from plugrad.backends.fusion.views import Shape, View

_TILE_COLUMNS = 16
_WORTH_KEEPING_NARROW = 1024  # elements
_TRANSPOSING = 8  # multiplications' worth of time for each element of a right operand


def thin_product(block: Block, left: View, right: View, shape: Shape) -> View:
    """As a loop that multiplies and sums."""
    dtype = left.buffer.dtype
    if left.shape[-1] == 1:
        return block.elementwise("multiply", [left, block.widened(right)], shape, dtype)
    # A matrix, each of whose rows meets the one row of `vector`.
    matrix, vector = (left, right.mT) if shape[-1] == 1 else (right.mT, left)
    summed = len(shape) - 1
    if matrix.strides[-2] == 1:  # run along its columns, where its elements are adjacent
        matrix, vector, summed = matrix.mT, vector.mT, summed - 1
    terms = block.elementwise(
        "multiply", [*map(block.widened, (matrix, vector))], matrix.shape, dtype
    )
    return block.reshape(block.reduce(terms, (summed,), "add"), shape)


def tiled_product(
    block: Block, left: View, right: View, stored: Shape, wanted_order: Sequence[int] | None
) -> View:
    """`stored` is the result's shape, with 1 for each stack axis over which it is summed.

    `wanted_order` is that of a transpose which is its only user, and which then costs nothing.
    """
    ndim, rows, columns = len(stored), typical(stored[-2]), typical(stored[-1])
    order = list(range(ndim))
    # A small result is cheap for its users to read in either order.
    is_small = 8 * typical(math.prod(stored)) < max(left.typical_size, right.typical_size)
    is_half = right.buffer.dtype in HALVES  # a tile widens only its right operand
    if (
        rows > 1
        and is_small
        and not is_half
        and not block.transposing_is_free
        and 3 * _cost(right.mT, left.mT) < 2 * _cost(left, right)
    ):
        order[-2:] = ndim - 1, ndim - 2
    elif rows > 1 and wanted_order is not None and wanted_order[-1] >= ndim - 2:
        order = list(wanted_order)
    if left.buffer in block.rotated and left.strides[-2] == 1 and columns <= SHORT_AXIS < rows:
        out = block.rotated_empty(stored, left.buffer.dtype, [*range(ndim - 2), ndim - 1, ndim - 2])
    elif right.buffer in block.rotated and right.strides[-1] == 1 and rows <= SHORT_AXIS < columns:
        out = block.rotated_empty(stored, left.buffer.dtype, range(ndim))
    else:
        out = View.empty_in_order(stored, left.buffer.dtype, order)
    target = out.broadcast((*left.shape[:-1], right.shape[-1]))
    if target.strides[-1] != 1:
        target, left, right = target.mT, right.mT, left.mT
    if right.typical_size < _WORTH_KEEPING_NARROW:
        right = block.widened(right)
    left = block.widened(left)
    block.tasks.append(Product(target, block.in_memory(left), block.in_memory(right)))
    return out


def _cost(left: View, right: View) -> int:
    """Per step of depth, in multiplications."""
    rows, columns = typical(left.shape[-2]), typical(right.shape[-1])
    tiled_columns = math.ceil(columns / _TILE_COLUMNS) * _TILE_COLUMNS
    return rows * tiled_columns + (0 if right.strides[-1] == 1 else _TRANSPOSING * columns)
