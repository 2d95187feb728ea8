"""Sizes and conditions as Python, so that a call at a new size has only to do arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from plugrad.engine.graph.codegen import Source
from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.polynomials import Terms
from plugrad.engine.sizes.size import FreeSize
from plugrad.engine.sizes.symbols import Symbols

Values: TypeAlias = tuple[int, ...]
"""One for each symbol."""


def _names(symbols: Symbols) -> list[str]:
    return [f"a{number}" for number in range(len(symbols.atoms))]


class _Function(Source):
    """A function of the symbols' values, which computes each other atom before its first use."""

    def __init__(self, symbols: Symbols) -> None:
        super().__init__()
        self._symbols, self.names = symbols, _names(symbols)
        self._known = set(range(len(symbols.examples)))
        self.lines.append(f"[{', '.join(self.names[: len(self._known)])}] = values")

    def prepare(self, uses: Iterable[Terms]) -> None:
        atoms, needed = self._symbols.atoms, set[int]()
        pending = {number for terms in uses for number in polynomials.atoms_in(terms)}
        while pending := pending - needed - self._known:
            needed |= pending
            operands = (terms for number in pending for terms in atoms[number].operands)
            pending = {number for terms in operands for number in polynomials.atoms_in(terms)}
        for number in sorted(needed):
            definition = self._symbols.definition(atoms[number], self.names)
            self.lines.append(f"{self.names[number]} = {definition}")
        self._known |= needed


def evaluator(sizes: Sequence[Any]) -> Callable[[Values], list[int]]:
    """A function that gives the values of these sizes, which may be ints too."""
    free = [size for size in sizes if isinstance(size, FreeSize)]
    if not free:
        return lambda values: list(sizes)
    symbols = free[0].symbols
    source = _Function(symbols)
    source.prepare(size.terms for size in free)
    texts = (
        symbols.spelled(size.terms, source.names) if isinstance(size, FreeSize) else str(int(size))
        for size in sizes
    )
    source.lines.append(f"return [{', '.join(texts)}]")
    return source.function(["values"])


def conditions(symbols: Symbols, names: Sequence[str] | None = None) -> Iterator[tuple[Terms, str]]:
    """Each condition as Python, after the base that it is on."""
    for base, (low, high) in symbols.ranges.items():
        text = symbols.spelled(base, names)
        if low == high:
            yield base, f"{text} == {int(low)}"
        elif math.isinf(high):
            yield base, f"{text} >= {int(low)}"
        else:
            yield base, ("" if math.isinf(low) else f"{int(low)} <= ") + f"{text} <= {int(high)}"
    for base, value in symbols.excluded:
        yield base, f"{symbols.spelled(base, names)} != {value}"


def checker(symbols: Symbols) -> Callable[[Values], bool]:
    """A function that says whether values meet the conditions so far."""
    source = _Function(symbols)
    source.lines.append("try:")  # a divisor may be zero where another condition fails
    first = len(source.lines)
    for base, text in conditions(symbols, source.names):
        source.prepare([base])
        source.lines.append(f"if not {text}: return False")
    source.lines[first:] = [f" {line}" for line in (*source.lines[first:], "return True")]
    source.lines.append("except ZeroDivisionError: return False")
    return source.function(["values"])
