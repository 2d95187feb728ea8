"""For code that knows of free sizes: questions that add no condition, or only a coarse one.

On ints, each of these is what its name says.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeGuard

from plugrad.engine.context import current
from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.polynomials import Terms
from plugrad.engine.sizes.size import FreeSize
from plugrad.engine.sizes.symbols import Range, Symbols, evaluated

BUCKET = 8
"""Each bucket of a symbol begins at a power of this, and is tuned for three times that."""


def as_size(value: Any) -> int:
    """`operator.index`, except that a size stays free where a trace can use it so."""
    if type(value) is int:
        return value
    if isinstance(value, FreeSize) and value.symbols.is_open and current().trace is not None:
        size: int = value.symbols.size(value.terms)
        return size
    return operator.index(value)


def is_free(size: object) -> TypeGuard[Any]:
    return isinstance(size, FreeSize)


def is_still_free(size: object) -> bool:
    """Whether it is free, and the conditions so far leave it more than one value."""
    return isinstance(size, FreeSize) and len({*size.symbols.range_of(size.terms)}) > 1


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or tuples of them, are equal whatever their symbols are."""
    if a is b:
        return True
    if type(a) is int:
        return type(b) is int and a == b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return not (isinstance(a, FreeSize) or isinstance(b, FreeSize)) and bool(a == b)


def is_one(size: int) -> bool:
    """For code whose result differs at 1. An export takes plugrad's `size == 1` for a shortcut."""
    return 0 < size < 2


def at_least(size: Any) -> float:
    """A lower bound."""
    return size.symbols.range_of(size.terms).low if isinstance(size, FreeSize) else size


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, FreeSize) else polynomials.constant(size)


def constant_term(size: Any) -> int:
    return polynomials.affine(size.terms)[2] if isinstance(size, FreeSize) else size


def rounded_up(size: int, step: int) -> int:
    """The first multiple of `step` that is no smaller."""
    return (size + step - 1) // step * step


def divides(divisor: int, size: int) -> bool:
    """Whether it does whatever the symbols are."""
    if type(divisor) is int and type(size) is int:
        return size % divisor == 0
    return polynomials.quotient(_terms(size), _terms(divisor)) is not None


def common_divisor(*sizes: Any) -> int:
    """The greatest that can be found for all values of the symbols."""
    free = [size for size in sizes if isinstance(size, FreeSize)]
    if not free:
        return math.gcd(*sizes)
    terms = functools.reduce(polynomials.common_factor, map(_terms, dict.fromkeys(sizes)))
    size: int = free[0].symbols.size(terms)
    return size


def largest(sizes: Iterable[Any]) -> int:
    """`max`, as a formula where it depends on the symbols."""
    constants, free = [], {}
    for size in sizes:
        if isinstance(size, FreeSize):
            free[size.terms] = size
        else:
            constants.append(size)
    if not free:
        return max(constants)
    operands = [*free, polynomials.constant(max(constants))] if constants else list(free)
    size = next(iter(free.values()))
    return size if len(operands) == 1 else size.symbols.largest(operands)  # type: ignore[return-value]


def smallest(sizes: Iterable[int]) -> int:
    return -largest(-size for size in sizes)


def typical(size: Any) -> int:
    """What to take a positive size for when weighing costs. Its symbols are held to their buckets.

    So a choice follows from the bucket, and not from the size that happened to come first.
    """
    if type(size) is int or not isinstance(size, FreeSize):
        return size
    if size.symbols.overlooks_ones:  # an exported file has no other buckets to turn to
        return size.example
    key, results = (typical, size.terms), size.symbols.results
    if key not in results:
        guess = evaluated(size.terms, _Typical(size.symbols))
        low, high = size.symbols.range_of(size.terms)
        results[key] = max(int(min(max(guess, low), high)), 1)
    return results[key]


def bounds(size: Any) -> tuple[int, int]:
    """The least and the most that a size can be. Its symbols are held to their buckets."""
    if type(size) is int or not isinstance(size, FreeSize):
        return size, size
    typical(size)
    low, high = size.symbols.range_of(size.terms)
    return int(low), int(high)


def example_of(size: Any) -> int:
    """Its value at the call in hand. Only what holds for any value may rest on it."""
    return size.example if isinstance(size, FreeSize) else size


class _Typical(NamedTuple):
    symbols: Symbols

    def __getitem__(self, number: Any) -> Any:
        symbols = self.symbols
        atom = symbols.atoms[number]
        if atom.kind != "symbol":
            operands = [evaluated(terms, self) for terms in atom.operands]
            return max(operands) if atom.kind == "largest" else operands[0] // max(operands[1], 1)
        first = 1
        while first * BUCKET <= symbols.examples[number]:
            first *= BUCKET
        symbols.require(terms := polynomials.atom(number), Range(first, first * BUCKET - 1))
        low, high = symbols.ranges[terms]
        return min(max(3 * first, low), high)


class Message(NamedTuple):
    """The text of an error that names free sizes. Each call fills in its own."""

    template: str
    sizes: tuple[Any, ...]


class Text(str):
    """A `Message` at fixed sizes. By its `origin`, eager mode can free them again."""

    origin: Message


def message(template: str, *sizes: Any) -> str:
    """`template.format(*sizes)`, to be given to `raise_if`."""
    if any(map(is_free, sizes)):
        return Message(template, sizes)  # type: ignore[return-value]
    text = Text(template.format(*sizes))
    text.origin = Message(template, sizes)
    return text
