"""Keeping what a backend derives from a weight, such as a packed copy, while the weight stays.

A value never changes, so it vouches for its array. Once it dies, what was derived from it goes too.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from plugrad.engine.cell import Cell
from plugrad.engine.value import Value


class _Kept:
    __slots__ = ("__weakref__", "arrays", "source")

    def __init__(self, source: Value, arrays: Sequence[Any]) -> None:
        self.arrays = results = list(arrays)
        self.source = weakref.ref(source, lambda _: results.clear())


_shared: weakref.WeakValueDictionary[Hashable, _Kept] = weakref.WeakValueDictionary()


class Derived:
    """`derive`, remembered for the present value of `holder`. Equal `recipe`s share its results."""

    def __init__(
        self, holder: weakref.ref[Cell], recipe: Hashable, derive: Callable[[Any], Sequence[Any]]
    ) -> None:
        self._holder, self._recipe, self._derive = holder, recipe, derive
        self._kept: _Kept | None = None

    def __call__(self, array: Any) -> Sequence[Any]:
        kept = self._kept
        if kept is not None and (value := kept.source()) is not None and value.data is array:
            return tuple(kept.arrays)
        cell = self._holder()
        if cell is None or (value := cell._value).data is not array:
            return self._derive(array)
        key = id(value), self._recipe
        if (kept := _shared.get(key)) is None or kept.source() is not value:
            kept = _shared[key] = _Kept(value, self._derive(array))
        self._kept = kept
        return tuple(kept.arrays)
