"""Matrix products as calls to `c/product.c`: how to share each out, and what to pack ahead."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from plugrad._sizes import bounds, is_free, rounded_up, same, typical
from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Product
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Builtin,
    Kernel,
    Parameters,
    builtin,
    declare_pointers,
    is_aligned,
    is_balanced,
    private,
    walks,
)
from plugrad.backends.numpy.compiler.shared import (
    ALONG_DEPTH,
    ALONG_ROWS,
    ALONG_STACK,
    DEPTH_BLOCK,
    DOT_ROWS,
    MOST_LANES,
    ROW_BLOCK,
    STRIP_COLUMNS,
)

PER_CYCLE = 24  # multiplications
_PACKING, _READING = 0.5, 0.1  # cycles for an element of the right operand, and of the left
_SLIGHT = 30_000  # cycles: too few to leave a stage for
_CACHED = 2**17  # elements that every thread may as well hold
_WORTH_PACKING = 2048  # elements
_FEW_ROWS = 8  # these read a plain operand as quickly as a packed one
_GRAINS = {ALONG_STACK: 1, ALONG_ROWS: 64, ALONG_DEPTH: 128}  # the shortest ranges that run well
_PACKED_AT_ONCE = 64  # steps of depth in a unit of packing
_SMALL = 12  # with no side longer, a tile would be mostly padding


def scratch_size(columns: int, depth: int) -> int:
    """The elements in which `multiply` packs its operands."""
    widest, deepest = _padded(bounds(columns)[1]), bounds(depth)[1]
    return min(deepest, DEPTH_BLOCK) * (min(widest, STRIP_COLUMNS) + ROW_BLOCK)


def _padded(columns: int) -> int:
    return rounded_up(columns, MOST_LANES)


class _Axis(NamedTuple):
    """A length, and the stride of each operand."""

    length: int
    out: int = 0
    left: int = 0
    right: int = 0


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for axis in axes:
        if merged and same(merged[-1][1:], tuple(axis.length * stride for stride in axis[1:])):
            axis = axis._replace(length=merged.pop().length * axis.length)
        merged.append(axis)
    return merged


def _nests(task: Product) -> list[list[_Axis]]:
    """The stack, the rows and the depth. Any axis that the result or `right` lacks is not stack."""
    views = task.spread()
    stack, rows, depth = nests = [], [], []  # type: ignore[var-annotated]
    for axis in map(_Axis, views[0].shape[:-1], *(view.strides for view in views)):
        if axis.length > 1:
            (depth if not axis.out else stack if axis.right else rows).append(axis)
    return [_merged(nest) or [_Axis(1)] for nest in nests]


class _Split(NamedTuple):
    """The units of work: `column_pieces`, and in each of those `pieces` along one nest."""

    along: int
    pieces: int
    column_pieces: int = 1


class _Contraction:
    """`stack`, `rows`, `depth` and `columns` are typical lengths, to weigh costs by."""

    def __init__(self, task: Product) -> None:
        self.task, self.nests = task, _nests(task)
        self.lengths = stack, rows, _ = [math.prod(axis.length for axis in n) for n in self.nests]
        self.stack, self.rows, self.depth = map(typical, self.lengths)
        self.columns = typical(task.out.shape[-1])
        self.results = self.stack * self.rows * self.columns
        self.right_size = self.depth * self.columns  # of one matrix
        self._fills_buffer = same(stack * rows * task.out.shape[-1], task.out.buffer.size)
        inner = self.nests[ALONG_DEPTH]
        self.by_dots = bounds(rows)[1] <= DOT_ROWS and len(inner) == 1 and inner[0][2:] == (1, 1)
        self.group = 1 if task.precision is None else 2  # steps of depth in a lane
        self.shrinks = self.group > 1 and task.right.buffer.dtype not in HALVES  # as it is packed

    def cycles(self, split: _Split) -> float:
        """Of the largest unit."""
        matrices, rows, depth = self.stack, self.rows, self.depth
        if split.along == ALONG_DEPTH:
            depth = math.ceil(depth / split.pieces)
        else:
            share = math.ceil(matrices * rows / split.pieces)
            matrices = math.ceil(share / rows)
            rows = share // matrices
        columns = math.ceil(self.columns / split.column_pieces)
        columns = columns if self.by_dots else _padded(columns)
        per_step = (columns * (rows / PER_CYCLE + _PACKING) + rows * _READING) / self.group
        return matrices * depth * per_step + (split.along == ALONG_DEPTH) * self.results

    def aligned(self, along: int) -> list[bool]:
        """Which operands are cut into separate pieces by the outermost axis of a nest."""
        length, *strides = self.nests[along][0]
        views = self.task.out, self.task.left, self.task.right
        return [walks(view, length, stride) for view, stride in zip(views, strides, strict=True)]

    def sums_in_slices(self, threads: int) -> bool:
        """Whether each thread can afford a result of its own, for its part of the depth."""
        operands = self.stack * self.depth * (self.rows + self.columns)
        return self._fills_buffer and self.results <= min(_CACHED, operands // threads)

    def along_batch(self, threads: int) -> _Split | None:
        """A split that lets the product share a stage with its neighbours, if that is good."""
        stack, rows, _ = (nest[0] for nest in self.nests)
        is_right_small = self.stack * self.right_size / self.group <= max(
            _CACHED, self.results * (self.stack > 1)
        )
        if self.stack > 1 and typical(stack.out) > typical(rows.out):
            along = ALONG_STACK
        elif self.sums_in_slices(threads) and all(self.aligned(ALONG_DEPTH)[1:]):
            along = ALONG_DEPTH  # as a weight's gradient does
        elif is_right_small:
            along = ALONG_ROWS
        else:
            return None
        pieces = self.nests[along][0].length
        is_slight = self.cycles(_Split(ALONG_STACK, 1)) < _SLIGHT
        is_shared_well = is_balanced(pieces, threads) and any(self.aligned(along))
        return _Split(along, pieces) if is_slight or is_shared_well else None

    def grids(self, threads: int) -> Iterator[_Split]:
        """The splits into one unit for each thread."""
        narrowest = bounds(self.task.out.shape[-1])[0]
        for count in range(1, min(threads, _padded(narrowest) // MOST_LANES) + 1):
            if threads % count == 0:
                yield _Split(ALONG_STACK, threads // count, count)
        if (
            self.sums_in_slices(threads)
            and bounds(self.lengths[ALONG_DEPTH])[0] >= threads * DEPTH_BLOCK
        ):
            yield _Split(ALONG_DEPTH, threads)

    def params(self, split: _Split, is_packed: bool, nests: Sequence[Sequence[_Axis]]) -> list[int]:
        down = _merged([_Axis(axis.length, right=axis.right) for axis in nests[ALONG_DEPTH]])
        strides = self.task.right.strides[-1], down[0].right if len(down) == 1 else 0
        return [
            *(*split, self.task.out.shape[-1], *strides, is_packed, self.by_dots),
            *map(len, nests),
            *(number for nest in nests for axis in nest for number in axis),
        ]

    def code(self, function: str, right: Buffer) -> Builtin:
        macros = [f"{right.dtype.name.upper()}=1"] * (right.dtype in HALVES)
        macros += ["PAIRED=1"] * (self.group > 1)
        macros += ["LEFT_BFLOAT16=1"] * (self.task.left.buffer.dtype in HALVES)
        return builtin("product.c", function, self.task.out.buffer.dtype, *macros)


class ProductPlanner:
    """Makes the kernels of each product."""

    def __init__(self, threads: int, fixed: Callable[[Buffer], bool], before: list[Kernel]) -> None:
        """An operand that is `fixed`, in a loop or from call to call, is packed `before` those."""
        self._threads, self._fixed, self._before = threads, fixed, before
        self._packed: dict[tuple[View, int, int], Buffer] = {}

    def kernels(self, task: Product) -> list[Kernel]:
        if _is_small(task):
            return [_small_products(task)]
        product, threads = _Contraction(task), self._threads
        if product.shrinks and product.stack == 1 and self._fixed(task.right.buffer):
            product.by_dots = False  # reading half the bytes is worth a tile's idle rows
        along_batch = product.along_batch(threads)
        split = along_batch or min(product.grids(threads), key=product.cycles)
        aligned = product.aligned(split.along) if along_batch else [False] * 3
        out, left, right = (
            Argument(view.buffer, view.offset, flag)
            for view, flag in zip((task.out, task.left, task.right), aligned, strict=True)
        )
        out.written = True
        if split.along == ALONG_DEPTH:
            out.combine, out.aligned = "add", False

        kernels: list[Kernel] = []
        if is_packed := self._packs(product, split, is_chunked=along_batch is not None):
            right = Argument(self._pack(product, split.column_pieces, kernels))
        _, *strides = product.nests[split.along][0]
        for argument, stride in zip((out, left, right), strides, strict=True):
            argument.is_reread = not stride
        scratch = private(
            out.buffer.dtype, scratch_size(task.out.shape[-1], product.lengths[ALONG_DEPTH])
        )
        units, cost = split.pieces * split.column_pieces, product.cycles(_Split(ALONG_STACK, 1))
        kernel = Kernel(units, [out, left, right, scratch], cost, label="product")
        kernel.builtin = product.code("pg_product", right.buffer)
        kernel.params = product.params(split, is_packed, product.nests)
        if along_batch:
            inner = math.prod(typical(axis.length) for axis in product.nests[split.along][1:])
            kernel.grain = math.ceil(_GRAINS[split.along] / inner / min(product.stack, 3))
        return [*kernels, kernel]

    def _packs(self, product: _Contraction, split: _Split, is_chunked: bool) -> bool:
        """Left to itself, a product packs its right operand again for each range of rows."""
        right = product.task.right
        if product.stack > 1 or product.by_dots or split.along == ALONG_DEPTH:
            return False
        if product.right_size < _WORTH_PACKING:
            return False
        if self._fixed(right.buffer):
            return product.rows > _FEW_ROWS or right.strides[-1] != 1 or product.group > 1
        return is_chunked and product.rows > _GRAINS[ALONG_ROWS] * self._threads

    def _pack(self, product: _Contraction, column_pieces: int, kernels: list[Kernel]) -> Buffer:
        right, dtype = product.task.right, product.task.out.buffer.dtype
        key, depth = (right, column_pieces, product.group), product.lengths[ALONG_DEPTH]
        if key not in self._packed or right.buffer.role in ("carried", "swapped"):
            groups = (depth + product.group - 1) // product.group
            packed = self._packed[key] = Buffer(dtype, _padded(right.shape[-1]) * groups)
            steps = [_Axis(axis.length, right=axis.right) for axis in product.nests[ALONG_DEPTH]]
            pieces = max(1, product.depth // _PACKED_AT_ONCE)
            kernel = Kernel(
                pieces,
                [Argument(packed, written=True), Argument(right.buffer, right.offset)],
                product.right_size * _PACKING,
                builtin=product.code("pg_pack", right.buffer),
                params=product.params(
                    _Split(ALONG_DEPTH, pieces, column_pieces), False, [[], [], steps]
                ),
                label="packing",
            )
            (self._before if self._fixed(right.buffer) else kernels).append(kernel)
        return self._packed[key]


def _is_small(task: Product) -> bool:
    """Whether it is a plain product of small matrices, or a stack of those."""
    out, left, right = task.out, task.left, task.right
    is_plain = len(out.shape) == len(left.shape) == len(right.shape) and not out.is_broadcast
    is_short = all(not is_free(n) and n <= _SMALL for n in (*left.shape[-2:], right.shape[-1]))
    return is_plain and is_short and right.buffer.dtype not in HALVES and task.precision is None


def _small_products(task: Product) -> Kernel:
    """A stack of small matrices, each product written out in full."""
    views, params = [task.out, task.left, task.right], Parameters()
    if len(task.out.shape) == 2:
        views = [view.broadcast((1, *view.shape)) for view in views]
    arguments = [Argument(view.buffer, view.offset, is_aligned(view)) for view in views]
    arguments[0].written = True
    (*stack, rows, columns), depth = views[0].shape, task.left.shape[-1]
    limits = [("lo", "hi"), *(("0", params.integer(length)) for length in stack[1:])]

    def element(number: int, row: str, column: str) -> str:
        *outer, down, across = views[number].strides
        start = " + ".join(f"s{n} * {params.integer(stride)}" for n, stride in enumerate(outer))
        within = f"{row} * {params.literal(down)} + {column} * {params.literal(across)}"
        return f"a{number}[{start} + {within}]"

    terms = " + ".join(
        f"{element(1, 'i', str(k))} * {element(2, str(k), 'j')}" for k in range(depth)
    )
    statement = f"{element(0, 'i', 'j')} = {terms};"
    lines = [
        *declare_pointers(arguments),
        *params.declarations,
        *(f"for (int64_t s{n} = {a}; s{n} < {b}; s{n}++)" for n, (a, b) in enumerate(limits)),
        f"for (int64_t i = 0; i < {rows}; i++)",
        "#pragma omp simd",
        f"for (int64_t j = 0; j < {columns}; j++) {statement}",
    ]
    cost = task.out.typical_size * depth / 2
    return Kernel(
        stack[0], arguments, cost, "\n".join(lines), params=params.values, label="product"
    )
