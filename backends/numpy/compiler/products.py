"""Matrix products as calls to `c/gemm.c`: choosing the axis to split and what to pack."""

from __future__ import annotations

import math

from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.tasks import Product
from plugrad.backends.fusion.views import Buffer, View
from plugrad.backends.numpy.compiler.kernel import Argument, Kernel, is_aligned

# These mirror c/gemm.c.
ALONG_ROWS, ALONG_DEPTH, ALONG_STACK = range(3)
PACK_COLUMNS = 64

_WORTH_PACKING = 2048  # elements
_FEW_ROWS = 8
_ROW_GRAIN = 64
_FLOPS_PER_CYCLE = 48


class ProductPlanner:
    """Makes the kernels of each product. A right operand is packed once for all its uses."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._used: set[View] = set()
        self._packed: dict[View, Buffer] = {}

    def kernels(self, task: Product) -> list[Kernel]:
        kept = [axis for axis, length in enumerate(task.out.shape[:-2]) if length > 1]
        ndim = len(task.out.shape)
        out, left, right = (
            view.transpose([*kept, ndim - 2, ndim - 1])
            for view in (task.out, task.left, task.right)
        )
        (rows, depth), columns = left.shape[-2:], right.shape[-1]
        if kept:
            split, extent, grain = ALONG_STACK, out.shape[0], 1
            aligned = [is_aligned(view) for view in (out, left, right)]
        elif self._splits_depth(out, left, right):
            split, extent, grain = ALONG_DEPTH, depth, 128
            aligned = [False, is_aligned(left, 1), is_aligned(right)]
        else:
            split, extent, grain = ALONG_ROWS, rows, _ROW_GRAIN
            aligned = [is_aligned(out), is_aligned(left), False]
        arguments = [
            Argument(view.buffer, view.offset, flag)
            for view, flag in zip((out, left, right), aligned, strict=True)
        ]
        arguments[0].written = True
        if split == ALONG_DEPTH or (split == ALONG_STACK and out.strides[0] == 0):
            arguments[0].combine = "add"

        kernels: list[Kernel] = []
        is_packed = split == ALONG_ROWS and self._packs(right, rows)
        if is_packed:
            arguments[2] = Argument(self._pack(right, kernels))
        stack = zip(out.shape[:-2], left.strides, right.strides, out.strides, strict=False)
        params = [
            *(rows, columns, depth, *left.strides[-2:], *right.strides[-2:], out.strides[-2]),
            *(split, is_packed, arguments[0].combine is not None, len(kept)),
            *(number for axis in stack for number in axis),
        ]
        cost = 2 * math.prod(out.shape) * depth / _FLOPS_PER_CYCLE
        builtin = C_TYPES[out.buffer.dtype], "pg_product"
        return [*kernels, Kernel(extent, arguments, cost, "", builtin, params, grain)]

    def _splits_depth(self, out: View, left: View, right: View) -> bool:
        """A weight's gradient sums over the batch. If it is small, sum it slice by slice."""
        fits = out.size * self._threads <= left.size + right.size
        return fits and is_aligned(left, 1) and is_aligned(right)

    def _packs(self, right: View, rows: int) -> bool:
        """Left to itself, a product packs its right operand again for each range of rows."""
        is_costly = right in self._used or right.strides[-1] != 1
        self._used.add(right)
        return right.size >= _WORTH_PACKING and rows > (_FEW_ROWS if is_costly else _ROW_GRAIN)

    def _pack(self, right: View, kernels: list[Kernel]) -> Buffer:
        if right not in self._packed:
            depth, columns = right.shape
            extent = -(-columns // PACK_COLUMNS)
            packed = self._packed[right] = Buffer(right.buffer.dtype, extent * PACK_COLUMNS * depth)
            arguments = [Argument(packed, written=True), Argument(right.buffer, right.offset)]
            builtin = C_TYPES[packed.dtype], "pg_pack"
            params = [depth, columns, *right.strides]
            kernels.append(
                Kernel(extent, arguments, right.size / 2, builtin=builtin, params=params)
            )
        return self._packed[right]
