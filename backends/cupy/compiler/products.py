"""Matrix products in the form that cuBLAS takes.

It reads a stack of matrices where they lie, if each has adjacent elements along its rows or its
columns. So a transposed operand is not copied, and nor is a weight that a batch shares.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plugrad.backends.cupy.compiler.source import Launch, index, offset_of, unravel
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Product

LARGEST_SIZE = 2**31 - 1
"""cuBLAS takes each size as an `int`."""


class Matrices(NamedTuple):
    """One operand: `pitch` elements part its rows, or its columns if it is `transposed`."""

    buffer: Buffer
    offset: int
    transposed: bool
    pitch: int
    step: int | None
    """From one matrix to the next, if that is always the same."""

    def at(self, sized: Callable[[Any], Any]) -> Matrices:
        return Matrices(*sized(tuple(self)))


class Gemm(NamedTuple):
    """The products of two stacks of so many `matrices`.

    If an operand has no `step`, `table` lists the address of every matrix: those of `left`, of
    `right` and then of `out`.
    """

    left: Matrices
    right: Matrices
    out: Matrices
    rows: int
    columns: int
    depth: int
    matrices: int
    table: Buffer | None

    def at(self, sized: Callable[[Any], Any]) -> Gemm:
        """The same with numbers for any free sizes."""
        left, right, out = (operand.at(sized) for operand in (self.left, self.right, self.out))
        return Gemm(left, right, out, *sized(self[3:]))

    @property
    def buffers(self) -> list[Buffer]:
        return [self.left.buffer, self.right.buffer, self.out.buffer, *filter(None, [self.table])]


def add_product(block: Block, task: Product) -> None:
    """Add `task` as a product that sums over no stack axis, of operands that cuBLAS can read."""
    out, left, right = task.out, task.left, task.right
    stack = range(len(out.shape) - 2)
    summed = tuple(axis for axis in stack if out.shape[axis] > 1 and out.strides[axis] == 0)
    total = _without_repeats(out)
    if not summed and task.precision is not None:
        _add_narrow_product(block, task, task.precision)
    elif not summed:
        block.tasks.append(Product(out, _readable(block, left), _readable(block, right)))
    elif out.typical_size <= left.typical_size + right.typical_size:
        # Small results of deep products: apart, they give the GPU more to do at once.
        terms = View.empty(out.shape, out.buffer.dtype)
        add_product(block, Product(terms, left, right, task.precision))
        block.store(total, block.reduce(terms, summed, "add"))
    else:
        kept = [axis for axis in stack if axis not in summed]

        def deepened(operand: View) -> View:
            """With the summed axes merged into its last."""
            moved = operand.transpose([*kept, len(stack), *summed, len(stack) + 1])
            outer = (*total.shape[:-2], operand.shape[-2])
            return block.reshape(moved, (*outer, operand.size // math.prod(outer)))

        add_product(block, Product(total, deepened(left), deepened(right.mT).mT, task.precision))


def _add_narrow_product(block: Block, task: Product, precision: np.dtype[Any]) -> None:
    """Every stack is evenly spaced: cuBLAS wants the addresses in a list of halves aligned."""

    def narrowed(view: View) -> View:
        own = block.mapped("astype", _without_repeats(view), precision)
        readable = _readable(block, own.broadcast(view.shape))
        return block.copy(readable) if _matrices(readable).step is None else readable

    is_even = _matrices(task.out).step is not None
    out = task.out if is_even else View.empty(task.out.shape, task.out.buffer.dtype)
    block.tasks.append(Product(out, narrowed(task.left), narrowed(task.right), precision))
    if not is_even:
        block.store(task.out, out)


def steps(task: Product) -> Iterator[Launch | Gemm]:
    """What carries out a product that `add_product` made."""
    views = (task.left, task.right, task.out)
    left, right, out = operands = [_matrices(view) for view in views]
    *stack, rows, columns = task.out.shape
    count, table = math.prod(stack), None
    if any(operand.step is None for operand in operands):
        table = Buffer(np.dtype("uint64"), len(views) * count)
        yield _fill_table(table, [_first_elements(view) for view in views])
    yield Gemm(left, right, out, rows, columns, task.left.shape[-1], count, table)


def _fill_table(table: Buffer, operands: list[View]) -> Launch:
    shape, count = operands[0].shape, operands[0].size
    buffers = list(dict.fromkeys([table, *(view.buffer for view in operands)]))
    lines = list(unravel("t", shape, range(len(shape))))
    for number, view in enumerate(operands):
        address = f"p{buffers.index(view.buffer)} + ({offset_of(view)})"
        lines.append(f"p0[{index(number * count)} + t] = (uint64_t)({address});")
    return Launch(count, lines, buffers, [table])


def _first_elements(view: View) -> View:
    return view._replace(shape=view.shape[:-2], strides=view.strides[:-2])


def _without_repeats(view: View) -> View:
    """With length 1 for each stack axis along which the matrix stays the same."""
    stack = zip(view.shape[:-2], view.strides, strict=False)
    return view._replace(shape=(*(n if stride else 1 for n, stride in stack), *view.shape[-2:]))


def _pitch(view: View) -> int | None:
    """From row to row, if the rows are contiguous and do not overlap."""
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    pitch = down if rows > 1 else columns
    return pitch if (across == 1 or columns == 1) and columns <= pitch <= LARGEST_SIZE else None


def _readable(block: Block, view: View) -> View:
    if _pitch(view) or _pitch(view.mT):
        return view
    return block.copy(_without_repeats(view)).broadcast(view.shape)


def _matrices(view: View) -> Matrices:
    transposed = _pitch(view) is None
    pitch = _pitch(view.mT if transposed else view)
    assert pitch is not None
    (_, step), *other_runs = _first_elements(view).runs() or [(1, 0)]
    is_even = not other_runs and step >= 0
    return Matrices(view.buffer, view.offset, transposed, pitch, step if is_even else None)
