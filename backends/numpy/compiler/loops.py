"""Fused loops as C whose innermost loop the compiler vectorises.

The outer extent and all offsets are arguments, so loops that differ only in those share code.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plugrad.backends.fusion.expressions import (
    C_TYPES,
    TRANSCENDENTAL,
    expression,
    identity,
    literal,
    spell,
)
from plugrad.backends.fusion.tasks import Apply, Loop, Store, dtype_of
from plugrad.backends.fusion.views import Buffer, View
from plugrad.backends.numpy.compiler.kernel import Argument, Kernel, declare_pointers, is_aligned

ROW_BLOCK = 512  # a reduction along the inner axis goes through a stack array this long
_GRAIN = 1024  # elements


def loop_kernel(loop: Loop) -> Kernel:
    writer = _LoopWriter(loop)
    body = writer.source()
    size = math.prod(loop.shape)
    work = sum(20 if apply.op in TRANSCENDENTAL else 1 for apply in loop.body)
    cost = size * (work + 4 * len(writer.arguments)) / 16 + 8 * size / loop.shape[-1]
    grain = -(-_GRAIN * loop.shape[0] // size)
    return Kernel(loop.shape[0], list(writer.arguments.values()), cost, grain, body)


def _register_type(dtype: np.dtype[Any]) -> str:
    return "int32_t" if dtype.kind == "b" else C_TYPES[dtype]


class _LoopWriter:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.arguments: dict[tuple[Buffer, int], Argument] = {}
        self._numbers: dict[tuple[Buffer, int], int] = {}
        self._names: dict[Apply | View, str] = {}
        self._varying: set[Apply | View] = set()  # along the inner axis
        self._setup: list[str] = []
        self._per_row: list[str] = []
        self._inner: list[str] = []
        self._after_block: list[str] = []

    def source(self) -> str:
        shape = self._loop.shape
        for apply in self._loop.body:
            operands = list(map(self._name, apply.operands))
            varies = not self._varying.isdisjoint(apply.operands)
            self._define(apply, expression(apply, operands), varies)
        for store in self._loop.stores:
            self._store(store)

        bounds = [("lo", "hi"), *(("0", str(length)) for length in shape[1:])]
        *outer, (start, stop) = bounds
        index = f"i{len(outer)}"
        blocks = ""
        if self._after_block:
            blocks = (
                f"for (int64_t first = {start}; first < {stop}; first += {ROW_BLOCK}) {{\n"
                f"const int64_t count = {stop} - first < {ROW_BLOCK} ? {stop} - first : {ROW_BLOCK};"
            )
            start, stop = "first", "first + count"
        lines = [
            *declare_pointers(list(self.arguments.values())),
            *self._setup,
            *(f"for (int64_t i{n} = {a}; i{n} < {b}; i{n}++)" for n, (a, b) in enumerate(outer)),
            "{",
            *self._per_row,
            blocks or "{",
            "#pragma omp simd",
            f"for (int64_t {index} = {start}; {index} < {stop}; {index}++) {{",
            *(f"    {line}" for line in self._inner),
            "}",
            *self._after_block,
            "}}",
        ]
        return "\n".join(lines)

    def _define(self, value: Apply | View, text: str, varies: bool) -> None:
        name = self._names[value] = f"v{len(self._names)}"
        lines = self._inner if varies else self._per_row
        lines.append(f"const {_register_type(dtype_of(value))} {name} = {text};")
        if varies:
            self._varying.add(value)

    def _name(self, value: Apply | View) -> str:
        if value not in self._names:
            assert isinstance(value, View)
            buffer = value.buffer
            if buffer.contents is not None and buffer.size == 1:
                return literal(buffer.contents.item(), buffer.dtype)
            is_counter = buffer.role == "counter"
            text = f"{value.offset} + {_position(value)}" if is_counter else self._element(value)
            self._define(value, text, value.strides[-1] != 0)
        return self._names[value]

    def _pointer(self, view: View) -> tuple[str, Argument]:
        key = view.buffer, view.offset
        argument = self.arguments.setdefault(key, Argument(view.buffer, view.offset, True))
        argument.aligned &= is_aligned(view)
        return f"a{self._numbers.setdefault(key, len(self._numbers))}", argument

    def _element(self, view: View) -> str:
        return f"{self._pointer(view)[0]}[{_position(view)}]"

    def _store(self, store: Store) -> None:
        view, value, combine = store.view, self._name(store.value), store.combine
        pointer, argument = self._pointer(view)
        argument.written = True
        target, dtype = self._element(view), view.buffer.dtype
        if combine is None:
            self._inner.append(f"{target} = {value};")
            return

        if argument.aligned:
            piece = view.buffer.size // view.shape[0]
            self._setup += [
                "#pragma omp simd",
                f"for (int64_t i = lo * {piece}; i < hi * {piece}; i++) "
                f"{pointer}[i] = {identity(combine, dtype)};",
            ]
        else:
            argument.combine = combine
        if view.strides[-1] != 0:
            self._inner.append(f"{target} = {spell(combine, dtype, [target, value])};")
            return

        # Along the inner axis: collect a block of terms, then reduce that in vector lanes.
        terms, term_dtype = f"terms{len(self._after_block)}", dtype_of(store.value)
        kind = _register_type(term_dtype)
        self._setup.append(f"_Alignas(64) {kind} {terms}[{ROW_BLOCK}];")
        self._inner.append(f"{terms}[i{len(view.shape) - 1} - first] = {value};")
        if term_dtype.kind == "f":
            header = f"{{ const {kind} term = pg_{combine}_{kind}({terms}, count);"
        else:
            header = f"for (int64_t i = 0; i < count; i++) {{ const {kind} term = {terms}[i];"
        self._after_block.append(
            f"{header} {target} = {spell(combine, dtype, [target, 'term'])}; }}"
        )


def _position(view: View) -> str:
    terms = [f"i{n}" if s == 1 else f"i{n} * {s}" for n, s in enumerate(view.strides) if s]
    return " + ".join(terms) or "0"
