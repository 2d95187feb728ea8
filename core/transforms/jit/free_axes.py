"""Choosing the axes that a trace leaves free, and knowing which calls it then serves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from plugrad.engine.forking import cached_property
from plugrad.engine.sizes.formulas import Values, checker, evaluator
from plugrad.engine.sizes.symbols import SMALLEST, Symbols

Lengths: TypeAlias = tuple[int, ...]
"""Those of every axis of every input of a call, in order."""


class FreeAxes:
    """For each of the `lengths`, a number from `classes`, or None to keep it as it is.

    The axes of one class differ by constants, and share a symbol, which stands for the shortest.
    """

    def __init__(
        self, lengths: Lengths, classes: Sequence[Any], overlooks_ones: bool = False
    ) -> None:
        self.classes, shortest = classes, dict[Any, int]()
        for position, (length, kind) in enumerate(zip(lengths, classes, strict=True)):
            if kind is not None and length < lengths[shortest.setdefault(kind, position)]:
                shortest[kind] = position
        self.positions = list(shortest.values())
        self.symbols = Symbols([lengths[place] for place in self.positions], overlooks_ones)
        sizes = dict(zip(shortest, map(self.symbols.symbol, itertools.count()), strict=False))
        self.lengths = [
            length if kind is None else sizes[kind] + (length - lengths[shortest[kind]])
            for length, kind in zip(lengths, classes, strict=True)
        ]

    def shapes(self, ranks: Iterable[int]) -> list[tuple[int, ...]]:
        """Those of the inputs, which have so many axes."""
        lengths = iter(self.lengths)
        return [tuple(itertools.islice(lengths, rank)) for rank in ranks]

    @cached_property
    def _tests(self) -> tuple[Callable[[Values], list[int]], Callable[[Values], bool]]:
        return evaluator(self.lengths), checker(self.symbols)

    def values_for(self, lengths: Lengths) -> Values | None:
        """Those of the symbols, if the finished trace holds for a call with these lengths."""
        values, (spelled, holds) = tuple([lengths[place] for place in self.positions]), self._tests
        return values if tuple(spelled(values)) == lengths and holds(values) else None


def changing_axes(lengths: Lengths, earlier: Sequence[Lengths]) -> list[Any]:
    """Classes for `FreeAxes`: the axes that have changed, by how they did."""
    changes = [
        tuple([length - other[position] for other in earlier])
        for position, length in enumerate(lengths)
    ]
    pairs = zip(lengths, changes, strict=True)
    return [change if length >= SMALLEST and any(change) else None for length, change in pairs]


def all_axes(lengths: Lengths) -> list[Any]:
    """Classes for a guess: every axis, with those of one length taken to go together."""
    return [length if length >= SMALLEST else None for length in lengths]
