"""Fused loops as CUDA kernels.

Threads never communicate. In a reduction each thread combines its own share of the elements, and
a further kernel combines the shares. So there are no atomics, and a result has the same bits in
every run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from plugrad._sizes import largest, typical
from plugrad.backends.cupy.compiler.source import Launch, index, offset_of, unravel
from plugrad.backends.fusion import expressions
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.strided import Buffer, Shape, View
from plugrad.backends.fusion.tasks import Apply, Combine, Loop, Store

WARP = 32
ENOUGH_THREADS = 2**17
"""About as many as a large GPU runs at once."""
SHORTEST_SHARE = 64
"""A thread combines at least this many elements, or else sharing is not worth another kernel."""


def launches(loop: Loop) -> Iterator[Launch]:
    """The kernels that carry out `loop`: one for each set of axes that it reduces."""
    by_axes: dict[Shape, list[Store]] = {}
    for store in loop.stores:
        if store.combine:
            axes = tuple(axis for axis, stride in enumerate(store.view.strides) if stride == 0)
            by_axes.setdefault(axes, []).append(store)
    groups = list(by_axes.items()) or [((), [])]
    # Plain stores go last, because they may overwrite what the loop reads.
    groups[-1][1].extend(store for store in loop.stores if not store.combine)
    for axes, stores in groups:
        kernel = _Kernel(loop, axes, stores)
        yield kernel.launch()
        for remainder in kernel.remainders:
            yield from launches(remainder)


class _Kernel:
    """A thread owns one index `k` of the kept axes, and every `shares`-th index `r` of the rest."""

    def __init__(self, loop: Loop, reduced: Shape, stores: Sequence[Store]) -> None:
        self._loop, self._reduced, self._stores = loop, reduced, stores
        self._kept = tuple(axis for axis in range(len(loop.shape)) if axis not in reduced)
        self._count, self._length = self._size(self._kept), self._size(reduced)
        # Neighbouring threads should read neighbouring elements, which are along the last axis.
        self._shares_adjoin = len(loop.shape) - 1 in reduced
        wanted = max(ENOUGH_THREADS // typical(self._count), WARP if self._shares_adjoin else 1)
        self._shares = min(wanted, math.ceil(typical(self._length) / SHORTEST_SHARE))
        self._pointers: dict[Buffer, str] = {}
        self._registers: dict[Apply | View, str] = {}
        self._body: list[str] = []
        self._written: set[Buffer] = set()
        self.remainders: list[Loop] = []
        """The loops that combine the threads' shares."""

    def launch(self) -> Launch:
        before, after = self._fill_body()
        k, share = f"t / {self._shares}", f"t % {self._shares}"
        if not self._shares_adjoin:
            k, share = f"t % {index(self._count)}", f"t / {index(self._count)}"
        lines = [
            f"const I k = {k if self._shares > 1 else 't'};",
            *unravel("k", self._loop.shape, self._kept),
            *before,
        ]
        if self._reduced:
            start = share if self._shares > 1 else 0
            lines.append(f"for (I r = {start}; r < {index(self._length)}; r += {self._shares}) {{")
            indices = unravel("r", self._loop.shape, self._reduced)
            lines += [f"  {line}" for line in (*indices, *self._body)]
            lines.append("}")
        else:
            lines += self._body
        sizes = [self._count * self._length, *(view.buffer.size for view in self._loop.reads())]
        threads = self._count * self._shares
        return Launch(
            threads, [*lines, *after], list(self._pointers), self._written, largest(sizes)
        )

    def _fill_body(self) -> tuple[list[str], list[str]]:
        """Print the work for one element. Returns what reductions need before and after it."""
        needed = {store.value for store in self._stores}
        for apply in reversed(self._loop.body):
            if apply in needed:
                needed.update(apply.operands)
        for apply in self._loop.body:
            if apply in needed:
                operands = [self._value(operand) for operand in apply.operands]
                self._define(apply, C_TYPES[apply.dtype], expressions.expression(apply, operands))
        values = [self._value(store.value) for store in self._stores]  # every load, then stores
        before: list[str] = []
        after: list[str] = []
        for (view, _, combine), value in zip(self._stores, values, strict=True):
            if combine is None:
                self._body.append(f"{self._target(view.buffer, offset_of(view))} = {value};")
                continue
            dtype, total = view.buffer.dtype, f"total{len(before)}"
            before.append(f"{C_TYPES[dtype]} {total} = {expressions.identity(combine, dtype)};")
            self._body.append(f"{total} = {expressions.spell(combine, dtype, [total, value])};")
            after.append(f"{self._place_for_total(view, combine)} = {total};")
        return before, after

    def _place_for_total(self, view: View, combine: Combine) -> str:
        if self._shares == 1:
            return self._target(view.buffer, offset_of(view))
        # Thread `t` writes element `t` of a scratch array, which is then reduced in its turn.
        axes = [(view.shape[axis], view.strides[axis]) for axis in self._kept]
        axes.insert(len(axes) if self._shares_adjoin else 0, (self._shares, 0))
        shape, strides = zip(*axes, strict=True)
        scratch = View.of(Buffer(view.buffer.dtype, math.prod(shape)), shape)
        result = view._replace(shape=shape, strides=strides)
        self.remainders.append(Loop(shape, [], [Store(result, scratch, combine)]))
        return self._target(scratch.buffer, "t")

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(self._loop.shape[axis] for axis in axes)

    def _element(self, buffer: Buffer, offset: str) -> str:
        return f"{self._pointers.setdefault(buffer, f'p{len(self._pointers)}')}[{offset}]"

    def _target(self, buffer: Buffer, offset: str) -> str:
        self._written.add(buffer)
        return self._element(buffer, offset)

    def _define(self, value: Apply | View, c_type: str, text: str) -> None:
        self._registers[value] = f"v{len(self._registers)}"
        self._body.append(f"const {c_type} {self._registers[value]} = {text};")

    def _value(self, value: Apply | View) -> str:
        if isinstance(value, View) and value not in self._registers:
            buffer = value.buffer
            if buffer.role == "counter":
                text = offset_of(value)
            elif buffer.contents is not None and buffer.size == 1:
                text = expressions.literal(buffer.contents.item(), buffer.dtype)
            else:
                text = self._element(buffer, offset_of(value))
            self._define(value, C_TYPES[buffer.dtype], text)
        return self._registers[value]
