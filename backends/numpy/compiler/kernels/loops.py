"""Fused loops as C whose innermost loop the compiler vectorises.

Lengths, strides and float constants are run-time parameters. Loops that differ only in those
share their code, so a new batch size or a wider layer seldom needs the C compiler.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from plugrad._sizes import bounds, constant_term, divides, is_free, same, typical
from plugrad.backends.fusion.expressions import (
    C_TYPES,
    HALVES,
    TRANSCENDENTAL,
    expression,
    identity,
    literal,
    spell,
)
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Apply, Loop, Store, dtype_of
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    Parameters,
    declare_pointers,
    is_aligned,
    is_balanced,
)

LANES = 16
ROW_BLOCK = 512  # a reduction along the inner axis goes through a stack array this long
# Compilers take seconds over a long loop with masks, whose body they repeat to fill a vector with
# bytes, or with many strided accesses. Loops of their own move those to or from the stack.
_LONG_BODY, _MANY_STRIDED, _STAGED_BLOCK = 64, 40, 32
_LARGE = 2**15  # elements
_SIMD = "#pragma omp simd"


def loop_kernel(loop: Loop, threads: int = 1, is_minor: bool = False) -> Kernel:
    """Its range is the first axis, or the first few if one cannot be shared among `threads`.

    The code of a loop that `is_minor` serves rows of every length, and suits none especially.
    """
    size, outer = typical(math.prod(loop.shape)), 1
    while size >= _LARGE and outer + 1 < len(loop.shape):
        if is_balanced(math.prod(loop.shape[:outer]), threads):
            break
        outer += 1
    writer = _LoopWriter(loop, outer, is_minor)
    body = writer.source()
    work = sum(20 if apply.op in TRANSCENDENTAL else 1 for apply in loop.body)
    cost = size * (work + 4 * len(writer.arguments)) / LANES + 8 * size / typical(loop.shape[-1])
    return Kernel(
        math.prod(loop.shape[:outer]),
        list(writer.arguments.values()),
        cost,
        body,
        params=writer.params.values,
        lines=loop.lines,
    )


def as_one_row(loop: Loop) -> Loop:
    """A flat loop with its length fixed, so that it can use vectors that are as short as it is."""
    if len(loop.shape) > 1:
        return loop
    shape = (1, *loop.shape)
    body: dict[Apply, Apply] = {}

    def widened(value: Any) -> Any:
        return value.broadcast(shape) if isinstance(value, View) else body[value]

    for apply in loop.body:
        body[apply] = dataclasses.replace(apply, operands=tuple(map(widened, apply.operands)))
    stores = [Store(widened(view), widened(value), combine) for view, value, combine in loop.stores]
    return Loop(shape, list(body.values()), stores, lines=loop.lines)


def register_type(dtype: np.dtype[Any]) -> str:
    return "int32_t" if dtype.kind == "b" or dtype in HALVES else C_TYPES[dtype]


def _worth_staging(loop: Loop) -> set[View]:
    plain = [*loop.reads(), *(view for view, _, combine in loop.stores if combine is None)]
    moving = {view for view in plain if view.strides[-1] and view.buffer.role != "counter"}
    masks = {view for view in moving if view.buffer.storage.kind == "b"}
    strided = {view for view in moving if not same(view.strides[-1], 1)}
    if len(loop.body) < _LONG_BODY:
        return set()
    return masks | strided if len(strided) > _MANY_STRIDED else masks


class _LoopWriter:
    def __init__(self, loop: Loop, ranged: int, is_minor: bool) -> None:
        self._is_minor = is_minor
        self._loop, self._ranged = loop, ranged  # so many axes make the kernel's range
        self.arguments: dict[Buffer, Argument] = {}
        self.params = Parameters()
        self._number = self.params.integer
        self._pointers: dict[Buffer, str] = {}
        self._names: dict[Apply | View, str] = {}
        self._varying: set[Apply | View] = set()  # along the inner axis
        self._setup: list[str] = []
        self._per_row: list[str] = []
        self._inner: list[str] = []
        self._after_block: list[str] = []
        self._staged = _worth_staging(loop)
        self._fetches: list[str] = []
        self._deliveries: list[str] = []

    def source(self) -> str:
        for apply in self._loop.body:
            operands = list(map(self._name, apply.operands))
            varies = not self._varying.isdisjoint(apply.operands)
            self._define(apply, expression(apply, operands), varies)
        for store in self._loop.stores:  # every load comes first, as a store may be in place
            self._name(store.value)
        for store in self._loop.stores:
            self._store(store)

        *outer, (start, stop) = [
            ("lo", "hi"),
            *(("0", self._number(n)) for n in self._loop.shape[1:]),
        ]
        block = f"{{ const int64_t first = {start}, end = {stop};"
        if self._after_block or self._staged:
            length = _STAGED_BLOCK if self._staged else ROW_BLOCK
            block = (
                f"for (int64_t first = {start}; first < {stop}; first += {length}) {{\n"
                f"const int64_t end = MIN({stop}, first + {length});"
            )
        heads = [f"for (int64_t i{n} = {a}; i{n} < {b}; i{n}++)" for n, (a, b) in enumerate(outer)]
        if self._ranged > 1:
            heads[: self._ranged] = self._unravelled()
        lines = [
            *declare_pointers(list(self.arguments.values())),
            *self.params.declarations,
            *self._setup,
            *heads,
            "{",
            *self._per_row,
            block,
            *self._copying(self._fetches),
            *self._inner_header(stop),
            *(f"    {line}" for line in self._inner),
            "}",
            *self._copying(self._deliveries),
            *self._after_block,
            "}}" + "}" * (self._ranged > 1),
        ]
        return "\n".join(lines)

    def _copying(self, statements: list[str]) -> list[str]:
        index = f"i{len(self._loop.shape) - 1}"
        header = f"for (int64_t {index} = first; {index} < end; {index}++) {{"
        return [header, *statements, "}"] if statements else []

    def _on_stack(self, view: View) -> str:
        """An element that stands in for one of `view` during a block."""
        name = f"staged{len(self._fetches) + len(self._deliveries)}"
        self._setup.append(
            f"_Alignas(64) {register_type(view.buffer.dtype)} {name}[{_STAGED_BLOCK}];"
        )
        return f"{name}[i{len(self._loop.shape) - 1} - first]"

    def _unravelled(self) -> list[str]:
        """One loop over all the axes of the kernel's range."""
        lines = ["for (int64_t unit = lo; unit < hi; unit++) {", "int64_t i0 = unit;"]
        for axis in reversed(range(1, self._ranged)):
            length = self._number(self._loop.shape[axis])
            lines.append(f"const int64_t i{axis} = i0 % {length}; i0 /= {length};")
        return lines

    def _inner_header(self, stop: str) -> list[str]:
        *outer, length = self._loop.shape
        index, written = f"i{len(outer)}", {view.buffer for view in self._loop.writes()}
        # Fewer halves would not fill a vector, and the compiler would narrow the floats' to match.
        has_halves = any(buffer.dtype in HALVES for buffer in self.arguments)
        is_wide = has_halves and not self._after_block and divides(2 * LANES, length)
        width = min(LANES << is_wide, 1 << max(bounds(length)[0], 1).bit_length() - 1)
        is_ragged = not divides(width, length)
        repeatable = written.isdisjoint(view.buffer for view in self._loop.reads()) and all(
            store.combine is None or store.view.strides[-1] == 0 for store in self._loop.stores
        )
        if not outer or self._is_minor or self._staged or (is_ragged and not repeatable):
            unrolls = outer and not is_free(length) and length < 2 * LANES and not self._is_minor
            stop = str(length) if unrolls else "end"
            start = "first" if stop == "end" else "0"
            return [_SIMD, f"for (int64_t {index} = {start}; {index} < {stop}; {index}++) {{"]
        # A scalar tail would cost more than a short row does. Let the last vector overlap instead.
        # Its start is found ahead of the lanes, or the compiler would not see that they adjoin.
        place = f"at = MIN(next, {stop} - {width})" if is_ragged else "at = next"
        return [
            f"for (int64_t next = first, {place}; next < end; next += {width}, {place})",
            _SIMD,
            f"for (int64_t lane = 0; lane < {width}; lane++) {{",
            f"    const int64_t {index} = at + lane;",
        ]

    def _define(self, value: Apply | View, text: str, varies: bool) -> None:
        name = self._names[value] = f"v{len(self._names)}"
        lines = self._inner if varies else self._per_row
        lines.append(f"const {register_type(dtype_of(value))} {name} = {text};")
        if varies:
            self._varying.add(value)

    def _name(self, value: Apply | View) -> str:
        if value in self._names:
            return self._names[value]
        assert isinstance(value, View)
        buffer = value.buffer
        if buffer.contents is not None and buffer.size == 1:
            number = buffer.contents.item()
            if buffer.dtype.kind != "f" or buffer.dtype in HALVES or number in (0, 1):
                return literal(number, buffer.dtype)
            bits = int(np.float64(number).view(np.int64))
            self._names[value] = self.params.add(C_TYPES[buffer.dtype], "as_double", bits)
        elif buffer.role == "counter":
            self._define(value, self._position(value, value.offset), value.strides[-1] != 0)
        elif value in self._staged:
            staged = self._on_stack(value)
            self._fetches.append(f"{staged} = {self._element(value)};")
            self._define(value, staged, True)
        else:
            self._define(value, self._element(value), value.strides[-1] != 0)
        return self._names[value]

    def _position(self, view: View, offset: int) -> str:
        terms = [
            f"i{n} * {self._number(stride)}" for n, stride in enumerate(view.strides) if stride
        ]
        # Interleaved views must visibly differ by their place in the group.
        is_grouped = not is_free(view.strides[-1]) and view.strides[-1] in (2, 3)
        place = constant_term(offset) % view.strides[-1] if is_grouped else 0
        terms += [self._number(part) for part in (offset - place, place) if not same(part, 0)]
        return " + ".join(terms) or "0"

    def _element(self, view: View) -> str:
        if view.buffer not in self.arguments:
            self._pointers[view.buffer] = f"a{len(self.arguments)}"
            self.arguments[view.buffer] = Argument(view.buffer, view.offset, aligned=True)
        argument = self.arguments[view.buffer]
        argument.aligned &= is_aligned(view, self._ranged)
        argument.is_reread |= not view.strides[0]
        position = self._position(view, view.offset - argument.offset)
        return f"{self._pointers[view.buffer]}[{position}]"

    def _store(self, store: Store) -> None:
        view, value, combine = store.view, self._name(store.value), store.combine
        target, dtype = self._element(view), view.buffer.dtype
        argument = self.arguments[view.buffer]
        argument.written = True
        if combine is None:
            if view in self._staged:
                target, final = self._on_stack(view), target
                self._deliveries.append(f"{final} = {target};")
            self._inner.append(f"{target} = {value};")
            return

        if argument.aligned:
            piece = self._number(view.buffer.size // math.prod(view.shape[: self._ranged]))
            self._setup.append(
                f"for (int64_t i = lo * {piece}; i < hi * {piece}; i++) "
                f"{self._pointers[view.buffer]}[i] = {identity(combine, dtype)};"
            )
        else:
            argument.combine = combine
        if view.strides[-1] != 0:
            self._inner.append(f"{target} = {spell(combine, dtype, [target, value])};")
            return

        # Along the inner axis: collect a block of terms, then reduce that in vector lanes.
        # An overlapping vector may start before the block does, hence the room in front.
        terms, term_dtype = f"terms{len(self._after_block)}", dtype_of(store.value)
        kind = register_type(term_dtype)
        self._setup.append(f"_Alignas(64) {kind} {terms}[{LANES + ROW_BLOCK}];")
        self._inner.append(f"{terms}[{LANES} + i{len(view.shape) - 1} - first] = {value};")
        if term_dtype.kind == "f":
            take = f"{{ const {kind} term = pg_{combine}_{kind}({terms} + {LANES}, end - first);"
        else:
            take = (
                "for (int64_t i = 0; i < end - first; i++) "
                f"{{ const {kind} term = {terms}[{LANES} + i];"
            )
        self._after_block.append(f"{take} {target} = {spell(combine, dtype, [target, 'term'])}; }}")
