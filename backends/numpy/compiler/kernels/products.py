"""Matrix products as calls to `c/gemm.c`: choosing the axis to split and what to pack."""

from __future__ import annotations

import math
from collections.abc import Callable

from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.tasks import Product
from plugrad.backends.fusion.views import Buffer, View
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Builtin,
    Kernel,
    Parameters,
    declare_pointers,
    is_aligned,
)

# These mirror c/gemm.c.
ALONG_ROWS, ALONG_DEPTH, ALONG_STACK = range(3)
PACK_COLUMNS = 64

_WORTH_PACKING = 2048  # elements
_FEW_ROWS = 8
_ROW_GRAIN = 64
_FLOPS_PER_CYCLE = 48
_SMALL = 8  # with no side longer, a tile would be mostly padding


class ProductPlanner:
    """Makes the kernels of each product. A right operand is packed once for all its uses."""

    def __init__(self, threads: int, fixed: Callable[[Buffer], bool], before: list[Kernel]) -> None:
        """In a loop, an operand that is `fixed` is packed by a kernel that runs `before` it."""
        self._threads, self._fixed, self._before = threads, fixed, before
        self._used: set[View] = set()
        self._packed: dict[View, Buffer] = {}

    def kernels(self, task: Product) -> list[Kernel]:
        if len(task.out.shape) > 2 and _is_small(task):
            return [_small_products(task)]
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
        builtin = _builtin(out.buffer, "pg_product")
        return [
            *kernels,
            Kernel(extent, arguments, cost, "", builtin, params, grain, label="product"),
        ]

    def _splits_depth(self, out: View, left: View, right: View) -> bool:
        """A weight's gradient sums over the batch. If it is small, sum it slice by slice."""
        fits = out.size * self._threads <= left.size + right.size
        return fits and is_aligned(left, 1) and is_aligned(right)

    def _packs(self, right: View, rows: int) -> bool:
        """Left to itself, a product packs its right operand again for each range of rows."""
        is_costly = right in self._used or self._fixed(right.buffer) or right.strides[-1] != 1
        self._used.add(right)
        return right.size >= _WORTH_PACKING and rows > (_FEW_ROWS if is_costly else _ROW_GRAIN)

    def _pack(self, right: View, kernels: list[Kernel]) -> Buffer:
        if right not in self._packed or right.buffer.role in ("carried", "swapped"):
            depth, columns = right.shape
            extent = -(-columns // PACK_COLUMNS)
            packed = self._packed[right] = Buffer(right.buffer.dtype, extent * PACK_COLUMNS * depth)
            arguments = [Argument(packed, written=True), Argument(right.buffer, right.offset)]
            builtin = _builtin(packed, "pg_pack")
            params = [depth, columns, *right.strides]
            (self._before if self._fixed(right.buffer) else kernels).append(
                Kernel(
                    extent,
                    arguments,
                    right.size / 2,
                    builtin=builtin,
                    params=params,
                    label="packing",
                )
            )
        return self._packed[right]


def _builtin(result: Buffer, function: str) -> Builtin:
    macros = f"T={C_TYPES[result.dtype]}", f"T_BYTES={result.dtype.itemsize}"
    return Builtin("gemm.c", macros, function)


def _is_small(task: Product) -> bool:
    stack = zip(task.out.shape[:-2], task.out.strides, strict=False)
    is_summed = any(length > 1 and stride == 0 for length, stride in stack)
    return not is_summed and max(*task.left.shape[-2:], task.right.shape[-1]) <= _SMALL


def _small_products(task: Product) -> Kernel:
    """A stack of small matrices, each product written out in full."""
    views, params = (task.out, task.left, task.right), Parameters()
    arguments = [Argument(view.buffer, view.offset, is_aligned(view)) for view in views]
    arguments[0].written = True
    (*stack, rows, columns), depth = task.out.shape, task.left.shape[-1]
    bounds = [("lo", "hi"), *(("0", params.integer(length)) for length in stack[1:])]

    def element(number: int, row: str, column: str) -> str:
        *outer, down, across = views[number].strides
        start = " + ".join(f"s{n} * {params.integer(stride)}" for n, stride in enumerate(outer))
        return f"a{number}[{start} + {row} * {down} + {column} * {across}]"

    terms = " + ".join(
        f"{element(1, 'i', str(k))} * {element(2, str(k), 'j')}" for k in range(depth)
    )
    statement = f"{element(0, 'i', 'j')} = {terms};"
    lines = [
        *declare_pointers(arguments),
        *params.declarations,
        *(f"for (int64_t s{n} = {a}; s{n} < {b}; s{n}++)" for n, (a, b) in enumerate(bounds)),
        f"for (int64_t i = 0; i < {rows}; i++)",
        "#pragma omp simd",
        f"for (int64_t j = 0; j < {columns}; j++) {statement}",
    ]
    cost = task.out.size * depth / 2
    return Kernel(
        stack[0], arguments, cost, "\n".join(lines), params=params.values, label="product"
    )
