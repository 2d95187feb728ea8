"""A piece of eager mode, compiled for each layout of its inputs, since those are often views."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plugrad._sizes import SHORTEST_FREE, Cases, Resizable, Substitution, Values, resized
from plugrad.extend import Graph

Strides: TypeAlias = Sequence[tuple[int, ...]]
Compile: TypeAlias = Callable[[Graph, Strides | None], Any]

MAX_LAYOUTS = 8


def by_layout(graph: Graph, compile: Compile) -> Any:
    """A function of arrays, or for a graph with free sizes a `Resizable` that gives one."""
    # A loop may as well copy its inputs, and a complex array must be contiguous.
    is_whole = any(
        equation.plan.subgraphs or any(var.spec.kind == "c" for var in equation.inputs)
        for equation in graph.equations
    )
    if graph.symbols is None:
        return _ByLayout(is_whole, lambda arrays: compile(graph, _strides(arrays) or None))
    patterns = _ByPattern(graph, compile)
    return Resizable(lambda values: _ByLayout(is_whole, functools.partial(patterns.at, values)))


def _strides(arrays: Sequence[Any]) -> list[tuple[int, ...]]:
    return [tuple([step // x.itemsize for step in x.strides]) for x in arrays]


class _ByLayout:
    """`make` is given the arrays whose layout is to be served, or none if that `is_whole`."""

    __slots__ = ("_is_whole", "_made", "_make")

    def __init__(self, is_whole: bool, make: Callable[[Sequence[Any]], Any]) -> None:
        self._is_whole, self._make = is_whole, make
        self._made: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arrays: Any) -> Sequence[np.ndarray]:
        layout = () if self._is_whole else tuple([array.strides for array in arrays])
        compiled = self._made.get(layout)
        if compiled is None:
            if len(self._made) >= MAX_LAYOUTS:
                self._made.clear()
            compiled = self._made[layout] = self._make(() if self._is_whole else arrays)
        results: Sequence[np.ndarray] = compiled(*map(np.asarray, arrays))
        return results


class _Stride(NamedTuple):
    """`number` itself, the span of the axis with that number, or the symbol with that number."""

    kind: str
    number: int


class _ByPattern:
    """Layouts that differ only in sizes share a compilation. An odd stride is one more symbol."""

    def __init__(self, graph: Graph, compile: Compile) -> None:
        self._graph, self._compile = graph, compile
        self._cases: dict[tuple[Any, ...], Cases[Any]] = {}

    def at(self, values: Values, arrays: Sequence[Any]) -> Any:
        numbers = list(values)
        pattern = tuple([_pattern(array, numbers) for array in arrays])
        if (cases := self._cases.get(pattern)) is None:
            make = functools.partial(self._make, pattern)
            cases = self._cases[pattern] = Cases(make, self._graph.symbols)
        values = tuple(numbers)
        return resized(cases[values], values)

    def _make(self, pattern: Sequence[tuple[_Stride, ...] | None], sizes: list[Any]) -> Any:
        symbols = self._graph.symbols
        assert symbols is not None
        graph = Substitution(symbols, sizes[: len(symbols.examples)])(self._graph)
        pairs = zip(graph.inputs, pattern, strict=False)
        strides = [_spelled(var.spec.shape, own, sizes) for var, own in pairs]
        return self._compile(graph, strides or None)


def _pattern(array: Any, values: list[int]) -> tuple[_Stride, ...] | None:
    """None for a contiguous array. What the lengths do not explain is added to `values`."""
    if array.flags.c_contiguous:
        return None
    (strides,) = _strides([array])
    spans = {
        n * step: axis
        for axis, (n, step) in enumerate(zip(array.shape, strides, strict=True))
        if n > 1
    }
    pattern = []
    for stride in strides:
        if stride and stride in spans:
            pattern.append(_Stride("span", spans[stride]))
        elif abs(stride) < SHORTEST_FREE:
            pattern.append(_Stride("number", stride))
        else:
            pattern.append(_Stride("symbol" if stride > 0 else "negated", len(values)))
            values.append(abs(stride))
    return tuple(pattern)


def _spelled(
    shape: tuple[int, ...], pattern: tuple[_Stride, ...] | None, sizes: Sequence[int]
) -> tuple[int, ...]:
    from plugrad.backends.fusion.strided import row_major

    def stride(axis: int) -> int:
        assert pattern is not None
        kind, number = pattern[axis]
        if kind == "span":
            return shape[number] * stride(number)
        return number if kind == "number" else sizes[number] * (-1 if kind == "negated" else 1)

    return row_major(shape) if pattern is None else tuple(map(stride, range(len(shape))))
